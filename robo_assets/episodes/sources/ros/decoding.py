"""From a message's bytes to its fields, whatever its channel's encoding."""

import json
import re
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Protobuf
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, TypesysError, get_types_from_idl, get_types_from_msg, get_typestore

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import read_text
from robo_assets.episodes.align import SECOND
from robo_assets.episodes.sources.ros.container import Bytes, Channel, Damaged, unpack

Fields = dict[str, Any]
_ZSTD = b"\x28\xb5\x2f\xfd"
_IDL_HEADING = re.compile(r"={80}\nIDL: .*\n")
_UNSOUND = (SerdeError, DecodeError, Damaged, ValueError, KeyError, IndexError, AssertionError, RecursionError)


class Unreadable(Exception):
    """The message is a clause that follows the topic's name."""


class Decoder:
    def __init__(self, definitions: Path | None) -> None:
        """`definitions` is the folder of the user's `.msg` files."""
        self._texts = message_files(definitions)
        self._decoders: dict[Channel, Callable[[Bytes], Any]] = {}

    def __call__(self, channel: Channel, data: Bytes) -> Fields:
        if channel not in self._decoders:
            self._decoders[channel] = _decoder(channel, self._texts)
        try:
            # ROS 2 can compress each message. Only metadata.yaml says so, but CDR never begins like this.
            if channel.encoding == "cdr" and data[:4] == _ZSTD:
                data = unpack(data, "zstd")
            message = self._decoders[channel](data)
        except _UNSOUND as error:
            raise Unreadable(f"has a message that is no {channel.type or channel.encoding} ({error})") from None
        return fields_of(message) or {"data": message}


def fields_of(value: Any) -> Fields:
    """Empty for what is no message."""
    if isinstance(value, dict):
        return value
    return {name: getattr(value, name) for name in _field_names(type(value))}  # type: ignore[arg-type]


@lru_cache(1024)
def _field_names(kind: type) -> list[str]:
    """rosbags gives a type's name and its constants as fields with defaults."""
    return [field.name for field in fields(kind) if field.default is MISSING] if is_dataclass(kind) else []


def stamp_of(message: Fields) -> int:
    """In nanoseconds, or 0 if it has none."""
    stamp = fields_of(fields_of(message.get("header")).get("stamp") or message.get("timestamp"))
    seconds = stamp.get("sec") or stamp.get("secs") or stamp.get("seconds") or 0
    fraction = stamp.get("nanosec") or stamp.get("nsec") or stamp.get("nsecs") or stamp.get("nanos") or 0
    is_sound = isinstance(seconds, int) and isinstance(fraction, int) and max(abs(seconds), abs(fraction)) < 2**32
    return seconds * SECOND + fraction if is_sound else 0


def message_files(folder: Path | None) -> tuple[tuple[str, str], ...]:
    """Each type's name and definition."""
    paths = sorted(folder.resolve().glob("**/msg/*.msg")) if folder else []
    if folder and not paths:
        raise BadInput(f"`message_definitions` is {folder}, which has no PACKAGE/msg/*.msg file")
    return tuple((f"{path.parents[1].name}/msg/{path.stem}", read_text(path, 1)) for path in paths)


@lru_cache(256)
def _decoder(channel: Channel, texts: tuple[tuple[str, str], ...]) -> Callable[[Bytes], Any]:
    try:
        if channel.encoding in ("ros1", "cdr"):
            return _ros_decoder(channel, texts)
        if channel.encoding == "protobuf":
            return _protobuf_decoder(channel)
    except (TypesysError, TypeError, SyntaxError, *_UNSOUND) as error:
        raise Unreadable(f"has the type {channel.type}, whose definition cannot be read ({error!s:.120})") from None
    if channel.encoding == "json":
        return lambda data: json.loads(bytes(data))
    raise Unreadable(f"is encoded as {channel.encoding!r:.40}; wanted cdr, ros1, protobuf or json")


def _ros_decoder(channel: Channel, texts: tuple[tuple[str, str], ...]) -> Callable[[Bytes], Any]:
    name = channel.type.replace("/", "/msg/") if channel.type.count("/") == 1 else channel.type
    # Bags without definitions are from Humble or before.
    store = get_typestore(Stores.EMPTY if channel.definition else Stores.ROS2_HUMBLE)
    if channel.definition and channel.is_idl:
        for text in filter(str.strip, _IDL_HEADING.split(channel.definition.decode())):
            store.register(get_types_from_idl(text))
    elif channel.definition or channel.encoding == "ros1":
        store.register(get_types_from_msg(channel.definition.decode(), name))
    elif name not in store.types:
        for own, text in texts:
            store.register({} if own in store.types else get_types_from_msg(text, own))
    if name not in store.types:
        raise Unreadable(f"has the type {name}, which the bag does not define; set `message_definitions`")
    return partial(store.deserialize_cdr if channel.encoding == "cdr" else store.deserialize_ros1, typename=name)


def _protobuf_decoder(channel: Channel) -> Callable[[Bytes], Any]:
    files = {file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString(channel.definition).file}
    pool = DescriptorPool()

    def add(name: str) -> None:
        if name in files:
            file = files.pop(name)
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    for name in list(files):
        add(name)
    message_class = message_factory.GetMessageClass(pool.FindMessageTypeByName(channel.type))
    return lambda data: _plain(message_class.FromString(bytes(data)))


def _plain(value: Any) -> Any:
    """With the numbers that are 0, which protobuf does not send, and without the messages that are unset."""
    if isinstance(value, Protobuf):
        return {
            field.name: _plain(getattr(value, field.name))
            for field in value.DESCRIPTOR.fields
            if not (field.message_type and field.has_presence) or value.HasField(field.name)
        }
    if isinstance(value, str | bytes | int | float):
        return value
    return {key: _plain(value[key]) for key in sorted(value)} if hasattr(value, "keys") else list(map(_plain, value))
