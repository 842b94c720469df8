"""Cameras straight from the listing, so that `videos` can be the first step and goes by the raw files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from robo_assets.datasets.droid.episode import Episode
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.engine.step import Item, Job, Part, Upstream
from robo_assets.episodes.cameras import Picked
from robo_assets.episodes.outputs.ctrl_world.feed import CAMERA, Feed, Footage, Values
from robo_assets.episodes.outputs.ctrl_world.layout import VIDEOS, Media, media_path
from robo_assets.media.images.fitting import Size


class PlaceFeed(Feed[Episode]):
    def __init__(self, settings: DroidSettings, decode_all: bool = False) -> None:
        super().__init__(settings.as_episodes)
        self._cameras = {f"{CAMERA}{number}": name for number, name in enumerate(settings.cameras)}
        self._decode_all = decode_all

    def recipes(self, **shared: Any) -> dict[str, Values]:
        return {part: {"camera": name, **shared, **self.shaping()} for part, name in self._cameras.items()}

    def parts(self, item: Item[Episode], upstream: Upstream, media: Media) -> dict[str, Part]:
        place, parts, is_video = item.source.place, {}, media is VIDEOS
        for number, (part, name) in enumerate(self._cameras.items()):
            values: dict[str, Any] = (
                {"fps": place.fps, "frames": place.length} if is_video else {"frames": place.length}
            )
            if (video := place.videos.get(name)) is None:  # Its images are in the table.
                values["first_row"] = place.first_row
            elif video.seconds:
                # Summing the same durations in another order must not look like a change.
                values["seconds"] = [round(video.seconds[0], 4), round(video.seconds[1], 4)]
            # Not in the recipe, so that the setting touches no latents, and no video that is known to be exact.
            if is_video and video and video.drops_extra:
                values["allow_extra_frames"] = True
            file = place.table if video is None else video.file
            parts[part] = Part((file,), values, (media_path(media, place.number, number),))
        return parts

    @contextmanager
    def open(self, job: Job[Episode], part: str) -> Iterator[Footage]:
        place, name = job.item.source.place, self._cameras[part]
        camera = place.camera(self.settings.raw, name, self._decode_all)
        yield Footage(Picked(camera, range(0, place.length, self.settings.frame_step)), name, place.number)

    def places(self, item: str, media: Media) -> Sequence[str]:
        return [media_path(media, int(item), number) for number in range(len(self._cameras))]

    def estimate_frames(self, item: Item[Episode]) -> dict[Size, int]:
        return {self.size({}): self.frames({"frames": item.source.place.length}) * len(self._cameras)}
