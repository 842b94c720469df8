"""Asset checks: a step's own, and those that every kind gets. None blocks a later step or changes an exit status."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.files import printable
from robo_assets.engine.planning.reports import SplitsReport, StepReport
from robo_assets.engine.running.inspection import Inspection
from robo_assets.engine.step import Step
from robo_assets.orchestration.metadata import Metadata, table
from robo_assets.orchestration.session import Site
from robo_assets.orchestration.specs import splits_key

FEW_REJECTS = "few_rejects"
NO_EMPTY_SPLIT = "no_empty_split"
NO_LEAKED_GROUP = "no_leaked_group"


@dataclass(frozen=True)
class CheckOutcome:
    check: str
    metadata: Metadata
    problem: str | None = None
    """None if it passed."""

    def shown(self) -> Metadata:
        return {"problem": printable(self.problem), **self.metadata} if self.problem else self.metadata


def step_check_specs(site: Site, step: Step[Any]) -> list[dg.AssetCheckSpec]:
    dataset, share = site.dataset, site.dataset.settings.max_reject_share
    descriptions = {FEW_REJECTS: f"At most {100 * share:g}% of a partition's {dataset.item_noun} are rejected."}
    descriptions |= {check.name: check.description for check in step.checks()}
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return [
            dg.AssetCheckSpec(
                name, asset=[dataset.name, step.name], description=text, partitions_def=site.partitions_def
            )
            for name, text in descriptions.items()
        ]


def splits_check_specs(dataset: AnyDataset) -> list[dg.AssetCheckSpec]:
    descriptions = {
        NO_EMPTY_SPLIT: "Every split that the settings ask for has a sample.",
        NO_LEAKED_GROUP: "No group stands in two splits of the manifest.",
    }
    return [dg.AssetCheckSpec(name, asset=splits_key(dataset), description=text) for name, text in descriptions.items()]


def reject_verdict(dataset: AnyDataset, report: StepReport) -> CheckOutcome:
    tried = report.built + report.current + report.rejected
    share = report.rejected / max(1, tried)
    problem = (
        f"{report.rejected:,} of {tried:,} {dataset.item_noun} are rejected, such as "
        f"{report.rejects[0].item}: {report.rejects[0].reason}"
        if share > dataset.settings.max_reject_share
        else None
    )
    return CheckOutcome(FEW_REJECTS, {"rejected": report.rejected, "share": round(share, 4)}, problem)


def inspection_verdicts(inspection: Inspection) -> Iterator[CheckOutcome]:
    for result in inspection.checks.values():
        metadata: Metadata = {"sampled": result.checked}
        metadata |= {name: float(value) for name, value in result.measurements.items()}
        if len(result.failures) > 1:
            metadata |= table("failures", ["failure"], [(failure,) for failure in result.failures])
        yield CheckOutcome(result.name, metadata, next(iter(result.failures), None))


def empty_split_verdict(report: SplitsReport) -> CheckOutcome:
    # A report's warnings begin with one for each empty split.
    return CheckOutcome(NO_EMPTY_SPLIT, dict(report.sizes), "; ".join(report.warnings()[: len(report.empty)]) or None)


def leak_verdict(dataset: AnyDataset) -> CheckOutcome:
    from robo_assets.engine.state.manifest import leaked_groups  # Imports pyarrow.

    if not (groups := leaked_groups(dataset.layout)):
        return CheckOutcome(NO_LEAKED_GROUP, {"leaked groups": 0})
    metadata = {"leaked groups": len(groups), **table("groups", ["group"], [(group,) for group in groups])}
    return CheckOutcome(NO_LEAKED_GROUP, metadata, f"{len(groups):,} groups stand in two splits, such as {groups[0]}")
