"""From streams with clocks of their own to rows. It opens nothing, and never invents a sample."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_assets.engine.errors import BadInput, first_few
from robo_assets.episodes.record import MAX_ROWS, as_fraction

SYNC = "sync"
"""The key in an episode's metadata for `Aligned.sync()`, from which the measures of sync come."""
SECOND, MILLISECOND = 10**9, 10**6
_USUAL_PERIODS, _LEAST_MAX_AGE = 3, 100 * MILLISECOND
_ROUNDING = 1000

Times = NDArray[np.int64]


@dataclass(frozen=True)
class Stream:
    times: Times
    """In any order. `align` takes any unit; all else here takes nanoseconds."""
    on_change: bool = False
    """It speaks only when its value changes, so it is never stale and does not end the rows."""


@dataclass(frozen=True)
class Aligned:
    streams: Mapping[str, Stream]
    times: Times
    picks: dict[str, NDArray[np.intp]]
    """Each stream's sample for each row, as a place in its `times`. It is -1 before the stream has spoken."""
    ages: dict[str, Times]
    """How far from each row that sample was taken."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice) -> Aligned:
        picks = {name: each[rows] for name, each in self.picks.items()}
        return Aligned(self.streams, self.times[rows], picks, {name: each[rows] for name, each in self.ages.items()})

    def stretches(self, max_age_ms: float | None) -> list[Aligned]:
        """The runs of rows between gaps."""
        is_fresh = np.ones(len(self), bool)
        for name in self.streams:
            is_fresh &= ~self._is_stale(name, max_age_ms)
        edges = np.flatnonzero(np.diff(is_fresh, prepend=False, append=False))
        return [self[start:stop] for start, stop in edges.reshape(-1, 2)]

    def require_fresh(self, max_age_ms: float | None, where: str, advice: str = "Raise `max_age_ms`") -> None:
        for name in self.streams:
            is_stale = self._is_stale(name, max_age_ms)
            if is_stale.any():
                row = int(np.where(is_stale, self.ages[name], -1).argmax())
                raise BadInput(
                    f"{where}: {name} has a gap, and is {self.ages[name][row] / MILLISECOND:,.0f} ms old "
                    f"{(self.times[row] - self.times[0]) / SECOND:.2f} s into the episode; "
                    f"wanted at most {self._max_age(name, max_age_ms) / MILLISECOND:,.0f} ms. {advice}"
                )

    def sync(self) -> dict[str, Any]:
        """For each stream, its oldest sample in any row, and the samples that its own beat lacks during the rows."""
        found = {}
        for name, stream in self.streams.items():
            if stream.on_change:
                continue
            first, last = stream.times[self.picks[name][[0, -1]]]
            steps = np.diff(np.unique(stream.times[(first <= stream.times) & (stream.times <= last)]))
            beat = period(stream.times) or 1
            # A late sample is made up for by an early one, so only what is missing in all counts.
            dropped = min((np.rint(steps / beat) - 1).clip(0).sum(), round(steps.sum() / beat) - len(steps))
            age_ms = round(int(self.ages[name].max()) / MILLISECOND, 3)
            found[name] = {"age_ms": age_ms, "dropped_frames": max(0, int(dropped))}
        return found

    def _max_age(self, name: str, max_age_ms: float | None) -> float:
        return usual_max_age(self.streams[name].times) if max_age_ms is None else max_age_ms * MILLISECOND

    def _is_stale(self, name: str, max_age_ms: float | None) -> NDArray[np.bool_]:
        is_old = not self.streams[name].on_change and self.ages[name] > self._max_age(name, max_age_ms)
        return np.asarray((self.picks[name] < 0) | is_old)


def align(streams: Mapping[str, Stream], ticks: Times, nearest: bool = False) -> Aligned:
    """Each stream's latest sample at or before each tick. No stream may be empty.

    `nearest` is for a format whose own tools define its rows so. It uses the future, which a running policy never has.
    """
    picks, ages = {}, {}
    for name, stream in streams.items():
        order = np.argsort(stream.times, kind="stable")
        times = stream.times[order]
        if nearest:
            places = np.searchsorted(times[:-1] + np.diff(times) // 2, ticks)
        else:
            places = np.searchsorted(times, ticks, side="right") - 1
        picks[name] = np.where(places < 0, -1, order[places])
        ages[name] = np.abs(ticks - times[places.clip(0)])
    return Aligned(streams, ticks, picks, ages)


def shared_ticks(streams: Mapping[str, Stream], fps: float, where: str, within: tuple[int, int] | None = None) -> Times:
    """`fps` a second, from when every stream has spoken until the first stops. `within` includes both its ends."""
    silent = [name for name, stream in streams.items() if not len(stream.times)]
    if silent:
        raise BadInput(f"{where}: {first_few(silent)} has no samples")
    starts = {name: int(stream.times.min()) for name, stream in streams.items()}
    ends = {name: int(stream.times.max()) for name, stream in streams.items()}
    ends = {name: end for name, end in ends.items() if not streams[name].on_change} or {"the last": max(ends.values())}
    if within:
        starts["the episode"], ends["the episode"] = within
    last, first = max(starts, key=starts.__getitem__), min(ends, key=ends.__getitem__)
    span, rate = ends[first] - starts[last], as_fraction(fps)
    if span < 0:
        raise BadInput(f"{where}: {first} stops {-span / SECOND:.3g} s before {last} starts, so they share no row")
    count = (span + _ROUNDING) * rate // SECOND + 1
    if count > MAX_ROWS:
        raise BadInput(f"{where} lasts {span / SECOND:,.0f} s, which is {count:,} rows; wanted at most {MAX_ROWS:,}")
    # Rounded up, so that a camera on the very same beat is not missed by a nanosecond.
    offsets = -(-np.arange(count) * (SECOND * rate.denominator) // rate.numerator)
    return starts[last] + np.minimum(offsets, span)


def period(times: Times) -> float:
    """The usual step between samples, gaps aside. It is 0 for a single one."""
    steps = np.diff(np.unique(times))
    if not len(steps):
        return 0.0
    # A median alone would be off by the jitter, and that adds up over a long recording.
    usual, long = np.quantile(steps, [0.5, 0.9], method="lower")
    is_bursty = long > 4 * usual
    return float(steps[steps <= 1.75 * (long if is_bursty else usual)].mean())


def usual_max_age(times: Times) -> float:
    """A recorder stalls for many periods of a fast stream without any harm, so there is a least."""
    return max(_USUAL_PERIODS * period(times), _LEAST_MAX_AGE)
