"""openpi's idle filter for DROID: the rows at which its loader may start a sample. The counts are its own."""

from collections.abc import Sequence

import numpy as np

from robo_assets.episodes.measures.findings import runs
from robo_assets.episodes.record import Episode

KEEP_RANGES = "keep_ranges.json"
_CHANGE, _SHORTEST_IDLE, _SHORTEST_KEPT, _TAIL = 1e-3, 7, 16, 10
_KEY_PARTS = ("recording_folderpath", "file_path")


def keep_ranges(velocities: np.ndarray) -> list[tuple[int, int]]:
    """In the column's own precision, as openpi computes it."""
    is_kept = np.ones(len(velocities), bool)
    is_steady = (np.abs(np.diff(velocities.reshape(len(velocities), -1), axis=0)) < _CHANGE).all(axis=1)
    for start, stop in runs(np.asarray(is_steady)) + 1:
        is_kept[start:stop] = stop - start < _SHORTEST_IDLE
    return [(start, stop - _TAIL) for start, stop in runs(is_kept).tolist() if stop - start >= _SHORTEST_KEPT]


def openpi_key(episode: Episode) -> str | None:
    """What its loader knows a DROID episode by, if the source has it."""
    known = {name: values[0] for name, values in episode.columns.items()} | episode.metadata
    found = {name.rpartition("/")[2]: value for name, value in known.items()}
    return "--".join(str(found[name]) for name in _KEY_PARTS) if found.keys() >= set(_KEY_PARTS) else None


def in_output_rows(ranges: Sequence[Sequence[int]], kept: range) -> list[list[int]]:
    """From the source's rows to those that trimming and thinning leave."""
    moved = [[len(range(kept.start, min(end, kept.stop), kept.step)) for end in ends] for ends in ranges]
    return [[start, stop] for start, stop in moved if start < stop]
