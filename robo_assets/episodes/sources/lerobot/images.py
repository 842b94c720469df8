"""A camera that is stored in a Parquet column: in each row a PNG or JPEG file, or plain numbers."""

import math
import os
import tempfile
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.sources.lerobot.columns import stored_numbers
from robo_assets.episodes.sources.lerobot.parquet import Stamp, open_parquet, stamp_of
from robo_assets.episodes.sources.lerobot.place import Place
from robo_assets.episodes.sources.lerobot.tables import positions_of

_BATCH_ROWS = 8


def image_of(value: object) -> bytes:
    """Empty if the cell holds none."""
    image = value.get("bytes") if isinstance(value, dict) else value
    return image if isinstance(image, bytes) else b""


class _RowGroup:
    """Its frames, unpacked once into a nameless temporary file, since Parquet can only be read from a group's start."""

    def __init__(self, path: Path, column: str, number: int) -> None:
        self._spill = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        self._offsets = [0]
        self.dtype = np.dtype(np.uint8)
        with open_parquet(path) as file:
            if column not in file.schema_arrow.names:
                raise BadInput(f"{path} has no column {column!r}, which meta/info.json declares as images")
            for batch in file.iter_batches(_BATCH_ROWS, [number], [column], use_threads=False):
                batch.validate(full=True)
                for frame in self._frames(batch, column, path):
                    self._spill.write(frame)
                    self._offsets.append(self._spill.tell())
        self._spill.flush()

    def _frames(self, batch: pa.RecordBatch, column: str, path: Path) -> Iterator[bytes]:
        kind = batch.column(0).type
        if not hasattr(getattr(kind, "storage_type", kind), "value_field"):
            yield from map(image_of, batch.column(0).to_pylist())
            return
        for row in range(len(batch)):
            try:
                pixels = stored_numbers(batch.slice(row, 1), column, path)
            except BadInput:
                yield b""
            else:
                self.dtype = pixels.dtype
                yield pixels.tobytes()

    def image(self, row: int) -> bytes:
        """Empty if there is none."""
        if row + 1 >= len(self._offsets):
            return b""
        start, stop = self._offsets[row : row + 2]
        return os.pread(self._spill.fileno(), stop - start, start)


@lru_cache(maxsize=8)
def _row_group(path: Path, stamp: Stamp, column: str, number: int) -> _RowGroup:
    return _RowGroup(path, column, number)


class StoredImages:
    def __init__(self, folder: Path, place: Place, column: str, where: str) -> None:
        self._folder, self._place, self._column, self._where = folder, place, column, where
        self._path = folder / place.table
        self._open: dict[int, _RowGroup] = {}

    def image(self, row: int) -> bytes:
        group, place = self._find(row)
        image = group.image(place)
        if not image:
            raise BadInput(f"{self._where}, frame {row}: holds no image; wanted its bytes, and not only a path")
        return image

    def pixels(self, row: int) -> np.ndarray:
        (group, place), shape = self._find(row), self._place.arrays[self._column]
        values = np.frombuffer(group.image(place), group.dtype)
        if values.size != math.prod(shape):
            raise BadInput(f"{self._where}, frame {row}: has {values.size:,} values; wanted the shape {shape}")
        return values.reshape(shape)

    def _find(self, row: int) -> tuple[_RowGroup, int]:
        position = int(self._positions[row])
        number = bisect_right(self._starts, position) - 1
        if number not in self._open:
            self._open = {number: _row_group(self._path, stamp_of(self._path), self._column, number)}
        return self._open[number], position - self._starts[number]

    @cached_property
    def _positions(self) -> np.ndarray:
        return positions_of(self._folder, self._place)

    @cached_property
    def _starts(self) -> list[int]:
        """Each row group's first row."""
        with open_parquet(self._path) as file:
            sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
        return list(accumulate(sizes[:-1], initial=0))
