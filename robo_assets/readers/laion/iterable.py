"""The streaming reader of LAION, which reads shards front to back and shuffles within a window."""

import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from robo_assets.readers.laion.dataset import Example, LAIONBase
from robo_assets.readers.shards.order import (
    Positions,
    derive_seed,
    in_process_group,
    permute,
    rank_and_world,
    shard_by_shard,
    share_of,
)

_RUN, _RUNS_PER_WINDOW = 250, 4
"""A window is this many runs of neighbouring samples. Each worker holds one window's encoded images."""


class LAIONIterableBaseDataset(IterableDataset[Example]):
    """`LAIONBase`'s samples. Each rank and worker reads its own stretch of the shards, in a shuffled order.

    One pass is one epoch, with equally many samples for every rank and for the same worker of every rank. The order
    is padded with its own beginning, by fewer samples than there are ranks, or with `drop_last` cut by as few.
    With `repeat` it goes on for ever, in a new order each time.
    """

    def __init__(
        self,
        img_folder: str | Path,
        caption_folder: str | Path | None = None,
        size: int = 256,
        first_stage_key: str = "jpg",
        cond_stage_key: str = "txt",
        do_flip: bool = False,
        min_crop_f: float = 0.5,
        max_crop_f: float = 1.0,
        flip_p: float = 0.5,
        random_crop: bool = True,
        *,
        split: str | None = None,
        scaled_decode: bool = False,
        seed: int | None = None,
        repeat: bool = False,
        rank: int | None = None,
        num_replicas: int | None = None,
        drop_last: bool = False,
    ) -> None:
        self._reader = LAIONBase(
            img_folder,
            caption_folder,
            first_stage_key=first_stage_key,
            cond_stage_key=cond_stage_key,
            do_flip=do_flip,
            size=size,
            min_crop_f=min_crop_f,
            max_crop_f=max_crop_f,
            flip_p=flip_p,
            random_crop=random_crop,
            split=split,
            scaled_decode=scaled_decode,
            seed=seed,
        )
        self.size, self.repeat, self.drop_last = size, repeat, drop_last
        self._place = rank, num_replicas
        # latent-diffusion's worker hook narrows `sample_ids` and drops a remainder, so iteration does not heed it.
        self.valid_ids = [f"{self._reader._samples.raw}/{shard.path}" for shard in self._reader._samples.shards]
        self.sample_ids = self.valid_ids
        self.num_records = len(self.valid_ids)
        # Its data module asks for shuffling, which a DataLoader refuses here, unless the dataset is of its own class.
        base = getattr(sys.modules.get("ldm.data.base"), "Txt2ImgIterableBaseDataset", None)
        if base:
            base.register(LAIONIterableBaseDataset)

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, so it is told its rank.
        return vars(self) | {"_place": rank_and_world(*self._place) if in_process_group() else self._place}

    def __len__(self) -> int:
        """How many samples this rank gets in one pass."""
        return share_of(len(self._reader), rank_and_world(*self._place)[1], self.drop_last)

    def set_epoch(self, epoch: int) -> None:
        """From now on, order and augmentation follow from the seed and this epoch."""
        self._reader.set_epoch(epoch)

    def __iter__(self) -> Iterator[Example]:
        rank, length = rank_and_world(*self._place)[0], len(self)
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        start, stop = (rank * length + length * edge // workers for edge in (worker, worker + 1))
        # All ranks must agree on the order of the shards, so that never comes from torch's generator.
        agreed, own = self._reader._epoch.fixed_key() or 0, self._reader._epoch.key()
        for lap in count() if self.repeat and start < stop else [0]:
            for window in self._windows(start, stop, derive_seed(agreed, lap), derive_seed(own, lap, start)):
                yield from self._reader._examples(window.tolist(), derive_seed(own, lap) if lap else own)

    def _windows(self, start: int, stop: int, shard_seed: int, seed: int) -> Iterator[Positions]:
        samples = self._reader._samples
        runs = -(-(stop - start) // _RUN)
        for first in range(0, runs, _RUNS_PER_WINDOW):
            chosen = permute(np.arange(first, min(first + _RUNS_PER_WINDOW, runs)), runs, seed)
            positions = (start + chosen[:, None] * _RUN + np.arange(_RUN)).ravel()
            indices = shard_by_shard(positions[positions < stop] % len(samples), samples.offsets, shard_seed)
            yield indices[permute(np.arange(len(indices)), len(indices), derive_seed(seed, first))]
