"""The map-style dataset under both kinds' readers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from torch.utils.data import Dataset, get_worker_info

from robo_assets.readers.shards.epoch import Epoch
from robo_assets.readers.shards.order import derive_seed
from robo_assets.readers.shards.samples import Samples
from robo_assets.readers.shards.store import ShardStore, Stored

T = TypeVar("T")


class ShardedDataset(Dataset[T], ABC):
    def __init__(self, samples: Samples, seed: int | None) -> None:
        self._samples = samples
        self._store = ShardStore(samples)
        self._epoch = Epoch(seed)
        # Mapped now, so that a build that replaces the catalog later does not change this reader.
        _ = samples.records

    @abstractmethod
    def _example(self, index: int, stored: Stored, short_side: int, seed: int) -> T:
        """What the trainer gets. Everything random in it follows from `seed`."""

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> T:
        return next(self._examples([index], self._epoch.key()))

    def __getitems__(self, indices: Sequence[int]) -> list[T]:
        # A DataLoader prefers this method, which must not bypass a subclass's own `__getitem__`.
        if type(self).__getitem__ is not ShardedDataset.__getitem__:
            return [self[index] for index in indices]
        return list(self._examples(indices, self._epoch.key()))

    def set_epoch(self, epoch: int) -> None:
        """From now on, a sample's augmentation follows from the seed, this epoch and the sample alone."""
        self._epoch.set(epoch)

    @property
    def files(self) -> list[Path]:
        return [self._samples.raw / shard.path for shard in self._samples.shards]

    @property
    def num_files(self) -> int:
        return len(self._samples.shards)

    def file_lengths(self) -> list[int]:
        """How many samples each of `files` gives."""
        return list(np.diff(self._samples.offsets).tolist())

    def sample_id(self, idx: int) -> str:
        """The sample's `id` in the manifest."""
        return self._store.sample_id(*self._samples.locate(idx)[:2])

    def _examples(self, indices: Sequence[int], key: int) -> Iterator[T]:
        """Reads them all first, in file order so that a row group is read once, and decodes one at a time."""
        if get_worker_info() and cv2.getNumThreads() > 1:
            cv2.setNumThreads(0)
        places = [self._samples.locate(index) for index in indices]
        stored = {place: self._store.read(*place[:2]) for place in sorted(places)}
        for index, place in zip(indices, places, strict=True):
            number, row, short_side = place
            seed = derive_seed(key, self._samples.shards[number].id, row)
            yield self._example(index, stored[place], short_side, seed)
