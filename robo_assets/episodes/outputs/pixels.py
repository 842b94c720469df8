"""What the steps that keep a file per camera share: the settings that shape frames, and the frames so shaped."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from robo_assets.engine.step import Job
from robo_assets.episodes.edits import shown, taken
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.record import Camera
from robo_assets.episodes.rows import open_cameras
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.take import Take


def pixel_recipe(settings: EpisodeSettings, *own: str) -> dict[str, Any]:
    """The settings behind `kept_cameras`, and a step's `own`."""
    shaping = {"size", "frame_step", "flip", "swap_colours", *(["fit"] if settings.size else []), *own}
    return settings.model_dump(mode="json", include=shaping)


@contextmanager
def kept_cameras(job: Job[Take], filters: Filters) -> Iterator[Mapping[str, Camera]]:
    """Those that the job's parts name: the kept rows only, upright, in true colours and at `size`."""
    views = {name: view for name, view in job.item.source.member.schema.cameras.items() if name in job.parts}
    with open_cameras(job, list(views)) as source:
        kept = taken(source, filters.kept_rows(job.upstream))
        yield shown(kept, views, filters.settings.size, filters.settings.fit).cameras
