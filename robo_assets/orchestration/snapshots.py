"""Snapshots in the UI, and the one that follows a scheduled backfill."""

import os

import dagster as dg

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.files import printable
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.maintenance.snapshots.store import Store
from robo_assets.engine.maintenance.snapshots.taking import take_scheduled
from robo_assets.engine.planning.last_splits import last_fingerprint
from robo_assets.engine.running.progress import Progress
from robo_assets.orchestration import internals
from robo_assets.orchestration.metadata import Metadata, path, table
from robo_assets.orchestration.partitions import DATA_VERSION_TAG, splits_key
from robo_assets.pages.card.units import byte_size

SNAPSHOT_TAG = "robo_assets/snapshot_follows"
"""On a planning run that covers the whole dataset, on its backfill, and on the run of the splits after those."""
_OWED = "owed"
_COLUMNS = ("name", "taken", "id", "samples", "size", "notes")


def snapshot_assets(dataset: AnyDataset) -> list[dg.AssetSpec]:
    """None for a dataset that neither has snapshots nor takes them. It has no body, so no selection ever runs it."""
    if not (dataset.settings.keep_snapshots or os.path.isdir(dataset.snapshot_folder)):
        return []
    description = "Frozen copies to train on. `robo-assets snapshot NAME` takes one."
    return [dg.AssetSpec(_key(dataset), deps=[splits_key(dataset)], description=description, group_name=dataset.name)]


def is_snapshot_due(instance: dg.DagsterInstance, dataset: AnyDataset) -> bool:
    """Whether automation's newest is not known to be of the last splits."""
    if not dataset.settings.keep_snapshots:
        return False
    newest, taken = Store(dataset).scheduled()[-1:], internals.recall(instance, _memory(dataset))
    return not newest or taken != f"{newest[0].name} {last_fingerprint(dataset.layout)}"


def postpone_snapshot(instance: dg.DagsterInstance, dataset: AnyDataset) -> None:
    """Has the next splits take it, whatever they follow."""
    if dataset.settings.keep_snapshots:
        internals.remember(instance, _memory(dataset), _OWED)


def after_splits(context: dg.AssetExecutionContext, dataset: AnyDataset, progress: Progress) -> None:
    instance = context.instance
    is_asked = SNAPSHOT_TAG in context.run.tags or internals.recall(instance, _memory(dataset)) == _OWED
    if dataset.settings.keep_snapshots and is_asked:
        postpone_snapshot(instance, dataset)  # In case it fails.
        fingerprint = last_fingerprint(dataset.layout)
        snapshot = take_scheduled(dataset, progress)
        internals.remember(instance, _memory(dataset), f"{snapshot.name} {fingerprint}")
        progress.note(f"The snapshot of this build is {snapshot.folder}, with the id {snapshot.record.id}.")
        for warning in snapshot.warnings():
            context.log.warning(printable(f"{snapshot.name}: {warning}"))
        show_snapshots(context.instance, dataset)


def show_snapshots(instance: dg.DagsterInstance, dataset: AnyDataset) -> None:
    """Materializes the asset whenever the list has changed."""
    key, store = _key(dataset), Store(dataset)
    metadata: Metadata = {"folder": path(store.folder)}
    try:
        found = store.all()[::-1]
    except (UsageError, RunFailed) as error:
        found, metadata["problem"] = [], printable(str(error))
    latest = instance.get_latest_materialization_event(key)
    shown = (latest and latest.asset_materialization and latest.asset_materialization.tags) or {}
    version = hash_value([[[each.name, each.record.id] for each in found], str(store.folder), metadata.get("problem")])
    if shown.get(DATA_VERSION_TAG) == version or not (found or shown or "problem" in metadata):
        return
    rows = [
        (
            each.name,
            f"{each.record.taken:%Y-%m-%d %H:%M} UTC",
            each.record.id,
            f"{sum(each.record.splits.values()):,}",
            byte_size(each.record.bytes),
            "; ".join(each.warnings()),
        )
        for each in found
    ]
    metadata |= {"newest": path(found[0].folder), "its id": found[0].record.id} if found else {}
    metadata |= table("snapshots", _COLUMNS, rows)
    instance.report_runless_asset_event(
        dg.AssetMaterialization(key, metadata=metadata | {"count": len(found)}, tags={DATA_VERSION_TAG: version})
    )


def _memory(dataset: AnyDataset) -> str:
    return f"robo_assets/snapshot/{dataset.name}"


def _key(dataset: AnyDataset) -> dg.AssetKey:
    return dg.AssetKey([dataset.name, "snapshots"])
