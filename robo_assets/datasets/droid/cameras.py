"""Ctrl-World's media steps by raw files, so that `videos` can be this kind's first step.

Only a camera whose frames an edit changes goes by its digest, as in `episodes`. So edits leave all others current.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import Item, Job, Part, Upstream
from robo_assets.episodes.cameras import Picked
from robo_assets.episodes.outputs.ctrl_world.cameras import CAMERA, NumberedCameras
from robo_assets.episodes.outputs.ctrl_world.latents import CtrlWorldLatents
from robo_assets.episodes.outputs.ctrl_world.layout import VIDEOS, episode_number, media_path
from robo_assets.episodes.record import Camera
from robo_assets.episodes.rows import Rows
from robo_assets.episodes.transforms.pieces import IS_CUT
from robo_assets.media.images.fitting import Size


class RawCameras(NumberedCameras):
    has_edits = False
    decode_all = False

    @property
    def _names(self) -> dict[str, str]:
        return {f"{CAMERA}{number}": name for number, name in enumerate(self.settings.cameras or ())}

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        recipes = {}
        for part, name in self._names.items():
            recipes[part] = {"camera": name, **self.recipe(name)}
            for setting in ("flip", "swap_colours"):
                if recipes[part][setting] is None:  # As stored recipes have it.
                    del recipes[part][setting]
        return recipes

    def describe(self, item: Item[Any], upstream: Upstream) -> Mapping[str, Part]:
        parts = self._by_raw_files(item)
        edited = self._edited_parts(item, upstream) if self.has_edits else []
        if edited:
            by_digest = super().describe(item, upstream)
            parts |= {part: by_digest[part] for part in edited}
        return parts

    def _edited_parts(self, item: Item[Any], upstream: Upstream) -> list[str]:
        facts, kept = upstream[Rows.name].facts(), self.filters.wanted_rows(upstream)
        is_cut = facts.get(IS_CUT) or (kept.start, kept.stop) != (0, facts["rows"])
        parts = []
        for part, name in self._names.items():
            view = item.source.member.schema.cameras[name]
            if is_cut or view.swap_colours or view.flip != "none" or self.settings.framing(name).crop:
                parts.append(part)
        return parts

    def _by_raw_files(self, item: Item[Any]) -> dict[str, Part]:
        place, parts, is_video = item.source.place, {}, self.media is VIDEOS
        for number, (part, name) in enumerate(self._names.items()):
            values = {"fps": place.fps, "frames": place.length} if is_video else {"frames": place.length}
            video = place.videos.get(name)
            if video is None:  # Its images are in the table.
                values["first_row"] = place.first_row
            elif video.seconds:
                # Summing the same durations in another order must not look like a change.
                values["seconds"] = [round(video.seconds[0], 4), round(video.seconds[1], 4)]
            # Not in the recipe, so that the setting touches no latents, and no video that is known to be exact.
            if is_video and video and video.drops_extra:
                values["allow_extra_frames"] = True
            file = place.table if video is None else video.file
            parts[part] = Part((file,), values, (media_path(self.media, episode_number(item.id), number),))
        return parts

    @contextmanager
    def open(self, job: Job[Any]) -> Iterator[Mapping[str, Camera]]:
        from robo_assets.episodes.sources.lerobot.cameras import camera_of  # It loads PyAV and pyarrow.

        place, names = job.item.source.place, self._names
        rows = range(0, place.length, self.settings.frame_step)
        cameras: dict[str, Camera] = {
            part: Picked(camera_of(place, self.settings.raw, names[part], self.decode_all), rows)
            for part, described in job.parts.items()
            if part in names and described.reads
        }
        edited = {part: described for part, described in job.parts.items() if not described.reads}
        with ExitStack() as stack:
            if edited:
                cameras |= stack.enter_context(super().open(replace(job, parts=edited)))
            yield cameras

    def camera_name(self, job: Job[Any], part: str) -> str:
        return self._names[part]

    def places(self, partition: str, item: str) -> Sequence[str]:
        return [media_path(self.media, int(item), number) for number in range(len(self._names))]

    def estimate_frames(self, item: Item[Any]) -> Mapping[Size, int]:
        return {self.size({}): self.frames({"frames": item.source.place.length}) * len(self._names)}


class DroidLatents(RawCameras, CtrlWorldLatents):
    def __init__(self, settings: DroidSettings, cache: ListingCache) -> None:
        super().__init__(settings.as_episodes, cache, list)
        self.has_edits = settings.has_edits

    def drawn_by(self, job: Job[Any], part: str) -> object:
        return job.item.source.place.number if job.parts[part].reads else super().drawn_by(job, part)
