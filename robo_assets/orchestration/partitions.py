"""A dataset's assets and partitions as Dagster knows them: their keys, and which are shown as built, or busy."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote, unquote

import dagster as dg
from sqlalchemy.exc import IntegrityError

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.planning.recipes import shaping_settings
from robo_assets.engine.planning.reports import SplitsReport
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.orchestration import internals
from robo_assets.orchestration.recovery import is_going_on

DATA_VERSION_TAG = "dagster/data_version"
OUTCOME_TAG = "outcome"
"""On a run of automation: what it did, or why nothing."""
COMMAND_LINE_TAG = "robo_assets/command_line_build"
"""On the runs of `robo-assets build`, with the dataset's name as its value."""
UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]
# Dagster refuses "..." and control characters, and cannot store a file name that is not UTF-8.
_UNFIT_FOR_A_KEY = re.compile(r"[%\x00-\x1f\udc80-\udcff]|\.(?=\.\.)")


def key_of(partition: str) -> str:
    """Its key in Dagster, which for any ordinary name is that name."""
    return _UNFIT_FOR_A_KEY.sub(lambda found: quote(found[0], errors="surrogateescape").replace(".", "%2E"), partition)


def partition_of(key: str) -> str:
    return unquote(key, errors="surrogateescape")


def partitions_def(dataset: AnyDataset) -> dg.DynamicPartitionsDefinition:
    return dg.DynamicPartitionsDefinition(name=dataset.name)


def partitioned_assets(dataset: AnyDataset) -> list[dg.AssetKey]:
    """The listing of the raw data, then each step."""
    names = [dataset.source_name, *(step.name for step in dataset.steps())]
    return [dg.AssetKey([dataset.name, name]) for name in names]


def splits_key(dataset: AnyDataset) -> dg.AssetKey:
    return dg.AssetKey([dataset.name, SPLITS_STEP])


def registered(instance: dg.DagsterInstance, dataset: AnyDataset) -> set[str]:
    return {partition_of(key) for key in instance.get_dynamic_partitions(dataset.name)}


def register(instance: dg.DagsterInstance, dataset: AnyDataset, partitions: Iterable[str]) -> None:
    known = registered(instance, dataset)
    new = [key_of(partition) for partition in partitions if partition not in known]
    if new:
        try:
            instance.add_dynamic_partitions(dataset.name, new)
        except IntegrityError:
            # Dagster looks and then inserts, and another build or the sensor got in between.
            register(instance, dataset, map(partition_of, new))


def not_shown_as_built(
    instance: dg.DagsterInstance, dataset: AnyDataset, assets: Sequence[dg.AssetKey], partitions: Sequence[str]
) -> set[str]:
    """Those that the UI shows as missing or failed in any of the assets, whatever the ledger says."""
    return _with_status(instance, dataset, assets, partitions, (None, dg.AssetPartitionStatus.FAILED))


def shown_as_failed(instance: dg.DagsterInstance, dataset: AnyDataset) -> set[str]:
    known = list(registered(instance, dataset))
    return _with_status(instance, dataset, partitioned_assets(dataset), known, (dg.AssetPartitionStatus.FAILED,))


def is_busy(instance: dg.DagsterInstance, dataset: AnyDataset) -> bool:
    if internals.keys_in_active_backfills(instance, partitioned_assets(dataset)):
        return True
    # The statuses of partitions take dozens of queries, and most of the time no run could have any.
    selections = (run.asset_selection for run in instance.get_runs(dg.RunsFilter(statuses=UNFINISHED)))
    if not any(keys is None or any(key.path[0] == dataset.name for key in keys) for keys in selections):
        return False
    known = list(registered(instance, dataset))
    return bool(in_flight(instance, dataset, known)) or is_in_a_run(instance, splits_key(dataset))


def in_flight(instance: dg.DagsterInstance, dataset: AnyDataset, partitions: Sequence[str]) -> set[str]:
    """Those that a run or a backfill has taken on. A build on the command line counts for all."""
    builds = instance.get_run_ids(dg.RunsFilter(statuses=UNFINISHED, tags={COMMAND_LINE_TAG: dataset.name}))
    if any(is_going_on(instance, build) for build in builds):
        return set(partitions)
    assets = partitioned_assets(dataset)
    wanted = {partition_of(key) for key in internals.keys_in_active_backfills(instance, assets)}
    running = _with_status(instance, dataset, assets, partitions, (dg.AssetPartitionStatus.IN_PROGRESS,))
    return wanted.intersection(partitions) | running


def is_in_a_run(instance: dg.DagsterInstance, asset: dg.AssetKey) -> bool:
    """Whether the last run to take on this unpartitioned asset is queued or running."""
    planned = instance.get_latest_planned_materialization_info(asset)
    return planned is not None and is_going_on(instance, planned.run_id)


def shows_splits(instance: dg.DagsterInstance, dataset: AnyDataset, report: SplitsReport | None) -> bool:
    """Whether the UI shows these very splits."""
    latest = instance.get_latest_materialization_event(splits_key(dataset))
    tags = latest and latest.asset_materialization and latest.asset_materialization.tags
    return bool(report and tags and tags.get(DATA_VERSION_TAG) == report.data_version)


def settings_tag(dataset: AnyDataset) -> dict[str, str]:
    """On the splits' materialization."""
    return {"robo_assets/settings": hash_value(shaping_settings(dataset))}


def _with_status(
    instance: dg.DagsterInstance,
    dataset: AnyDataset,
    assets: Sequence[dg.AssetKey],
    partitions: Sequence[str],
    statuses: Sequence[dg.AssetPartitionStatus | None],
) -> set[str]:
    keys, found = [key_of(partition) for partition in partitions], set()
    for asset in assets:
        status = instance.get_status_by_partition(asset, keys, partitions_def(dataset)) or {}
        found |= {partition_of(key) for key in keys if status.get(key) in statuses}
    return found
