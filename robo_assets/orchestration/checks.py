"""Asset checks: a step's own, and those that every kind gets. None blocks a later step or changes an exit status.

A check has one result for the whole asset, made of each partition's latest finding, so a pass hides no failure.
"""

from collections.abc import Mapping
from typing import Any

import dagster as dg
import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.files import printable
from robo_assets.engine.planning.reports import SplitsReport, StepReport
from robo_assets.engine.running.inspection import CheckResult
from robo_assets.engine.state.locks import Lock
from robo_assets.engine.step import Step
from robo_assets.orchestration import internals
from robo_assets.orchestration.metadata import Metadata, table
from robo_assets.orchestration.partitions import key_of, splits_key

FEW_REJECTS = "few_rejects"
NO_EMPTY_SPLIT, NO_LEAKED_GROUP, NOTHING_LEFT_OUT = "no_empty_split", "no_leaked_group", "nothing_left_out"


class Finding(msgspec.Struct, array_like=True):
    """What one check found in one partition."""

    sampled: int
    problems: list[str]
    measurements: dict[str, float] = {}


def step_specs(dataset: AnyDataset, step: Step[Any]) -> list[dg.AssetCheckSpec]:
    share = dataset.settings.max_reject_share
    descriptions = {FEW_REJECTS: f"At most {100 * share:g}% of each partition's {dataset.item_noun} are rejected."}
    descriptions |= {check.name: check.description for check in step.checks()}
    asset = [dataset.name, step.name]
    return [dg.AssetCheckSpec(name, asset=asset, description=text) for name, text in descriptions.items()]


def splits_specs(dataset: AnyDataset) -> list[dg.AssetCheckSpec]:
    descriptions = {
        NO_EMPTY_SPLIT: "Every split that the settings ask for has a sample.",
        NO_LEAKED_GROUP: "No group stands in two splits of the manifest.",
        NOTHING_LEFT_OUT: "The manifest lists every item that is neither filtered nor rejected.",
    }
    return [dg.AssetCheckSpec(name, asset=splits_key(dataset), description=text) for name, text in descriptions.items()]


def few_rejects(dataset: AnyDataset, report: StepReport) -> Finding:
    tried = report.built + report.current + report.rejected
    share, problems = report.rejected / max(1, tried), []
    if share > dataset.settings.max_reject_share:
        example = f"{report.rejects[0].item}: {report.rejects[0].reason}"
        problems = [f"{report.rejected:,} of {tried:,} {dataset.item_noun} are rejected, such as {example}"]
    return Finding(tried, problems, {"highest share": round(share, 4)})


def inspected(check: CheckResult) -> Finding:
    measurements = {name: float(value) for name, value in check.measurements.items()}
    return Finding(check.checked, list(map(printable, check.failures[:5])), measurements)


def sum_up(
    instance: dg.DagsterInstance, dataset: AnyDataset, check: dg.AssetCheckKey, news: Mapping[str, Finding]
) -> dg.AssetCheckResult:
    """Stores the findings of some partitions, and returns the result over all."""
    memory = f"robo_assets/findings/{check.to_user_string()}"
    with Lock(dataset.layout.locks / "@findings"):  # The runs of a backfill end at the same time.
        found = msgspec.json.decode(internals.recall(instance, memory) or "{}", type=dict[str, Finding])
        found |= {key_of(partition): finding for partition, finding in news.items()}
        internals.remember(instance, memory, msgspec.json.encode(found).decode())
    metadata: Metadata = {"partitions": len(found), "sampled": sum(each.sampled for each in found.values())}
    for finding in found.values():
        metadata |= {name: max(value, metadata.get(name, value)) for name, value in finding.measurements.items()}
    if rows := [(key, problem) for key in sorted(found) for problem in found[key].problems]:
        problem = f"{len(dict(rows)):,} of {len(found):,} partitions, such as {rows[0][0]}: {rows[0][1]}"
        return result(check.name, problem, table("failures", ["partition", "problem"], rows) | metadata)
    return result(check.name, None if metadata["sampled"] else "nothing is built, so nothing was checked", metadata)


def result(check: str, problem: str | None, metadata: Metadata) -> dg.AssetCheckResult:
    shown = {"problem": printable(problem), **metadata} if problem else metadata
    return dg.AssetCheckResult(passed=not problem, check_name=check, metadata=shown)


def of_splits(check: str, dataset: AnyDataset, report: SplitsReport) -> dg.AssetCheckResult:
    if check == NO_EMPTY_SPLIT:
        # A report's warnings begin with one for each empty split.
        return result(check, "; ".join(report.warnings()[: len(report.empty)]), dict(report.sizes))
    if check == NOTHING_LEFT_OUT:
        count, rows = sum(report.left_out.values()), list(report.left_out.items())
        reasons = table("left out", ["reason and remedy", dataset.item_noun], rows) if rows else {}
        return result(check, f"{dataset.item_noun} that the manifest leaves out: {count:,}" if rows else None, reasons)
    from robo_assets.engine.state.manifest import leaked_groups  # Imports pyarrow.

    if not (groups := leaked_groups(dataset.layout)):
        return result(check, None if any(report.sizes.values()) else "the manifest is empty", {"leaked groups": 0})
    metadata = {"leaked groups": len(groups), **table("groups", ["group"], [(group,) for group in groups])}
    return result(check, f"{len(groups):,} groups stand in two splits, such as {groups[0]}", metadata)
