"""Asset checks: a step's own, and those that every kind gets. None blocks a later step or changes an exit status.

A check has one result for the whole asset, made of each partition's latest finding, so a pass hides no failure.
"""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import dagster as dg
import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import CheckFailed, counted
from robo_assets.engine.files import printable
from robo_assets.engine.planning.reports import SplitsReport, StepReport
from robo_assets.engine.running.inspection import CheckResult
from robo_assets.engine.state.locks import Lock
from robo_assets.engine.step import Step
from robo_assets.orchestration import internals
from robo_assets.orchestration.metadata import Metadata, table
from robo_assets.orchestration.partitions import key_of, partitioned_assets, splits_key

UP_TO_DATE, FEW_REJECTS = "up_to_date", "few_rejects"
NO_EMPTY_SPLIT, NO_LEAKED_GROUP, NOTHING_LEFT_OUT = "no_empty_split", "no_leaked_group", "nothing_left_out"
_NO_WORK = "Fails while robo-assets plan finds work here, and says where and why."


class Finding(msgspec.Struct, array_like=True):
    """What one check found in one partition."""

    sampled: int
    problems: list[str]
    measurements: dict[str, float] = {}
    is_withdrawn: bool = False
    """An earlier step has put some of its files out of sight."""


def step_specs(dataset: AnyDataset, step: Step[Any]) -> list[dg.AssetCheckSpec]:
    share = dataset.settings.max_reject_share
    descriptions = {UP_TO_DATE: _NO_WORK}
    descriptions |= {FEW_REJECTS: f"At most {100 * share:g}% of each partition's {dataset.item_noun} are rejected."}
    descriptions |= {check.name: check.description for check in step.checks()}
    asset = [dataset.name, step.name]
    return [dg.AssetCheckSpec(name, asset=asset, description=text) for name, text in descriptions.items()]


def splits_specs(dataset: AnyDataset) -> list[dg.AssetCheckSpec]:
    descriptions = {
        UP_TO_DATE: _NO_WORK,
        NO_EMPTY_SPLIT: "Every split that the settings ask for has a sample.",
        NO_LEAKED_GROUP: "No group stands in two splits of the manifest.",
        NOTHING_LEFT_OUT: "The manifest lists every item that is neither filtered nor rejected.",
    }
    descriptions |= {check.name: check.description for check in dataset.splitter().checks()}
    return [dg.AssetCheckSpec(name, asset=splits_key(dataset), description=text) for name, text in descriptions.items()]


def up_to_date(dataset: AnyDataset, plan: StepReport) -> Finding:
    reasons = plan.why_pending.most_common(5) or [("to be recorded, restored or retired", plan.changes)]
    problems = [f"{counted(count, dataset.item_noun)}: {reason}" for reason, count in reasons if count]
    return Finding(1, [printable(problem) for problem in (*problems, *plan.obstacles(dataset.item_noun))])


def few_rejects(dataset: AnyDataset, report: StepReport) -> Finding:
    tried = report.built + report.current + report.rejected
    share, problems = report.rejected / max(1, tried), []
    if share > dataset.settings.max_reject_share:
        example = f"{report.rejects[0].item}: {report.rejects[0].reason}"
        problems = [f"rejected {report.rejected:,} of {counted(tried, dataset.item_noun)}, such as {example}"]
    return Finding(tried, problems, {"highest share": round(share, 4)})


def inspected(check: CheckResult) -> Finding:
    measurements = {name: float(value) for name, value in check.measurements.items()}
    return Finding(check.checked, list(map(printable, check.failures[:5])), measurements)


class Findings:
    """One check's latest finding in each partition of an asset, by key. They are kept in Dagster's database."""

    def __init__(self, instance: dg.DagsterInstance, dataset: AnyDataset, asset: dg.AssetKey, check: str) -> None:
        self._instance, self._dataset, self._check = instance, dataset, check
        self._name = f"robo_assets/findings/{asset.to_user_string()}/{check}"

    def read(self) -> dict[str, Finding]:
        return msgspec.json.decode(internals.recall(self._instance, self._name) or "{}", type=dict[str, Finding])

    def update(self, news: Mapping[str, Finding]) -> dict[str, Finding]:
        """Stores those of some partitions, and returns all."""
        locks = self._dataset.layout.locks
        # The runs of a backfill end at the same time. No folder is made, since its disk may be away.
        with Lock(locks / "@findings") if os.access(locks, os.W_OK) else nullcontext():
            found = self.read() | {key_of(partition): finding for partition, finding in news.items()}
            internals.remember(self._instance, self._name, msgspec.json.encode(found).decode())
        return found

    def sum_up(self, found: Mapping[str, Finding]) -> dg.AssetCheckResult:
        sampled = sum(each.sampled for each in found.values())
        metadata: Metadata = {"partitions": len(found)} | ({} if self._check == UP_TO_DATE else {"sampled": sampled})
        for finding in found.values():
            metadata |= {name: max(value, metadata.get(name, value)) for name, value in finding.measurements.items()}
        if not (rows := [(key, problem) for key in sorted(found) for problem in found[key].problems]):
            return result(self._check, None if sampled else "nothing is built, so nothing was checked", metadata)
        problem = f"{len(dict(rows)):,} of {counted(len(found), 'partitions')}, such as {rows[0][0]}: {rows[0][1]}"
        metadata |= _remedy(self._dataset) if self._check == UP_TO_DATE else {}
        return result(self._check, problem, table("failures", ["partition", "problem"], rows) | metadata)


def _remedy(dataset: AnyDataset) -> Metadata:
    return {"rebuild just these": dg.MetadataValue.url(f"/guess/{dataset.name}_backfill/playground")}


def result(check: str, problem: str | None, metadata: Metadata) -> dg.AssetCheckResult:
    shown = {"problem": printable(problem), **metadata} if problem else metadata
    severity = dg.AssetCheckSeverity["WARN" if check == UP_TO_DATE else "ERROR"]
    return dg.AssetCheckResult(passed=not problem, check_name=check, metadata=shown, severity=severity)


def splits_up_to_date(
    instance: dg.DagsterInstance, dataset: AnyDataset, is_current: bool
) -> tuple[dg.AssetCheckResult, bool]:
    """The result, and whether it is news."""
    steps = {asset: Findings(instance, dataset, asset, UP_TO_DATE).read() for asset in partitioned_assets(dataset)[1:]}
    stale = [asset.path[-1] for asset, found in steps.items() if any(each.problems for each in found.values())]
    problem = f"there is work to do in {', '.join(stale)}" if stale else ""
    if not (problem or is_current):
        problem = "the manifest is missing, or older than the settings or what is built"
    name = f"robo_assets/findings/{dataset.name}/splits"
    if is_news := internals.recall(instance, name) != problem:
        internals.remember(instance, name, problem)
    return result(UP_TO_DATE, problem, _remedy(dataset) if problem else {}), is_news


def of_splits(check: str, dataset: AnyDataset, report: SplitsReport) -> dg.AssetCheckResult:
    if check == NO_EMPTY_SPLIT:
        # A report's warnings begin with one for each empty split.
        return result(check, "; ".join(report.warnings()[: len(report.empty)]), dict(report.sizes))
    if check == NOTHING_LEFT_OUT:
        count, rows = sum(report.left_out.values()), list(report.left_out.items())
        reasons = table("left out", ["reason and remedy", dataset.item_noun], rows) if rows else {}
        return result(check, f"{dataset.item_noun} that the manifest leaves out: {count:,}" if rows else None, reasons)
    if own := next((each for each in dataset.splitter().checks() if each.name == check), None):
        try:
            own.run()
        except (CheckFailed, FileNotFoundError) as error:
            return result(check, str(error), {})
        return result(check, None if any(report.sizes.values()) else "the manifest is empty", {})
    from robo_assets.engine.state.manifest import leaked_groups  # Imports pyarrow.

    if not (groups := leaked_groups(dataset.layout)):
        return result(check, None if any(report.sizes.values()) else "the manifest is empty", {"leaked groups": 0})
    metadata = {"leaked groups": len(groups), **table("groups", ["group"], [(group,) for group in groups])}
    return result(check, f"{len(groups):,} groups stand in two splits, such as {groups[0]}", metadata)
