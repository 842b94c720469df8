"""What automation should run now, and why it leaves the rest alone. The engine's plan decides staleness."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import dagster as dg

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, counted
from robo_assets.engine.planning.listing import list_partition
from robo_assets.engine.planning.plan import all_partitions
from robo_assets.engine.planning.reports import DatasetReport, SplitsReport
from robo_assets.orchestration import internals
from robo_assets.orchestration.partitions import (
    in_flight,
    is_busy,
    is_in_a_run,
    not_shown_as_built,
    partitioned_assets,
    shows_splits,
    splits_key,
)
from robo_assets.orchestration.snapshots import is_snapshot_due

BUSY = "a run or a backfill already has them"
BEING_WRITTEN = "their files are still being written"
SPLITS_DUE_TAG = "robo_assets/splits_due"
"""On a planning run that found only the splits or their snapshot due, with the dataset's name as its value."""
_BACKFILL_TAG = "dagster/backfill"


@dataclass
class Due:
    partitions: list[str] = field(default_factory=list)
    only_splits: bool = False
    only_snapshot: bool = False
    is_under_way: bool = False
    """There is nothing to launch because others are at work."""
    obstacles: list[str] = field(default_factory=list)
    """What no plain build gets past."""
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """By reason."""
    warnings: list[str] = field(default_factory=list)
    idle_because: str = "everything is current"

    def outcome(self) -> str:
        left = sum(map(len, self.skipped.values()))
        rest = f"; skipped {counted(left, 'partitions')}, see the log" if left else ""
        if self.partitions:
            return f"backfill of {counted(len(self.partitions), 'partitions')}{rest}"
        if self.only_splits:
            return f"only the splits are due{rest}"
        if self.only_snapshot:
            return f"only a snapshot is due{rest}"
        return f"nothing launched{rest}" if left else f"skipped: {self.idle_because}"

    def skips(self) -> list[str]:
        return [
            f"Skipped {counted(len(partitions), 'partitions')}, such as {partitions[0]}: {why}"
            for why, partitions in self.skipped.items()
        ]


def find_due(
    instance: dg.DagsterInstance,
    dataset: AnyDataset,
    upstream: Sequence[AnyDataset],
    make_plan: Callable[[Sequence[str]], DatasetReport],
    current_splits: Callable[[], SplitsReport | None],
    only: Sequence[str] = (),
) -> Due:
    """Among `only`, or among all partitions. Those that the UI shows as missing or failed are due too."""
    building = [each.name for each in upstream if is_busy(instance, each) or splits_owed(instance, each)]
    if building:
        return Due(is_under_way=True, idle_because=f"its raw data is being built by {building[0]}")
    known = all_partitions(dataset)
    chosen = sorted(set(only).intersection(known)) if only else known
    # Asked on both sides of the plan, which may take minutes.
    busy = in_flight(instance, dataset, chosen)
    plan = make_plan(chosen)
    busy |= in_flight(instance, dataset, chosen)
    if plan.problems:
        raise RunFailed("\n".join(plan.problems))
    wanted = {*plan.partitions_with_work(), *not_shown_as_built(instance, dataset, partitioned_assets(dataset), chosen)}
    # What another dataset has published is whole at once.
    copied = wanted.intersection(() if upstream else dataset.partitions())
    due, blocked = Due(warnings=plan.all_warnings), DatasetReport(dataset.name, dataset.item_noun)
    for partition, reports in plan.partitions.items():
        if partition in busy:
            due.skipped.setdefault(BUSY, []).append(partition)
        elif any(report.obstacles(dataset.item_noun) for report in reports.values()):
            blocked.partitions[partition] = reports
        elif partition in copied and _is_being_written(dataset, partition):
            due.skipped.setdefault(BEING_WRITTEN, []).append(partition)
        elif partition in wanted:
            due.partitions.append(partition)
    if blocked.partitions:
        due.obstacles = blocked.obstacles
        due.skipped["\n".join(due.obstacles)] = list(blocked.partitions)
    due.is_under_way = bool(busy) and not due.partitions
    if not (due.partitions or busy) and dataset.recorded_partitions():
        # In the order in which splits pass through these states, so that they cannot slip between two questions.
        if splits_owed(instance, dataset) or is_in_a_run(instance, splits_key(dataset)):
            due.is_under_way, due.idle_because = True, "the splits are already on their way"
        else:
            due.only_splits = not shows_splits(instance, dataset, current_splits())
            due.only_snapshot = not (only or due.only_splits) and is_snapshot_due(instance, dataset)
    return due


def _is_being_written(dataset: AnyDataset, partition: str) -> bool:
    # A file server's clock may be a little ahead, but a date far in the future is no sign of writing.
    settle_seconds: float = dataset.settings.settle_seconds
    return abs(time.time() - list_partition(dataset, partition).last_changed) < settle_seconds


def splits_owed(instance: dg.DagsterInstance, dataset: AnyDataset) -> str | None:
    """The id of a run that the splits should follow and have not: a backfill's, its re-execution, or a planner."""
    asset = splits_key(dataset)
    planned = instance.get_latest_planned_materialization_info(asset)
    for asking in instance.get_run_records(dg.RunsFilter(tags={SPLITS_DUE_TAG: dataset.name}), limit=1):
        answer = instance.get_runs(dg.RunsFilter(tags={"dagster/run_key": asking.dagster_run.run_id}), limit=1)
        if not answer:
            return asking.dagster_run.run_id
    # Instances from release 0.2 have an observation where the record of earlier runs was wiped.
    last = [planned] if planned else instance.fetch_observations(asset, limit=1).records
    after = last[0].storage_id if last else 0
    for step in partitioned_assets(dataset):
        for ascending in (False, True):  # The first too, so that a later backfill does not hold them back.
            found = instance.fetch_materializations(
                dg.AssetRecordsFilter(step, after_storage_id=after), 1, None, ascending
            )
            if found.records and _has_ended_a_backfill(instance, found.records[0].run_id):
                return found.records[0].run_id
    return None


def _has_ended_a_backfill(instance: dg.DagsterInstance, run_id: str) -> bool:
    run = instance.get_run_by_id(run_id)
    if run is None or not (run.is_success or run.is_failure):
        return False
    backfill = run.tags.get(_BACKFILL_TAG)
    if backfill:
        return internals.backfill_state(instance, backfill) == "finished"
    first = instance.get_run_by_id(run.root_run_id) if run.root_run_id else None
    return first is not None and _BACKFILL_TAG in first.tags
