"""What the asset checks add to a build, on the demo's data: checking an item against building it."""

import time
from collections.abc import Callable
from functools import partial

from benchmarks.harness import Bench
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.planning.options import Options
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.settings import Compute
from robo_assets.engine.workers.manager import Workers
from robo_assets.project import load_project
from robo_assets.project.demo import write_demo

SAMPLED = 1 / 50
"""The most that is sampled of a partition of 50 items or more."""


def run(bench: Bench) -> None:
    for dataset in load_project(write_demo(bench.folder)).datasets.values():
        with Workers(Compute(workers=1)) as workers:
            _build(dataset, workers)
            _check(dataset, workers)  # Both sides have now imported what they need.
            jobs = {"check": _check, "build": _build}
            results = bench.in_turn({name: partial(job, dataset, workers) for name, job in jobs.items()})
        shares = [100 * SAMPLED * check / build for check, build in zip(*results.values(), strict=True)]
        bench.report(f"{dataset.name}, checks", shares, "% of a build", at_most=5)


def _build(dataset: AnyDataset, workers: Workers) -> float:
    def items(step: str) -> int:
        with Build(dataset, workers) as build:
            return sum(done.built for done in build.step(step, dataset.partitions(), Options(force=True), Progress()))

    return _seconds_per_item(dataset, items)


def _check(dataset: AnyDataset, workers: Workers) -> float:
    def items(step: str) -> int:
        with Build(dataset, workers) as build:
            found = build.inspect(step, dataset.partitions()).values()
        return sum(max((check.checked for check in each.checks.values()), default=0) for each in found)

    return _seconds_per_item(dataset, items)


def _seconds_per_item(dataset: AnyDataset, work: Callable[[str], int]) -> float:
    """Summed over the steps. `work` does one step, and returns its number of items."""
    total = 0.0
    for step in dataset.steps():
        started = time.perf_counter()
        if items := work(step.name):
            total += (time.perf_counter() - started) / items
    return total
