"""What a table's rows say of their episodes. Only the columns that number the rows are read."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.record import MAX_ROWS
from robo_assets.episodes.sources.lerobot.metadata import Info

if TYPE_CHECKING:
    from robo_assets.episodes.sources.lerobot.timing import Timing

_MAX_SHARED_ROWS = 50 * MAX_ROWS


class Stretch(Struct, array_like=True, frozen=True, gc=False):
    """The rows of one episode in one table: all of a v2.x table, or in v3.0 those with consecutive `index`."""

    episode: int
    first_row: int
    rows: int
    tasks: tuple[int, ...]
    is_shuffled: bool = False
    has_clock: bool = False
    """Its `timestamp` says more than the rate does."""
    frames: tuple[int, ...] = ()
    """How many frames its `timestamp` or `frame_index` span, where that is not a frame for each row."""


def read_contents(path: Path, info: Info) -> list[Stretch] | str:
    """Or why it cannot be read."""
    from robo_assets.episodes.sources.lerobot.parquet import open_parquet
    from robo_assets.episodes.sources.lerobot.timing import COLUMNS, Timing, numbers_or_none

    keys = ("episode_index", "index") if info.shares_files else ()
    try:
        with open_parquet(path) as file:
            if not 0 < file.metadata.num_rows <= (_MAX_SHARED_ROWS if keys else MAX_ROWS):
                return []
            table = file.read([*keys, *COLUMNS, "task_index"], use_threads=False)
            table.validate(full=True)
    except FileNotFoundError:
        return f"{path} is a link that leads nowhere"
    except BadInput as error:
        return str(error)
    timing, tasks = Timing.of(table, path), numbers_or_none(table, "task_index", path)
    if not keys:
        return [_stretch(0, 0, np.arange(len(table)), timing, tasks, info.fps)]
    episodes, indexes = (numbers_or_none(table, name, path) for name in keys)
    if episodes is None or indexes is None:
        return []
    order = np.lexsort((indexes, episodes))
    breaks = np.flatnonzero((np.diff(episodes[order]) != 0) | (np.diff(indexes[order]) != 1)) + 1
    takes = (take for rows in np.split(order, breaks) for take in _takes(rows, timing))
    return [_stretch(int(episodes[rows[0]]), int(indexes[rows[0]]), rows, timing, tasks, info.fps) for rows in takes]


def _takes(rows: np.ndarray, timing: "Timing") -> list[np.ndarray]:
    """A discarded take may follow an episode under its number, and then counts its frames anew."""
    frames = None if timing.frames is None else timing.frames[rows]
    if frames is None or len(np.unique(frames)) == len(frames):
        return [rows]
    return np.split(rows, np.flatnonzero(np.diff(frames) < 0) + 1)


def _stretch(
    episode: int, first_row: int, rows: np.ndarray, whole: "Timing", tasks: np.ndarray | None, fps: float
) -> Stretch:
    own_tasks = () if tasks is None else tuple(map(int, np.unique(tasks[rows])))
    timing = whole.take(rows)
    try:
        order = timing.order(fps, "")
    except BadInput:
        return Stretch(episode, first_row, len(rows), own_tasks, is_shuffled=True)
    timing = timing if order is None else timing.take(order)
    frames = tuple(int(numbers[-1]) + 1 for numbers in timing.frame_numbers(fps))
    return Stretch(episode, first_row, len(rows), own_tasks, order is not None, timing.has_clock(fps), frames)
