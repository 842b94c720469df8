"""Fetches one episode's rows, from its own Parquet file (v2.x) or from one that it shares (v3.0)."""

import os
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.sources.lerobot.columns import integers
from robo_assets.episodes.sources.lerobot.parquet import Stamp, open_parquet, stamp_of
from robo_assets.episodes.sources.lerobot.place import Place

_BATCH_ROWS = 2048
_SPILL_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_KEYS = ("episode_index", "index")
_NUMBERING = (*_KEYS, "frame_index")


def read_rows(folder: Path, place: Place, columns: Sequence[str]) -> pa.Table:
    """Those of `columns` that the file has. `BadInput` unless the rows are this episode's, and as many as listed."""
    path, columns = folder / place.table, tuple(dict.fromkeys((*_NUMBERING, *columns)))
    if place.first_row is None:
        return _own_rows(path, place.length, columns)
    return _shared_table(path, stamp_of(path), columns).rows_of(place)


def position_of(folder: Path, place: Place) -> int:
    """How many rows of its file come before the episode's, which are checked as in `read_rows`."""
    path = folder / place.table
    if place.first_row is None:
        _own_rows(path, place.length, _NUMBERING)
        return 0
    return _shared_table(path, stamp_of(path), _NUMBERING).position_of(place)


def _own_rows(path: Path, length: int, columns: Sequence[str]) -> pa.Table:
    with open_parquet(path) as file:
        table = file.read(columns, use_threads=False) if file.metadata.num_rows == length else None
        if table is None or len(table) != length:
            found = file.metadata.num_rows if table is None else len(table)
            raise BadInput(f"{path} has {found} rows; wanted {length}, the length in meta/episodes.jsonl")
        table.validate(full=True)
    # One label for all rows may differ from the file's name: subsets are often renumbered by renaming their files.
    if "episode_index" in table.column_names and len(labels := set(integers(table, "episode_index", path))) > 1:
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
            if missing := [name for name in _KEYS if name not in names]:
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

    def position_of(self, place: Place) -> int:
        episode, first_row, length = place.number, place.first_row or 0, place.length
        runs = self._runs.get(episode, {})
        position, count = runs.get(first_row, (0, 0))
        if count != length:
            found = " and ".join(f"{first} to {first + size}" for first, (_, size) in list(runs.items())[:3])
            raise BadInput(
                f"{self.path} has {f'rows {found}' if found else 'no rows'} for episode {episode}; "
                f"wanted rows {first_row} to {first_row + length}, as meta/episodes says"
            )
        return position

    def rows_of(self, place: Place) -> pa.Table:
        position, length = self.position_of(place), place.length
        first, last = np.searchsorted(self._starts, [position, position + length - 1], side="right") - 1
        table = pa.concat_tables(self._batch(number) for number in range(first, last + 1))
        return table.slice(position - self._starts[first], length)

    def _batch(self, number: int) -> pa.Table:
        start, stop = self._offsets[number : number + 2]
        data = os.pread(self._spill.fileno(), stop - start, start)  # A GPU step's threads share the file.
        return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


@lru_cache(maxsize=4)
def _shared_table(path: Path, stamp: Stamp, columns: tuple[str, ...]) -> _SharedTable:
    return _SharedTable(path, columns)


def _runs(keys: np.ndarray) -> dict[int, dict[int, tuple[int, int]]]:
    """From rows of (episode, index, frame): episode -> first index -> (position, rows), for each unbroken run."""
    steps = np.diff(keys, axis=0)
    starts = [0, *(np.flatnonzero((steps[:, 0] != 0) | (steps[:, 1] != 1) | (steps[:, 2] < 0)) + 1).tolist()]
    runs: dict[int, dict[int, tuple[int, int]]] = {}
    for start, end in zip(starts, [*starts[1:], len(keys)], strict=True):
        runs.setdefault(int(keys[start, 0]), {})[int(keys[start, 1])] = start, end - start
    return runs
