"""Which partitions automation should build now, and why it leaves others alone. The engine's plan decides staleness."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import dagster as dg

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import list_partition
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.orchestration.partitions import in_flight, not_shown_as_built, partitioned_assets

BUSY = "a run or a backfill already has them"
BEING_WRITTEN = "their files are still being written"


@dataclass
class Due:
    partitions: list[str] = field(default_factory=list)
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """By reason."""
    warnings: list[str] = field(default_factory=list)


def find_due(instance: dg.DagsterInstance, build: Build, only: Sequence[str] = ()) -> Due:
    """Among `only`, or among all partitions. Those that the UI shows as missing or failed are due too."""
    dataset = build.dataset
    planner = Planner(dataset)
    known = planner.partitions()
    chosen = sorted(set(only).intersection(known)) if only else known
    # Asked on both sides of the plan, which may take minutes.
    busy = in_flight(instance, dataset, chosen)
    plan = build.plan(Options(), chosen, None, Progress())
    busy |= in_flight(instance, dataset, chosen)
    if plan.problems:
        raise RunFailed("\n".join(plan.problems))
    wanted = {*plan.partitions_with_work(), *not_shown_as_built(instance, dataset, partitioned_assets(dataset), chosen)}
    due, blocked = Due(warnings=plan.all_warnings), DatasetReport(dataset.name, dataset.item_noun)
    for partition, reports in plan.partitions.items():
        if partition in busy:
            due.skipped.setdefault(BUSY, []).append(partition)
        elif any(report.obstacles(dataset.item_noun) for report in reports.values()):
            blocked.partitions[partition] = reports
        elif partition in wanted and partition in planner.listed and _is_being_written(dataset, partition):
            due.skipped.setdefault(BEING_WRITTEN, []).append(partition)
        elif partition in wanted:
            due.partitions.append(partition)
    if blocked.partitions:
        due.skipped["\n".join(blocked.obstacles)] = list(blocked.partitions)
    return due


def _is_being_written(dataset: AnyDataset, partition: str) -> bool:
    # A file server's clock may be a little ahead, but a date far in the future is no sign of writing.
    settle_seconds: float = dataset.settings.settle_seconds
    return abs(time.time() - list_partition(dataset, partition).last_modified) < settle_seconds
