"""How far a run is: bars on a terminal, and an occasional plain line in a log."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Self

from rich import progress
from rich.console import Console
from rich.text import Text

from robo_assets.cli import terminal
from robo_assets.engine.errors import counted
from robo_assets.engine.running.progress import Progress
from robo_assets.pages.card.units import duration

_SECONDS_BETWEEN_LINES = 30
_PERIODS = ((1, "a second"), (60, "a minute"), (3600, "an hour"))


class _Words(progress.ProgressColumn):
    def __init__(self, words: Callable[[progress.Task], str]) -> None:
        super().__init__()
        self._words = words

    def render(self, task: progress.Task) -> Text:
        return terminal.plain(self._words(task))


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
        self._name, self._noun, self._console, self._clock, self._last_line = name, noun, console, clock, clock()
        self._bars = progress.Progress(
            _Words(lambda task: f"{name}/{task.description}"),
            progress.BarColumn(18, complete_style="blue", finished_style="green"),
            _Words(self._describe),
            console=console,
            get_time=clock,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=math.inf,  # One item can take longer than any window.
        )
        for step, total in totals.items():
            if total != 0:
                self._bars.add_task(step, start=False, total=total)
        self._tasks = {task.description: task for task in self._bars.tasks}

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.live.stop()

    def advance(self, step: str, items: int) -> None:
        if (task := self._tasks.get(step)) is None or (task.started and not items):
            return
        self._bars.start_task(task.id)
        self._bars.advance(task.id, items)
        if items and not self._console.is_interactive and self._clock() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = self._clock()
            self.note(f"{step}: {self._describe(task)}")

    def note(self, text: str) -> None:
        self._console.print(terminal.plain(f"{self._name}/{text}"))

    def _describe(self, task: progress.Task) -> str:
        if not task.started:
            return "waiting"
        done = int(task.completed)
        text = ("" if task.total is None else f"{done:,}/") + counted(max(int(task.total or 0), done), self._noun)
        if rate := task.speed:
            seconds, period = next((each for each in _PERIODS if rate * each[0] >= 1), _PERIODS[-1])
            text += f", {rate * seconds:,.1f} {period}"
        return f"{text}, {duration(left)} left" if (left := task.time_remaining) else text
