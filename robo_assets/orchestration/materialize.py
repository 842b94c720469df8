"""The bodies of the partitioned assets: ask the engine to build these partitions, and report what it says.

One run covers many partitions, which Dagster would pass or fail together. So each is reported by hand.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import dagster as dg

from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import printable
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import list_partition, plan_dataset
from robo_assets.engine.planning.reports import DatasetReport, StepReport
from robo_assets.engine.running.build import build_step, require_no_obstacles
from robo_assets.engine.running.inspection import Inspection, inspect_step
from robo_assets.engine.running.warm_up import warm_listings
from robo_assets.engine.state.ledger import recorded_partitions
from robo_assets.engine.step import Step
from robo_assets.orchestration import internals
from robo_assets.orchestration.checks import FEW_REJECTS, inspection_verdicts, reject_verdict
from robo_assets.orchestration.metadata import Metadata, listing_metadata, picture_metadata, step_metadata
from robo_assets.orchestration.partitions import key_of
from robo_assets.orchestration.session import LoggedProgress, Session

_PICTURES_PER_RUN = 5


class _Reporter:
    def __init__(self, context: dg.AssetExecutionContext, spec: dg.AssetSpec) -> None:
        self._asset, self._provenance = spec.key, internals.provenance_tags(context.instance, spec)

    def event(self, partition: str, data_version: str, metadata: Metadata) -> dg.AssetMaterialization:
        tags = self._provenance | internals.data_version_tags(data_version)
        return dg.AssetMaterialization(self._asset, partition=key_of(partition), metadata=metadata, tags=tags)


def list_source(context: dg.AssetExecutionContext, spec: dg.AssetSpec, session: Session) -> Iterator[Any]:
    dataset, reporter = session.dataset, _Reporter(context, spec)
    warm_listings(dataset, session.partitions, session.workers, LoggedProgress(context, session))
    listed = set(dataset.partitions())
    for partition in session.partitions:
        if partition in listed:
            listing = list_partition(dataset, partition)
            yield reporter.event(partition, listing.data_version, listing_metadata(listing, dataset.item_noun))
        else:
            note = "This partition is not in the raw folder. Its outputs stay until `build --retire-missing`."
            yield reporter.event(partition, "vanished", {dataset.item_noun: 0, "note": note})
    yield from internals.output_without_events(context)


class StepMaterialization:
    """One step's part in one run."""

    def __init__(self, context: dg.AssetExecutionContext, spec: dg.AssetSpec, step: Step[Any], session: Session):
        self._context, self._asset, self._step, self._session = context, spec.key, step, session
        self._reporter = _Reporter(context, spec)
        self._finished: dict[str, StepReport] = {}
        self._unfinished = DatasetReport(session.dataset.name, session.dataset.item_noun)
        # Pictures are drawn once the workers are free, so the last few partitions wait for theirs.
        self._awaiting_picture: deque[str] = deque()

    def run(self) -> Iterator[Any]:
        if not self._context.selected_asset_keys:
            built = set(recorded_partitions(self._session.dataset.layout, self._step.name))
            yield from self._check(
                self._inspect(sorted(built.intersection(self._session.partitions))), self._standing()
            )
            return
        try:
            yield from self._build()
            # The first in line get the pictures.
            inspections = self._inspect(list(dict.fromkeys([*self._awaiting_picture, *self._finished])))
        except Exception:
            yield from map(self._event, self._awaiting_picture)
            raise
        for partition in self._awaiting_picture:
            yield self._event(partition, inspections[partition])
        yield from self._check(inspections, self._standing() if self._session.options.items else self._finished)
        self._require_finished()
        yield from internals.output_without_events(self._context)

    def _build(self) -> Iterator[dg.AssetMaterialization]:
        session, progress = self._session, LoggedProgress(self._context, self._session)
        if self._step.notice:
            self._context.log.warning(f"{self._step.name}: {self._step.notice}")
        reports: Any = build_step(
            session.dataset, self._step.name, session.partitions, session.workers, session.options, progress
        )
        with closing(reports):
            for report in reports:
                session.report.put(report)
                if report.pending:
                    self._unfinished.put(report)
                    continue
                self._finished[report.partition] = report
                if not (report.built or report.current):
                    yield self._event(report.partition)
                    continue
                self._awaiting_picture.append(report.partition)
                if len(self._awaiting_picture) > _PICTURES_PER_RUN:
                    yield self._event(self._awaiting_picture.popleft())

    def _inspect(self, partitions: Sequence[str]) -> dict[str, Inspection]:
        session = self._session
        return inspect_step(session.dataset, self._step.name, partitions, session.workers, len(self._awaiting_picture))

    def _standing(self) -> dict[str, StepReport]:
        """Whole partitions as they are now, for a run that built none of their items, or only some."""
        plan = plan_dataset(self._session.dataset, Options(), self._session.partitions, [self._step.name])
        return {partition: reports[self._step.name] for partition, reports in plan.partitions.items()}

    def _event(self, partition: str, inspection: Inspection | None = None) -> dg.AssetMaterialization:
        report, items = self._finished[partition], self._session.options.items
        metadata: Metadata = {"notice": self._step.notice} if self._step.notice else {}
        if inspection is not None:
            metadata |= picture_metadata(inspection.picture, inspection.picture_problem)
        if items:
            metadata["chosen items"] = printable(", ".join(sorted(items)))
        metadata |= step_metadata(report, self._session.dataset.item_noun)
        return self._reporter.event(partition, report.data_version, metadata)

    def _check(self, inspections: Mapping[str, Inspection], reports: Mapping[str, StepReport]) -> Iterator[Any]:
        wanted = {check.name for check in self._context.selected_asset_check_keys}
        targets = internals.check_targets(self._context.instance, self._asset, list(map(key_of, inspections)))
        failures: dict[str, list[str]] = {}
        for partition, inspection in inspections.items():
            verdicts = reject_verdict(self._session.dataset, reports[partition]), *inspection_verdicts(inspection)
            for verdict in (each for each in verdicts if each.check in wanted):
                if verdict.problem and verdict.check != FEW_REJECTS:
                    failures.setdefault(verdict.check, []).append(verdict.problem)
                yield dg.AssetCheckEvaluation(
                    asset_key=self._asset,
                    check_name=verdict.check,
                    passed=verdict.problem is None,
                    metadata=verdict.shown(),
                    target_materialization_data=targets.get(key_of(partition)),
                    partition=key_of(partition),
                )
        yield from internals.check_outputs(self._context)
        self._session.report.warnings += [
            f"{self._step.name}: the check {check} fails in {len(problems):,} of {len(inspections):,} partitions, "
            f"as on {problems[0]}"
            for check, problems in failures.items()
        ]

    def _require_finished(self) -> None:
        if self._session.is_command_line:  # Where `--steps` may leave items waiting on purpose.
            require_no_obstacles(self._unfinished)
            return
        if obstacles := self._unfinished.obstacles:
            raise UsageError("\n".join([*obstacles, "In the Launchpad, these flags are `replace` and `adopt`."]))
        if left := self._unfinished.steps.get(self._step.name):
            raise UsageError(
                f"{left.pending:,} {self._unfinished.item_noun} wait for an earlier step, as in "
                f"{min(self._unfinished.partitions)}; materialize the assets before {self._step.name} too"
            )
        if (items := self._session.options.items) and not any(
            each.built + each.current + each.filtered + each.rejected for each in self._finished.values()
        ):
            self._context.log.warning(f"No chosen item, such as {min(items)!r}, reaches this step in these partitions.")
