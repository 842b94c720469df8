"""How far a run is: bars on a terminal, and an occasional plain line in a log."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from rich import progress
from rich.console import Console
from rich.text import Text

from robo_assets.cli import terminal
from robo_assets.engine.errors import counted
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.pages.card.units import duration

_FIRST_LINE_SECONDS = 0.5
_MOST_SECONDS_BETWEEN_LINES = 30
_PERIODS = ((1, "a second"), (60, "a minute"), (3600, "an hour"))


@contextmanager
def _logging(write_line: Callable[[], None]) -> Iterator[None]:
    """Writes at once, and then ever more rarely. It has a thread, since one episode can take minutes."""
    done = threading.Event()

    def write_lines() -> None:
        pause = _FIRST_LINE_SECONDS
        while not done.wait(pause):
            write_line()
            pause = min(max(3, 2 * pause), _MOST_SECONDS_BETWEEN_LINES)

    writer = threading.Thread(target=write_lines, daemon=True)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()


@contextmanager
def waiting(text: str, console: Console = terminal.err) -> Iterator[None]:
    """For work whose size is not known."""
    if console.is_interactive:
        columns = progress.SpinnerColumn(), _Words(lambda _: text), progress.TimeElapsedColumn()
        with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as spinner:
            spinner.add_task(text, total=None)
            yield
    else:
        timer = threading.Timer(_FIRST_LINE_SECONDS, console.print, [terminal.plain(text)])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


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
        self._name, self._noun, self._console = name, noun, console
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
        self._current = next(iter(self._tasks.values()), None)
        self._last_line = ""
        self._display = self._bars.live if console.is_interactive else _logging(self.write_line)

    def __enter__(self) -> Self:
        self._display.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._display.__exit__(None, None, None)

    def advance(self, step: str, items: int) -> None:
        task = self._tasks.get(step)
        if task is None or (task.started and not items):
            return
        self._current = task
        self._bars.start_task(task.id)
        self._bars.advance(task.id, items)

    def note(self, text: str) -> None:
        self._console.print(terminal.plain(f"{self._name}/{text}"))

    def write_line(self) -> None:
        line = f"{self._current.description}: {self._describe(self._current)}" if self._current else ""
        if line != self._last_line:
            self._last_line = line
            self.note(line)

    def _describe(self, task: progress.Task) -> str:
        if not task.started:
            return "not started yet" if task.total is None else f"{counted(int(task.total), self._noun)} to do"
        so_far = f"{duration(task.elapsed or 0)} so far"
        if task.description == SPLITS_STEP:
            return f"writing the trainer's files, {so_far}"
        done = int(task.completed)
        text = counted(max(int(task.total or 0), done), self._noun)
        if task.total is not None:
            text = f"{done:,}/{text}"
        if not task.speed:
            return f"{text}, {so_far}"
        seconds, period = next((each for each in _PERIODS if task.speed * each[0] >= 1), _PERIODS[-1])
        text += f", {task.speed * seconds:,.1f} {period}"
        return f"{text}, {duration(task.time_remaining)} left" if task.time_remaining else text
