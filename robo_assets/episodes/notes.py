"""What only opening episodes shows, gathered into a few lines for the report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import median
from typing import Any

from robo_assets.engine.errors import counted, first_few
from robo_assets.episodes.clock import is_same_rate


class Notes:
    def __init__(self) -> None:
        self._episodes: dict[str, list[str]] = defaultdict(list)
        self._rates: dict[float, dict[str, float]] = defaultdict(dict)
        self._stalls: dict[str, float] = {}

    def add(self, episode: str, notes: Iterable[str], clock: Mapping[str, Any]) -> None:
        """`clock` has the episode's `clock_facts`, and its declared `fps`."""
        for note in notes:
            self._episodes[note].append(episode)
        if clock.get("fps") and "clock_fps" in clock and not is_same_rate(clock["clock_fps"], clock["fps"]):
            self._rates[clock["fps"]][episode] = clock["clock_fps"]
        if "stall_seconds" in clock:
            self._stalls[episode] = clock["stall_seconds"]

    def lines(self) -> Iterator[str]:
        for note, episodes in self._episodes.items():
            yield f"In {some_episodes(episodes)}, {note}"
        for declared, rates in self._rates.items():
            yield (
                f"In {some_episodes(rates)}, the recorded clock runs at {median(rates.values()):.4g} rows a second, "
                f"and the declared rate is {declared:g}. The output has the declared one; `fps` changes it"
            )
        if self._stalls:
            worst_first = sorted(self._stalls, key=lambda episode: -self._stalls[episode])
            yield (
                f"In {some_episodes(worst_first)}, the recorded clock stalls, for up to "
                f"{self._stalls[worst_first[0]]:g} s. A `max` for `limits.gap_seconds` leaves such episodes out"
            )


def some_episodes(ids: Iterable[object]) -> str:
    """Such as "5 episodes (0, 3, 4 and 2 more)"."""
    names = list(map(str, ids))
    return f"{counted(len(names), 'episodes')} ({first_few(names)})"
