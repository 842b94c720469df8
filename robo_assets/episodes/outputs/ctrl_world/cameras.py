"""The media step as Ctrl-World needs it: numbered cameras, all of one size, in the trainer's own folders."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, ClassVar

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.step import ANY_PART, Column, Item, Job, Part, Upstream
from robo_assets.episodes.cameras import Redrawn
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.ctrl_world.layout import VIDEOS, Media, episode_number, media_path
from robo_assets.episodes.outputs.media import MediaStep
from robo_assets.episodes.outputs.output import Datasets
from robo_assets.episodes.record import Camera, Schema
from robo_assets.episodes.rows import built_schema
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.media.images.fitting import Framing, Size, reshaped
from robo_assets.media.images.pictures import Pixels

CAMERA = "camera_"
"""With a camera's place in the output, the name of its part."""
_SIDE_UNIT = 8

Values = Mapping[str, Any]


class NumberedCameras(MediaStep):
    """A part's values have `frames`, the rows that it spans, and for a video the source's `fps`."""

    media: ClassVar[Media]

    def __init__(self, settings: EpisodeSettings, datasets: Datasets) -> None:
        MediaStep.__init__(self, settings)
        self._datasets = datasets

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs no listing, and loads a model of its own."""
        return {name: value for name, value in vars(self).items() if name not in ("_datasets", "model")}

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        recipes, framed = {ANY_PART: self.recipe(None)}, self.settings.framed_cameras
        for place, name in enumerate(self._camera_names() if framed else ()):
            recipes |= {f"{CAMERA}{place}": self.recipe(name)} if name in framed else {}
        return recipes

    def _camera_names(self) -> list[str]:
        """In the output's order, also when the raw data is gone."""
        with suppress(UsageError, BadInput, StopIteration):
            return list(next(chain.from_iterable(self._datasets())).source.member.schema.cameras)
        schema = built_schema(self.settings.out)
        return list(schema.cameras) if schema else []

    def recipe(self, camera: str | None) -> dict[str, Any]:
        """`fit` counts without a `size` too, since all cameras get the first one's."""
        recipe = super().recipe(camera) | {"fit": self.settings.framing(camera).fit}
        return {name: value for name, value in recipe.items() if (name, value) != ("fit", "stretch")}

    def describe(self, item: Item[ListedEpisode], upstream: Upstream) -> Mapping[str, Part]:
        schema, number, parts = item.source.member.schema, episode_number(item.id), {}
        shared: dict[str, Any] = {} if self.settings.size else {"size": list(common_size(schema, self.settings))}
        shared |= {"fps": schema.fps} if self.media == VIDEOS else {}
        for place, (name, values) in enumerate(self.camera_values(item, upstream).items()):
            start, stop = values["rows"]
            values |= shared | {"camera": name, "frames": stop - start}
            parts[f"{CAMERA}{place}"] = Part((), values, (media_path(self.media, number, place),))
        return parts

    def places(self, partition: str, item: str) -> Sequence[str]:
        cameras = range(len(self.settings.cameras or ()))
        return [media_path(self.media, episode_number(item), camera) for camera in cameras]

    def camera_name(self, job: Job[ListedEpisode], part: str) -> str:
        return str(job.parts[part].values["camera"])

    def framing(self, camera: str) -> Framing:
        """Videos and latents each scale as the trainer's own script does."""
        return Framing(crop=self.settings.framing(camera).crop)

    def fitted(self, job: Job[ListedEpisode], part: str, camera: Camera) -> Camera:
        """Cut or padded to the output's shape, so that only stretching is left."""
        fit, size = self.settings.framing(self.camera_name(job, part)).fit, self.size(job.parts[part].values)
        return camera if fit == "stretch" else Redrawn(camera, partial(reshaped, size=size, fit=fit))

    def size(self, values: Values) -> Size:
        height, width = self.settings.framing().size or values["size"]
        return height, width

    def frames(self, values: Values) -> int:
        return len(range(0, values["frames"], self.settings.frame_step))

    def estimate_frames(self, item: Item[ListedEpisode]) -> Mapping[Size, int]:
        """Of all its cameras together, by their size in the output."""
        schema, frames = item.source.member.schema, self.frames({"frames": item.source.ref.rows})
        return {common_size(schema, self.settings): frames * len(schema.cameras)}

    def camera_columns(self, shape: str) -> list[Column]:
        if self.settings.cameras is None:
            return [Column(f"<camera>{self.media[1]}", shape, "Numbered from 0, in the source's order.")]
        return [Column(f"{place}{self.media[1]}", shape, name) for place, name in enumerate(self.settings.cameras)]


def common_size(schema: Schema, settings: EpisodeSettings) -> Size:
    """The trainer stacks the cameras, so all have one size: by default the first one's, grown to what a VAE takes."""
    height, width = settings.frame_size(*next(iter(schema.cameras.items())))
    return (height, width) if settings.size else (height + -height % _SIDE_UNIT, width + -width % _SIDE_UNIT)


def frames_of_one_size(camera: Camera, name: str) -> Iterator[Pixels]:
    """A camera of still images does not promise that."""
    first = None
    for frame in camera.frames(range(len(camera))):
        first = first or frame.shape
        if frame.shape != first:
            sizes = f"from {list(first[:2])} to {list(frame.shape[:2])}"
            raise BadInput(f"{name} changes its frame size {sizes}; wanted one size")
        yield frame
