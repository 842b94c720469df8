"""Working files that have no file of their own any more, because a trainer's file, a pack, holds their bytes.

A pack's receipt lists the hashes of the files that it `holds`. Its table gives each of them as stretches of the pack,
and as the few bytes that the pack lacks, such as a clip's header. So a file comes out byte for byte as it went in, its
own receipt never changes, and whatever is copied out is tested against that receipt's hash.
"""

import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import msgspec
import xxhash

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.files import replacing, size_of, sync
from robo_assets.engine.splitter import SPLITS_PARTITION, SPLITS_STEP
from robo_assets.engine.state.layout import Layout, is_working_file
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.receipts import Output
from robo_assets.engine.step import Built

Piece = bytes | tuple[int, int]
"""Bytes as they are, or the start and the size of a stretch of the pack."""
Table = dict[str, list[Piece]]
"""By the hash of each file that a pack holds."""

_BLOCK_BYTES = 1 << 20


class DamagedFile(RunFailed):
    """A pack, or a file that was to go into one, is not what its receipt says."""

    output: Output

    @classmethod
    def of(cls, out: Path, output: Output) -> Self:
        error = cls(f"{out / output.path} is damaged; run `verify`, then `build`")
        error.output = output
        return error


@dataclass(frozen=True, slots=True)
class Pack:
    output: Output
    holds: Sequence[str]
    is_published: bool
    is_damaged: bool


class Packs:
    """One look at a dataset's packs. Each is statted once."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.all, self._by_member = _recorded_packs(layout)
        self._is_there: dict[Output, bool] = {}

    def has(self, output: Output, file: str | Path) -> bool:
        """Whether an output can be read, from a pack or else from `file`."""
        if output.hash in self._by_member and self.holds(output):
            return True
        if size_of(file) == output.size:
            return True
        self.all, self._by_member = _recorded_packs(self._layout)  # Another build may have just packed it.
        return self.holds(output)

    def holds(self, output: Output) -> bool:
        """A sound pack is only statted. Of a damaged one, the output's bytes are read, since they may be whole."""
        return any(self.is_sound(pack) or self._read(pack, output, os.devnull) for pack in self.listing(output))

    def listing(self, output: Output) -> Sequence[Pack]:
        """The packs that an output went into, whatever has become of them."""
        return self._by_member.get(output.hash, ()) if is_working_file(output.path) else ()

    def is_sound(self, pack: Pack) -> bool:
        if pack.output not in self._is_there:
            # In the order in which a build moves it.
            files = self._layout.out / pack.output.path, self._layout.retired_copy(pack.output)
            has_table = self._layout.pack_table(pack.output).exists()
            self._is_there[pack.output] = has_table and pack.output.size in map(size_of, files)
        return self._is_there[pack.output] and not pack.is_damaged

    def copy_out(self, output: Output, target: Path) -> None:
        """For an output that has a `listing`. Raises `DamagedFile` unless it comes out as its receipt says."""
        packs = self.listing(output)
        if not any(self._read(pack, output, target) for pack in packs):
            target.unlink(missing_ok=True)
            raise DamagedFile.of(self._layout.out, packs[0].output)

    def _read(self, pack: Pack, output: Output, target: str | Path) -> bool:
        pieces = read_table(self._layout, pack.output).get(output.hash, [])
        for file in (self._layout.out / pack.output.path, self._layout.retired_copy(pack.output)):
            with suppress(FileNotFoundError):
                if assemble(file, pieces, target) == output.hash:
                    return True
        return False


@contextmanager
def unpacked(built: Built) -> Iterator[Built]:
    """The same item with a file for each of its outputs. If some are packed, its `out` is a temporary folder."""
    packs = Packs(Layout(built.out))
    outputs = [output for receipt in built.receipts.values() for output in receipt.outputs]
    if not any(map(packs.listing, outputs)):
        yield built
        return
    with TemporaryDirectory(prefix="robo_assets-") as folder:
        for output in outputs:
            target = Path(folder, output.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            if packs.holds(output):
                packs.copy_out(output, target)
            else:
                target.symlink_to(built.out / output.path)
        yield replace(built, out=Path(folder))


def assemble(pack: Path, pieces: Sequence[Piece], target: str | Path = os.devnull) -> str:
    """Writes the file that `pieces` describe, and returns its hash."""
    digest = xxhash.xxh3_128()
    with open(pack, "rb", buffering=0) as source, open(target, "wb") as file:
        for block in _blocks(source.fileno(), pieces):
            digest.update(block)
            file.write(block)
    return digest.hexdigest()


def _blocks(pack: int, pieces: Sequence[Piece]) -> Iterator[bytes]:
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
            continue
        start, size = piece
        for done in range(0, size, _BLOCK_BYTES):
            yield os.pread(pack, min(_BLOCK_BYTES, size - done), start + done)


def write_table(layout: Layout, pack: Output, table: Table) -> None:
    with replacing(layout.pack_table(pack)) as temporary:
        temporary.write_bytes(zlib.compress(msgspec.msgpack.encode(table, order="sorted"), 1))
        sync(temporary)


def read_table(layout: Layout, pack: Output) -> Table:
    """Empty if it is missing or damaged."""
    try:
        return _decode_table(layout.pack_table(pack).read_bytes())
    except (FileNotFoundError, zlib.error, msgspec.DecodeError):
        return {}


@lru_cache(maxsize=8)
def _decode_table(data: bytes) -> Table:
    return msgspec.msgpack.decode(zlib.decompress(data), type=Table)


_Recorded = tuple[Sequence[Pack], Mapping[str, Sequence[Pack]]]


def _recorded_packs(layout: Layout) -> _Recorded:
    """All of them, and by the hash of each file the ones that hold it."""
    if not layout.pack_tables.is_dir():
        return (), {}
    try:
        status = layout.ledger(SPLITS_STEP, SPLITS_PARTITION).stat()
    except FileNotFoundError:
        return (), {}
    return _read_packs(layout.out, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=2)
def _read_packs(out: Path, _version: object) -> _Recorded:
    packs = []
    for entry in Ledger(Layout(out), SPLITS_STEP, SPLITS_PARTITION).entries.values():
        for receipts, is_published in ((entry.published, True), (entry.retired, False)):
            packs += [Pack(each.outputs[0], each.holds, is_published, each.damaged) for each in receipts if each.holds]
    by_member: dict[str, list[Pack]] = {}
    for pack in packs:
        for digest in pack.holds:
            by_member.setdefault(digest, []).append(pack)
    return packs, by_member
