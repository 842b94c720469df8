"""Asset checks: a step's own, and those that every kind gets. None blocks a later step.

A check has one result for the whole asset, made of each partition's latest finding, so a pass hides no failure.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import dagster as dg
import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import CheckFailed, counted, first_few
from robo_assets.engine.files import printable
from robo_assets.engine.planning.last_splits import changes_since_splits, last_splits
from robo_assets.engine.planning.reports import SplitsReport, StepReport
from robo_assets.engine.remote.mirror import with_urls
from robo_assets.engine.running.inspection import CheckResult
from robo_assets.engine.splitter import SPLITS_PARTITION
from robo_assets.engine.state.ledger import stamp_of
from robo_assets.engine.state.locks import Lock
from robo_assets.engine.step import Step
from robo_assets.orchestration import internals
from robo_assets.orchestration.metadata import Metadata, table
from robo_assets.orchestration.partitions import key_of, partition_of, partitioned_assets, splits_key

UP_TO_DATE, FEW_REJECTS = "up_to_date", "few_rejects"
NO_EMPTY_SPLIT, NO_LEAKED_GROUP, NOTHING_LEFT_OUT = "no_empty_split", "no_leaked_group", "nothing_left_out"
_NO_WORK = "Fails while robo-assets plan finds work here, and says where and why."
_NOT_BUILT = "not built yet"
NO_MANIFEST = "there is no manifest"


class Finding(msgspec.Struct, array_like=True):
    """What one check found in one partition."""

    sampled: int
    problems: list[str]
    measurements: dict[str, float] = {}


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
    reasons = plan.why_pending.most_common(5) or [("to be recorded, brought back or set aside", plan.changes)]
    problems = [
        f"{counted(count, dataset.item_noun)}: {_NOT_BUILT if reason == 'new' else reason}"
        for reason, count in reasons
        if count
    ]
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


class CheckFindings:
    """One check's latest finding in each partition of an asset, by key. They are kept in Dagster's database."""

    def __init__(self, instance: dg.DagsterInstance, dataset: AnyDataset, asset: dg.AssetKey, check: str) -> None:
        self._instance, self._dataset, self._asset, self._check = instance, dataset, asset, check
        self._name = f"robo_assets/findings/{asset.to_user_string()}/{check}"

    def read(self) -> dict[str, Finding]:
        return msgspec.json.decode(internals.recall(self._instance, self._name) or "{}", type=dict[str, Finding])

    def update(self, news: Mapping[str, Finding]) -> dict[str, Finding]:
        """Stores those of some partitions, and returns all."""
        with self._changing() as found:
            found |= {key_of(partition): finding for partition, finding in news.items()}
        return found

    def update_among(self, news: Mapping[str, Finding], partitions: Collection[str]) -> dict[str, Finding]:
        """For `up_to_date`, which answers for all `partitions` and no others, those that no run has touched too."""
        keys, step = set(map(key_of, partitions)), self._asset.path[-1]
        with self._changing() as found:
            found |= {key_of(partition): finding for partition, finding in news.items()}
            for key in found.keys() - keys:
                del found[key]
            for key in keys - found.keys():
                if not stamp_of(self._dataset.layout.ledger(step, partition_of(key))):
                    found[key] = Finding(1, [_NOT_BUILT])
        return found

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Finding]]:
        locks = self._dataset.layout.locks
        # The runs of a backfill end at the same time. No folder is made, since its disk may be away.
        with Lock(locks / "@findings") if os.access(locks, os.W_OK) else nullcontext():
            found = self.read()
            yield found
            internals.remember(self._instance, self._name, msgspec.json.encode(found).decode())

    def sum_up(self, found: Mapping[str, Finding]) -> dg.AssetCheckResult:
        sampled = sum(each.sampled for each in found.values())
        metadata: Metadata = {"partitions": len(found)} | ({} if self._check == UP_TO_DATE else {"sampled": sampled})
        for finding in found.values():
            metadata |= {name: max(value, metadata.get(name, value)) for name, value in finding.measurements.items()}
        rows = [(key, problem) for key in sorted(found) for problem in found[key].problems]
        if not rows:
            return result(self._check, None if sampled else "nothing is built, so nothing was checked", metadata)
        problem = f"{len(dict(rows)):,} of {counted(len(found), 'partitions')}, such as {rows[0][0]}: {rows[0][1]}"
        metadata |= _remedy(self._dataset) if self._check == UP_TO_DATE else {}
        return result(self._check, problem, table("failures", ["partition", "problem"], rows) | metadata)


def _remedy(dataset: AnyDataset) -> Metadata:
    metadata: Metadata = {"rebuild just these": dg.MetadataValue.url(f"/guess/{dataset.name}_backfill/playground")}
    changes = changes_since_splits(dataset)
    if changes:
        metadata["since the last splits"] = printable("; ".join(changes))
    return metadata


def result(check: str, problem: str | None, metadata: Metadata) -> dg.AssetCheckResult:
    shown = {"problem": printable(with_urls(problem)), **metadata} if problem else metadata
    severity = dg.AssetCheckSeverity["WARN" if check == UP_TO_DATE else "ERROR"]
    return dg.AssetCheckResult(passed=not problem, check_name=check, metadata=shown, severity=severity)


def no_plan(cause: str) -> dg.AssetCheckResult:
    """Red, where being stale is only yellow."""
    metadata = {"problem": printable(f"no plan can be made: {cause}")}
    return dg.AssetCheckResult(passed=False, check_name=UP_TO_DATE, metadata=metadata)


def latest_evaluations(
    instance: dg.DagsterInstance, checks: Sequence[dg.AssetCheckKey]
) -> dict[dg.AssetCheckKey, dg.AssetCheckEvaluation]:
    """In their order, and without those that the last run which was to execute them has not."""
    records = instance.event_log_storage.get_latest_asset_check_execution_by_key(checks)
    ended = (records[key] for key in checks if key in records and records[key].status.value != "PLANNED")
    return {record.key: record.evaluation for record in ended if record.evaluation}


def splits_up_to_date(instance: dg.DagsterInstance, dataset: AnyDataset, is_current: bool) -> dg.AssetCheckResult:
    last, awaited = last_splits(dataset), []
    for asset in partitioned_assets(dataset)[1:]:
        if any(finding.problems for finding in CheckFindings(instance, dataset, asset, UP_TO_DATE).read().values()):
            awaited.append(asset.path[-1])
    if awaited:
        problem = f"waiting for {', '.join(awaited)}" + ("" if last else f"; until then {NO_MANIFEST}")
    elif last is None:
        problem = NO_MANIFEST
    elif not is_current:
        problem = "; ".join(changes_since_splits(dataset)) or "the manifest is older than what is built, or damaged"
    elif last.unbuilt_partitions:
        problem = f"waiting for {first_few(last.unbuilt_partitions)} to be built"
    else:
        return result(UP_TO_DATE, None, {})
    return result(UP_TO_DATE, problem, _remedy(dataset))


def nothing_left_out(dataset: AnyDataset, report: SplitsReport | None) -> dg.AssetCheckResult:
    if report is None:
        return result(NOTHING_LEFT_OUT, NO_MANIFEST, {})
    amounts, metadata = [], Metadata()
    unbuilt = report.unbuilt_partitions
    if unbuilt:
        amounts.append(f"{counted(len(unbuilt), 'partitions')} {_NOT_BUILT} ({first_few(unbuilt)})")
        metadata |= table(_NOT_BUILT, ["partition"], [(partition,) for partition in unbuilt])
    if report.left_out:
        amounts.append(counted(sum(report.left_out.values()), dataset.item_noun))
        metadata |= table("left out", ["reason and remedy", dataset.item_noun], list(report.left_out.items()))
    return result(NOTHING_LEFT_OUT, f"the manifest leaves out {' and '.join(amounts)}" if amounts else None, metadata)


def failed_checks(
    instance: dg.DagsterInstance, dataset: AnyDataset, assets: Sequence[dg.AssetKey], partitions: Collection[str]
) -> list[str]:
    """Those that found files unfit for their trainer, in this run or in an earlier one whose files still stand."""
    own = {step.name: [check.name for check in step.checks()] for step in dataset.steps()}
    keys, messages = set(map(key_of, partitions)), []
    for asset in assets:
        name = asset.path[-1]
        if asset == splits_key(dataset):
            for check in (NO_LEAKED_GROUP, *(each.name for each in dataset.splitter().checks())):
                for finding in CheckFindings(instance, dataset, asset, check).read().values():
                    messages += [f"{name}: the check {check} fails: {problem}" for problem in finding.problems]
        for check in own.get(name, ()):
            found = CheckFindings(instance, dataset, asset, check).read()
            problems = [found[key].problems[0] for key in sorted(keys & found.keys()) if found[key].problems]
            if problems:
                share = f"{len(problems):,} of {counted(len(keys), 'partitions')}"
                messages.append(f"{name}: the check {check} fails in {share}, as on {problems[0]}")
    return messages


def of_splits(
    instance: dg.DagsterInstance, check: str, dataset: AnyDataset, report: SplitsReport
) -> dg.AssetCheckResult:
    if check == NO_EMPTY_SPLIT:
        # A report's warnings begin with one for each empty split.
        return result(check, "; ".join(report.warnings()[: len(report.empty)]), dict(report.sizes))
    if check == NOTHING_LEFT_OUT:
        return nothing_left_out(dataset, report)
    problem, metadata = _leaks(dataset) if check == NO_LEAKED_GROUP else (_own_check(dataset, check), {})
    has_samples = any(report.sizes.values())
    finding = Finding(1, [printable(problem)] if problem and has_samples else [])
    CheckFindings(instance, dataset, splits_key(dataset), check).update({SPLITS_PARTITION: finding})
    return result(check, problem or (None if has_samples else "the manifest is empty"), metadata)


def _own_check(dataset: AnyDataset, name: str) -> str | None:
    try:
        next(check for check in dataset.splitter().checks() if check.name == name).run()
    except (CheckFailed, FileNotFoundError) as error:
        return str(error)
    return None


def _leaks(dataset: AnyDataset) -> tuple[str | None, Metadata]:
    from robo_assets.engine.state.manifest import leaked_groups  # Imports pyarrow.

    groups = leaked_groups(dataset.layout)
    if not groups:
        return None, {"leaked groups": 0}
    metadata = {"leaked groups": len(groups), **table("groups", ["group"], [(group,) for group in groups])}
    return f"{len(groups):,} groups stand in two splits, such as {groups[0]}", metadata
