"""How `videos` and `latents` get at an episode's cameras. Each camera is a part, made from its raw frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, Generic, NamedTuple

from robo_assets.engine.errors import BadInput
from robo_assets.engine.step import ANY_PART, Column, Item, Job, Part, T, Upstream
from robo_assets.episodes.cameras import Redrawn
from robo_assets.episodes.edits import shown, taken
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.outputs.ctrl_world.layout import VIDEOS, Media, episode_number, media_path
from robo_assets.episodes.record import Camera, Schema
from robo_assets.episodes.rows import Rows, open_cameras
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.take import Take
from robo_assets.media.images.fitting import Size, reshaped
from robo_assets.media.images.pictures import Pixels

CAMERA = "camera_"
"""With a camera's place in the output, the name of its part."""
_SIDE_UNIT = 8

Values = Mapping[str, Any]


class Footage(NamedTuple):
    """The frames that the output keeps of one camera."""

    camera: Camera
    name: str
    number: int
    """The episode's."""

    def frames(self) -> Iterator[Pixels]:
        """All of one size, which a camera of still images does not promise."""
        first = None
        for frame in self.camera.frames(range(len(self.camera))):
            if frame.shape != (first := first or frame.shape):
                sizes = f"from {list(first[:2])} to {list(frame.shape[:2])}"
                raise BadInput(f"{self.name} changes its frame size {sizes}; wanted one size")
            yield frame


class Feed(ABC, Generic[T]):
    """A part's values have `frames`, the rows that it spans, and for a video the source's `fps`."""

    def __init__(self, settings: EpisodeSettings) -> None:
        self.settings = settings

    @abstractmethod
    def recipes(self, **shared: Any) -> dict[str, Values]: ...

    @abstractmethod
    def parts(self, item: Item[T], upstream: Upstream, media: Media) -> dict[str, Part]: ...

    @abstractmethod
    def open(self, job: Job[T], part: str) -> AbstractContextManager[Footage]:
        """Upright and in true colours, but at the source's size."""

    def places(self, item: str, media: Media) -> Sequence[str]:
        return ()

    @abstractmethod
    def estimate_frames(self, item: Item[T]) -> dict[Size, int]:
        """Of all its cameras together, by their size in the output."""

    def shaping(self) -> dict[str, Any]:
        fit = () if self.settings.fit == "stretch" else ("fit",)
        return self.settings.model_dump(mode="json", include={"size", "frame_step", *fit})

    def size(self, values: Values) -> Size:
        height, width = self.settings.size or values["size"]
        return height, width

    def frames(self, values: Values) -> int:
        return len(range(0, values["frames"], self.settings.frame_step))

    @contextmanager
    def fitted(self, job: Job[T], part: str) -> Iterator[Footage]:
        """Cut or padded to the output's shape, so that only stretching is left."""
        fit, size = self.settings.fit, self.size(job.parts[part].values)
        with self.open(job, part) as footage:
            redrawn = Redrawn(footage.camera, partial(reshaped, size=size, fit=fit))
            yield footage if fit == "stretch" else footage._replace(camera=redrawn)

    def columns(self, media: Media, shape: str) -> list[Column]:
        if self.settings.cameras is None:
            return [Column(f"<camera>{media[1]}", shape, "Numbered from 0, in the source's order.")]
        return [Column(f"{place}{media[1]}", shape, name) for place, name in enumerate(self.settings.cameras)]


class TakeFeed(Feed[Take]):
    """Any source's episodes, by the hashes that `rows` took of their cameras."""

    def __init__(self, settings: EpisodeSettings) -> None:
        super().__init__(settings)
        self._filters = Filters(settings)

    def recipes(self, **shared: Any) -> dict[str, Values]:
        seen_as = self.settings.model_dump(mode="json", include={"flip", "swap_colours"})
        return {ANY_PART: self.shaping() | seen_as | shared}

    def parts(self, item: Item[Take], upstream: Upstream, media: Media) -> dict[str, Part]:
        rows, digests = self._filters.kept_rows(upstream), upstream[Rows.name].facts()["cameras"]
        schema, number, parts = item.source.member.schema, episode_number(item.id), {}
        shared: dict[str, Any] = {"rows": [rows.start, rows.stop], "frames": rows.stop - rows.start}
        shared |= {} if self.settings.size else {"size": list(default_size(schema))}
        shared |= {"fps": schema.fps} if media == VIDEOS else {}
        for place, (name, view) in enumerate(schema.cameras.items()):
            own = {"camera": name, "pictures": digests.get(name), "swap_colours": view.swap_colours, "flip": view.flip}
            parts[f"{CAMERA}{place}"] = Part((), shared | own, (media_path(media, number, place),))
        return parts

    @contextmanager
    def open(self, job: Job[Take], part: str) -> Iterator[Footage]:
        values, views = job.parts[part].values, job.item.source.member.schema.cameras
        name, (start, stop) = values["camera"], values["rows"]
        with open_cameras(job, [name]) as source:
            episode = shown(taken(source, range(start, stop, self.settings.frame_step)), {name: views[name]})
            yield Footage(episode.cameras[name], name, episode_number(job.item.id))

    def estimate_frames(self, item: Item[Take]) -> dict[Size, int]:
        schema, frames = item.source.member.schema, self.frames({"frames": item.source.ref.rows})
        return {self.settings.size or default_size(schema): frames * len(schema.cameras)}


def default_size(schema: Schema) -> Size:
    """The first camera's, grown to what a VAE takes. The trainer stacks the cameras, so all have one size."""
    view = next(iter(schema.cameras.values()))
    return view.height + -view.height % _SIDE_UNIT, view.width + -view.width % _SIDE_UNIT
