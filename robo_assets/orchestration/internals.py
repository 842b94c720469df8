"""What Dagster has no public way to do, so that an upgrade has one module to mend. Each is in test_internals.py."""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import dagster as dg

# Every public output marks all of a run's partitions as built, alike, and with no output the next step is skipped.
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION

# The public way to launch or follow a backfill is the web server, whose address a run does not know.
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill


def silent_output(context: dg.AssetExecutionContext) -> dg.Output[None]:
    """Lets the next step start, for an asset that has reported each of its partitions itself."""
    name = context.assets_def.get_output_name_for_asset_key(context.assets_def.key)
    return dg.Output(None, name, metadata={SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True})


def launch_backfill(
    instance: dg.DagsterInstance,
    assets: Sequence[dg.AssetsDefinition],
    keys: Sequence[str],
    title: str,
    tags: Mapping[str, str],
    run_config: Mapping[str, Any] | None = None,
) -> str:
    """Hands the daemon a backfill like one launched in the UI, and returns its id."""
    backfill = PartitionBackfill.from_asset_partitions(
        backfill_id=secrets.token_hex(4),
        asset_graph=dg.Definitions(assets).resolve_asset_graph(),
        partition_names=keys,
        asset_selection=[asset.key for asset in assets],
        backfill_timestamp=time.time(),
        tags=tags,
        dynamic_partitions_store=instance,
        all_partitions=False,
        title=title,
        description=None,
        run_config=run_config,
    )
    instance.add_backfill(backfill)
    return backfill.backfill_id


def backfill_state(instance: dg.DagsterInstance, backfill_id: str) -> Literal["active", "finished", "cancelled"]:
    backfill = instance.get_backfill(backfill_id)
    if backfill is None or backfill.status in (BulkActionStatus.CANCELING, BulkActionStatus.CANCELED):
        return "cancelled"
    return "active" if backfill.status in (BulkActionStatus.REQUESTED, BulkActionStatus.FAILING) else "finished"


def backfill_start(instance: dg.DagsterInstance, backfill_id: str) -> float | None:
    backfill = instance.get_backfill(backfill_id)
    return backfill.backfill_timestamp if backfill else None


def keys_in_active_backfills(instance: dg.DagsterInstance, assets: Sequence[dg.AssetKey]) -> set[str]:
    keys: set[str] = set()
    for backfill in instance.get_backfills(status=BulkActionStatus.REQUESTED):
        if backfill.asset_backfill_data is not None:
            subsets = backfill.asset_backfill_data.target_subset.partitions_subsets_by_asset_key
            keys.update(key for asset in assets if asset in subsets for key in subsets[asset].get_partition_keys())
    return keys


def pool_limit(instance: dg.DagsterInstance, pool: str) -> int | None:
    """None unless a limit was set for this very pool."""
    limits = instance.event_log_storage.get_pool_limits()
    return next((each.limit for each in limits if each.name == pool and not each.from_default), None)


def when_blocked(instance: dg.DagsterInstance, run_id: str, wait: Callable[[], None]) -> None:
    """Has a run in this process call `wait` when it is refused a pool's slot."""

    def listen(entry: dg.EventLogEntry) -> None:
        if entry.dagster_event_type is dg.DagsterEventType.ENGINE_EVENT and "blocked by limit" in entry.message:
            wait()

    instance.add_event_listener(run_id, listen)


def runs_ahead(instance: dg.DagsterInstance, pool: str, run_id: str) -> set[str]:
    """The runs that hold the pool's slots, if this one is waiting for one."""
    steps = instance.event_log_storage.get_concurrency_info(pool).pending_steps
    is_waiting = any(step.run_id == run_id and not step.assigned_timestamp for step in steps)
    return {step.run_id for step in steps if is_waiting and step.assigned_timestamp}


def recall(instance: dg.DagsterInstance, name: str) -> str | None:
    """What `remember` last stored under this name."""
    return instance.daemon_cursor_storage.get_cursor_values({name}).get(name)


def remember(instance: dg.DagsterInstance, name: str, value: str) -> None:
    instance.daemon_cursor_storage.set_cursor_values({name: value})
