"""Pictures that are stored as arrays of numbers: telling them from other arrays, and making 8-bit RGB of them."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput, first_few
from robo_assets.episodes.record import View
from robo_assets.media.images.pictures import Pixels

NO_COLOUR = "pictures that are neither RGB nor depth in a known unit do not survive video or JPEG"
NO_LEVELS = "it has a picture's shape, but its values are not 0 to 1, -1 to 1, or 0 to 255"
IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")

_SMALLEST_SIDE = 16
_MOST_VALUES_IN_A_COLUMN = 4096
_SAMPLED_FRAMES = 8
_OTHER_MAPS = re.compile(r"depth|disparity|normal(?!i[sz]ed)|point|pcd|xyz|flow|seg|mask(?!ed)|label|position|voxel")
_CAMERA = re.compile(r"image|img|cam|rgb|colou?r|pixels|gr[ae]y|mono")
_BGR = re.compile(r"(?<![a-z])bgr", re.IGNORECASE)
_SIGNED = 127.5
# By the factor that brings values to bytes: black and white.
_LEVELS: dict[float, tuple[int, int]] = {255: (0, 1), _SIGNED: (-1, 1), 1: (0, 255), 1 / 257: (0, 65535)}
# Resizing with a cubic or Lanczos filter overshoots black and white by up to this share of the range.
_OVERSHOOT = 0.3


def is_picture(shape: Sequence[int]) -> bool:
    """Whether a row of this shape is a picture of any kind, and so no column."""
    return sum(side >= _SMALLEST_SIDE for side in shape) == 2 and math.prod(shape) > _MOST_VALUES_IN_A_COLUMN


def camera_size(name: str, dtype: np.dtype, shape: Sequence[int], small_too: bool = False) -> tuple[int, int] | None:
    """The height and width, if rows of this type and shape are a camera's frames.

    A small grid of numbers is more often a touch sensor's, so it takes a camera's name, or `small_too`.
    """
    sides = [side for side in shape if side >= _SMALLEST_SIDE]
    if dtype.kind not in "iuf" or len(sides) != 2 or len(shape) > 3 or (len(shape) == 3 and shape[1] not in sides):
        return None
    channels, name = math.prod(shape) // math.prod(sides), name.lower()
    is_other_map = _OTHER_MAPS.search(name) and not re.search(r"rgb|colou?r", name.rpartition("/")[2])
    if channels == 3 and dtype == np.uint8:
        is_camera = "depth" not in name or not is_other_map
    elif channels == 1:
        is_camera = dtype == np.uint8 and is_named_as_camera(name) and not is_other_map
    else:
        is_likely = small_too or is_picture(shape) or is_named_as_camera(name)
        is_camera = channels in (3, 4) and is_likely and not is_other_map
    return (sides[0], sides[1]) if is_camera else None


def is_depth(name: str, dtype: np.dtype, shape: Sequence[int]) -> bool:
    """For an array's name, and the type and shape of one row. Bytes are a picture of depth, and no distances."""
    sides = [side for side in shape if side > 1]
    is_flat = len(sides) == 2 and min(sides) >= _SMALLEST_SIDE and len(shape) <= 3 and shape[1] > 1
    return "depth" in name.lower() and dtype.kind in "iuf" and dtype.itemsize > 1 and is_flat


def is_named_as_camera(name: str) -> bool:
    return bool(_CAMERA.search(name.lower()))


def says_bgr(*words: object) -> bool:
    """For a camera's name, and what its file says of its channels."""
    return any(_BGR.search(str(word)) for word in words)


def colour_warnings(cameras: Mapping[str, View], evidence: Mapping[str, str]) -> Iterator[str]:
    """What was decided for each camera about which there is `evidence`."""
    by_decision: dict[tuple[bool, str], list[str]] = {}
    for name, why in evidence.items():
        if name in cameras:
            by_decision.setdefault((cameras[name].swap_colours, why), []).append(name)
    for (is_swapped, why), names in by_decision.items():
        yield (
            f"Red and blue are {'swapped' if is_swapped else 'not swapped'} in {first_few(names, 10)}: {why}. "
            f"If `inspect`'s contact sheet shows wrong colours, set swap_colours = {str(not is_swapped).lower()}"
        )


def size_warning(file: str, camera: str, declared: Sequence[int], found: Sequence[int]) -> str:
    return f"{file} gives {camera} the height and width {list(declared)}. It is built at its frames' own, {list(found)}"


def sampled_rows(length: int) -> list[int]:
    return sorted(set(np.linspace(0, length - 1, _SAMPLED_FRAMES).astype(int).tolist())) if length else []


def scale_of(frames: Iterable[np.ndarray]) -> float | None:
    """The factor that brings these frames to bytes, or None if their values are no picture's.

    Floats are stored as 0 to 1, as -1 to 1 and as 0 to 255, and integers with 8 or 16 bits.
    """
    low, high, is_float = 0.0, 0.0, False
    for frame in map(_colours, frames):
        is_float = frame.dtype.kind == "f"
        known = frame[np.isfinite(frame)] if is_float else frame
        low, high = min(low, float(known.min(initial=0))), max(high, float(known.max(initial=0)))
    if low == high:
        return 1
    if is_float:
        return next(
            (scale for scale in (255, _SIGNED, 1) if _fits(low, high, scale) and (scale != 1 or high > 8)), None
        )
    if low < 0 or high > 65535:
        return None
    return 1 if high <= 255 else 1 / 257


def as_rgb(frame: np.ndarray, scale: float, where: str) -> Pixels:
    frame = _colours(frame)
    if frame.shape[2] == 1:
        frame = frame.repeat(3, axis=2)
    if frame.dtype == np.uint8:
        return np.ascontiguousarray(frame)
    black, white = _LEVELS[scale]
    if not _fits(frame.min(), frame.max(), scale):
        raise BadInput(f"{where} has {frame.min():g} to {frame.max():g}; wanted {black} to {white}")
    levels = (frame.astype(np.float32) - black) * np.float32(scale)
    return np.ascontiguousarray(np.rint(levels).clip(0, 255), np.uint8)


def as_file(row: Any) -> bytes:
    """A row that holds a JPEG or a PNG. Rows are padded with zeros, in which neither ends."""
    return row.rstrip(b"\0") if isinstance(row, bytes) else np.asarray(row).tobytes().rstrip(b"\0")


@dataclass
class RgbReader:
    """Gives as RGB the row that `read` gives as it is stored."""

    read: Callable[[int], np.ndarray]
    length: int
    where: str

    def __call__(self, row: int) -> Pixels:
        frame = self.read(row)
        return as_rgb(frame, 1 if frame.dtype == np.uint8 else self._scale, f"{self.where}, frame {row},")

    @cached_property
    def _scale(self) -> float:
        rows = sampled_rows(self.length)
        if not any(_colours(self.read(row)).any() for row in rows):
            rows = list(range(self.length))
        return scale_of(map(self.read, rows)) or 255


def _colours(frame: np.ndarray) -> np.ndarray:
    """Channels last, and without alpha, which renderers fill with anything."""
    frame = np.atleast_3d(frame)
    if frame.shape[2] > 4:
        frame = np.moveaxis(frame, 0, 2)
    return frame[..., :3]


def _fits(low: float, high: float, scale: float) -> bool:
    black, white = _LEVELS[scale]
    margin = _OVERSHOOT * (white - black)
    return bool(black - margin <= low and high <= white + margin)
