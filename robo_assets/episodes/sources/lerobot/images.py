"""A camera that is stored as a PNG or JPEG file in each row of a Parquet column."""

import os
import tempfile
from bisect import bisect_right
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.sources.lerobot.parquet import Stamp, open_parquet, stamp_of
from robo_assets.episodes.sources.lerobot.place import Place
from robo_assets.episodes.sources.lerobot.tables import position_of

_BATCH_ROWS = 8


class _RowGroup:
    """Its images, unpacked once into a nameless temporary file, since Parquet can only be read from a group's start."""

    def __init__(self, path: Path, column: str, number: int) -> None:
        self._spill = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        self._offsets = [0]
        with open_parquet(path) as file:
            if column not in file.schema_arrow.names:
                raise BadInput(f"{path} has no column {column!r}, which meta/info.json declares as images")
            for batch in file.iter_batches(_BATCH_ROWS, [number], [column], use_threads=False):
                batch.validate(full=True)
                for value in batch.column(0).to_pylist():
                    image = value.get("bytes") if isinstance(value, dict) else value
                    self._spill.write(image if isinstance(image, bytes) else b"")
                    self._offsets.append(self._spill.tell())
        self._spill.flush()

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

    def read(self, row: int) -> bytes:
        number = bisect_right(self._starts, row) - 1
        if number not in self._open:
            self._open = {number: _row_group(self._path, stamp_of(self._path), self._column, number)}
        if not (image := self._open[number].image(row - self._starts[number])):
            raise BadInput(f"{self._where}, frame {row}: holds no image; wanted its bytes, and not only a path")
        return image

    @cached_property
    def _starts(self) -> list[int]:
        """Each row group's first row, counted from the episode's."""
        position = position_of(self._folder, self._place)
        with open_parquet(self._path) as file:
            sizes = [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)]
        return list(accumulate(sizes[:-1], initial=-position))
