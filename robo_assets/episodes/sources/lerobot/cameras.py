"""An episode's cameras, from where `Place` says that they lie. They read nothing until asked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.cameras import ArrayCamera, ImageCamera, VideoCamera
from robo_assets.episodes.depth import DepthCamera, millimetres
from robo_assets.episodes.record import Camera
from robo_assets.episodes.source import EXTRA_FRAMES_ADVICE
from robo_assets.episodes.sources.lerobot.images import StoredImages
from robo_assets.episodes.sources.lerobot.metadata import DepthForm
from robo_assets.episodes.sources.lerobot.place import Place
from robo_assets.episodes.sources.pixels import RgbReader
from robo_assets.media.video.reader import Clip

_LEVELS = 4096


def camera_of(place: Place, folder: Path, name: str) -> Camera:
    if name in place.images:
        where = f"{folder / place.table}: {name} of episode {place.number}"
        stored = StoredImages(folder, place, name, where)
        if name in place.depth:
            read = stored.pixels if name in place.arrays else stored.image
            return DepthCamera(read, place.length, where, place.depth[name].unit)
        if name in place.arrays:
            return ArrayCamera(RgbReader(stored.pixels, place.length, where), place.length)
        return ImageCamera(stored.image, place.length, where)
    video = place.videos[name]
    seconds = (video.seconds[0], video.seconds[1]) if video.seconds else None
    if seconds and video.drops_extra:
        # A clip takes the length of a frame from its span, so that is cut to about the frames that are wanted.
        seconds = seconds[0], min(seconds[1], seconds[0] + 1.01 * place.length / place.fps)
    clip = Clip(folder / video.file, place.length, seconds, place.fps if video.drops_extra else None)
    camera = VideoCamera(clip, advice=EXTRA_FRAMES_ADVICE)
    return _DepthVideo(camera, place.depth[name]) if name in place.depth else camera


@dataclass
class _DepthVideo(Camera):
    """Its pixels are 12-bit levels. LeRobot clips a missing reading to the lowest, so that one is a hole."""

    video: VideoCamera
    form: DepthForm

    def __len__(self) -> int:
        return len(self.video)

    def frames(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        form = self.form
        if form.use_log and min(form.depth_min, form.depth_max) + form.shift <= 0:
            raise BadInput(f"{self.video.stretch.path}: meta/info.json gives its depth a scale that has no logarithm")
        spaced, shift = (np.geomspace, form.shift) if form.use_log else (np.linspace, 0)
        distances = millimetres(spaced(form.depth_min + shift, form.depth_max + shift, _LEVELS)[None] - shift)[0]
        distances[0] = 0
        for frame in self.video.video_frames(rows):
            if frame.format.name != "gray12le":
                raise BadInput(f"{self.video.stretch.path} is {frame.format.name}; wanted gray12le, as depth is")
            yield distances[frame.to_ndarray()]

    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(f"{self.video.digest()} {self.form}".encode())
