"""A ROS 1 bag. See https://wiki.ros.org/Bags/Format/2.0."""

import struct
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from robo_assets.episodes.align import SECOND
from robo_assets.episodes.sources.ros.container import PLAIN, Bytes, Channel, Container, Damaged, Message, unpack

_MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CONNECTION = b"\x02", b"\x05", b"\x07"
_LENGTH = struct.Struct("<I")

_Read = Callable[[int, int], Bytes]


class _Record(NamedTuple):
    header: dict[bytes, bytes]
    place: int
    start: int
    """Of its data."""
    size: int


class BagFile(Container):
    def is_finished(self) -> bool:
        return 0 < self._index_start <= self._size

    def topics(self) -> set[str] | None:
        index = _records(self.read, self._index_start, self._size) if self.is_finished() else ()
        return {record.header[b"topic"].decode() for record in index if record.header[b"op"] == _CONNECTION} or None

    def messages(self) -> Iterator[Message]:
        channels: dict[bytes, Channel] = {}
        for header, data, block, start in self._contents():
            if header[b"op"] == _MESSAGE:
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                yield Message(channels[header[b"conn"]], seconds * SECOND + nanoseconds, data, block, start)
            elif header[b"op"] == _CONNECTION:
                about, topic = _fields(bytes(data)), header[b"topic"].decode()
                channels[header[b"conn"]] = Channel(
                    topic, about[b"type"].decode(), "ros1", about[b"message_definition"]
                )

    def block(self, place: int) -> Bytes:
        chunk = next(_records(self.read, place, self._size))
        # The chunk that was open when the recorder died claims no length, and runs to the end of the file.
        return unpack(self.read(chunk.start, chunk.size or self._size), chunk.header[b"compression"].decode())

    @cached_property
    def _header(self) -> dict[bytes, bytes]:
        first = next(_records(self.read, len(_MAGIC), self._size), None)
        if self.read(0, len(_MAGIC)) != _MAGIC or first is None:
            raise Damaged("does not begin as a ROS bag of version 2.0 does")
        if b"encryptor" in first.header:
            raise Damaged("is encrypted; `rosbag decrypt` opens it")
        return first.header

    @property
    def _index_start(self) -> int:
        return int.from_bytes(self._header[b"index_pos"], "little")

    def _contents(self) -> Iterator[tuple[dict[bytes, bytes], Bytes, int, int]]:
        is_finished = self.is_finished()
        chunks_left = int.from_bytes(self._header[b"chunk_count"], "little")
        for record in _records(self.read, len(_MAGIC), self._size):
            if is_finished and not chunks_left:
                return
            if record.header[b"op"] == _CHUNK:
                yield from self._chunk(record)
                chunks_left -= 1
                if not record.size and record.header[b"compression"] != b"none":
                    break
            elif record.header[b"op"] in (_MESSAGE, _CONNECTION) and record.start + record.size <= self._size:
                yield record.header, self.read(record.start, record.size), PLAIN, record.start
        if is_finished and chunks_left:
            raise Damaged(f"is damaged: its last {chunks_left:,} chunks cannot be found")

    def _chunk(self, chunk: _Record) -> Iterator[tuple[dict[bytes, bytes], Bytes, int, int]]:
        is_plain, reached = chunk.header[b"compression"] == b"none", 0
        data = memoryview(self.read(chunk.start, chunk.size) if is_plain else self.block(chunk.place))
        block, offset = (PLAIN, chunk.start) if is_plain else (chunk.place, 0)
        for record in _records(lambda start, size: data[start : start + size], 0, len(data)):
            if record.start + record.size <= len(data):
                reached = record.start + record.size
                yield record.header, data[record.start : reached], block, offset + record.start
        is_whole = chunk.size and chunk.start + chunk.size <= self._size
        if is_whole and reached != int.from_bytes(chunk.header[b"size"], "little"):
            raise Damaged(f"is damaged: the records of the chunk at byte {chunk.place:,} do not fill it")


def _records(read: _Read, place: int, end: int) -> Iterator[_Record]:
    """Those whose header is whole."""
    while place + _LENGTH.size <= end:
        (length,) = _LENGTH.unpack(read(place, _LENGTH.size))
        start = place + length + 2 * _LENGTH.size
        if not length or start > end:
            return
        header = bytes(read(place + _LENGTH.size, length + _LENGTH.size))
        (size,) = _LENGTH.unpack_from(header, length)
        yield _Record(_fields(header[:length]), place, start, size)
        place = start + size


def _fields(data: bytes) -> dict[bytes, bytes]:
    fields, place = {}, 0
    while place < len(data):
        start = place + _LENGTH.size
        place = start + _LENGTH.unpack_from(data, place)[0]
        name, _, value = data[start:place].partition(b"=")
        fields[name] = value
    return fields
