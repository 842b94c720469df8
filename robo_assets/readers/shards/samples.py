"""Which rows of which shards a reader serves, numbered from 0."""

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from robo_assets.datasets.shards import catalog
from robo_assets.datasets.shards.catalog import File, IndexedShard, Records
from robo_assets.datasets.shards.index_file import hashes_in
from robo_assets.datasets.shards.packed_file import kept_hash_of, open_packed
from robo_assets.engine.state.layout import STATE_FOLDER
from robo_assets.readers.opened import NOT_BUILT, OPEN_AGAIN, Opened

_REBUILT = f"was rebuilt or damaged after the splits were made; {OPEN_AGAIN}"


@dataclass(frozen=True)
class Samples:
    """Its records are never copied to a worker: they are a mapped file, or a tensor in shared memory."""

    raw: Path
    opened: Opened
    shards: Sequence[IndexedShard]
    offsets: NDArray[np.int64]
    """Where each shard's samples begin, and then the total."""
    store: Path | torch.Tensor
    shortest_side: int = 0
    catalog_mtime_ns: int | None = None
    """A shard's file that is newer may be of another build than the catalog, or only have been copied later."""
    _confirmed: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, raw: Path, opened: Opened, shards: Sequence[IndexedShard], records: Sequence[Records]) -> Self:
        return cls(raw, opened, shards, _offsets([len(each) for each in records]), _shared(records))

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "records"}
        if isinstance(self.store, Path) and self.opened.has_changed(self.store):
            state["store"] = _shared([self.records])  # Only this process still maps the old file.
        return state

    @cached_property
    def records(self) -> Records:
        if isinstance(self.store, torch.Tensor):
            return self.store.numpy()
        with self.opened.reading(self.store):
            if self.store.stat().st_size != len(self) * 2 * catalog.RECORD.itemsize:
                raise ValueError(f"{self.store} {_REBUILT}")
            if not len(self):
                return np.zeros((0, 2), np.int32)
            return np.asarray(np.memmap(self.store, catalog.RECORD, "r", shape=(len(self), 2)))

    @contextmanager
    def index(self, shard: IndexedShard) -> Iterator[Path]:
        """Its index, to be opened inside the block."""
        with self._reading(shard.index, lambda path: hashes_in(path, shard.id)[0] == shard.images_hash) as path:
            yield path

    def packed(self, shard: IndexedShard) -> pa.RecordBatchFileReader:
        def is_listed(path: Path) -> bool:
            with self.index(shard) as index:
                return hashes_in(index, shard.id) == (shard.images_hash, kept_hash_of(open_packed(path)))

        assert shard.packed
        with self._reading(shard.packed, is_listed) as path:
            return open_packed(path)

    @contextmanager
    def _reading(self, file: File, is_listed: Callable[[Path], bool]) -> Iterator[Path]:
        with self.opened.reading(self.opened.out / file.path) as path:
            status = path.stat()
            is_newer = self.catalog_mtime_ns is not None and status.st_mtime_ns > self.catalog_mtime_ns
            if status.st_size != file.size or (is_newer and file.path not in self._confirmed and not is_listed(path)):
                raise ValueError(f"{path} {_REBUILT}")
            if is_newer:
                self._confirmed.add(file.path)
            yield path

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
        by_shard = map(self.records_of, range(len(self.shards)))
        chosen = [records[keep(shard, records)] for shard, records in zip(self.shards, by_shard, strict=True)]
        return self._with(self.shards, chosen)

    def from_shards(self, keep: Callable[[IndexedShard], bool]) -> Self:
        numbers = [number for number, shard in enumerate(self.shards) if keep(shard)]
        return self._with([self.shards[n] for n in numbers], [self.records_of(n) for n in numbers])

    def _with(self, shards: Sequence[IndexedShard], records: Sequence[Records]) -> Self:
        return replace(self.of(self.raw, self.opened, shards, records), catalog_mtime_ns=self.catalog_mtime_ns)

    def unpacked(self) -> Self:
        """The same samples, read from the raw shards."""
        return replace(self, shards=[msgspec.structs.replace(shard, packed=None) for shard in self.shards])


def is_built(folder: Path) -> bool:
    return (folder / catalog.SHARDS_FILE).exists() or (folder / STATE_FOLDER).is_dir()


def _raw_folder(out: Path, shards: Sequence[IndexedShard]) -> Path:
    if not (out / catalog.RAW_FILE).exists() and all(shard.packed for shard in shards):
        return out  # A copy without its hidden folder: packed shards need no raw data.
    place = msgspec.json.decode((out / catalog.RAW_FILE).read_bytes(), type=catalog.RawFolder)
    # `out` may have been moved or copied together with `raw`, or else alone.
    own = [Path(os.path.normpath(out / place.through_links)), (out.resolve() / place.from_out).resolve()]
    for folder in own if place.through_links else own[1:]:
        if folder.is_dir() and any((folder / shard.path).exists() for shard in shards):
            return folder
    return Path(place.absolute)


def open_built(out: Path, kind: str, split: str | None) -> Samples:
    """Reads the catalog alone, however many shards there are."""
    opened = Opened(out)
    path = opened.out / catalog.SHARDS_FILE
    try:
        found, status = msgspec.json.decode(path.read_bytes(), type=catalog.Catalog), path.stat()
        raw = _raw_folder(out, found.shards)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise ValueError(f"{out} has no readable catalog ({error}): {NOT_BUILT}") from None
    opened.require(path)
    if (found.kind, found.format) != (kind, catalog.FORMAT):
        raise ValueError(f"{out} holds {found.kind} in format {found.format}; wanted {kind} in format {catalog.FORMAT}")
    name = split or catalog.ALL
    offsets = _offsets(found.samples[name])
    records = opened.out / catalog.records_file(name)
    return Samples(raw, opened, found.shards, offsets, records, found.shortest_side, status.st_mtime_ns)


def _shared(records: Sequence[Records]) -> torch.Tensor:
    joined = torch.from_numpy(np.concatenate([np.zeros((0, 2), np.int32), *records]))
    joined.share_memory_()
    return joined


def _offsets(counts: Sequence[int]) -> NDArray[np.int64]:
    return np.cumsum([0, *counts], dtype=np.int64)
