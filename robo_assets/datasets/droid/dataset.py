"""The `droid` kind: raw_episodes -> videos -> latents -> annotations -> splits."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from robo_assets.datasets.droid.annotations import Annotations
from robo_assets.datasets.droid.latents import Latents
from robo_assets.datasets.droid.metadata import Info, read_info
from robo_assets.datasets.droid.settings import DROID_CAMERAS, DROID_STATE, DroidSettings
from robo_assets.datasets.droid.source import Episode, LeRobotSource
from robo_assets.datasets.droid.splits import DroidSplitter
from robo_assets.datasets.droid.trainer import trainer_warnings
from robo_assets.datasets.droid.videos import Videos
from robo_assets.engine.dataset import Dataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import Splitter
from robo_assets.engine.step import Item, Step


class DroidDataset(Dataset[DroidSettings, Episode]):
    kind = "droid"
    settings_model = DroidSettings
    source_name = "raw_episodes"
    source_description = "The episodes that a LeRobot dataset's meta/ lists, in chunks of 1,000."
    item_noun = "episodes"

    @cached_property
    def _source(self) -> LeRobotSource:
        return LeRobotSource(self.settings.raw, self.settings.cameras, self.settings.state_columns, self.cache)

    def partitions(self) -> Sequence[str]:
        return self._partitions

    @cached_property
    def _partitions(self) -> list[str]:
        settings, source = self.settings, self._source
        partitions = sorted(source.partitions)
        # A slip in a name would otherwise reject every episode.
        if source.info.columns or not settings.is_droid:
            source.require_columns(settings.state_columns, "state_columns")
        if settings.group_by not in (None, "episode_index"):
            source.require_columns([settings.group_by], "group_by")
        return partitions

    def items(self, partition: str) -> Sequence[Item[Episode]]:
        return self._source.items(partition)

    def lists_all(self, partition: str) -> bool:
        return True

    def steps(self) -> Sequence[Step[Episode]]:
        latents = [Latents(self.settings, self.cache)] if self.settings.latents else []
        return [Videos(self.settings), *latents, Annotations(self.settings)]

    def splitter(self) -> Splitter:
        return DroidSplitter(self.settings, self.cache)

    def warnings(self) -> Sequence[str]:
        return [*self._source.warnings(), *trainer_warnings(self.settings)]

    @classmethod
    def recognise(cls, folder: Path) -> dict[str, Any] | None:
        if not (folder / "meta" / "info.json").is_file():
            return None
        info = read_info(folder)
        if info.features and not info.cameras:
            raise UsageError(f"{folder}: {info.why_no_camera()}")
        settings: dict[str, Any] = {}
        if info.cameras and not set(info.cameras) >= set(DROID_CAMERAS):
            settings["cameras"] = _cameras_with_videos(folder, info.cameras) or info.cameras
        if not info.features.keys() >= set(DROID_STATE) and (columns := _state_columns(info)):
            settings["state_columns"] = columns
        return settings

    @classmethod
    def write_sample(cls, folder: Path) -> dict[str, Any]:
        from robo_assets.datasets.droid.sample import write_sample

        return write_sample(folder)


def _state_columns(info: Info) -> list[str]:
    """One column that holds the whole state, or else all of its parts."""
    names = ("observation.state", "state", "observation.states", "observation.qpos")
    whole = [name for name in names if name in info.columns]
    return whole[:1] or [key for key in info.vectors if key.startswith(tuple(f"{name}." for name in names))]


def _cameras_with_videos(folder: Path, cameras: list[str]) -> list[str]:
    try:
        source = LeRobotSource(folder, cameras, (), ListingCache(folder / "meta"))
    except UsageError:
        return []
    return [camera for number, camera in enumerate(cameras) if source.has_videos(number)]
