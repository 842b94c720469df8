"""The `videos` step: each camera of each kept episode as a clip of its own, copied if it needs no new pixels."""

import os
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.step import Built, Check, Column, Item, Job, Part, Picture, Upstream
from robo_assets.episodes.cameras import VideoCamera
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.lerobot.codecs import ENCODERS, Codecs
from robo_assets.episodes.outputs.lerobot.colours import count_colours
from robo_assets.episodes.outputs.media import MediaStep
from robo_assets.episodes.outputs.output import Datasets
from robo_assets.episodes.record import Camera
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.media.images.fitting import Size
from robo_assets.media.images.pictures import animation, tile

_PREVIEW_FRAMES = 30
_BYTES_PER_PIXEL = 0.06


class Videos(MediaStep):
    name = "videos"
    description = "Each camera of each kept episode as a clip: copied where it can be, and otherwise encoded."
    version = 1
    tools = ("ffmpeg",)
    suffix = ".mp4"

    def __init__(self, settings: EpisodeSettings, cache: ListingCache, datasets: Datasets) -> None:
        super().__init__(settings)
        self._codecs = Codecs(self.name, self.recipes(), Layout(settings.out), cache, datasets)

    def __getstate__(self) -> dict[str, Any]:
        """A worker finds the codec in its parts, and needs no listing."""
        return {name: value for name, value in vars(self).items() if name != "_codecs"}

    def recipe(self, camera: str | None) -> dict[str, Any]:
        return super().recipe(camera) | {"codec": self.settings.codec}

    def describe(self, item: Item[ListedEpisode], upstream: Upstream) -> Mapping[str, Part]:
        parts = super().describe(item, upstream)
        for name, codec in self._codecs.of(item.source).items():
            parts[name].values = {**parts[name].values, "fps": item.source.member.schema.fps}
            parts[name].facts = {"codec": codec}
        return parts

    def prepare(self) -> None:
        os.environ.setdefault("SVT_LOG", "1")

    def write(self, job: Job[ListedEpisode], part: str, camera: Camera) -> None:
        from robo_assets.media.video.copying import scan
        from robo_assets.media.video.reader import Clip

        listed, path = job.item.source, job.output(part)
        size, rate = self.frame_size(listed, part), self.settings.output_rate(listed.member.schema)
        codec = (job.parts[part].facts or {})["codec"]
        if isinstance(camera, VideoCamera) and self._copy(camera, path, rate, size, codec):
            found = camera.packets
            job.count(part, copied_frames=len(camera))
        else:
            self._encode(camera, path, rate, size, codec, f"{listed.where}: {part}")
            found = scan(Clip(path, len(camera)))
            job.count(part, encoded_frames=len(camera))
        job.record(part, frames=len(camera), codec=found.codec, parameters=found.parameters, delay=found.delay)
        job.record(part, colours=count_colours(path))

    def _copy(self, camera: VideoCamera, path: Path, rate: Fraction, size: Size, codec: str) -> bool:
        from robo_assets.media.video.copying import copy_clip

        found = camera.packets
        will_do = found.stands_alone and found.size == size and found.codec == codec
        return will_do and copy_clip(camera.stretch, found, path, rate)

    def _encode(self, camera: Camera, path: Path, rate: Fraction, size: Size, codec: str, where: str) -> None:
        from robo_assets.media.video.writer import write_video

        def frames() -> Iterator[Any]:
            for frame in camera.video_frames(range(len(camera))):
                found = frame.shape[:2] if isinstance(frame, np.ndarray) else (frame.height, frame.width)
                if found != size:
                    raise BadInput(f"{where} has a frame of {list(found)}; wanted {list(size)}, or set `size`")
                yield np.ascontiguousarray(frame) if isinstance(frame, np.ndarray) else frame

        write_video(path, frames(), rate, *ENCODERS[codec])

    def estimate_bytes(self, item: Item[ListedEpisode]) -> int:
        pixels = self.estimate_pixels(item.source)
        return round(_BYTES_PER_PIXEL * pixels) * (2 if self.settings.output == "lerobot" else 1)

    def checks(self) -> Sequence[Check]:
        return [Check("frames_match_rows", "Each clip decodes to a frame per kept row.", _check_frames)]

    def preview(self, item: Item[ListedEpisode], built: Built) -> Picture | None:
        from robo_assets.media.video.reader import Clip, read_frames

        if not (clips := [Clip(built.output(name), built.facts(name)["frames"]) for name in built.receipts if name]):
            return None
        step = max(1, clips[0].frames // _PREVIEW_FRAMES)
        moments = islice(zip(*(read_frames(clip, step) for clip in clips), strict=True), _PREVIEW_FRAMES)
        strips = [tile(views, columns=3, height=120) for views in moments]
        return animation(strips, 8, f"Episode {item.id}: {', '.join(built.receipts)}")

    def columns(self) -> Sequence[Column]:
        return [Column("<camera>.mp4", self.settings.codec or "the source's codec, or h264", "A frame per kept row.")]


def _check_frames(built: Built) -> None:
    from robo_assets.media.video.reader import probe

    for name in filter(None, built.receipts):
        try:
            frames = probe(built.output(name), decode=True).frames
        except BadInput as error:
            raise CheckFailed(str(error)) from None
        if frames != built.facts(name)["frames"]:
            raise CheckFailed(f"{built.output(name)} has {frames} frames; wanted {built.facts(name)['frames']}")
