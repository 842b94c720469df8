"""TFRecord files of `tf.train.Example`, written and read with protobuf alone.

Importing TensorFlow would cost each worker seconds and half a gigabyte, and its writer orders features at random.
"""

import os
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from robo_assets.engine.errors import BadInput
from robo_assets.engine.remote.fetching import pread

Value = NDArray[np.float64] | bytes | int
"""A serialized float64 vector, a serialized scalar string, or a plain int64 feature."""

MAX_RECORD_BYTES = 64 << 20
_HEADER, _CHECKSUM = struct.Struct("<8sI"), struct.Struct("<I")
FRAMING_BYTES = _HEADER.size + _CHECKSUM.size
_BLOCK_BYTES = 1 << 18
# The upper half of a length, its checksum, and an Example's first tag.
_HEADER_END = re.compile(rb"\0\0\0\0(?=....\n)", re.DOTALL)
_DT_DOUBLE, _DT_STRING = 2, 7
BYTES, FLOATS, INTEGERS = 1, 2, 3
"""The kinds of a feature's list."""
LENGTH_DELIMITED = 2

# The parts of TensorFlow's example.proto and tensor.proto in use: field -> (number, type), repeated if in a list.
_SCHEMA: dict[str, dict[str, tuple[int, str | list[str]]]] = {
    "Example": {"features": (1, "Features")},
    "Features": {"feature": (1, ["Entry"])},
    "Entry": {"key": (1, "string"), "value": (2, "Feature")},
    "Feature": {"bytes_list": (1, "BytesList"), "int64_list": (3, "Int64List")},
    "BytesList": {"value": (1, ["bytes"])},
    "Int64List": {"value": (1, ["int64"])},
    "Tensor": {"dtype": (1, "int32"), "shape": (2, "Shape"), "content": (4, "bytes"), "strings": (8, ["bytes"])},
    "Shape": {"dim": (2, ["Dim"])},
    "Dim": {"size": (1, "int64")},
}


def _message_classes() -> Mapping[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto3")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind) in fields.items():
            label, kind = ("LABEL_REPEATED", kind[0]) if isinstance(kind, list) else ("LABEL_OPTIONAL", kind)
            typed = {"type": "TYPE_MESSAGE", "type_name": kind} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=name, number=number, label=label, **typed)
    classes: Mapping[str, Any] = message_factory.GetMessages([file])
    return classes


_Example, _Tensor, BytesList, Int64List = map(
    _message_classes().__getitem__, ("Example", "Tensor", "BytesList", "Int64List")
)
_STRING_TENSOR: bytes = _Tensor(dtype=_DT_STRING, shape={}).SerializeToString()


class RecordPlace(NamedTuple):
    """Where a record's data lies in its file, or why that cannot be told."""

    start: int = 0
    size: int = 0
    fault: str = ""


def write_record(file: BinaryIO, features: Mapping[str, Value]) -> None:
    """Each value follows a head that depends only on its length, so an image is copied into no message."""
    pieces: list[bytes] = []
    for name, value in sorted(features.items()):
        if isinstance(value, int):
            kind, body = "integers", _integers(value)
        elif isinstance(value, bytes):
            kind, body = "string", value
        else:
            kind, body = "vector", value.astype("<f8", copy=False).tobytes()
        pieces += _feature_head(name, kind, len(body)), body
    data = b"".join([field_head(1, sum(map(len, pieces))), *pieces])
    write_pieces(file, len(data), [data])


def field_head(number: int, size: int) -> bytes:
    """What stands before a protobuf field of `size` bytes."""
    head = [number << 3 | LENGTH_DELIMITED]
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])


def entry_head(key: str, kind: int, size: int) -> bytes:
    """What stands before a feature's list of `size` bytes."""
    head = b""
    for number, before in ((kind, b""), (2, field_head(1, len(key.encode())) + key.encode()), (1, b"")):
        head = before + field_head(number, len(head) + size) + head
    return head


def write_pieces(file: BinaryIO, size: int, pieces: Iterable[bytes]) -> None:
    """One record, from pieces that add up to `size` bytes and are never held together."""
    length, crc = size.to_bytes(8, "little"), 0
    file.write(_HEADER.pack(length, _checksum(length)))
    for piece in pieces:
        file.write(piece)
        crc = google_crc32c.extend(crc, piece)
    file.write(_CHECKSUM.pack(_masked(crc)))


def list_records(file: BinaryIO) -> list[RecordPlace]:
    """Reads only the headers. A damaged one costs its own record: the next is then searched for."""
    records, offset, end = list[RecordPlace](), 0, os.fstat(file.fileno()).st_size
    while offset < end:
        size = _size_in(pread(file, _HEADER.size, offset))
        if offset + FRAMING_BYTES + (size or 0) > end:
            return [*records, RecordPlace(fault=f"the file is cut short, at {end:,} bytes")]
        if size is None:
            records.append(RecordPlace(fault=f"its length, at byte {offset:,}, fails its checksum"))
            offset = _next_header(file, offset)
        else:
            records.append(RecordPlace(offset + _HEADER.size, size))
            offset += FRAMING_BYTES + size
    return records


def is_intact(file: BinaryIO, record: RecordPlace) -> bool:
    crc, stop = 0, record.start + record.size
    for block in blocks(file, record.start, stop):
        crc = google_crc32c.extend(crc, block)
    return pread(file, _CHECKSUM.size, stop) == _CHECKSUM.pack(_masked(crc))


def blocks(file: BinaryIO, start: int, stop: int) -> Iterator[bytes]:
    return (pread(file, min(_BLOCK_BYTES, stop - offset), offset) for offset in range(start, stop, _BLOCK_BYTES))


def read_records(path: Path) -> Iterator[dict[str, Value]]:
    """`BadInput` at a record that is cut, fails its checksum or holds something that is not a `Value`."""
    with open(path, "rb") as file:
        size, number = os.fstat(file.fileno()).st_size, 0
        while file.tell() < size:
            try:
                example = _Example.FromString(_read_payload(file))
                features = {entry.key: _parse_feature(entry.key, entry.value) for entry in example.features.feature}
            except (struct.error, DecodeError):
                raise BadInput(f"{path}, record {number}: cut short, or not a tf.train.Example") from None
            except ValueError as error:
                raise BadInput(f"{path}, record {number}: {error}") from None
            yield features
            number += 1


def _read_payload(file: BinaryIO) -> bytes:
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise struct.error
    size = _size_in(header)
    if size is None or size > MAX_RECORD_BYTES:
        raise ValueError("its length is damaged")
    data = file.read(size)
    if _CHECKSUM.unpack(file.read(_CHECKSUM.size))[0] != _checksum(data):
        raise ValueError("it fails its checksum")
    return data


def _size_in(header: bytes) -> int | None:
    return int.from_bytes(header[:8], "little") if header[8:] == _CHECKSUM.pack(_checksum(header[:8])) else None


def _next_header(file: BinaryIO, after: int) -> int:
    end = os.fstat(file.fileno()).st_size
    for start in range(after + 1, end, _BLOCK_BYTES):
        data = pread(file, _BLOCK_BYTES + _HEADER.size, start)
        found = _HEADER_END.search(data, 4)
        while found:
            offset = found.start() - 4
            if _size_in(data[offset : offset + _HEADER.size]):
                return start + offset
            found = _HEADER_END.search(data, found.start() + 1)
    return end


def _checksum(data: bytes) -> int:
    return _masked(google_crc32c.value(data))


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@lru_cache(16)
def _integers(value: int) -> bytes:
    return bytes(Int64List(value=[value]).SerializeToString())


@lru_cache(64)
def _feature_head(name: str, kind: str, size: int) -> bytes:
    if kind == "integers":
        return entry_head(name, INTEGERS, size)
    if kind == "string":
        head = _STRING_TENSOR + field_head(8, size)
    else:
        head = _Tensor(dtype=_DT_DOUBLE, shape={"dim": [{"size": size // 8}]}).SerializeToString() + field_head(4, size)
    head = field_head(1, len(head) + size) + head
    return entry_head(name, BYTES, len(head) + size) + head


def _parse_feature(name: str, feature: Any) -> Value:
    if len(feature.int64_list.value) == 1:
        return int(feature.int64_list.value[0])
    if len(feature.bytes_list.value) == 1:
        tensor = _Tensor.FromString(feature.bytes_list.value[0])
        shape = [dim.size for dim in tensor.shape.dim]
        if tensor.dtype == _DT_STRING and not shape and len(tensor.strings) == 1:
            return bytes(tensor.strings[0])
        if tensor.dtype == _DT_DOUBLE and shape == [len(tensor.content) / 8]:
            return np.frombuffer(tensor.content, "<f8")
    raise ValueError(f"{name!r:.40} is not a float64 vector, a scalar string or one int64")
