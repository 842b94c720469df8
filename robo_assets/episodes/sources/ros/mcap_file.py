"""An MCAP file of any profile. See https://mcap.dev/spec."""

import struct
import zlib
from collections.abc import Iterator
from io import BytesIO

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader

from robo_assets.episodes.sources.ros.container import PLAIN, Bytes, Channel, Container, Damaged, Message, unpack

_MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")
_MESSAGE = struct.Struct("<H4xQ8x")
_CHUNK = struct.Struct("<16xQII")
_LENGTH_BYTES = 8
_WANTED = (Opcode.MESSAGE, Opcode.SCHEMA, Opcode.CHANNEL)

_Record = tuple[int, Bytes, int, int]
"""The opcode, the content, and the content's block and start."""


class McapFile(Container):
    def is_finished(self) -> bool:
        return self._size > len(_MAGIC) and self.read(self._size - len(_MAGIC), len(_MAGIC)) == _MAGIC

    def topics(self) -> set[str] | None:
        summary = SeekingReader(self._file).get_summary() if self.is_finished() else None
        if not (summary and summary.statistics and summary.channels):
            return None
        counts = summary.statistics.channel_message_counts
        return {channel.topic for channel in summary.channels.values() if not counts or counts.get(channel.id)}

    def messages(self) -> Iterator[Message]:
        schemas = {0: records.Schema(id=0, name="", encoding="", data=b"")}
        channels = dict[int, Channel]()
        for opcode, content, block, start in self._records():
            if opcode == Opcode.MESSAGE:
                number, log_time = _MESSAGE.unpack_from(content)
                yield Message(channels[number], log_time, content[_MESSAGE.size :], block, start + _MESSAGE.size)
            elif opcode == Opcode.SCHEMA:
                schema = records.Schema.read(ReadDataStream(BytesIO(content)))
                schemas[schema.id] = schema
            elif opcode == Opcode.CHANNEL:
                found = records.Channel.read(ReadDataStream(BytesIO(content)))
                schema = schemas[found.schema_id]
                is_idl = schema.encoding.endswith("idl")
                channels[found.id] = Channel(found.topic, schema.name, found.message_encoding, schema.data, is_idl)

    def block(self, place: int) -> Bytes:
        return self._chunk(place)[0]

    def _records(self) -> Iterator[_Record]:
        if self.read(0, len(_MAGIC)) != _MAGIC:
            raise Damaged("does not begin as an MCAP file does")
        place = len(_MAGIC)
        while place + _RECORD.size <= self._size:
            opcode, length = _RECORD.unpack(self.read(place, _RECORD.size))
            start = place + _RECORD.size
            if opcode in (Opcode.DATA_END, Opcode.FOOTER):
                return
            if not opcode:  # After a power cut, a file can end in zeros.
                break
            if opcode == Opcode.CHUNK:
                yield from _records_in(*self._chunk(place))
            elif opcode in _WANTED and start + length <= self._size:
                yield opcode, self.read(start, length), PLAIN, start
            place = start + length
        if self.is_finished():
            raise Damaged("is damaged: its records do not lead to its footer")

    def _chunk(self, place: int) -> tuple[Bytes, int, int, bool]:
        """Its records, their block and start, and whether they are all there."""
        _, length = _RECORD.unpack(self.read(place, _RECORD.size))
        content = memoryview(self.read(place + _RECORD.size, length))
        is_whole = len(content) == length
        if not is_whole and len(content) < _CHUNK.size + len("zstd") + _LENGTH_BYTES:
            return b"", PLAIN, 0, False
        size, checksum, name_length = _CHUNK.unpack_from(content)
        compression = str(content[_CHUNK.size : _CHUNK.size + name_length], "utf-8")
        start = _CHUNK.size + name_length + _LENGTH_BYTES
        data = memoryview(unpack(content[start:], compression)) if compression else content[start:]
        if is_whole and (len(data) != size or (checksum and zlib.crc32(data) != checksum)):
            raise Damaged(f"is damaged: the chunk at byte {place:,} does not have its own size and checksum")
        return (data, place, 0, is_whole) if compression else (data, PLAIN, place + _RECORD.size + start, is_whole)


def _records_in(data: Bytes, block: int, offset: int, is_whole: bool) -> Iterator[_Record]:
    place = 0
    while place + _RECORD.size <= len(data):
        opcode, length = _RECORD.unpack_from(data, place)
        start = place + _RECORD.size
        if not opcode or start + length > len(data):
            break
        place = start + length
        yield opcode, data[start:place], block, offset + start
    if is_whole and place != len(data):
        raise Damaged("is damaged: a chunk's records do not fill it")
