"""The `videos` step: each camera of each kept episode as a clip of its own, copied if it needs no new pixels."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.step import Built, Check, Column, Item, Job, Part, Picture, Upstream
from robo_assets.episodes.cameras import VideoCamera
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.lerobot.codecs import ENCODERS, TUNED, UNTUNED_H264, Codecs
from robo_assets.episodes.outputs.lerobot.colours import ROUGH, count_colours, count_colours_roughly
from robo_assets.episodes.outputs.lerobot.sampling import sampling_facts
from robo_assets.episodes.outputs.media import MediaStep
from robo_assets.episodes.outputs.output import Datasets
from robo_assets.episodes.record import Camera
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.media.images.fitting import Size
from robo_assets.media.images.pictures import animation, tile

_PREVIEW_FRAMES = 12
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
        self._untuned_cameras: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """A worker finds the codec in its parts, and needs no listing and no ledger."""
        return {**vars(self), "_codecs": None, "_untuned_cameras": self._codecs.untuned_cameras()}

    def recipe(self, camera: str | None) -> dict[str, Any]:
        recipe = super().recipe(camera) | {"codec": self.settings.codec}
        return recipe if self.settings.copy_video else recipe | {"copy_video": False}

    def describe(self, item: Item[ListedEpisode], upstream: Upstream) -> Mapping[str, Part]:
        parts = super().describe(item, upstream)
        for name, codec in self._codecs.of(item.source).items():
            parts[name].values = {**parts[name].values, "fps": item.source.member.schema.fps}
            parts[name].facts = {"codec": codec, ROUGH: None} if self.settings.measure_pictures else {"codec": codec}
        return parts

    def prepare(self) -> None:
        os.environ.setdefault("SVT_LOG", "1")

    def write(self, job: Job[ListedEpisode], part: str, camera: Camera) -> None:
        codec = (job.parts[part].facts or {})["codec"]
        is_copied = self.settings.copy_video and self._copy(job, part, camera, codec)
        if not is_copied:
            self._encode(job, part, camera, codec)
        job.record(part, frames=len(camera), codec=codec)

    def _copy(self, job: Job[ListedEpisode], part: str, camera: Camera, codec: str) -> bool:
        from robo_assets.media.video.copying import copy_clip

        if not isinstance(camera, VideoCamera):
            return False
        listed, path, found = job.item.source, job.output(part), camera.packets
        size, rate = self.frame_size(listed, part), self.settings.output_rate(listed.member.schema)
        will_do = found.stands_alone and found.format.size == size and found.format.codec == codec
        if not will_do or not copy_clip(camera.stretch, found, path, rate):
            return False
        try:
            if self.settings.measure_pictures:
                job.record(part, colours=count_colours(path))
            else:
                job.record(part, colours=count_colours_roughly(path, found.digest), **{ROUGH: "one frame"})
        except BadInput:
            return False  # Encoding meets the same damage, and names the raw file.
        job.record(part, parameters=found.parameters, **sampling_facts(found.packets.is_keyframe))
        job.count(part, copied_frames=len(camera))
        return True

    def _encode(self, job: Job[ListedEpisode], part: str, camera: Camera, codec: str) -> None:
        from robo_assets.media.video.reader import Clip
        from robo_assets.media.video.scanning import scan
        from robo_assets.media.video.writer import write_video

        listed, path = job.item.source, job.output(part)
        frames = _frames_of_size(camera, self.frame_size(listed, part), f"{listed.where}: {part}")
        rate = self.settings.output_rate(listed.member.schema)
        if codec == "h264" and part in self._untuned_cameras:
            write_video(path, frames, rate, *UNTUNED_H264)
        else:
            write_video(path, frames, rate, *ENCODERS[codec])
            job.record(part, **{TUNED: True})
        job.record(part, parameters=scan(Clip(path, len(camera))).parameters, colours=count_colours(path))
        job.count(part, encoded_frames=len(camera))

    def estimate_bytes(self, item: Item[ListedEpisode]) -> int:
        return round(_BYTES_PER_PIXEL * self.estimate_pixels(item.source))

    def checks(self) -> Sequence[Check]:
        return [Check("frames_match_rows", "Each clip has a frame per kept row.", _check_frames)]

    def preview(self, item: Item[ListedEpisode], built: Built) -> Picture | None:
        from robo_assets.media.video.reader import Clip, read_frames

        clips = [Clip(built.output(name), built.facts(name)["frames"]) for name in built.receipts if name]
        if not clips:
            return None
        # Even, because keyframes are, and those decode alone.
        step = 2 * (clips[0].frames // (2 * _PREVIEW_FRAMES)) or 1
        moments = islice(zip(*(read_frames(clip, step) for clip in clips), strict=True), _PREVIEW_FRAMES)
        strips = [tile(views, columns=3, height=120) for views in moments]
        return animation(strips, 4, f"Episode {item.id}: {', '.join(built.receipts)}")

    def columns(self) -> Sequence[Column]:
        return [Column("<camera>.mp4", self.settings.codec or "the source's codec, or h264", "A frame per kept row.")]


def _frames_of_size(camera: Camera, size: Size, where: str) -> Iterator[Any]:
    for frame in camera.video_frames(range(len(camera))):
        found = frame.shape[:2] if isinstance(frame, np.ndarray) else (frame.height, frame.width)
        if found != size:
            raise BadInput(f"{where} has a frame of {list(found)}; wanted {list(size)}, or set `size`")
        yield np.ascontiguousarray(frame) if isinstance(frame, np.ndarray) else frame


def _check_frames(built: Built) -> None:
    """A copy has the packets that `measures` has decoded, or was told to trust. So only its index is in question."""
    from robo_assets.media.video.reader import probe

    for name in filter(None, built.receipts):
        try:
            frames = probe(built.output(name), decode="encoded_frames" in built.counts(name)).frames
        except BadInput as error:
            raise CheckFailed(str(error)) from None
        if frames != built.facts(name)["frames"]:
            raise CheckFailed(f"{built.output(name)} has {frames} frames; wanted {built.facts(name)['frames']}")
