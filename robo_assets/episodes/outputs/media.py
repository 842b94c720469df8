"""The one step behind `videos`, `images` and `latents`. An output adds only how one camera's frames become a file.

A camera's work goes by its digest and the rows that are kept, never by an id. So the engine can link what was made of
equal frames, and an episode that is renumbered, moved or copied is not encoded again.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from robo_assets.engine.state.layout import file_name
from robo_assets.engine.step import ANY_PART, WHOLE, Item, Job, Part, Step, Upstream
from robo_assets.episodes.edits import select_rows, shown
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.record import Camera, View
from robo_assets.episodes.rows import Rows, open_cameras
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.media.images.fitting import Framing, Size


class MediaStep(Step[ListedEpisode]):
    """It has a part per camera."""

    shares_files = True
    suffix: ClassVar[str]

    def __init__(self, settings: EpisodeSettings) -> None:
        self.settings, self.filters = settings, Filters(settings)

    @abstractmethod
    def write(self, job: Job[ListedEpisode], part: str, camera: Camera) -> None:
        """`camera` has the kept rows only, upright, in true colours and framed."""

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        return {ANY_PART: self.recipe(None)} | {camera: self.recipe(camera) for camera in self.settings.framed_cameras}

    def recipe(self, camera: str | None) -> dict[str, Any]:
        """It holds this camera's framing alone, so that changing another's leaves it current."""
        size, fit, crop = self.settings.framing(camera)
        recipe = self.settings.model_dump(mode="json", include={"frame_step", "flip", "swap_colours"})
        recipe |= {"size": list(size), "fit": fit} if size else {"size": None}
        return recipe | {"crop": list(crop)} if crop else recipe

    def describe(self, item: Item[ListedEpisode], upstream: Upstream) -> Mapping[str, Part]:
        parts = {}
        for name, values in self.camera_values(item, upstream).items():
            view, file = self.views(item.source)[name], f"{item.source.folder}/{file_name(name)}{self.suffix}"
            parts[name] = Part((), values, (file,), judged_by=[view.height, view.width])
        return parts or {WHOLE: Part()}

    def camera_values(self, item: Item[ListedEpisode], upstream: Upstream) -> dict[str, dict[str, Any]]:
        """By camera, all that its file depends on beside the recipe. Raises `Filtered`."""
        rows, digests, found = self.filters.kept_rows(upstream), upstream[Rows.name].facts()["cameras"], {}
        for name, view in self.views(item.source).items():
            found[name] = {"pictures": digests.get(name), "rows": [rows.start, rows.stop]}
            found[name] |= {"swap_colours": view.swap_colours, "flip": view.flip}
        return found

    def build(self, job: Job[ListedEpisode]) -> None:
        if WHOLE in job.parts:  # It has no camera.
            return
        with self.open(job) as cameras:
            for part, camera in cameras.items():
                self.write(job, part, camera)

    @contextmanager
    def open(self, job: Job[ListedEpisode]) -> Iterator[Mapping[str, Camera]]:
        """By part."""
        names = {part: self.camera_name(job, part) for part in job.parts}
        views = {name: self.views(job.item.source)[name] for name in names.values()}
        start, stop = next(iter(job.parts.values())).values["rows"]
        with open_cameras(job, list(views)) as source:
            episode = select_rows(source, range(start, stop, self.settings.frame_step))
            cameras = shown(episode, views, {name: self.framing(name) for name in views}).cameras
            yield {part: cameras[name] for part, name in names.items()}

    def views(self, listed: ListedEpisode) -> Mapping[str, View]:
        """The cameras that it makes files of."""
        return listed.member.schema.cameras

    def camera_name(self, job: Job[ListedEpisode], part: str) -> str:
        return part

    def framing(self, camera: str) -> Framing:
        """As far as it is done before `write`."""
        return self.settings.framing(camera)

    def frame_size(self, listed: ListedEpisode, camera: str) -> Size:
        return self.settings.frame_size(camera, self.views(listed)[camera])

    def estimate_pixels(self, listed: ListedEpisode) -> int:
        """Of all its cameras' kept frames."""
        pixels = sum(math.prod(self.frame_size(listed, camera)) for camera in self.views(listed))
        return listed.ref.rows // self.settings.frame_step * pixels
