"""A recorded clock: which column it is, and what it shows about the declared rate."""

import re
from collections.abc import Iterable, Mapping
from statistics import mode

import numpy as np

from robo_assets.episodes.record import Episode, Feature, Schema

RATE_TOLERANCE = 0.02
"""Two rates that differ by a smaller share are the same rate."""
_NAME = re.compile(r"(?:.*[/.])?(?:time_?stamps?|times?|stamps?|clock)(?:_(?:s|sec|ms|us|ns))?", re.IGNORECASE)
_UNITS_PER_SECOND = np.array([1, 1e3, 1e6, 1e9])
_STALL_STEPS = 2.5


def clock_among(columns: Mapping[str, Feature]) -> str | None:
    """The column that is named as a time, and lies least deep."""
    names = [name for name, feature in columns.items() if feature.width == 1 and feature.dtype != "string"]
    return min(filter(_NAME.fullmatch, names), key=lambda name: len(re.findall(r"[/.]", name)), default=None)


def steps_in_seconds(clock: np.ndarray, fps: float) -> np.ndarray:
    """From each row to the next, NaN where a time is unknown. Empty if the clock stands still.

    Clocks count in seconds, milliseconds, microseconds or nanoseconds. The unit that comes nearest to `fps` is taken.
    """
    times = clock.reshape(len(clock), -1)[:, 0]
    # Nanoseconds since 1970 need all 64 bits.
    steps = np.diff(times.astype(np.float64 if times.dtype.kind == "f" else np.int64)).astype(np.float64)
    steps[~np.isfinite(steps)] = np.nan
    forward = steps[steps > 0]
    if not len(forward):
        return np.empty(0)
    distances = np.abs(np.log(np.median(forward) * fps / _UNITS_PER_SECOND))
    return np.asarray(steps / _UNITS_PER_SECOND[distances.argmin()])


def clock_facts(schema: Schema, episode: Episode) -> dict[str, float]:
    """`clock_fps`, the rate between stalls, and `stall_seconds`, the longest stall if there is one."""
    if not schema.clock:
        return {}
    steps = steps_in_seconds(episode.columns[schema.clock], schema.fps or 30)
    if not len(steps):
        return {}
    usual = float(np.median(steps[steps > 0]))
    stalls = steps[steps > _STALL_STEPS * usual]
    running = steps[(steps >= 0) & (steps <= _STALL_STEPS * usual)]
    facts = {"clock_fps": round(1 / float(running.mean()), 2)}
    if len(stalls):
        facts["stall_seconds"] = round(float(stalls.max()) - usual, 2)
    return facts


def usual_rate(rates: Iterable[float | None]) -> float | None:
    """The commonest. Rates that were measured, such as 29.98 and 30.01, stand for the whole number between them."""
    known = list(filter(None, rates))
    if not known:
        return None
    usual = mode([round(rate) if is_same_rate(rate, round(rate)) else rate for rate in known])
    alike = {rate for rate in known if is_same_rate(rate, usual)}
    return float(alike.pop() if len(alike) == 1 else usual)


def is_same_rate(one: float, other: float) -> bool:
    return abs(one - other) <= RATE_TOLERANCE * max(one, other)
