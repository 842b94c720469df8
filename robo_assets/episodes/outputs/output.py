"""What a trainer format tells the `episodes` kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import Splitter
from robo_assets.engine.step import Item, Step
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.record import Schema
from robo_assets.episodes.settings import EpisodeSettings

Datasets = Callable[[], Sequence[Iterable[Item[ListedEpisode]]]]
"""Gives the episodes of each dataset that is merged."""


class EpisodeOutput(ABC):
    def __init__(self, name: str, settings: EpisodeSettings, cache: ListingCache, datasets: Datasets) -> None:
        self.name, self.settings, self.cache, self.datasets = name, settings, cache, datasets

    @abstractmethod
    def steps(self) -> Sequence[Step[ListedEpisode]]:
        """Those after `rows`. The first asks `Filters` which rows to keep."""

    @abstractmethod
    def splitter(self) -> Splitter: ...

    @abstractmethod
    def review(self, schema: Schema) -> Sequence[str]:
        """Before any work: raises `UsageError` if these episodes cannot be written so. Returns warnings."""
