"""TFRecord files of `tf.train.Example`, written and read with protobuf alone.

Importing TensorFlow would cost each worker seconds and half a gigabyte, and its writer orders features at random.
"""

import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from robo_assets.engine.errors import BadInput

Value = NDArray[np.float64] | bytes | int
"""A serialized float64 vector, a serialized scalar string, or a plain int64 feature."""

MAX_RECORD_BYTES = 64 << 20
_HEADER, _CHECKSUM = struct.Struct("<8sI"), struct.Struct("<I")
_DT_DOUBLE, _DT_STRING = 2, 7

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


_Example, _Tensor = map(_message_classes().__getitem__, ("Example", "Tensor"))


def write_record(file: BinaryIO, features: Mapping[str, Value]) -> None:
    example = _Example()
    for name, value in sorted(features.items()):
        feature = example.features.feature.add(key=name).value
        if isinstance(value, int):
            feature.int64_list.value.append(value)
        else:
            feature.bytes_list.value.append(_serialize_tensor(value))
    data = example.SerializeToString()
    length = len(data).to_bytes(8, "little")
    file.writelines((_HEADER.pack(length, _checksum(length)), data, _CHECKSUM.pack(_checksum(data))))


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
    length, checksum = _HEADER.unpack(file.read(_HEADER.size))
    size = int.from_bytes(length, "little")
    if checksum != _checksum(length) or size > MAX_RECORD_BYTES:
        raise ValueError("its length is damaged")
    data = file.read(size)
    if _CHECKSUM.unpack(file.read(_CHECKSUM.size))[0] != _checksum(data):
        raise ValueError("it fails its checksum")
    return data


def _checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _serialize_tensor(value: NDArray[np.float64] | bytes) -> Any:
    if isinstance(value, bytes):
        tensor = _Tensor(dtype=_DT_STRING, strings=[value])
        tensor.shape.SetInParent()
    else:
        tensor = _Tensor(dtype=_DT_DOUBLE, content=value.astype("<f8", copy=False).tobytes())
        tensor.shape.dim.add(size=len(value))
    return tensor.SerializeToString()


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
