"""The `videos` step: each camera as a small H.264 file."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.step import Built, Check, Column, Item, Job, Picture
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.measures.soundness import decoding_all
from robo_assets.episodes.outputs.ctrl_world.cameras import CAMERA, NumberedCameras, Values, frames_of_one_size
from robo_assets.episodes.outputs.ctrl_world.layout import VIDEOS
from robo_assets.episodes.record import Camera, as_fraction
from robo_assets.media.images.pictures import animation, tile

_QUANTISER = "20"
# An episode is one shot under steady light, so there are no cuts or fades to look for. Slightly coarser B-frames pay
# for the bits that the shorter motion search costs.
_TURBO = {"preset": "veryfast", "x264-params": "b-adapt=0:scenecut=0:weightp=0:me=dia:subme=1:pbratio=1.35"}
_BYTES_PER_PIXEL = 0.055
_PREVIEW_FRAMES = 30


class CtrlWorldVideos(NumberedCameras):
    name = "videos"
    description = "Each camera of each sound episode, thinned and resized, as H.264."
    version = 1
    tools = ("ffmpeg",)
    may_mix = frozenset({"x264_preset"})
    media = VIDEOS

    def recipe(self, camera: str | None) -> dict[str, Any]:
        recipe = super().recipe(camera) | {"x264_preset": self.settings.x264_preset}
        return recipe | {"decode_all_frames": True} if self.settings.decode_all_frames else recipe

    def write(self, job: Job[ListedEpisode], part: str, camera: Camera) -> None:
        from av import VideoFrame

        from robo_assets.media.video.resize import resized, resized_planes
        from robo_assets.media.video.writer import write_video

        camera = decoding_all(camera) if self.settings.decode_all_frames else camera
        values, camera = job.parts[part].values, self.fitted(job, part, camera)
        size, preset = self.size(values), self.settings.x264_preset
        if preset == "turbo":
            decoded = (
                VideoFrame.from_ndarray(frame, "rgb24") if isinstance(frame, np.ndarray) else frame
                for frame in camera.video_frames(range(len(camera)))
            )
            frames, options = resized_planes(decoded, size), _TURBO
        else:
            frames, options = resized(frames_of_one_size(camera, self.camera_name(job, part)), size), {"preset": preset}
        write_video(job.output(part), frames, self._rate(values), "libx264", {"qp": _QUANTISER, **options})
        job.count(part, frames=len(camera))

    def _rate(self, values: Values) -> Fraction:
        return as_fraction(values["fps"]) / self.settings.frame_step

    def adopt(self, job: Job[ListedEpisode], part: str) -> None:
        values, path = job.parts[part].values, job.output(part)
        rate = self._require_shape(path, values, decode=True)
        if abs(rate / self._rate(values) - 1) > 0.001:
            raise BadInput(f"{path} has {float(rate):g} frames a second; wanted {float(self._rate(values)):g}")
        job.count(part, frames=self.frames(values))

    def _require_shape(self, path: Path, values: Values, decode: bool) -> Fraction:
        """Returns its rate."""
        from robo_assets.media.video.reader import probe

        shape = probe(path, decode)
        found, wanted = (shape.frames, shape.height, shape.width), (self.frames(values), *self.size(values))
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

    def preview(self, item: Item[ListedEpisode], built: Built) -> Picture:
        from robo_assets.media.video.reader import Clip, read_frames

        parts = _cameras(built.receipts)
        values = built.receipts[parts[0]].values
        clips = (read_frames(Clip(built.output(part), self.frames(values))) for part in parts)
        strips = [tile(views, columns=3, height=120) for views in islice(zip(*clips, strict=True), _PREVIEW_FRAMES)]
        return animation(strips, float(self._rate(values)), f"Episode {item.id}: {self.caption(item, built)}")

    def caption(self, item: Item[ListedEpisode], built: Built) -> str:
        return ", ".join(built.receipts[part].values["camera"] for part in _cameras(built.receipts))

    def columns(self) -> Sequence[Column]:
        return self.camera_columns(
            "H.264 [frames, {}, {}]".format(*self.settings.framing().size or ("height", "width"))
        )

    def estimate_bytes(self, item: Item[ListedEpisode]) -> int:
        sizes = self.estimate_frames(item).items()
        return round(_BYTES_PER_PIXEL * sum(frames * height * width for (height, width), frames in sizes))


def _cameras(parts: Mapping[str, object]) -> list[str]:
    return sorted(parts, key=lambda part: int(part.removeprefix(CAMERA)))
