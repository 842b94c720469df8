"""The engine's ways to build: one step over some partitions, or a whole dataset."""

from collections.abc import Iterator, Sequence
from typing import Self

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import Listing, list_partition, plan_dataset
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.reports import DatasetReport, SplitsReport, StepReport
from robo_assets.engine.running.inspection import Inspection, inspect_step
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.running.splits import build_splits, last_splits, splits_are_current
from robo_assets.engine.running.step_run import StepRun
from robo_assets.engine.running.warm_up import warm_listings
from robo_assets.engine.state.partition_lock import sweep_staging
from robo_assets.engine.workers.crew import Workers


def build_step(
    dataset: AnyDataset,
    step_name: str,
    partitions: Sequence[str],
    workers: Workers,
    options: Options,
    progress: Progress | None = None,
) -> Iterator[StepReport]:
    """Yields each partition's report as it is finished, in no fixed order.

    Items that need `--replace` or `--adopt` are left pending, and named by the report's `obstacles`.
    """
    with environment_errors():
        dataset.cache.writable = True
        planner = Planner(dataset, options, [step_name])
        step = next(step for step in planner.steps if step.name == step_name)
        if planner.listed and planner.recipes(step) is None:
            raise planner.problems[step_name]
        sweep_staging(dataset.layout, partitions)
        yield from StepRun(planner, step, workers, progress or Progress()).run(partitions)


def preflight(
    dataset: AnyDataset, options: Options, partitions: Sequence[str] | None = None, steps: Sequence[str] | None = None
) -> DatasetReport:
    """The plan of a build that is about to start. Raises what would stop it, before any work is done."""
    dataset.cache.writable = True
    report = plan_dataset(dataset, options, partitions, steps)
    if report.problems:
        raise RunFailed("\n".join(report.problems))
    require_no_obstacles(report)
    return report


def require_no_obstacles(report: DatasetReport) -> None:
    if obstacles := report.obstacles:
        raise UsageError("\n".join(f"{report.name}/{obstacle}" for obstacle in obstacles))


def build_dataset(
    dataset: AnyDataset, workers: Workers, options: Options, progress: Progress | None = None
) -> DatasetReport:
    """Every step and then the splits, with no Dagster."""
    warm_listings(dataset, None, workers, progress or Progress())
    report = preflight(dataset, options)
    partitions = report.partitions_with_work()
    for step in dataset.steps():
        for done in build_step(dataset, step.name, partitions, workers, options, progress):
            report.put(done)
    require_no_obstacles(report)
    report.splits = build_splits(dataset, options)
    report.warnings += report.splits.warnings()
    return report


class Build:
    """One run's work on one dataset. What it has judged it remembers, so all assets of a run share one."""

    def __init__(self, dataset: AnyDataset, workers: Workers) -> None:
        self.dataset, self.workers = dataset.fresh(), workers
        self.dataset.cache.writable = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def plan(
        self, options: Options, partitions: Sequence[str] | None, steps: Sequence[str] | None, progress: Progress
    ) -> DatasetReport:
        """What there is to do. Its `problems` and `obstacles` would stop a build."""
        warm_listings(self.dataset, partitions, self.workers, progress)
        return plan_dataset(self.dataset, options, partitions, steps)

    def list_raw(self, partitions: Sequence[str], progress: Progress) -> Iterator[tuple[str, Listing | None]]:
        """None for a partition that has vanished."""
        warm_listings(self.dataset, partitions, self.workers, progress)
        listed = set(self.dataset.partitions())
        return ((each, list_partition(self.dataset, each) if each in listed else None) for each in partitions)

    def step(self, name: str, partitions: Sequence[str], options: Options, progress: Progress) -> Iterator[StepReport]:
        return build_step(self.dataset, name, partitions, self.workers, options, progress)

    def inspect(self, name: str, partitions: Sequence[str], pictures: int = 0) -> dict[str, Inspection]:
        return inspect_step(self.dataset, name, partitions, self.workers, pictures)

    def splits(self, options: Options, progress: Progress) -> SplitsReport:
        return build_splits(self.dataset, options)

    def current_splits(self) -> SplitsReport | None:
        """The last splits, if running them again would change nothing."""
        return last_splits(self.dataset) if splits_are_current(self.dataset) else None
