"""The sensor that keeps the UI in step with `robo-assets plan`, with no run: through the check `up_to_date`."""

import time
from collections.abc import Collection
from typing import Any

import dagster as dg

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors
from robo_assets.engine.files import list_folder, printable
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.planning.last_splits import last_splits
from robo_assets.engine.planning.plan import all_partitions
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.ledger import recorded_partitions
from robo_assets.engine.step import Step
from robo_assets.orchestration import checks
from robo_assets.orchestration.due import splits_owed
from robo_assets.orchestration.looking import Look, Pace
from robo_assets.orchestration.partitions import (
    is_busy,
    key_of,
    partitioned_assets,
    settings_tag,
    shown_as_built,
    splits_key,
)
from robo_assets.orchestration.snapshots import show_snapshots

# Dagster takes a check for older than a materialization of the same second, and hides it.
_SAME_SECOND = 1.1
_NOTHING = checks.Finding(0, [])


def watch_sensor(dataset: AnyDataset) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"{dataset.name}_watch",
        description=f"Marks the assets of {dataset.name} that are stale, in their check up_to_date. It builds nothing.",
        minimum_interval_seconds=20,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        pace = Pace.read(context.cursor)
        show_snapshots(context.instance, dataset)
        summary = _tick(context.instance, dataset.fresh(), pace)
        return dg.SensorResult(skip_reason=summary, cursor=pace.cursor())

    return sensor


def _tick(instance: dg.DagsterInstance, dataset: AnyDataset, pace: Pace) -> str:
    records = instance.get_asset_records([*partitioned_assets(dataset), splits_key(dataset)])
    latest = [at.timestamp for each in records if (at := each.asset_entry.last_materialization_record)]
    if not latest:
        return "Nothing is built yet."
    occasion = hash_value([dataset.settings.model_dump(mode="json"), max(latest)])
    if occasion == pace.occasion and (left := pace.rest_left()):
        return f"Resting for {left:,.0f} seconds more, to keep the cost of watching low."
    if is_busy(instance, dataset):
        return "A run is at work, and reports for itself."
    time.sleep(min(_SAME_SECOND, max(0, max(latest) + _SAME_SECOND - time.time())))
    is_new, pace.occasion = occasion != pace.occasion, occasion
    first = partitioned_assets(dataset)[1]
    started = shown_as_built(instance, dataset, first)
    try:
        with environment_errors(), pace.looking():
            started.update(recorded_partitions(dataset.layout, first.path[-1]))
            return _look(instance, dataset, started, pace, is_new)
    except (UsageError, RunFailed) as error:
        problem = printable(f"no plan can be made: {error}")
        _mark_step(instance, dataset, dataset.steps()[0], dict.fromkeys(started, checks.Finding(1, [problem])), is_new)
        return problem


def _look(instance: dg.DagsterInstance, dataset: AnyDataset, started: set[str], pace: Pace, is_new: bool) -> str:
    """Returns a summary. Partitions that were never built are left to Dagster, which shows them as missing."""
    look, partitions = Look(dataset), sorted(started.intersection(all_partitions(dataset)))
    start = pace.position % max(1, len(partitions))
    plan = look.plan(partitions[start:] + partitions[:start])
    pace.position = start + len(plan.partitions)
    is_whole = len(plan.partitions) == len(partitions)
    are_current = look.current_splits() is not None if is_whole else _splits_seem_current(instance, dataset)
    if is_busy(instance, dataset):
        return "A run has begun meanwhile."
    stale = []
    for step in dataset.steps():
        news = {key: checks.up_to_date(dataset, reports[step.name]) for key, reports in plan.partitions.items()}
        news |= dict.fromkeys(started.difference(partitions), _NOTHING)
        if not _mark_step(instance, dataset, step, news, is_new):
            stale.append(step.name)
    if not _mark_splits(instance, dataset, are_current, is_new):
        stale.append(SPLITS_STEP)
    seen = f"{len(plan.partitions):,} of {len(partitions):,}"
    return f"Out of date: {', '.join(stale) or 'nothing'}. Partitions seen: {seen}."


def _splits_seem_current(instance: dg.DagsterInstance, dataset: AnyDataset) -> bool:
    """As far as can be told without a plan of every partition."""
    latest = instance.get_latest_materialization_event(splits_key(dataset))
    tags = (latest and latest.asset_materialization and latest.asset_materialization.tags) or {}
    return last_splits(dataset) is not None and all(
        tags.get(name, now) == now for name, now in settings_tag(dataset).items()
    )


def _mark_step(
    instance: dg.DagsterInstance, dataset: AnyDataset, step: Step[Any], news: dict[str, checks.Finding], is_new: bool
) -> bool:
    """True if it is up to date."""
    asset = dg.AssetKey([dataset.name, step.name])
    check = checks.Findings(instance, dataset, asset, checks.UP_TO_DATE)
    before = check.read()
    gone = {key for key in news if news[key].problems and before.get(key_of(key), _NOTHING).is_withdrawn}
    if gone and gone & (shown := shown_as_built(instance, dataset, asset)):
        _show_only(instance, asset, shown - gone)
        for name in {spec.name for spec in checks.step_specs(dataset, step)} - {checks.UP_TO_DATE}:
            other = checks.Findings(instance, dataset, asset, name)
            _report(instance, asset, other.sum_up(other.update(dict.fromkeys(gone, _NOTHING))))
    result = check.sum_up(found := check.update(news))
    if is_new or found != before or not _is_shown(instance, asset, result):
        _report(instance, asset, result)
    return result.passed


def _mark_splits(instance: dg.DagsterInstance, dataset: AnyDataset, is_current: bool, is_new: bool) -> bool:
    asset = splits_key(dataset)
    is_gone = instance.get_latest_materialization_event(asset) and not list_folder(dataset.layout.manifest)
    if is_gone and not splits_owed(instance, dataset):
        _show_only(instance, asset, ())
        instance.report_runless_asset_event(dg.AssetObservation(asset, metadata={"note": "The manifest is gone."}))
        is_new = True
    result, has_changed = checks.splits_up_to_date(instance, dataset, is_current)
    if is_new or has_changed or not _is_shown(instance, asset, result):
        _report(instance, asset, result)
    return result.passed


def _is_shown(instance: dg.DagsterInstance, asset: dg.AssetKey, result: dg.AssetCheckResult) -> bool:
    """A slow tick's result can land after a newer one from a run."""
    latest = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(asset, checks.UP_TO_DATE))
    return latest is not None and latest.status.value == ("SUCCEEDED" if result.passed else "FAILED")


def _show_only(instance: dg.DagsterInstance, asset: dg.AssetKey, partitions: Collection[str]) -> None:
    """Dagster cannot forget one partition. So it forgets the asset, and is told again of those that stand."""
    kept = [
        record.asset_materialization
        for key in sorted(map(key_of, partitions))
        for record in instance.fetch_materializations(dg.AssetRecordsFilter(asset, [key]), limit=1).records
    ]
    instance.wipe_assets([asset])
    for event in filter(None, kept):
        instance.report_runless_asset_event(event)
    time.sleep(_SAME_SECOND)


def _report(instance: dg.DagsterInstance, asset: dg.AssetKey, result: dg.AssetCheckResult) -> None:
    instance.report_runless_asset_event(
        dg.AssetCheckEvaluation(
            asset_key=asset,
            check_name=str(result.check_name),
            passed=result.passed,
            metadata=result.metadata,
            severity=result.severity,
            description=result.description,
        )
    )
