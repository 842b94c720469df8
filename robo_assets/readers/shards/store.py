"""Reads a sample's image and caption, from a packed shard or else from the raw one."""

import os
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa

from robo_assets.datasets.shards.catalog import IndexedShard
from robo_assets.datasets.shards.packed_file import ROWS_PER_BATCH, open_packed, stored_image
from robo_assets.datasets.shards.parquet import image_bytes, image_column, open_parquet
from robo_assets.datasets.shards.shard import IMAGE_SUFFIXES, Packing
from robo_assets.datasets.shards.tsv import from_base64
from robo_assets.engine.errors import BadInput, RunFailed
from robo_assets.engine.hashing import hash_bytes
from robo_assets.media.images.pictures import Pixels
from robo_assets.readers.opened import OPEN_AGAIN
from robo_assets.readers.shards.cache import packed_copy
from robo_assets.readers.shards.samples import Samples

Stored = tuple[bytes | Pixels, str | None]
"""An image, encoded or as read-only pixels, and its caption."""

MAX_GROUP_ROWS = 256
"""A raw row group of up to this many rows is read whole for one image. img2dataset's have 100."""


class ShardStore:
    """Keeps a bounded number of files open. Each process opens its own."""

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self._process = 0

    def __getstate__(self) -> dict[str, Any]:
        return {"samples": self.samples, "_process": 0}

    def read(self, number: int, row: int) -> Stored:
        shard = self._shard(number)
        try:
            if shard.packed:
                return _read_packed(self._packed_batch(number, row // ROWS_PER_BATCH), row, shard.packing)
            source = self._source(number)
            if source is None:
                return self._read_range(shard, self._index(number).row(row))
            if isinstance(source, Path):
                return _read_packed(self._packed_batch(source, row // ROWS_PER_BATCH), row, Packing())
            return _confirmed(source.image(row), self._index(number).row(row))
        except (BadInput, RunFailed, IndexError, pa.ArrowInvalid) as error:
            message = f"{shard.path}, row {row}, is not as it was indexed ({error})"
            raise ValueError(f"{message}; {OPEN_AGAIN}") from None

    def sample_id(self, number: int, row: int) -> str:
        self._shard(number)
        return str(self._index(number).row(row)["id"])

    def _shard(self, number: int) -> IndexedShard:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._packed = lru_cache(1024)(self._open_packed)
            self._packed_batch = lru_cache(4096)(lambda which, batch: self._packed(which).get_batch(batch))
            self._index = lru_cache(16)(self._open_index)
            self._source = lru_cache(4)(self._open_source)
        return self.samples.shards[number]

    def _raw_file(self, shard: IndexedShard) -> Path:
        path = self.samples.raw / shard.path
        if not path.exists():
            raise FileNotFoundError(f"{path} is missing, and no packed shard serves this reader; set `raw` and build")
        return path

    def _open_packed(self, which: int | Path) -> pa.RecordBatchFileReader:
        return open_packed(which) if isinstance(which, Path) else self.samples.packed(self.samples.shards[which])

    def _open_index(self, number: int) -> "_RowGroups":
        with self.samples.index(self.samples.shards[number]) as path:
            return _RowGroups(path, lambda _: ["id", "caption", "content_hash", "offset", "length"])

    def _open_source(self, number: int) -> "_RowGroups | Path | None":
        """A Parquet shard, or its packed copy. None for a container whose images are read by offset."""
        shard = self.samples.shards[number]
        if shard.format != "parquet":
            return None
        path = self._raw_file(shard)
        groups = _RowGroups(path, lambda schema: [image_column(path, schema)])
        if groups.largest <= MAX_GROUP_ROWS:
            return groups
        with self.samples.index(shard) as index:
            return packed_copy(path, index, shard.images_hash)

    def _read_range(self, shard: IndexedShard, record: dict[str, Any]) -> Stored:
        path = self._raw_file(shard)
        if shard.format == "files":
            names = (path / f"{record['id'].rpartition(':')[2]}.{suffix}" for suffix in IMAGE_SUFFIXES)
            found = next(filter(Path.exists, names), None)
            if found is None:
                raise BadInput("its image is gone")
            path = found
        with open(path, "rb", buffering=0) as file:
            image = os.pread(file.fileno(), record["length"], record["offset"])
        try:
            return _confirmed(from_base64(image) if shard.format == "tsv" else image, record)
        except ValueError as error:
            raise BadInput(str(error)) from None


def _read_packed(batch: pa.RecordBatch, row: int, packing: Packing) -> Stored:
    number = row % ROWS_PER_BATCH
    return stored_image(batch, number, packing), batch.column("caption")[number].as_py()


def _confirmed(image: bytes | None, record: dict[str, Any]) -> Stored:
    if image is None or hash_bytes(image) != record["content_hash"]:
        raise BadInput("its image has changed")
    return image, record["caption"]


class _RowGroups:
    """Single rows of a Parquet file. The last row group read stays in memory."""

    def __init__(self, path: Path, columns: Callable[[pa.Schema], Sequence[str]]) -> None:
        file = open_parquet(path)
        names = columns(file.schema_arrow)
        sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
        self.largest = max(sizes, default=0)
        self._starts = [0, *accumulate(sizes)]
        self._group = lru_cache(1)(lambda number: file.read_row_group(number, names, use_threads=False))

    def row(self, row: int) -> dict[str, Any]:
        table, number = self._locate(row)
        return {name: column[number].as_py() for name, column in zip(table.column_names, table.columns, strict=True)}

    def image(self, row: int) -> bytes | None:
        table, number = self._locate(row)
        image: bytes | None = image_bytes(table.column(0))[number].as_py()
        return image

    def _locate(self, row: int) -> tuple[pa.Table, int]:
        group = bisect_right(self._starts, row) - 1
        if group + 1 == len(self._starts):
            raise BadInput(f"the file has {self._starts[-1]} rows")
        return self._group(group), row - self._starts[group]
