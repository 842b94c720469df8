"""Which of a message's two times counts, and where markers begin and end episodes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from robo_assets.engine.errors import first_few
from robo_assets.episodes.align import MILLISECOND, SECOND, Times

_BY_LOG_TIMES = "messages are matched by the recorder's log times"
_MOST_DELAY, _MOST_LEAD = SECOND, 100 * MILLISECOND
_OUTCOMES = {"success": True, "succeeded": True, "fail": False, "failed": False, "failure": False}
_STOPS = {"stop", "stopped", "end", "done", "finish", "finished", "idle", "save", "false", *_OUTCOMES}
_DISCARDS = {"discard", "abort", "cancel"}
_STATES = {"recording", "running", "true"}
_FOREVER = np.iinfo(np.int64).max


class TimeWindow(NamedTuple):
    start: int
    end: int
    """Included."""
    success: bool | None = None


def why_unsound(stamps: Times, log_times: Times) -> str | None:
    delays = log_times - stamps
    if not stamps.all():
        return "are sometimes 0"
    if delays.max() > _MOST_DELAY or delays.min() < -_MOST_LEAD:
        return "are from another clock"
    if (np.diff(stamps[np.argsort(log_times, kind="stable")]) < 0).any():
        return "go backwards"
    return None


def chosen_times(clocks: Mapping[str, tuple[Times, Times]]) -> tuple[dict[str, Times], str]:
    """From each stream's stamps and log times: the times that count, and a note unless all are stamps.

    One unsound stream puts all on log times, since a delay that they share then cancels out.
    """
    stamped = {name: stamps for name, (stamps, _) in clocks.items() if stamps.any()}
    logged = {name: log_times for name, (_, log_times) in clocks.items()}
    for name, stamps in stamped.items():
        reason = why_unsound(stamps, logged[name])
        if reason:
            return logged, f"{_BY_LOG_TIMES}, because the header stamps of {name} {reason}"
    if not stamped:
        return logged, f"{_BY_LOG_TIMES}, because they have no header stamps"
    unstamped = [name for name in clocks if name not in stamped]
    note = f"{_BY_LOG_TIMES} for {first_few(unstamped)}, which has no header stamps" if unstamped else ""
    return logged | stamped, note


def windows(markers: Sequence[tuple[int, Any]]) -> list[TimeWindow]:
    """From each marker's time and value, in order. docs/ros.md has the rules."""
    values = [value for _, value in markers]
    is_switch = all(isinstance(value, int | float) for value in values) and set(values) == {0, 1}
    found, start, last = [], None, None
    for time, value in markers:
        word = _word(value, is_switch)
        is_repeated = value == last and (word in _STATES or word == "number")
        last = value
        if is_repeated:
            continue
        if start is not None and time > start and word not in _DISCARDS:
            found.append(TimeWindow(start, time - 1, _OUTCOMES.get(word)))
        start = None if word in _STOPS | _DISCARDS else time
    return found if start is None else [*found, TimeWindow(start, _FOREVER)]


def _word(value: Any, is_switch: bool) -> str:
    if isinstance(value, str):
        words = value.lower().replace("_", " ").replace(":", " ").split()
        words = [word for word in words if word not in ("episode", "recording")] or words
        return words[0] if len(words) == 1 else "start"
    if is_switch or value is False:
        return "true" if value else "false"
    if isinstance(value, int | float) and value is not True:
        return "number" if value >= 0 else "stop"
    return "start"
