"""`<out>/catalog/`: all that a reader needs to open a built folder, without touching any shard.

`shards.json` lists the shards. `<split>.i32` holds, shard after shard, a pair of little-endian int32 for each
sample: its row in the index and its short side in pixels. Where `raw` lies is noted beside the ledger, so that the
published files are the same wherever they are built.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robo_assets.datasets.shards.shard import Format, Packing
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.state.layout import STATE_FOLDER

FORMAT = 1
ALL = "all"
SHARDS_FILE = "catalog/shards.json"
RAW_FILE = f"{STATE_FOLDER}/raw.json"
RECORD = np.dtype("<i4")

Records = NDArray[np.int32]
"""Samples x (row, short side)."""


class File(msgspec.Struct, frozen=True, array_like=True, gc=False):
    path: str
    size: int


class IndexedShard(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    format: Format
    path: str
    """Relative to `raw`, as `index` and `packed` are to `out`."""
    rows: int
    images_hash: str
    index: File
    packed: File | None = None
    packing: Packing = Packing()


class Catalog(msgspec.Struct, frozen=True):
    format: int
    kind: str
    shortest_side: int
    shards: list[IndexedShard]
    samples: dict[str, list[int]]
    """For each split, and for "all", how many samples each shard gives."""


class RawFolder(msgspec.Struct, frozen=True):
    absolute: str
    from_out: str
    through_links: str = ""
    """From `out` too, but by the paths that the settings give, for a project that moves with its links."""


def records_file(split: str) -> str:
    return f"catalog/{split}.i32"


class CatalogWriter(ExitStack):
    """Takes shards one at a time, and keeps nothing per sample."""

    def __init__(self, output: Callable[[str], Path]) -> None:
        super().__init__()
        self._output = output
        self._shards: list[IndexedShard] = []
        self._samples: dict[str, list[int]] = {split: [] for split in (ALL, *SPLITS)}
        self._shortest_side = 2**31 - 1

    def __enter__(self) -> Self:
        self._files = {
            split: self.enter_context(self._output(records_file(split)).open("wb")) for split in self._samples
        }
        return self

    def add(self, shard: IndexedShard, records: Records, splits: Sequence[str]) -> None:
        self._shards.append(shard)
        self._shortest_side = int(records[:, 1].min(initial=self._shortest_side))
        names = np.array(splits, dtype=str)
        for split, file in self._files.items():
            chosen = records if split == ALL else records[names == split]
            file.write(chosen.astype(RECORD).tobytes())
            self._samples[split].append(len(chosen))

    def finish(self, kind: str, raw: Path, out: Path) -> None:
        catalog = Catalog(FORMAT, kind, self._shortest_side, self._shards, self._samples)
        self._output(SHARDS_FILE).write_bytes(msgspec.json.encode(catalog))
        self._output(RAW_FILE).write_bytes(raw_pointer(raw, out))


def raw_pointer(raw: Path, out: Path) -> bytes:
    place = RawFolder(str(raw), os.path.relpath(raw.resolve(), out.resolve()), os.path.relpath(raw, out))
    return msgspec.json.encode(place)


def sample_versions(out: Path, rows: pa.RecordBatch) -> Iterator[str]:
    """Of rows of the manifest: a hash of the image, its caption and its packing."""
    shards = {shard.id: shard for shard in msgspec.json.decode((out / SHARDS_FILE).read_bytes(), type=Catalog).shards}
    for name, run in groupby(zip(rows["shard"].to_pylist(), rows["row"].to_pylist(), strict=True), itemgetter(0)):
        index = pq.ParquetFile(out / shards[name].index.path).read(["content_hash", "caption"])
        for sample in index.take([row for _, row in run]).to_pylist():
            yield hash_bytes(msgspec.json.encode([sample, shards[name].packing]))


def records_of(rows: pa.Table) -> Records:
    """From `kept_rows`."""
    short_side = np.minimum(rows["width"].to_numpy(), rows["height"].to_numpy())
    return np.stack([rows["row"].to_numpy(), short_side], axis=1).astype(np.int32)
