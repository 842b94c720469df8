"""One step's ledger for one partition: JSON Lines, read whole and appended to by the holder of the lock."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import xxhash

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.files import list_folder, sync
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.receipts import FORMAT, Entry, Header, Recipe
from robo_assets.engine.step import Built

_decoder = msgspec.json.Decoder(Entry | Recipe)
_encoder = msgspec.json.Encoder()
# Rewrite a ledger once it holds this many lines per item, so that reading stays in proportion to the data.
_LINES_PER_ITEM = 5
_NO_ENTRY = Entry("", "unbuilt")

Stamp = tuple[int, int] | None
"""A ledger only grows or is swapped whole, so its inode and size say whether it has changed."""


@contextmanager
def no_collections() -> Iterator[None]:
    """Entries hold no cycles, and beside Dagster's heap, looking for them takes several times as long as reading."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Format(msgspec.Struct):
    format: int


class _Parsed(NamedTuple):
    """The first `size` bytes of a ledger."""

    size: int
    digest: bytes
    records: Sequence[Entry | Recipe]


class _SplitsParser:
    """A build opens the splits' ledger some twenty times, and its packs make it long. Only new lines are parsed."""

    _MOST_RECORDS_KEPT = 50_000

    def __init__(self) -> None:
        self._last = _Parsed(0, xxhash.xxh3_128_digest(b""), [])

    def parse(self, lines: memoryview) -> Sequence[Entry | Recipe]:
        known = self._last
        if xxhash.xxh3_128_digest(lines[: known.size]) == known.digest:
            records = [*known.records, *_decoder.decode_lines(lines[known.size :])]
        else:
            records = _decoder.decode_lines(lines)
        if len(lines) != known.size and len(records) <= self._MOST_RECORDS_KEPT:
            self._last = _Parsed(len(lines), xxhash.xxh3_128_digest(lines), records)
        return records


_parse_splits = _SplitsParser().parse


class Ledger:
    def __init__(self, layout: Layout, step: str, partition: str) -> None:
        self.layout, self.path = layout, layout.ledger(step, partition)
        self.header = Header(FORMAT, layout.kind or "", step, partition)
        self.stamp = stamp_of(self.path)
        self.entries: dict[str, Entry] = {}
        self.recipes: dict[str, Recipe] = {}
        self._whole_bytes = 0
        self._lines = 0
        self.digest = xxhash.xxh3_128()
        self._read()

    def entry(self, item: str) -> Entry:
        return self.entries.get(item, _NO_ENTRY)

    def built(self, item: str, essence: str | None = None) -> Built | None:
        entry = self.entry(item)
        if entry.outcome != "built":
            return None
        return Built(item, self.layout.out, {receipt.part: receipt for receipt in entry.receipts}, essence)

    def append(self, records: Sequence[Entry | Recipe], durable: bool = False) -> None:
        """For the holder of the partition's lock. `durable` waits for the disk, and writes at least the header."""
        if not records and not (durable and self._whole_bytes == 0):
            return
        is_new = self._whole_bytes == 0
        if is_new:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        data = _encoder.encode_lines([self.header, *records] if is_new else records)
        with open(self.path, "ab") as file:
            if file.tell() != self._whole_bytes:
                file.truncate(self._whole_bytes)  # A writer was killed in the middle of a line.
            file.write(data)
            if durable or is_new:
                file.flush()
                os.fsync(file.fileno())
        if is_new:
            sync(self.path.parent)
        self._whole_bytes += len(data)
        self.digest.update(data)
        self._absorb(records)
        self.stamp = stamp_of(self.path)

    def assume(self, records: Sequence[Entry | Recipe]) -> None:
        """Like `append`, in memory only."""
        self._absorb(records)

    def compact(self, staging: Path) -> None:
        """Drops superseded lines if they have piled up."""
        if self._lines <= _LINES_PER_ITEM * len(self.entries) + 100:
            return
        data = _encoder.encode_lines([self.header, *self.recipes.values(), *self.entries.values()])
        temporary = staging / f"{self.header.step}.jsonl"
        temporary.write_bytes(data)
        sync(temporary)
        temporary.replace(self.path)
        self.digest = xxhash.xxh3_128(data)
        self._whole_bytes, self._lines, self.stamp = len(data), len(self.entries), stamp_of(self.path)

    @no_collections()
    def _read(self) -> None:
        try:
            data = self.path.read_bytes()
        except FileNotFoundError:
            return
        self._whole_bytes = data.rfind(b"\n") + 1
        self.digest.update(memoryview(data)[: self._whole_bytes])
        if not self._whole_bytes:
            return
        start = data.index(b"\n") + 1
        self.header = _parse_header(self.path, data[:start], self.layout.kind)
        parse = _parse_splits if self.header.step == SPLITS_STEP else _decoder.decode_lines
        try:
            self._absorb(parse(memoryview(data)[start : self._whole_bytes]))
        except (ValueError, RecursionError):
            for number, line in enumerate(data.split(b"\n")[1:], 2):
                try:
                    _decoder.decode(line)
                except (ValueError, RecursionError) as error:
                    raise _damaged(self.path, number, error) from None

    def _absorb(self, records: Sequence[Entry | Recipe]) -> None:
        self._lines += len(records)
        for record in records:
            if isinstance(record, Entry):
                self.entries[record.item] = record
            else:
                self.recipes[record.id] = record


def stamp_of(ledger: Path) -> Stamp:
    try:
        status = ledger.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size


def recorded_steps(layout: Layout) -> list[str]:
    """Every step with a ledger, those that the settings have since switched off included. Refuses another kind's."""
    firsts = {folder.name: next(_headers(layout, folder.name, None), None) for folder in list_folder(layout.ledgers)}
    kinds = {step: header.kind for step, header in firsts.items() if header}
    owner = kinds.get(SPLITS_STEP) or next(iter(kinds.values()), None)
    if owner and layout.kind not in (None, owner):
        raise UsageError(
            f"{layout.out} belongs to a {owner} dataset, not {layout.kind}; give each dataset its own `out`"
        )
    return [step for step, kind in kinds.items() if kind == owner]


def recorded_partitions(layout: Layout, step: str) -> list[str]:
    return sorted(header.partition for header in _headers(layout, step, layout.kind))


def all_recorded(layout: Layout) -> list[tuple[str, str]]:
    """The step and partition of every ledger."""
    steps = recorded_steps(layout)
    if not steps:
        raise UsageError(f"nothing has been built in {layout.out}")
    return [(step, partition) for step in steps for partition in recorded_partitions(layout, step)]


def _headers(layout: Layout, step: str, kind: str | None) -> Iterator[Header]:
    for file in list_folder(layout.ledgers / step):
        with open(file, "rb") as stream:
            line = stream.readline()
        if line.endswith(b"\n"):
            yield _parse_header(Path(file), line, kind)


def _parse_header(path: Path, line: bytes, kind: str | None) -> Header:
    try:
        found = msgspec.json.decode(line, type=_Format).format
        if found != FORMAT:
            raise UsageError(f"{path} has ledger format {found}, and this release reads {FORMAT}; upgrade robo_assets")
        header = msgspec.json.decode(line, type=Header)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, 1, error) from None
    if kind not in (None, header.kind):
        raise UsageError(f"{path} belongs to a {header.kind} dataset, not {kind}; give each dataset its own `out`")
    return header


def _damaged(path: Path, line: int, error: Exception) -> RunFailed:
    return RunFailed(f"{path}, line {line} is damaged ({error}); delete that file and run `build --adopt`")
