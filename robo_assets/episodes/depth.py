"""Depth frames, which are uint16 millimetres with 0 for no reading: making them, resizing them and showing them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.record import MAX_PIXELS, Camera, Flip, View
from robo_assets.media.images.pictures import Pixels

METRES = 1000.0
"""As a unit, in millimetres."""
_UNITS = {"mm": 1, "cm": 10, "m": METRES} | dict.fromkeys(("meter", "meters", "metre", "metres"), METRES)
_FARTHEST = np.iinfo(np.uint16).max
# In colour, each doubling of the distance gets the same share of the scale, so a table top and a room both show.
_NEAR_AND_FAR = np.log([150, 6000])


@dataclass
class DepthCamera(Camera):
    """`read` gives a row's depth as it is stored: an array, or a PNG or TIFF file. `where` is for messages."""

    read: Callable[[int], np.ndarray | bytes]
    length: int
    where: str
    unit: float | None = None
    """As for `millimetres`."""

    def __len__(self) -> int:
        return self.length

    def frames(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        for row in rows:
            stored = self.read(row)
            try:
                yield millimetres(decode_depth(stored) if isinstance(stored, bytes) else stored, self.unit)
            except ValueError as error:
                raise BadInput(f"{self.where}, frame {row}: {error}") from None

    def digest(self) -> str:
        digest = xxhash.xxh3_64(f"{self.unit or 0:g}".encode())
        for row in range(self.length):
            stored = self.read(row)
            digest.update(stored if isinstance(stored, bytes) else np.ascontiguousarray(stored).data)
        return digest.hexdigest()


def millimetres(values: np.ndarray, unit: float | None = None) -> np.ndarray:
    """`unit` is in millimetres. By default, as in ROS and LeRobot, floats are metres and integers millimetres.

    NaN, infinities, negative values and all beyond 65.535 m become holes.
    """
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values[..., 0] if values.shape[2] == 1 else values[0]
    if values.ndim != 2 or values.dtype.kind not in "iuf" or values.dtype.itemsize == 1:
        raise ValueError(f"is {values.dtype} {list(values.shape)}; wanted one distance a pixel, in 16 bits or more")
    unit = unit or (METRES if values.dtype.kind == "f" else 1)
    if unit == 1 and values.dtype == np.uint16:
        return values
    with np.errstate(all="ignore"):
        distances = np.rint(values.astype(np.float64) * unit)
        return np.where((distances > 0) & (distances <= _FARTHEST), distances, 0).astype(np.uint16)


def depth_view(shape: Sequence[int], flip: Flip = "none") -> View:
    height, width = (side for side in shape if side > 1)
    return View(height, width, flip=flip)


def unit_of(attributes: Mapping[str, Any], frame: np.ndarray) -> float:
    """As an attribute says, or else by the type. Floats that would mostly be too far as metres are millimetres."""
    for name in ("depth_unit", "unit", "units"):
        if str(attributes.get(name)).lower() in _UNITS:
            return _UNITS[str(attributes[name]).lower()]
    scale = attributes.get("depth_scale")
    if isinstance(scale, int | float) and scale > 0:
        return METRES * min(scale, 1 / scale)  # RealSense gives metres a step, and Open3D steps a metre.
    readings = frame[np.isfinite(frame) & (frame > 0)]
    is_far = len(readings) and np.median(readings) * METRES > _FARTHEST
    return METRES if frame.dtype.kind == "f" and not is_far else 1


def decode_depth(data: bytes) -> np.ndarray:
    """A PNG or TIFF file's values as they are stored, or `ValueError`."""
    try:
        with Image.open(BytesIO(data), formats=("PNG", "TIFF")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"is {image.width}x{image.height}; wanted at most {MAX_PIXELS:,} pixels")
            return np.asarray(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"is no whole PNG or TIFF file ({error})") from None


def as_png(frame: np.ndarray) -> bytes:
    import cv2

    return bytes(cv2.imencode(".png", frame)[1])


def in_colour(frame: np.ndarray) -> Pixels:
    """RGB for the eye: near is red, far is blue, and holes are black. All frames have the one scale."""
    import cv2

    levels = np.interp(np.log(np.maximum(frame, 1)), _NEAR_AND_FAR, [240, 15]).astype(np.uint8)
    coloured = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)
    coloured[frame == 0] = 0
    return np.asarray(coloured, np.uint8)
