"""The `videos` step: each camera as a small H.264 file."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.step import Built, Check, Column, Item, Job, Part, Picture, Step, T, Upstream
from robo_assets.episodes.outputs.ctrl_world.feed import CAMERA, Feed, Footage, Values
from robo_assets.episodes.outputs.ctrl_world.layout import VIDEOS
from robo_assets.episodes.record import as_fraction
from robo_assets.media.images.pictures import animation, tile

_QUANTISER = "20"
# An episode is one shot under steady light, so there are no cuts or fades to look for. Slightly coarser B-frames pay
# for the bits that the shorter motion search costs.
_TURBO = {"preset": "veryfast", "x264-params": "b-adapt=0:scenecut=0:weightp=0:me=dia:subme=1:pbratio=1.35"}
_BYTES_PER_PIXEL = 0.055
_PREVIEW_FRAMES = 30


class Videos(Step[T]):
    name = "videos"
    description = "Each camera of each sound episode, thinned and resized, as H.264."
    version = 1
    tools = ("ffmpeg",)
    may_mix = frozenset({"x264_preset"})

    def __init__(self, feed: Feed[T]) -> None:
        self.feed, self.settings = feed, feed.settings

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        return self.feed.recipes(x264_preset=self.settings.x264_preset)

    def describe(self, item: Item[T], upstream: Upstream) -> Mapping[str, Part]:
        return self.feed.parts(item, upstream, VIDEOS)

    def places(self, partition: str, item: str) -> Sequence[str]:
        return self.feed.places(item, VIDEOS)

    def build(self, job: Job[T]) -> None:
        for part in _cameras(job.parts):
            with self.feed.fitted(job, part) as footage:
                self._write(footage, job.parts[part].values, job.output(part))
            job.count(part, frames=len(footage.camera))

    def _write(self, footage: Footage, values: Values, path: Path) -> None:
        from av import VideoFrame

        from robo_assets.media.video.resize import resized, resized_planes
        from robo_assets.media.video.writer import write_video

        size, preset = self.feed.size(values), self.settings.x264_preset
        if preset == "turbo":
            found = footage.camera.video_frames(range(len(footage.camera)))
            decoded = (VideoFrame.from_ndarray(at, "rgb24") if isinstance(at, np.ndarray) else at for at in found)
            frames, options = resized_planes(decoded, size), _TURBO
        else:
            frames, options = resized(footage.frames(), size), {"preset": preset}
        write_video(path, frames, self._rate(values), "libx264", {"qp": _QUANTISER, **options})

    def _rate(self, values: Values) -> Fraction:
        return as_fraction(values["fps"]) / self.settings.frame_step

    def adopt(self, job: Job[T], part: str) -> None:
        values, path = job.parts[part].values, job.output(part)
        if abs((rate := self._require_shape(path, values, decode=True)) / self._rate(values) - 1) > 0.001:
            raise BadInput(f"{path} has {float(rate):g} frames a second; wanted {float(self._rate(values)):g}")
        job.count(part, frames=self.feed.frames(values))

    def _require_shape(self, path: Path, values: Values, decode: bool) -> Fraction:
        """Returns its rate."""
        from robo_assets.media.video.reader import probe

        shape = probe(path, decode)
        found, wanted = (shape.frames, shape.height, shape.width), (self.feed.frames(values), *self.feed.size(values))
        if found != wanted:
            raise BadInput(f"{path} has (frames, height, width) {found}; wanted {wanted}")
        return shape.rate

    def checks(self) -> Sequence[Check]:
        return [
            Check("frames_match_rows", "Each camera has the set size, and a frame per kept row.", self._check_frames)
        ]

    def _check_frames(self, built: Built) -> None:
        try:
            for part in _cameras(built.receipts):
                self._require_shape(built.output(part), built.receipts[part].values, decode=False)
        except BadInput as error:
            raise CheckFailed(str(error)) from None

    def preview(self, item: Item[T], built: Built) -> Picture:
        from robo_assets.media.video.reader import Clip, read_frames

        parts = _cameras(built.receipts)
        values = built.receipts[parts[0]].values
        clips = (read_frames(Clip(built.output(part), self.feed.frames(values))) for part in parts)
        strips = [tile(views, columns=3, height=120) for views in islice(zip(*clips, strict=True), _PREVIEW_FRAMES)]
        return animation(strips, float(self._rate(values)), f"Episode {item.id}: {self.caption(item, built)}")

    def caption(self, item: Item[T], built: Built) -> str:
        return ", ".join(built.receipts[part].values["camera"] for part in _cameras(built.receipts))

    def columns(self) -> Sequence[Column]:
        return self.feed.columns(VIDEOS, "H.264 [frames, {}, {}]".format(*self.settings.size or ("height", "width")))

    def estimate_bytes(self, item: Item[T]) -> int:
        sizes = self.feed.estimate_frames(item).items()
        return round(_BYTES_PER_PIXEL * sum(frames * height * width for (height, width), frames in sizes))


def _cameras(parts: Mapping[str, object]) -> list[str]:
    return sorted((part for part in parts if part.startswith(CAMERA)), key=lambda part: int(part.removeprefix(CAMERA)))
