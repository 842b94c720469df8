"""Ctrl-World's media steps by raw files, so that `videos` can be this kind's first step."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from robo_assets.engine.step import Item, Job, Part, Upstream
from robo_assets.episodes.cameras import Picked
from robo_assets.episodes.outputs.ctrl_world.cameras import CAMERA, NumberedCameras
from robo_assets.episodes.outputs.ctrl_world.latents import CtrlWorldLatents
from robo_assets.episodes.outputs.ctrl_world.layout import VIDEOS, media_path
from robo_assets.episodes.record import Camera
from robo_assets.media.images.fitting import Size


class RawCameras(NumberedCameras):
    shares_files = False
    decode_all = False

    @property
    def _names(self) -> dict[str, str]:
        return {f"{CAMERA}{number}": name for number, name in enumerate(self.settings.cameras or ())}

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        shared = {name: value for name, value in self.recipe(None).items() if name not in ("flip", "swap_colours")}
        return {part: {"camera": name, **shared} for part, name in self._names.items()}

    def describe(self, item: Item[Any], upstream: Upstream) -> Mapping[str, Part]:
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
            parts[part] = Part((file,), values, (media_path(self.media, place.number, number),))
        return parts

    @contextmanager
    def open(self, job: Job[Any]) -> Iterator[Mapping[str, Camera]]:
        from robo_assets.episodes.sources.lerobot.cameras import camera_of  # It loads PyAV and pyarrow.

        place, names = job.item.source.place, self._names
        rows = range(0, place.length, self.settings.frame_step)
        yield {
            part: Picked(camera_of(place, self.settings.raw, names[part], self.decode_all), rows)
            for part in job.parts
            if part in names
        }

    def camera_name(self, job: Job[Any], part: str) -> str:
        return self._names[part]

    def places(self, partition: str, item: str) -> Sequence[str]:
        return [media_path(self.media, int(item), number) for number in range(len(self._names))]

    def estimate_frames(self, item: Item[Any]) -> Mapping[Size, int]:
        return {self.size({}): self.frames({"frames": item.source.place.length}) * len(self._names)}


class DroidLatents(RawCameras, CtrlWorldLatents):
    def drawn_by(self, job: Job[Any], part: str) -> object:
        return job.item.source.place.number
