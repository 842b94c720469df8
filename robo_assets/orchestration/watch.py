"""The sensor that keeps the UI in step with `robo-assets plan`, with no run: through checks. It erases no event."""

import time
from dataclasses import replace
from typing import Self

import dagster as dg
import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors
from robo_assets.engine.files import printable
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.planning.last_splits import last_splits
from robo_assets.engine.planning.plan import all_partitions
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.engine.remote.mirror import with_urls
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.orchestration import checks, internals
from robo_assets.orchestration.looking import Look, Pace
from robo_assets.orchestration.missing_out import OutMissing, remember_out, require_out
from robo_assets.orchestration.partitions import is_busy, partitioned_assets, settings_tag, shown_as_failed, splits_key
from robo_assets.orchestration.snapshots import show_snapshots

# Dagster takes a check for older than a materialization of the same second, and hides it.
_SAME_SECOND = 1.1


class Watched(msgspec.Struct):
    """What the sensor has to tell the overview, beyond the checks."""

    settings: str = ""
    """A hash of those that Dagster has loaded."""
    checked_at: float = 0
    """When it last came to the end of the dataset, or of trying."""
    obstacle: str = ""
    """Why no plan can be made."""
    is_out_missing: bool = False
    flags: set[str] = set()
    """Those of the job's config without which it cannot finish."""
    warnings: list[str] = []
    failed: list[str] = []
    """The partitions whose last run failed."""

    @classmethod
    def read(cls, instance: dg.DagsterInstance, dataset: AnyDataset) -> Self:
        return msgspec.json.decode(internals.recall(instance, f"robo_assets/watched/{dataset.name}") or "{}", type=cls)

    def write(self, instance: dg.DagsterInstance, dataset: AnyDataset) -> None:
        internals.remember(instance, f"robo_assets/watched/{dataset.name}", msgspec.json.encode(self).decode())


def settings_hash(dataset: AnyDataset) -> str:
    return hash_value(dataset.settings.model_dump(mode="json"))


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
        summary = _Watch(context.instance, dataset.fresh(), pace).tick()
        return dg.SensorResult(skip_reason=summary, cursor=pace.cursor())

    return sensor


class _Watch:
    def __init__(self, instance: dg.DagsterInstance, dataset: AnyDataset, pace: Pace) -> None:
        self._instance, self._dataset, self._pace = instance, dataset, pace
        self._settings = settings_hash(dataset)
        self._is_new = False

    def tick(self) -> str:
        """Returns a summary."""
        instance, dataset, pace = self._instance, self._dataset, self._pace
        records = instance.get_asset_records([*partitioned_assets(dataset), splits_key(dataset)])
        events = filter(None, (record.asset_entry.last_materialization_record for record in records))
        latest = max((event.timestamp for event in events), default=0)
        occasion = hash_value([self._settings, latest])
        left = pace.rest_left()
        if occasion == pace.occasion and left:
            return f"Resting for {left:,.0f} seconds more, to keep the cost of watching low."
        if is_busy(instance, dataset):
            return "A run is at work, and reports for itself."
        time.sleep(min(_SAME_SECOND, max(0, latest + _SAME_SECOND - time.time())))
        self._is_new, pace.occasion = occasion != pace.occasion, occasion
        if self._is_new:
            pace.position = 0
        try:
            with environment_errors(), pace.looking():
                remember_out(instance, dataset)
                require_out(instance, dataset)
                return self._look()
        except (UsageError, RunFailed) as error:
            return self._mark_stuck(str(error), isinstance(error, OutMissing))
        except Exception as error:  # As from a team's own kind. Its last verdict must not stay green.
            self._mark_stuck(repr(error))
            raise

    def _look(self) -> str:
        """At as many partitions as there is time for. The next tick goes on from there."""
        dataset, pace = self._dataset, self._pace
        look, partitions = Look(dataset), sorted(all_partitions(dataset))
        start = pace.position if pace.position < len(partitions) else 0
        plan = look.plan(partitions[start:])
        if plan.problems or plan.refusals:
            raise RunFailed("\n".join([*plan.problems, *plan.refusals]))
        has_work = any(step.pending or step.changes for step in plan.steps.values())
        is_whole = len(plan.partitions) == len(partitions)
        are_current = not has_work and (look.current_splits() is not None if is_whole else self._splits_seem_current())
        if is_busy(self._instance, dataset):
            return "A run has begun meanwhile."
        seen = start + len(plan.partitions)
        pace.position = seen if seen < len(partitions) else 0
        stale = [step.name for step in dataset.steps() if not self._mark_step(step.name, plan, partitions)]
        stale += [] if self._mark_splits(are_current, partitions) else [SPLITS_STEP]
        self._remember(plan, is_first=start == 0, is_last=pace.position == 0)
        return f"Out of date: {', '.join(stale) or 'nothing'}. Partitions seen: {seen:,} of {len(partitions):,}."

    def _splits_seem_current(self) -> bool:
        """As far as can be told without a plan of every partition."""
        latest = self._instance.get_latest_materialization_event(splits_key(self._dataset))
        tags = (latest and latest.asset_materialization and latest.asset_materialization.tags) or {}
        return last_splits(self._dataset) is not None and all(
            tags.get(name, now) == now for name, now in settings_tag(self._dataset).items()
        )

    def _mark_step(self, step: str, plan: DatasetReport, partitions: list[str]) -> bool:
        """True if it is up to date."""
        asset = dg.AssetKey([self._dataset.name, step])
        news = {key: checks.up_to_date(self._dataset, reports[step]) for key, reports in plan.partitions.items()}
        findings = checks.CheckFindings(self._instance, self._dataset, asset, checks.UP_TO_DATE)
        return self._report(asset, findings.sum_up(findings.update_among(news, partitions)))

    def _mark_splits(self, is_current: bool, partitions: list[str]) -> bool:
        dataset, asset = self._dataset, splits_key(self._dataset)
        last = last_splits(dataset)
        if last:
            arrived = set(partitions).difference(dataset.recorded_partitions())
            last = replace(last, unbuilt_partitions=sorted(arrived.union(last.unbuilt_partitions)))
        self._report(asset, checks.nothing_left_out(dataset, last))
        return self._report(asset, checks.splits_up_to_date(self._instance, dataset, is_current))

    def _remember(self, plan: DatasetReport, is_first: bool, is_last: bool) -> None:
        before = Watched.read(self._instance, self._dataset)
        watched = Watched(self._settings) if is_first else before
        if is_last:
            watched.checked_at = time.time()
        elif not self._is_new:
            watched.checked_at = before.checked_at
        watched.failed = sorted(map(printable, shown_as_failed(self._instance, self._dataset)))
        for step in plan.steps.values():
            watched.flags |= {"replace"} if step.needs_replace else set()
            watched.flags |= {"adopt"} if step.foreign else set()
        warnings = (printable(with_urls(warning)) for warning in plan.all_warnings)
        watched.warnings = list(dict.fromkeys([*watched.warnings, *warnings]))
        watched.write(self._instance, self._dataset)

    def _mark_stuck(self, cause: str, is_out_missing: bool = False) -> str:
        """The findings stay as they are, for when the cause is gone."""
        cause, dataset = printable(with_urls(cause)), self._dataset
        result = checks.no_plan(cause)
        for asset in [*partitioned_assets(dataset)[1:], splits_key(dataset)]:
            self._report(asset, result)
        Watched(self._settings, time.time(), cause, is_out_missing).write(self._instance, dataset)
        self._pace.position = 0
        return str(result.metadata["problem"].value)

    def _report(self, asset: dg.AssetKey, result: dg.AssetCheckResult) -> bool:
        """Unless it is shown already. Dagster is asked, since a slow tick's result can land after a run's newer one."""
        name = str(result.check_name)
        key = dg.AssetCheckKey(asset, name)
        shown = checks.latest_evaluations(self._instance, [key]).get(key)
        if self._is_new or shown is None or (shown.passed, shown.metadata) != (result.passed, result.metadata):
            self._instance.report_runless_asset_event(
                dg.AssetCheckEvaluation(asset, name, result.passed, result.metadata, severity=result.severity)
            )
        return result.passed
