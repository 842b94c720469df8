"""A `tf.train.Example` that is never held whole: its lists are read by offset, and written from files."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from robo_assets.engine.errors import BadInput
from robo_assets.engine.remote.fetching import pread
from robo_assets.formats.tfrecord import (
    BYTES,
    FLOATS,
    INTEGERS,
    LENGTH_DELIMITED,
    BytesList,
    Int64List,
    RecordPlace,
    blocks,
    entry_head,
    field_head,
    is_intact,
    write_pieces,
)

MAX_EXAMPLE_BYTES = (1 << 31) - 1
"""Protobuf's limit, and so TensorFlow's."""
_LONGEST_KEY = 4096


class Entries:
    """The entries of a list of bytes that lies in a file, such as a camera's JPEGs. Each is read when asked for."""

    def __init__(self, file: BinaryIO, start: int, stop: int, where: str) -> None:
        spans = (span for _, *span in _fields(file, start, stop, where))
        self._file, self._spans = file, np.fromiter(spans, np.dtype((np.int64, 2)))

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, number: int) -> bytes:
        return _read(self._file, *self._spans[number])

    def start(self, number: int) -> int:
        return int(self._spans[number, 0])


class ExampleRows:
    """A flat list of numbers as rows of `width`, such as a camera's frames. Each is read when asked for."""

    def __init__(self, file: BinaryIO, kind: int, start: int, stop: int, width: int, where: str) -> None:
        self._file, self._kind = file, kind
        if kind == FLOATS:
            self._starts, values = list(range(start, stop + 1, 4 * width)), (stop - start) // 4
        else:
            self._starts, values = [start], 0
            for block in blocks(file, start, stop):
                # An integer ends at its first byte that is under 128.
                ends = start + 1 + np.flatnonzero(np.frombuffer(block, np.uint8) < 0x80)
                self._starts += ends[(width - 1 - values) % width :: width].tolist()
                start, values = start + len(block), values + len(ends)
        if values % width:
            raise BadInput(f"{where} has {values:,} values; wanted rows of {width:,}")

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, number: int) -> np.ndarray:
        data = _read(self._file, self._starts[number], self._starts[number + 1])
        if self._kind == FLOATS:
            return np.frombuffer(data, "<f4")
        digits = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(digits < 0x80)
        starts = np.concatenate([[0], ends[:-1] + 1])
        shifts = 7 * (np.arange(len(digits)) - np.repeat(starts, ends - starts + 1))
        return np.add.reduceat((digits & 0x7F).astype(np.int64) << shifts, starts)


class LargeExample:
    """Tests the record's checksum and finds its lists. `BadInput` begins with `where`."""

    def __init__(self, file: BinaryIO, record: RecordPlace, where: str, is_checked: bool = True) -> None:
        if record.fault or (is_checked and not is_intact(file, record)):
            raise BadInput(f"{where}: {record.fault or 'its data fails its checksum (CRC)'}")
        self.where, self._file, self._lists = where, file, dict[str, tuple[int, int, int]]()
        for _, *features in _fields(file, record.start, record.start + record.size, where):
            for _, start, stop in _fields(file, features[0], features[1], where):
                entry = {number: (first, last) for number, first, last in _fields(file, start, stop, where)}
                first, last = entry.get(1, (0, 0))
                key = _read(file, first, min(last, first + _LONGEST_KEY)).decode(errors="replace")
                self._lists[key] = next(_fields(file, *entry.get(2, (0, 0)), where), (BYTES, 0, 0))

    def __contains__(self, key: str) -> bool:
        return key in self._lists

    def values(self, key: str) -> np.ndarray:
        """A whole list, flat: float32, int64, or `bytes` objects."""
        kind, start, stop = self._list(key)
        if kind == FLOATS:
            packed = b"".join(_read(self._file, *span) for _, *span in _fields(self._file, start, stop, self.where))
            return np.frombuffer(packed, "<f4", len(packed) // 4)
        message, dtype = (Int64List, np.int64) if kind == INTEGERS else (BytesList, np.object_)
        try:
            values = message.FromString(_read(self._file, start, stop)).value
        except DecodeError:
            raise BadInput(f"{self.where}: {key} is not a list of a tf.train.Example") from None
        return np.fromiter(values, dtype, len(values))

    def entries(self, key: str) -> Entries:
        kind, start, stop = self._list(key)
        if kind != BYTES:
            raise BadInput(f"{self.where}: {key} holds numbers; wanted bytes")
        return Entries(self._file, start, stop, self.where)

    def start(self, key: str) -> int:
        """Where a list begins in the file."""
        return self._list(key)[1]

    def rows(self, key: str, width: int) -> ExampleRows:
        kind, start, stop = self._list(key)
        packed = [span for _, *span in _fields(self._file, start, stop, self.where)] or [[0, 0]]
        if kind == BYTES or len(packed) > 1:
            raise BadInput(f"{self.where}: {key} is not one packed list of numbers")
        return ExampleRows(self._file, kind, packed[0][0], packed[0][1], width, f"{self.where}: {key}")

    def _list(self, key: str) -> tuple[int, int, int]:
        if key not in self._lists:
            raise BadInput(f"{self.where} has no {key!r}")
        return self._lists[key]


def write_entries(file: BinaryIO, entries: Iterable[bytes]) -> None:
    """A list of bytes as it stands in a record, for `write_example` and `Entries`."""
    for entry in entries:
        file.writelines((field_head(1, len(entry)), entry))


def write_example(file: BinaryIO, lists: Mapping[str, np.ndarray | Path]) -> None:
    """One record. Floats become float32, and a path is a file from `write_entries`. `OverflowError` if too large."""
    pieces: list[bytes | Path] = []
    for key, values in sorted(lists.items()):
        kind, body = (BYTES, values) if isinstance(values, Path) else _serialized(values.ravel())
        pieces += [entry_head(key, kind, _size(body)), body]
    size = sum(map(_size, pieces))
    head = field_head(1, size)
    size += len(head)
    if size > MAX_EXAMPLE_BYTES:
        raise OverflowError(f"it takes {size:,} bytes, and a record holds at most {MAX_EXAMPLE_BYTES:,}")
    write_pieces(file, size, (block for piece in (head, *pieces) for block in _blocks(piece)))


def _serialized(values: np.ndarray) -> tuple[int, bytes]:
    if values.dtype.kind == "f":
        return FLOATS, field_head(1, 4 * len(values)) + values.astype("<f4").tobytes()
    if values.dtype.kind == "O":
        return BYTES, BytesList(value=values.tolist()).SerializeToString()
    return INTEGERS, Int64List(value=values.astype(np.int64).tolist()).SerializeToString()


def _size(piece: bytes | Path) -> int:
    return len(piece) if isinstance(piece, bytes) else piece.stat().st_size


def _blocks(piece: bytes | Path) -> Iterator[bytes]:
    if isinstance(piece, bytes):
        yield piece
        return
    with open(piece, "rb", buffering=0) as file:
        yield from blocks(file, 0, _size(piece))


def _fields(file: BinaryIO, offset: int, stop: int, where: str) -> Iterator[tuple[int, int, int]]:
    """A message's fields: number, start and stop. All of an Example's are length-delimited."""
    while offset < stop:
        head, size, used = _read(file, offset, offset + 8), 0, 0
        for used, byte in enumerate(head[1:], 1):
            size |= (byte & 0x7F) << 7 * (used - 1)
            if byte < 0x80:
                break
        start = offset + 1 + used
        offset = start + size
        if not used or head[0] & 0x87 != LENGTH_DELIMITED or offset > stop:
            raise BadInput(f"{where} is not a tf.train.Example")
        yield head[0] >> 3, start, offset


def _read(file: BinaryIO, start: int, stop: int) -> bytes:
    return pread(file, stop - start, start)
