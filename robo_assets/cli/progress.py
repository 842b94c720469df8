"""How far a run is: bars on a terminal, and an occasional plain line in a log."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from robo_assets.card.units import duration
from robo_assets.cli import terminal
from robo_assets.engine.running.progress import Progress

_SECONDS_BETWEEN_LINES = 30
_PERIODS = ((1, "a second"), (60, "a minute"), (3600, "an hour"))


@dataclass
class _Tally:
    total: int | None
    done: int = 0
    started: float | None = None
    latest: float = 0

    def describe(self, noun: str) -> str:
        text = f"{self.done:,}{'' if self.total is None else f'/{max(self.total, self.done):,}'} {noun}"
        if self.started is None or not self.done or self.latest <= self.started:
            return text
        # Over the whole step, since one item can take longer than any window.
        rate = self.done / (self.latest - self.started)
        seconds, period = next((each for each in _PERIODS if rate * each[0] >= 1), _PERIODS[-1])
        text += f", {rate * seconds:,.1f} {period}"
        left = (self.total or 0) - self.done
        return f"{text}, {duration(left / rate)} left" if left > 0 else text


class TerminalProgress(Progress):
    """`totals` gives the items to do in each step, or None where that is not known."""

    def __init__(
        self,
        name: str,
        noun: str,
        totals: Mapping[str, int | None],
        console: Console = terminal.err,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._name, self._noun, self._console, self._clock = name, noun, console, clock
        self._tallies = {step: _Tally(total) for step, total in totals.items() if total != 0}
        self._last_line = clock()
        self._live = Live(console=console, get_renderable=self._bars, transient=True, redirect_stdout=False)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def advance(self, step: str, items: int) -> None:
        if (tally := self._tallies.get(step)) is None:
            return
        now = self._clock()
        tally.started = now if tally.started is None else tally.started
        if not items:
            return
        tally.done, tally.latest = tally.done + items, now
        if not self._console.is_interactive and now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            self.note(f"{step}: {tally.describe(self._noun)}")

    def note(self, text: str) -> None:
        self._console.print(terminal.plain(f"{self._name}/{text}"))

    def _bars(self) -> Table:
        grid = Table.grid(padding=(0, 2))
        for step, tally in self._tallies.items():
            bar = ProgressBar(tally.total, tally.done, width=18, complete_style="blue", finished_style="green")
            text = tally.describe(self._noun) if tally.started is not None else "waiting"
            grid.add_row(terminal.plain(f"{self._name}/{step}"), bar, terminal.plain(text))
        return grid
