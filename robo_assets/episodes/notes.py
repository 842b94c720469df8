"""What only opening episodes shows, gathered into a few lines for the report."""

from collections.abc import Iterable, Iterator, Mapping
from statistics import median
from typing import Any

from msgspec import Struct

from robo_assets.engine.errors import counted, first_few
from robo_assets.episodes.clock import is_same_rate


class Notes(Struct):
    episodes: dict[str, list[str]] = {}
    """By note."""
    rates: dict[float, dict[str, float]] = {}
    """By the declared rate and the episode, that of the recorded clock."""
    stalls: dict[str, float] = {}

    def add(self, episode: str, notes: Iterable[str], clock: Mapping[str, Any]) -> None:
        """`clock` has the episode's `clock_facts`, and its declared `fps`."""
        for note in notes:
            self.episodes.setdefault(note, []).append(episode)
        if clock.get("fps") and "clock_fps" in clock and not is_same_rate(clock["clock_fps"], clock["fps"]):
            self.rates.setdefault(clock["fps"], {})[episode] = clock["clock_fps"]
        if "stall_seconds" in clock:
            self.stalls[episode] = clock["stall_seconds"]

    def lines(self) -> Iterator[str]:
        for note, episodes in self.episodes.items():
            yield f"In {some_episodes(episodes)}, {note}"
        for declared, rates in self.rates.items():
            yield (
                f"In {some_episodes(rates)}, the recorded clock runs at {median(rates.values()):.4g} rows a second, "
                f"and the declared rate is {declared:g}. The output has the declared one; `fps` changes it"
            )
        if self.stalls:
            worst_first = sorted(self.stalls, key=lambda episode: -self.stalls[episode])
            yield (
                f"In {some_episodes(worst_first)}, the recorded clock stalls, for up to "
                f"{self.stalls[worst_first[0]]:g} s. A `max` for `limits.gap_seconds` leaves such episodes out"
            )


def some_episodes(ids: Iterable[object]) -> str:
    """Such as "5 episodes (0, 3, 4 and 2 more)"."""
    names = list(map(str, ids))
    return f"{counted(len(names), 'episodes')} ({first_few(names)})"
