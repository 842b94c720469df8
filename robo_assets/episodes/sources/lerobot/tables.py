"""Fetches one episode's rows, from its own Parquet file (v2.x) or from one that it shares (v3.0)."""

import os
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.sources.lerobot import timing
from robo_assets.episodes.sources.lerobot.columns import integers
from robo_assets.episodes.sources.lerobot.parquet import Stamp, open_parquet, stamp_of
from robo_assets.episodes.sources.lerobot.place import Place

_BATCH_ROWS = 2048
_SPILL_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_KEYS = ("episode_index", "index")


class _RowRun(NamedTuple):
    first_row: int
    """Its dataset-wide `index`."""
    position: int
    rows: int


def read_rows(folder: Path, place: Place, columns: Sequence[str]) -> pa.Table:
    """Those of `columns` that the file has, from the first row in time to the last.

    `BadInput` unless the rows are this episode's, and as many as listed.
    """
    return _read(folder, place, columns)[0]


def positions_of(folder: Path, place: Place) -> np.ndarray:
    """Where in its file each of `read_rows` lies."""
    return _read(folder, place, ())[1]


def _read(folder: Path, place: Place, columns: Sequence[str]) -> tuple[pa.Table, np.ndarray]:
    path, columns = folder / place.table, tuple(dict.fromkeys((*_KEYS, *timing.COLUMNS, *columns)))
    if place.first_row is None:
        table, positions = _own_rows(path, place.length, columns), np.arange(place.length)
    else:
        shared = _shared_table(path, stamp_of(path), columns)
        positions = shared.positions_of(place)
        table = shared.rows_at(positions)
    order = timing.Timing.of(table, path).order(place.fps, f"{path}: episode {place.number}")
    return (table, positions) if order is None else (table.take(order), positions[order])


def _own_rows(path: Path, length: int, columns: Sequence[str]) -> pa.Table:
    with open_parquet(path) as file:
        table = file.read(columns, use_threads=False) if file.metadata.num_rows == length else None
        if table is None or len(table) != length:
            found = file.metadata.num_rows if table is None else len(table)
            raise BadInput(f"{path} has {found} rows; wanted {length}, the length in meta/episodes.jsonl")
        table.validate(full=True)
    # One label for all rows may differ from the file's name: subsets are often renumbered by renaming their files.
    labels = np.unique(integers(table, "episode_index", path)) if "episode_index" in table.column_names else ()
    if len(labels) > 1:
        raise BadInput(f"{path} has rows of episodes {min(labels)} and {max(labels)}; wanted one episode's")
    return table


class _SharedTable:
    """The wanted columns of a file of many episodes, decoded once into a nameless temporary file.

    Such a file is often one row group, which Parquet can only read from its start. This way an episode costs
    one or two small reads, and memory does not depend on the size of the file.
    """

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path = path
        self._spill = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        self._starts, self._offsets = [0], [0]  # Of each batch: its first row, and its first byte in the spill.
        keys = []
        with open_parquet(path) as file:
            names = [name for name in columns if name in file.schema_arrow.names]
            missing = [name for name in _KEYS if name not in names]
            if missing:
                raise BadInput(f"{path} has no column {missing[0]!r}, which tells its episodes apart")
            counter = "frame_index" if "frame_index" in names else "index"
            for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
                batch.validate(full=True)
                with pa.ipc.new_stream(self._spill, batch.schema, options=_SPILL_OPTIONS) as writer:
                    writer.write_batch(batch)
                self._offsets.append(self._spill.tell())
                self._starts.append(self._starts[-1] + len(batch))
                keys.append(np.stack([integers(batch, name, path) for name in (*_KEYS, counter)], axis=1))
        self._spill.flush()
        self._runs = _runs(np.concatenate(keys)) if keys else {}

    def positions_of(self, place: Place) -> np.ndarray:
        """In the order of their `index`. They need not lie side by side."""
        episode, first_row, length = place.number, place.first_row or 0, place.length
        runs = self._runs.get(episode, [])
        whole = [run for run in runs if (run.first_row, run.rows) == (first_row, length)]
        pieces = whole[-1:] or [run for run in runs if first_row <= run.first_row < first_row + length]
        indexes = [index for run in pieces for index in range(run.first_row, run.first_row + run.rows)]
        if sorted(indexes) != list(range(first_row, first_row + length)):
            found = " and ".join(f"{run.first_row} to {run.first_row + run.rows}" for run in runs[:3])
            raise BadInput(
                f"{self.path} has {f'rows {found}' if found else 'no rows'} for episode {episode}; "
                f"wanted rows {first_row} to {first_row + length}, as meta/episodes says"
            )
        positions = np.concatenate([np.arange(run.position, run.position + run.rows) for run in pieces])
        return positions[np.argsort(indexes)]

    def rows_at(self, positions: np.ndarray) -> pa.Table:
        first, last = np.searchsorted(self._starts, [positions.min(), positions.max()], side="right") - 1
        table = pa.concat_tables(self._batch(number) for number in range(first, last + 1))
        if (np.diff(positions) == 1).all():
            return table.slice(int(positions[0]) - self._starts[first], len(positions))
        return table.take(positions - self._starts[first])

    def _batch(self, number: int) -> pa.Table:
        start, stop = self._offsets[number : number + 2]
        data = os.pread(self._spill.fileno(), stop - start, start)  # A GPU step's threads share the file.
        return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


@lru_cache(maxsize=4)
def _shared_table(path: Path, stamp: Stamp, columns: tuple[str, ...]) -> _SharedTable:
    return _SharedTable(path, columns)


def _runs(keys: np.ndarray) -> dict[int, list[_RowRun]]:
    """From rows of (episode, index, frame): each episode's unbroken runs."""
    steps = np.diff(keys, axis=0)
    starts = [0, *(np.flatnonzero((steps[:, 0] != 0) | (steps[:, 1] != 1) | (steps[:, 2] < 0)) + 1).tolist()]
    runs: dict[int, list[_RowRun]] = {}
    for start, end in zip(starts, [*starts[1:], len(keys)], strict=True):
        runs.setdefault(int(keys[start, 0]), []).append(_RowRun(int(keys[start, 1]), start, end - start))
    return runs
