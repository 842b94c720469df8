"""What the benchmarks share: running contenders in turn, timing commands, and reporting ratios with their spread.

A benchmark is a module with `run(bench: Bench) -> None`. It writes its inputs under `bench.folder`, asserts that the
outputs agree, and calls `bench.report` once for each figure.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import psutil

R = TypeVar("R")
WORKERS = 2
_SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    """The largest resident size of any one process."""
    worker_peak_mb: float
    """The same, among robo_assets' worker processes only."""
    stdout: str
    cpu_seconds: float
    """Of the command, and of the processes that it waited for."""


@dataclass
class Bench:
    folder: Path
    """Empty, and removed afterwards."""
    reference: Path
    """The folder of the scripts being replaced."""
    repeats: int = 3
    missed: list[str] = field(default_factory=list)

    def in_turn(self, contenders: Mapping[str, Callable[[], R]]) -> dict[str, list[R]]:
        """Runs each contender once per round, so that a drift in the machine's speed falls on all alike."""
        results: dict[str, list[R]] = {name: [] for name in contenders}
        for _ in range(self.repeats):
            for name, contender in contenders.items():
                results[name].append(contender())
        return results

    def report(
        self, name: str, values: Sequence[float], unit: str, at_least: float | None = None, at_most: float | None = None
    ) -> None:
        """Prints the median and range of a figure, with one value per round, and whether it meets its target."""
        median = statistics.median(values)
        spread = f" ({_figure(min(values))} to {_figure(max(values))})" if len(values) > 1 else ""
        verdict = ""
        if at_least is not None or at_most is not None:
            is_met = (at_least is None or median >= at_least) and (at_most is None or median <= at_most)
            bounds = {"at least": at_least, "at most": at_most}
            target = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
            verdict = f"  [target {target}: {'met' if is_met else 'MISSED'}]"
            self.missed += [] if is_met else [name]
        print(f"{name}: {_figure(median)}{spread} {unit}{verdict}", flush=True)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratios(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    return [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]


def per_added_item(large: Sequence[Timing], small: Sequence[Timing], added: int, of: str = "seconds") -> list[float]:
    """Seconds per item with start-up set aside: the difference between a large and a small run of each round."""
    return [(getattr(big, of) - getattr(little, of)) / added for big, little in zip(large, small, strict=True)]


def time_command(
    command: Sequence[str | Path], cwd: Path, env: Mapping[str, str] | None = None, statuses: Sequence[int] = (0,)
) -> Timing:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started, cpu_before = time.perf_counter(), _children_cpu_seconds()
        process = psutil.Popen(command, cwd=cwd, env={**os.environ, **(env or {})}, stdout=stdout, stderr=stderr)
        peaks = {False: 0.0, True: 0.0}
        while True:
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                status = process.wait(_SAMPLE_SECONDS)
                break
            _note_peaks(process, peaks)
        seconds = time.perf_counter() - started
        stdout.seek(0)
        stderr.seek(0)
        if status not in statuses:
            raise RuntimeError(f"{command} exited with {status}:\n{stderr.read()[-3000:]}")
        return Timing(seconds, max(peaks.values()), peaks[True], stdout.read(), _children_cpu_seconds() - cpu_before)


def robo_assets(*arguments: str | Path, cwd: Path) -> Timing:
    """Times the real command, Dagster included. Its instance is made in `cwd`."""
    return time_command([sys.executable, "-m", "robo_assets", *arguments], cwd)


def _children_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def _note_peaks(root: psutil.Process, peaks: dict[bool, float]) -> None:
    """The kernel keeps each process's high-water mark, so sampling misses only a process's last moments."""
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error, OSError, IndexError):
                kilobytes = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                is_worker = "robo_assets.engine.workers.serve" in process.cmdline()
                peaks[is_worker] = max(peaks[is_worker], int(kilobytes) / 1024)
