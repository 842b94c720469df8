"""The one record between sources and outputs: an episode, its cameras, and the schema that episodes share."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from msgspec import Struct

from robo_assets.engine.errors import BadInput
from robo_assets.media.images.pictures import Pixels

if TYPE_CHECKING:
    from av import VideoFrame


MAX_ROWS = 1_000_000
MAX_COLUMN_VALUES = 1 << 27
MAX_PIXELS = 4096 * 4096
# Of a column's dimensions. A small file can declare billions, and is only refused when its rows are read.
_MOST_LISTED = 1 << 20
PLACEHOLDER = re.compile(r"((.*[./])?(motor|dim|state|actions?|qpos|value)s?_?)?\d+", re.IGNORECASE)
"""A dimension's name that only numbers it, as converters do: motor_0, state_1."""

Flip = Literal["none", "vertical", "rotate"]
ActionKind = Literal[
    "absolute",
    "relative",
    "delta",
    "velocity",
    "delta_euler_xyz",
    "delta_rotvec",
    "delta_quat_xyzw",
    "delta_quat_wxyz",
    "delta_rot6d",
    "unknown",
]
"""`relative` is a target less the state of its row. Deltas add up from row to row, and those of rotations compose."""


class Feature(Struct, frozen=True):
    """A column: a NumPy dtype's name or "string", and the shape of one row, which is () for a scalar."""

    dtype: str
    shape: tuple[int, ...] = ()
    names: Any = None
    """What its dimensions are called, as LeRobot lists them."""

    @property
    def width(self) -> int:
        return math.prod(self.shape)


def dimension_names(names: Any) -> list[str]:
    """LeRobot has them as a list, in a list, or under a key such as "motors"."""
    while isinstance(names, dict) or (isinstance(names, list) and names and isinstance(names[0], list | dict)):
        names = next(iter(names.values() if isinstance(names, dict) else names), None)
    return list(map(str, names)) if isinstance(names, list | tuple) else []


class Meaning(Struct, frozen=True):
    """What a format's convention says of each dimension of a column. Either may be empty."""

    names: tuple[str, ...] = ()
    kinds: tuple[ActionKind, ...] = ()
    """For commands."""
    role: Literal["", "task", "subtask", "language"] = ""
    """For text that LeRobot stores in a form of its own: numbered in one of its two tables, or as messages."""


class View(Struct, frozen=True):
    """A camera as it is stored, and what it takes to show it right."""

    height: int
    width: int
    swap_colours: bool = False
    flip: Flip = "none"


class Schema(Struct, frozen=True):
    fps: float | None
    """None where neither the files nor the format's convention say."""
    columns: dict[str, Feature]
    cameras: dict[str, View] = {}
    state: tuple[str, ...] = ()
    """The columns that, joined, are the state by the format's convention."""
    action: tuple[str, ...] = ()
    left_out: dict[str, str] = {}
    """What the source holds and the record cannot, with the reason."""
    delta_actions: bool = False
    """Some actions are changes or velocities. `meanings` says which, where that is known."""
    robot_type: str | None = None
    has_lerobot_names: bool = False
    clock: str | None = None
    """A column of real times, if one was recorded."""
    meanings: dict[str, Meaning] = {}
    """By column."""
    depth: dict[str, View] = {}
    """The depth cameras. They stand apart from the colour ones, since trainers take every picture for an input."""
    has_inferred_robot: bool = False
    """`robot_type` follows from the layout or from a simulator's arguments. Like `meanings`, it is then not hashed."""
    modality: dict[str, dict[str, Any]] = {}
    """GR00T's `modality.json`. Each group of the state and the action also has the `names` of its whole column."""

    @property
    def all_cameras(self) -> dict[str, View]:
        return self.cameras | self.depth

    def names_of(self, column: str) -> list[str] | None:
        """Of its dimensions, if the files or the format's convention give them."""
        feature, usual = self.columns[column], list(self.meanings.get(column, Meaning()).names)
        own = dimension_names(feature.names)
        if len(own) != feature.width:
            own = []
        if len(usual) == feature.width and all(map(PLACEHOLDER.fullmatch, own)):
            return usual
        return own or None

    def labels(self, columns: Sequence[str]) -> list[str]:
        """A name for each dimension of these columns side by side, made up where there is none."""
        labels = []
        for column in columns:
            width = min(self.columns[column].width, _MOST_LISTED)
            labels += self.names_of(column) or ([column] if width == 1 else [f"{column}_{n}" for n in range(width)])
        return labels

    def kinds(self, columns: Sequence[str]) -> list[ActionKind]:
        found: list[ActionKind] = []
        for column in columns:
            width = min(self.columns[column].width, _MOST_LISTED)
            found += self.meanings.get(column, Meaning()).kinds or ["unknown"] * width
        return found

    def known_kinds(self, joins: Mapping[str, Sequence[str]]) -> dict[str, list[ActionKind]]:
        """For an output's record of them. `joins` has the columns that make each of its own."""
        commands = {key: parts for key, parts in joins.items() if any(part in self.meanings for part in parts)}
        return {key: self.kinds(parts) for key, parts in commands.items() if set(self.kinds(parts)) != {"unknown"}}

    def width(self, names: Sequence[str]) -> int:
        return sum(self.columns[name].width for name in names)


class Camera(ABC):
    """Streams frames, and hands over what it stores for outputs that need no new pixels. `rows` always ascend."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def frames(self, rows: Sequence[int]) -> Iterator[Pixels]:
        """RGB, [height, width, 3]. Of a depth camera: uint16 millimetres, [height, width], with 0 for no reading."""

    @abstractmethod
    def digest(self) -> str:
        """A hash of all that decides its pixels, wherever that lies in a shared file."""

    @property
    def is_in_memory(self) -> bool:
        """Whether its frames can now be had without reading or unpacking anything."""
        return False

    def video_frames(self, rows: Sequence[int]) -> Iterator[VideoFrame | Pixels]:
        """`frames`, in whichever form is cheapest to encode."""
        return self.frames(rows)

    def samples(self, count: int) -> Iterator[Pixels]:
        """Up to `count` frames from start to end, for a person to look at."""
        return self.frames(sorted(set(np.linspace(0, len(self) - 1, count).astype(int).tolist())))

    def images(self, rows: Sequence[int]) -> Iterator[bytes] | None:
        """Its frames as the JPEG or PNG files that they are."""
        return None


@dataclass(frozen=True)
class Episode:
    """Every column, and every camera, has an entry per instruction."""

    columns: dict[str, np.ndarray]
    """[rows, *shape]. Text is an array of `str` objects."""
    instructions: Sequence[str]
    cameras: dict[str, Camera] = field(default_factory=dict)
    """Colour and depth."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """JSON values about the whole episode. `success`, if the source knows it, is a boolean."""
    notes: Sequence[str] = ()
    """What the report should say of it, each as a clause that other episodes can share."""

    def __len__(self) -> int:
        return len(self.instructions)

    def joined(self, names: Sequence[str]) -> np.ndarray:
        """Columns side by side, as float32 [rows, width]."""
        parts = [self.columns[name].reshape(len(self), -1) for name in names]
        return np.hstack([np.empty((len(self), 0)), *parts], dtype=np.float32, casting="unsafe")


def as_fraction(rate: float | None) -> Fraction:
    """29.97002997 is 30000/1001."""
    return Fraction(rate or 0).limit_denominator(1001)


def require_modest(shape: Sequence[int], where: str) -> None:
    """For a column's declared shape, before it is read: a small file can declare a huge one."""
    if (shape and shape[0] > MAX_ROWS) or math.prod(shape) > MAX_COLUMN_VALUES:
        limits = f"{MAX_ROWS:,} rows and {MAX_COLUMN_VALUES:,} values"
        raise BadInput(f"{where} declares the shape {list(shape)}; wanted at most {limits}")
