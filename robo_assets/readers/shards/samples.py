"""Which rows of which shards a reader serves, numbered from 0."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from robo_assets.datasets.shards import catalog
from robo_assets.datasets.shards.catalog import IndexedShard, Records
from robo_assets.engine.state.layout import STATE_FOLDER

REBUILT = "was rebuilt or damaged after the splits were made; finish `robo-assets build` and open the dataset again"


@dataclass(frozen=True)
class Samples:
    """Its records are never copied to a worker: they are a mapped file, or a tensor in shared memory."""

    raw: Path
    out: Path
    shards: Sequence[IndexedShard]
    offsets: NDArray[np.int64]
    """Where each shard's samples begin, and then the total."""
    store: Path | torch.Tensor
    shortest_side: int = 0

    @classmethod
    def of(cls, raw: Path, out: Path, shards: Sequence[IndexedShard], records: Sequence[Records]) -> Self:
        joined = torch.from_numpy(np.concatenate([np.zeros((0, 2), np.int32), *records]))
        return cls(raw, out, shards, _offsets([len(each) for each in records]), joined.share_memory_())

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "records"}

    @cached_property
    def records(self) -> Records:
        if isinstance(self.store, torch.Tensor):
            return self.store.numpy()
        if self.store.stat().st_size != len(self) * 2 * catalog.RECORD.itemsize:
            raise ValueError(f"{self.store} {REBUILT}")
        if not len(self):
            return np.zeros((0, 2), np.int32)
        return np.asarray(np.memmap(self.store, catalog.RECORD, "r", shape=(len(self), 2)))

    def locate(self, index: int) -> tuple[int, int, int]:
        """The shard's number, the row and the image's short side."""
        position = operator.index(index) + (len(self) if index < 0 else 0)
        if not 0 <= position < len(self):
            raise IndexError(f"sample {index} of {len(self)}")
        row, short_side = self.records[position].tolist()
        return int(self.offsets.searchsorted(position, "right")) - 1, row, short_side

    def records_of(self, number: int) -> Records:
        return self.records[self.offsets[number] : self.offsets[number + 1]]

    def where(self, keep: Callable[[IndexedShard, Records], NDArray[np.bool_]]) -> Self:
        chosen = [(own := self.records_of(number))[keep(shard, own)] for number, shard in enumerate(self.shards)]
        return self.of(self.raw, self.out, self.shards, chosen)

    def from_shards(self, keep: Callable[[IndexedShard], bool]) -> Self:
        numbers = [number for number, shard in enumerate(self.shards) if keep(shard)]
        return self.of(self.raw, self.out, [self.shards[n] for n in numbers], [self.records_of(n) for n in numbers])

    def unpacked(self) -> Self:
        """The same samples, read from the raw shards."""
        return replace(self, shards=[msgspec.structs.replace(shard, packed=None) for shard in self.shards])


def is_built(folder: Path) -> bool:
    return (folder / catalog.SHARDS_FILE).exists() or (folder / STATE_FOLDER).is_dir()


def _raw_folder(out: Path, shards: Sequence[IndexedShard]) -> Path:
    if not (out / catalog.RAW_FILE).exists() and all(shard.packed for shard in shards):
        return out  # A copy without its hidden folder: packed shards need no raw data.
    place = msgspec.json.decode((out / catalog.RAW_FILE).read_bytes(), type=catalog.RawFolder)
    # `out` may have moved alone, or together with `raw`.
    beside = (out.resolve() / place.from_out).resolve()
    return beside if shards and (beside / shards[0].path).exists() else Path(place.absolute)


def open_built(out: Path, kind: str, split: str | None) -> Samples:
    """Reads the catalog alone, however many shards there are."""
    try:
        found = msgspec.json.decode((out / catalog.SHARDS_FILE).read_bytes(), type=catalog.Catalog)
        raw = _raw_folder(out, found.shards)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise ValueError(f"{out} has no readable catalog; run `robo-assets build` through `splits` ({error})") from None
    if (found.kind, found.format) != (kind, catalog.FORMAT):
        raise ValueError(f"{out} holds {found.kind} in format {found.format}; wanted {kind} in format {catalog.FORMAT}")
    name = split or catalog.ALL
    offsets = _offsets(found.samples[name])
    return Samples(raw, out, found.shards, offsets, out / catalog.records_file(name), found.shortest_side)


def _offsets(counts: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *counts], dtype=np.int64)
