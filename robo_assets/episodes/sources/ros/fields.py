"""A message's numbers by `TOPIC.FIELD`. Joints go by the names in that very message, and never by position."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from robo_assets.engine.errors import first_few
from robo_assets.episodes.record import ActionKind
from robo_assets.episodes.sources.ros.decoding import Fields, Unreadable, fields_of

_NAME_LISTS = ("name", "joint_names", "names")
_PER_JOINT = ("position", "velocity", "effort", "positions", "velocities", "accelerations")
_NOT_DATA = ("header", "timestamp", "layout", "time_from_start", "structure_needs_at_least_one_member")
_KINDS: dict[str, ActionKind] = {
    **dict.fromkeys(("position", "positions", "pose", "orientation"), "absolute"),
    **dict.fromkeys(("velocity", "velocities", "twist", "linear", "angular"), "velocity"),
}


class FieldReading(NamedTuple):
    labels: tuple[str, ...]
    """Empty for an array whose numbers have no names."""
    values: Sequence[float]
    are_joints: bool = False
    """So one message may have only some of them."""


def split_name(name: str, topics: Collection[str]) -> tuple[str, list[str]] | None:
    """The topic, and the path in its messages. Outside ROS, a topic's own name may have dots."""
    parts = name.split(".")
    for count in range(len(parts), 0, -1):
        topic = ".".join(parts[:count])
        for spelling in (topic, f"/{topic}", topic.removeprefix("/")):
            if spelling in topics:
                return spelling, parts[count:]
    return None


def read(message: Fields, path: Sequence[str]) -> FieldReading | None:
    """None if this message does not have it."""
    value, names = _follow(message, path)
    if isinstance(value, int | float):
        return FieldReading((path[-1],), [value])
    if _is_numbers(value):
        if not len(value):
            return None
        if names and len(value) == len(names) == len(set(names)):
            return FieldReading(tuple(names), value, are_joints=True)
        if names and (path[-1] in _PER_JOINT or len(value) == len(names)):
            raise Unreadable(f"has {len(value)} values of {path[-1]} for {len(set(names))} different joint names")
        return FieldReading((), value)
    leaves = dict(_leaves(value, list(path[-1:]))) if fields_of(value) else {}
    return FieldReading(tuple(leaves), list(leaves.values())) if leaves else None


def scalar(message: Fields, path: Sequence[str]) -> Any:
    """For a marker or an instruction. Without a path, it is the message's only field, or else `data`."""
    if path:
        return _follow(message, path)[0]
    values = list(_data(message).values())
    return values[0] if len(values) == 1 else message.get("data")


def joint_names(message: Fields) -> list[str]:
    for key in _NAME_LISTS:
        names = message.get(key)
        if isinstance(names, list) and names and isinstance(names[0], str):
            return names
    return []


def numeric_paths(message: Fields) -> Iterator[str]:
    """The fields to offer: arrays, numbers, and messages of numbers."""
    for name, value in _data(message).items():
        inner = fields_of(value[0] if isinstance(value, list) and value else value)
        if isinstance(value, int | float) or (_is_numbers(value) and len(value)):
            yield name
        elif inner and isinstance(value, list):
            step = name if name == "points" else f"{name}.{_item_name(inner) or 0}"
            yield from (f"{step}.{path}" for path in numeric_paths(inner))
        elif inner and (joint_names(message) or joint_names(inner)):
            yield from (f"{name}.{path}" for path in numeric_paths(inner))
        elif any(numeric_paths(inner)):
            yield name


def form_of(value: Any) -> Any:
    """Equal for two messages that have the same joints and fields."""
    if isinstance(value, list) and value and not isinstance(value[0], int | float):
        return tuple(value) if isinstance(value[0], str) else tuple(map(form_of, value))
    if isinstance(value, list | np.ndarray):
        return len(value) > 0
    fields = fields_of(value)
    return (_item_name(fields), *((name, form_of(each)) for name, each in _data(fields).items())) if fields else None


def kind_of(path: Sequence[str], label: str) -> ActionKind:
    """What ROS's own field names say of a command."""
    words = [word for word in (*path, *label.split(".")) if word in _KINDS]
    return _KINDS[words[-1]] if words else "unknown"


def _follow(message: Fields, path: Sequence[str]) -> tuple[Any, list[str]]:
    """The value, and the joint names that stand nearest above it."""
    value: Any = message
    names: list[str] = []
    for step in path:
        if isinstance(value, list | np.ndarray):
            value = _item(value, step, names)
            continue
        fields = fields_of(value)
        covariance = fields.get(f"{step}_covariance")
        if covariance is not None and len(covariance) and covariance[0] == -1:  # How an Imu says that it has none.
            return None, names
        value, names = fields.get(step), joint_names(fields) or names
    return value, names


def _item(values: Any, step: str, names: Sequence[str]) -> Any:
    """By a joint's or a frame's name, or by number. A list of one message also stands for that message."""
    if _is_numbers(values) and names:
        is_there = step in names and len(values) == len(names)
        return float(values[names.index(step)]) if is_there else None
    if step.isdecimal():
        found = values[int(step)] if int(step) < len(values) else None
        return found.item() if isinstance(found, np.generic) else found
    for item in values:
        if _item_name(fields_of(item)) == step:
            return item
    if len(values) > 1 and step in fields_of(values[0]):
        raise Unreadable(f"has {len(values)} entries with {step} in one message; say which, as in points.0.{step}")
    return fields_of(values[0]).get(step) if len(values) else None


def _item_name(fields: Fields) -> str:
    name = fields.get("child_frame_id", fields.get("name"))
    return name if isinstance(name, str) else ""


def _is_numbers(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return True
    return isinstance(value, list) and all(isinstance(each, int | float) for each in value)


def _data(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if name not in _NOT_DATA}


def _leaves(value: Any, path: list[str]) -> Iterator[tuple[str, float]]:
    if isinstance(value, int | float):
        yield ".".join(path), value
    elif _is_numbers(value):
        yield from ((".".join([*path, str(number)]), each) for number, each in enumerate(value))
    elif joint_names(fields_of(value)):
        raise Unreadable(f"has joints, so name one of its fields: {first_few([*numeric_paths(fields_of(value))], 20)}")
    else:
        for name, inner in _data(fields_of(value)).items():
            if not name.endswith("covariance"):
                yield from _leaves(inner, [*path, name])
