"""What an episode's `timestamp` and `frame_index` say: the order of its rows, and which frame belongs to each."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.sources.lerobot.columns import numbers

COLUMNS = ("timestamp", "frame_index")
_TOLERANCE_SECONDS = 1e-4
"""LeRobot's own."""


@dataclass(frozen=True)
class Timing:
    """Each is None if the rows lack it, or if it never changes."""

    times: np.ndarray | None
    frames: np.ndarray | None

    @classmethod
    def of(cls, table: pa.Table, path: Path) -> Self:
        return cls(*(_changing(numbers_or_none(table, name, path)) for name in COLUMNS))

    def take(self, rows: np.ndarray) -> "Timing":
        return Timing(*(_changing(None if each is None else each[rows]) for each in (self.times, self.frames)))

    def order(self, fps: float, where: object) -> np.ndarray | None:
        """The rows from first to last, or None if they are stored so. LeRobot finds frames by time, so that leads."""
        times, frames = self.times, self.frames
        if times is not None and (np.diff(times) > 0).all():
            return None
        if times is not None and _is_even(np.sort(times), fps):
            return np.argsort(times)
        if frames is not None and len(np.unique(frames)) == len(frames):
            return None if (np.diff(frames) > 0).all() else np.argsort(frames)
        counter = times if times is not None else frames
        if counter is None or (np.diff(counter) >= 0).all():
            return None
        if frames is None and len(np.unique(counter)) == len(counter):
            return None  # A clock that was set back.
        row = int(np.argmax(np.diff(counter) < 0)) + 1
        raise BadInput(f"{where} counts its frames anew from row {row}, as two takes would; wanted each frame once")

    def has_clock(self, fps: float) -> bool:
        """Whether its times say more than the rate does."""
        return self.times is not None and not _is_even(self.times, fps)

    def frame_numbers(self, rate: float) -> list[np.ndarray]:
        """By time in a video of this rate, and by `frame_index`, wherever that is not simply 0, 1, 2."""
        ways = [None if self.times is None else self.times * rate, self.frames]
        found = [np.rint(way).astype(np.int64) for way in ways if way is not None and 0 <= way[0] <= way[-1] < 1 << 31]
        return [way for way in found if (np.diff(way) >= 0).all() and (way != np.arange(len(way))).any()]

    def picks(self, frames: int, rate: float, fps: float, allow_extra: bool) -> list[int] | None:
        """Each row's frame in a video that has not one for each row, if the rows account for all of the video."""
        for way in self.frame_numbers(rate):
            spare = frames - 1 - way[-1]
            if spare >= 0 and (spare < math.ceil(rate / fps - 0.01) or allow_extra):
                return list(way.tolist())
        return None


def numbers_or_none(table: pa.Table, name: str, path: Path) -> np.ndarray | None:
    if name in table.column_names and len(table):
        with suppress(BadInput):
            return numbers(table, name, path, width=1)[:, 0]
    return None


def _changing(values: np.ndarray | None) -> np.ndarray | None:
    return None if values is None or (values == values[0]).all() else values


def _is_even(times: np.ndarray, fps: float) -> bool:
    # They are stored as float32, or rounded to a millisecond.
    is_rounded = np.abs(times * 1000 - np.rint(times * 1000)).max() < 0.05
    tolerance = (
        (1e-3 if is_rounded else 0) + _TOLERANCE_SECONDS + 2 * float(np.spacing(np.float32(min(times[-1], 1e5))))
    )
    return bool((np.abs(np.diff(times) - 1 / fps) <= tolerance).all())
