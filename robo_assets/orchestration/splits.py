"""The body of a dataset's last asset: the manifest, the dataset card, and their checks."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from robo_assets import card
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import printable
from robo_assets.engine.planning.reports import SplitsReport
from robo_assets.engine.running.splits import build_splits, last_splits, splits_are_current
from robo_assets.orchestration import internals
from robo_assets.orchestration.checks import (
    NO_EMPTY_SPLIT,
    NO_LEAKED_GROUP,
    CheckOutcome,
    empty_split_verdict,
    leak_verdict,
)
from robo_assets.orchestration.metadata import Metadata, picture_metadata, splits_metadata
from robo_assets.orchestration.session import Session
from robo_assets.orchestration.specs import splits_key


def materialize_splits(context: dg.AssetExecutionContext, session: Session) -> Iterator[Any]:
    dataset = session.dataset
    if context.selected_asset_keys:
        report = session.report.splits = build_splits(dataset, session.options)
        yield dg.MaterializeResult(
            data_version=dg.DataVersion(report.data_version), metadata=_metadata(session, report)
        )
    elif (last := last_splits(dataset)) is not None:
        report = last
    else:
        raise UsageError(f"{dataset.name} has no manifest to check yet; materialize its splits")
    wanted = {check.name for check in context.selected_asset_check_keys}
    if NO_EMPTY_SPLIT in wanted:
        yield _result(empty_split_verdict(report))
    if NO_LEAKED_GROUP in wanted:
        verdict = leak_verdict(dataset)
        session.report.warnings += [verdict.problem] if verdict.problem else []
        yield _result(verdict)


def _metadata(session: Session, report: SplitsReport) -> Metadata:
    dataset = session.dataset
    notices = "; ".join(f"{step.name}: {step.notice}" for step in dataset.steps() if step.notice)
    return {
        **({"notice": notices} if notices else {}),
        **picture_metadata(card.split_sizes_picture(report.sizes)),
        **splits_metadata(report),
        "manifest": dg.MetadataValue.path(printable(str(dataset.layout.manifest))),
        "dataset card": dg.MetadataValue.path(printable(str(card.ensure_card(dataset, session.workers, report)))),
    }


def _result(verdict: CheckOutcome) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(passed=verdict.problem is None, check_name=verdict.check, metadata=verdict.shown())


def standing_splits(instance: dg.DagsterInstance, dataset: AnyDataset) -> SplitsReport | None:
    """The last splits, if they are current and the UI shows these very ones."""
    latest = instance.get_latest_materialization_event(splits_key(dataset))
    if latest is None or latest.asset_materialization is None or not splits_are_current(dataset):
        return None
    report, shown = last_splits(dataset), latest.asset_materialization.tags or {}
    return report if report and internals.data_version_tags(report.data_version).items() <= shown.items() else None
