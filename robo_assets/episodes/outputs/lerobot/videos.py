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
from robo_assets.engine.state.layout import Layout, file_name
from robo_assets.engine.step import ANY_PART, WHOLE, Built, Check, Column, Item, Job, Part, Picture, Step, Upstream
from robo_assets.episodes.cameras import VideoCamera
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.outputs.lerobot.codecs import ENCODERS, Codecs
from robo_assets.episodes.outputs.lerobot.colours import append_colours
from robo_assets.episodes.outputs.output import Datasets
from robo_assets.episodes.outputs.pixels import kept_cameras, pixel_recipe
from robo_assets.episodes.record import Camera
from robo_assets.episodes.rows import Rows
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.take import Take
from robo_assets.media.images.fitting import Size
from robo_assets.media.images.pictures import animation, tile

_PREVIEW_FRAMES = 30
_BYTES_PER_PIXEL = 0.06


class Videos(Step[Take]):
    name = "videos"
    description = "Each camera of each kept episode as a clip: copied where it can be, and otherwise encoded."
    version = 1
    tools = ("ffmpeg",)

    def __init__(self, settings: EpisodeSettings, cache: ListingCache, datasets: Datasets) -> None:
        self.settings, self._filters = settings, Filters(settings)
        self._codecs = Codecs(self.name, self.recipes()[ANY_PART], Layout(settings.out), cache, datasets)

    def __getstate__(self) -> dict[str, Any]:
        """A worker finds the codec in its parts, and needs no listing."""
        return {name: value for name, value in vars(self).items() if name != "_codecs"}

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        return {ANY_PART: pixel_recipe(self.settings, "codec")}

    def describe(self, item: Item[Take], upstream: Upstream) -> Mapping[str, Part]:
        rows, digests = self._filters.kept_rows(upstream), upstream[Rows.name].facts()["cameras"]
        schema, codecs, parts = item.source.member.schema, self._codecs.of(item.source), {}
        for name, view in schema.cameras.items():
            values = {"pictures": digests[name], "rows": [rows.start, rows.stop], "fps": schema.fps}
            values |= {"swap_colours": view.swap_colours, "flip": view.flip}
            clip = f"{item.source.folder}/{file_name(name)}.mp4"
            parts[name] = Part((), values, (clip,), facts={"codec": codecs[name]}, judged_by=[view.height, view.width])
        return parts or {WHOLE: Part()}

    def prepare(self) -> None:
        os.environ.setdefault("SVT_LOG", "1")

    def build(self, job: Job[Take]) -> None:
        from robo_assets.media.video.copying import scan
        from robo_assets.media.video.reader import Clip

        schema, settings = job.item.source.member.schema, self.settings
        views = schema.cameras
        with kept_cameras(job, self._filters) as cameras:
            for name, camera in cameras.items():
                path, size = job.output(name), settings.size or (views[name].height, views[name].width)
                rate, codec = settings.output_rate(schema), (job.parts[name].facts or {})["codec"]
                if isinstance(camera, VideoCamera) and self._copy(camera, path, rate, size, codec):
                    found = camera.packets
                    job.count(name, copied_frames=len(camera))
                else:
                    self._encode(camera, path, rate, size, codec, f"{job.item.source.where}: {name}")
                    found = scan(Clip(path, len(camera)))
                    job.count(name, encoded_frames=len(camera))
                job.record(name, frames=len(camera), codec=found.codec, parameters=found.parameters, delay=found.delay)
                append_colours(path)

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

    def estimate_bytes(self, item: Item[Take]) -> int:
        pixels = item.source.estimate_pixels(self.settings.size, self.settings.frame_step)
        return round(_BYTES_PER_PIXEL * pixels) * (2 if self.settings.output == "lerobot" else 1)

    def checks(self) -> Sequence[Check]:
        return [Check("frames_match_rows", "Each clip decodes to a frame per kept row.", _check_frames)]

    def preview(self, item: Item[Take], built: Built) -> Picture | None:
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
