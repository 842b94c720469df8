"""The bodies of the assets: each asks the engine for one thing, and reports what it says.

One run covers many partitions, which Dagster would pass or fail together. So each is reported by itself.
"""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import dagster as dg

from robo_assets.engine.errors import UsageError, counted
from robo_assets.engine.files import printable
from robo_assets.engine.planning.last_splits import last_splits
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import all_partitions, plan_dataset
from robo_assets.engine.planning.reports import DatasetReport, StepReport
from robo_assets.engine.running.inspection import Inspection
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.orchestration import checks, internals, snapshots
from robo_assets.orchestration.metadata import (
    Metadata,
    column_schema,
    listing_metadata,
    picture_metadata,
    splits_metadata,
    step_metadata,
)
from robo_assets.orchestration.missing_out import remember_out
from robo_assets.orchestration.partitions import DATA_VERSION_TAG, OUTCOME_TAG, key_of, partition_of, settings_tag
from robo_assets.orchestration.session import LoggedProgress, Session
from robo_assets.orchestration.waiting import FOLLOWS_TAG, WAITING, why_splits_wait
from robo_assets.pages import card

_PICTURES_PER_RUN = 5


def list_raw(context: dg.AssetExecutionContext, session: Session, _: Options) -> Iterator[Any]:
    for partition, listing in session.build.list_raw(_partitions(context, session), LoggedProgress(context, session)):
        version = listing.data_version if listing else "vanished"
        yield _materialization(context, partition, version, listing_metadata(listing, session.report.item_noun))
    yield internals.silent_output(context)


def step(context: dg.AssetExecutionContext, session: Session, options: Options) -> Iterator[Any]:
    return _StepRun(context, session, options).run()


def splits(context: dg.AssetExecutionContext, session: Session, options: Options) -> Iterator[Any]:
    instance, dataset, follows = context.instance, session.build.dataset, context.run.tags.get(FOLLOWS_TAG)
    is_wanted, is_launched_in_the_ui = bool(context.selected_asset_keys), session.partitions is None
    waiting = why_splits_wait(instance, session.build.planner, follows) if is_wanted and is_launched_in_the_ui else None
    if waiting and not follows:
        raise UsageError(f"the manifest of {dataset.name} would be empty: it is {waiting}")
    if waiting:
        context.log.warning(printable(f"No manifest was written: it is {waiting}"))
        instance.add_run_tags(context.run.run_id, {OUTCOME_TAG: WAITING})
        yield dg.AssetObservation(context.asset_key, printable(f"No manifest was written: it is {waiting}"))
    elif is_wanted:
        session.progress.advance(SPLITS_STEP, 0)
        report = session.report.splits = session.build.splits(options, LoggedProgress(context, session))
        page = card.ensure_card(dataset, session.build.workers, report) if session.draws else None
        metadata = splits_metadata(dataset, report, page)
        version = dg.DataVersion(report.data_version)
        yield dg.MaterializeResult(data_version=version, metadata=metadata, tags=settings_tag(dataset))
    elif last_splits(dataset) is None:
        raise UsageError(f"{dataset.name} has no manifest to check yet; materialize its splits")
    is_written = is_wanted and not waiting
    for check in sorted(context.selected_asset_check_keys):
        yield _check_splits(context, session, check.name, is_written)
    if is_written and is_launched_in_the_ui:
        snapshots.after_splits(context, dataset, LoggedProgress(context, session))


def _check_splits(
    context: dg.AssetExecutionContext, session: Session, check: str, is_written: bool
) -> dg.AssetCheckResult:
    build, dataset = session.build, session.build.dataset
    if check == checks.UP_TO_DATE:
        is_current = is_written or build.current_splits() is not None
        if not build.planner.has_raw:
            return checks.no_plan(f"there is no raw data in {dataset.settings.raw}; is its disk mounted?")
        return checks.splits_up_to_date(context.instance, dataset, is_current)
    report = last_splits(dataset)
    if report is None:
        return checks.result(check, checks.NO_MANIFEST, {})
    return checks.of_splits(context.instance, check, dataset, report)


def _partitions(context: dg.AssetExecutionContext, session: Session) -> Sequence[str]:
    """The run's partitions, without those that exist only in Dagster. Naming none, as checks do, means all."""
    if session.partitions is not None:
        return session.partitions
    backfill = context.run.tags.get("dagster/backfill")
    if backfill:  # Its runs share one listing of a URL.
        session.build.dataset.list_remote(since=internals.backfill_start(context.instance, backfill))
    known = all_partitions(session.build.dataset)
    if not (context.has_partition_key or context.has_partition_key_range):
        return known
    asked = [partition_of(key) for key in context.partition_keys]
    unknown = set(asked).difference(known)
    if unknown:
        complaint = f"{session.build.dataset.settings.raw} has no partition {min(unknown)!r}"
        if unknown.issuperset(asked):
            raise UsageError(complaint)
        context.log.warning(complaint)
    return [partition for partition in asked if partition not in unknown]


def _materialization(
    context: dg.AssetExecutionContext, partition: str, version: str, metadata: Metadata
) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(context.asset_key, None, metadata, key_of(partition), {DATA_VERSION_TAG: version})


class _StepRun:
    def __init__(self, context: dg.AssetExecutionContext, session: Session, options: Options) -> None:
        self._context, self._session, self._options = context, session, options
        self._dataset, self._partitions = session.build.dataset, _partitions(context, session)
        asset = (*context.selected_asset_keys, *(check.asset_key for check in context.selected_asset_check_keys))[0]
        self._step = next(step for step in self._dataset.steps() if step.name == asset.path[-1])
        self._done: dict[str, StepReport] = {}
        # Pictures are drawn once the workers are free, so the last few partitions wait for theirs.
        self._awaiting_picture: deque[str] = deque()

    def run(self) -> Iterator[Any]:
        if not self._context.selected_asset_keys:
            yield from self._check(self._inspect(), self._standing(self._partitions))
            return
        try:
            yield from self._build()
            inspections = self._inspect()
        except Exception:
            yield from map(self._event, self._awaiting_picture)
            raise
        finally:
            self._note_withdrawals()
            remember_out(self._context.instance, self._dataset)
        for partition in self._awaiting_picture:
            yield self._event(partition, inspections[partition])
        yield from self._check(inspections, self._standing(self._partitions) if self._options.items else self._done)
        self._require_finished()
        yield internals.silent_output(self._context)

    def _build(self) -> Iterator[Any]:
        session, name = self._session, self._step.name
        if self._step.notice:
            self._context.log.warning(f"{name}: {self._step.notice}")
        reports: Any = session.build.step(name, self._partitions, self._options, LoggedProgress(self._context, session))
        with closing(reports):
            for report in reports:
                session.report.put(report)
                self._done[report.partition] = report
                if report.pending:
                    continue
                if not (session.draws and (report.built or report.current)):
                    yield self._event(report.partition)
                    continue
                self._awaiting_picture.append(report.partition)
                if len(self._awaiting_picture) > _PICTURES_PER_RUN:
                    yield self._event(self._awaiting_picture.popleft())

    def _note_withdrawals(self) -> None:
        """So that the splits know at once what they wait for."""
        for later in (step.name for step in self._dataset.steps()):
            news = {
                key: checks.Finding(
                    1, [f"{self._step.name} has changed, so some of its files are hidden until it is rebuilt"]
                )
                for key, report in self._done.items()
                if report.withdrawn[later]
            }
            if news:
                asset = dg.AssetKey([self._dataset.name, later])
                checks.CheckFindings(self._context.instance, self._dataset, asset, checks.UP_TO_DATE).update(news)

    def _inspect(self) -> dict[str, Inspection]:
        """The first in line get the pictures."""
        wanted = {check.name for check in self._context.selected_asset_check_keys}
        is_checked = any(check.name in wanted for check in self._step.checks())
        partitions = list(dict.fromkeys([*self._awaiting_picture, *(self._partitions if is_checked else ())]))
        return self._session.build.inspect(self._step.name, partitions, len(self._awaiting_picture))

    def _standing(self, partitions: Sequence[str]) -> dict[str, StepReport]:
        """Whole partitions as they are now, for a run that built none of their items, or only some."""
        plan = plan_dataset(self._dataset, Options(), partitions, [self._step.name])
        return {partition: reports[self._step.name] for partition, reports in plan.partitions.items()}

    def _event(self, partition: str, inspection: Inspection | None = None) -> Any:
        report, items = self._done[partition], self._options.items
        metadata: Metadata = {"notice": self._step.notice} if self._step.notice else {}
        if inspection is not None:
            metadata |= picture_metadata(inspection.picture, inspection.picture_problem)
        # The UI shows these columns before the definition's, which follow the settings and not the files.
        metadata |= step_metadata(report, self._dataset.item_noun) | column_schema(self._step.columns())
        if items:
            metadata["chosen items"] = printable(", ".join(sorted(items)))
            if self._standing([partition])[partition].pending:  # Only a whole partition counts as materialized.
                return dg.AssetObservation(self._context.asset_key, None, metadata, key_of(partition))
        return _materialization(self._context, partition, report.data_version, metadata)

    def _check(self, inspections: Mapping[str, Inspection], reports: Mapping[str, StepReport]) -> Iterator[Any]:
        dataset = self._dataset
        for check in sorted(self._context.selected_asset_check_keys):
            findings = checks.CheckFindings(self._context.instance, dataset, check.asset_key, check.name)
            if check.name == checks.UP_TO_DATE:
                news = {
                    # After a build, its changes are those that it has made.
                    key: checks.up_to_date(
                        dataset, replace(report, changes=0) if report is self._done.get(key) else report
                    )
                    for key, report in reports.items()
                }
                found = findings.update_among(news, self._session.build.planner.partitions())
            elif check.name == checks.FEW_REJECTS:
                found = findings.update({key: checks.few_rejects(dataset, report) for key, report in reports.items()})
            else:
                news = {key: checks.inspected(each.checks[check.name]) for key, each in inspections.items()}
                found = findings.update(news)
            yield findings.sum_up(found)

    def _require_finished(self) -> None:
        name, dataset, is_launched_in_the_ui = self._step.name, self._dataset, self._session.partitions is None
        left = DatasetReport(dataset.name, dataset.item_noun)
        left.partitions = {key: {name: report} for key, report in self._done.items() if report.pending}
        lines = [f"{dataset.name}/{obstacle}" for obstacle in left.obstacles]
        if lines:
            flags = {"replace": left.steps[name].needs_replace, "adopt": left.steps[name].foreign}
            config = json.dumps({flag: True for flag, needed in flags.items() if needed}).replace('"', "")
            remedy = (
                f"To allow that, give the Launchpad this config: ops: {{{dataset.name}__{name}: {{config: {config}}}}}"
            )
            raise UsageError("\n".join([*lines, remedy] if is_launched_in_the_ui else lines))
        if left.partitions and is_launched_in_the_ui:  # `--steps` may leave items waiting on purpose.
            raise UsageError(
                f"an earlier step has yet to build {counted(left.steps[name].pending, dataset.item_noun)}, as in "
                f"{min(left.partitions)}; materialize the assets before {name} too"
            )
        items = self._options.items
        if items and not any(each.built + each.current + each.filtered + each.rejected for each in self._done.values()):
            self._context.log.warning(f"No chosen item, such as {min(items)!r}, reaches this step in these partitions.")
