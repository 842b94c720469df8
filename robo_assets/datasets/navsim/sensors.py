"""Which sensors a builder asks for, and reading their files."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, StrictBool

from robo_assets.datasets.navsim.logs import LIDAR, SENSORS
from robo_assets.engine.errors import BadInput
from robo_assets.engine.settings import Settings
from robo_assets.formats.point_cloud import read_pcd

MAX_PIXELS = 40_000_000
MAX_JPEG_BYTES = 64 << 20
LIDAR_ROWS = ("x", "y", "z", "intensity", "ring", "lidar_info")
# These mean grey or scrambled rows. After libjpeg's other complaints, such as of stray bytes, Pillow decides.
_LOST_PIXELS = re.compile(r"premature end|bad (huffman|arithmetic) code|instead of rst", re.IGNORECASE)

Frames = StrictBool | tuple[Annotated[int, Field(ge=0)], ...]
Reading = tuple[str, int]
"""A sensor, and the index of a frame in the window."""


def _sensor(what: str) -> Any:
    return Field(False, description=f"{what}: true for every frame that the builder sees, or indices in the window.")


class SensorConfig(Settings):
    """As NAVSIM's class of this name. The current frame has the index `num_history_frames - 1`."""

    cam_f0: Frames = _sensor("The front camera")
    cam_l0: Frames = _sensor("The front left camera")
    cam_l1: Frames = _sensor("The left camera")
    cam_l2: Frames = _sensor("The rear left camera")
    cam_r0: Frames = _sensor("The front right camera")
    cam_r1: Frames = _sensor("The right camera")
    cam_r2: Frames = _sensor("The rear right camera")
    cam_b0: Frames = _sensor("The rear camera")
    lidar_pc: Frames = _sensor("The merged point cloud")

    @classmethod
    def build_all_sensors(cls, include: bool | Sequence[int] = True) -> Self:
        return cls.model_validate(dict.fromkeys(SENSORS, include))

    @classmethod
    def build_no_sensors(cls) -> Self:
        return cls()

    def readings(self, frame_count: int) -> list[Reading]:
        """Those that lie in the first `frame_count` frames of a window."""
        chosen = {sensor: getattr(self, sensor) for sensor in SENSORS}
        return [
            (sensor, index)
            for sensor, frames in chosen.items()
            for index in range(frame_count)
            if frames is True or (frames and index in frames)
        ]


class SensorFiles:
    """Reads each file of one scene once, however many builders ask for it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: dict[tuple[bool, str], NDArray[Any]] = {}

    def read(self, sensor: str, relative: str) -> NDArray[Any]:
        key = (sensor == LIDAR, relative)
        if key not in self._loaded:
            path = self._folder / relative
            try:
                self._loaded[key] = read_pcd(path, LIDAR_ROWS) if sensor == LIDAR else read_jpeg(path)
            except NotADirectoryError:
                raise BadInput(f"{path} is missing: a file stands where its folder should be") from None
        return self._loaded[key]

    def copy(self, sensor: str, relative: str) -> NDArray[Any]:
        return self.read(sensor, relative).copy()


def read_jpeg(path: Path) -> NDArray[np.uint8]:
    """RGB pixels as stored, with no EXIF rotation, equal to Pillow's."""
    import simplejpeg

    size = path.stat().st_size
    if size > MAX_JPEG_BYTES:
        raise BadInput(f"{path} has {size:,} bytes; wanted a JPEG of at most {MAX_JPEG_BYTES:,}")
    data = path.read_bytes()
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        _limit_pixels(path, width, height)
        pixels: NDArray[np.uint8] = simplejpeg.decode_jpeg(data, "RGB", fastdct=False, fastupsample=False, strict=True)
    except (ValueError, KeyError) as error:  # KeyError: a sampling scheme that the decoder has no name for.
        if "memory" in str(error).lower():
            raise MemoryError(f"decoding {path}") from error
        if _LOST_PIXELS.search(str(error)):
            raise BadInput(f"{path} is not a whole JPEG: {error}") from None
        return _read_with_pillow(path, data)
    return pixels


def _read_with_pillow(path: Path, data: bytes) -> NDArray[np.uint8]:
    from PIL.JpegImagePlugin import JpegImageFile

    try:
        image = JpegImageFile(io.BytesIO(data))
        _limit_pixels(path, *image.size)
        return np.array(image.convert("RGB"))
    except (OSError, SyntaxError, ValueError) as error:  # It reads from memory, so no disk is at fault.
        raise BadInput(f"{path} is not a whole JPEG: {error}") from None


def _limit_pixels(path: Path, width: int, height: int) -> None:
    if height * width > MAX_PIXELS:
        raise BadInput(f"{path} has {width}x{height} pixels; wanted at most {MAX_PIXELS:,}")
