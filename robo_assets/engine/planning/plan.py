"""What a build would do and why. It only stats, takes no lock, and writes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, Filtered, UsageError, environment_errors, first_few
from robo_assets.engine.files import require_text_names
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.planning.decisions import Action
from robo_assets.engine.planning.inputs import InputStates
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import Decisions, Planner
from robo_assets.engine.planning.reports import DatasetReport, StepReport
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.receipts import ABSENT
from robo_assets.engine.step import Step


@environment_errors()
def plan_dataset(
    dataset: AnyDataset, options: Options, partitions: Sequence[str] | None = None, steps: Sequence[str] | None = None
) -> DatasetReport:
    """Covers the partitions in `raw` and those that only the ledger still knows, or just the ones given."""
    planner = Planner(dataset, options, steps)
    report = DatasetReport(dataset.name, dataset.item_noun)
    known = all_partitions(planner)
    if unknown := set(partitions or ()).difference(known):
        raise UsageError(f"{dataset.name} has no partition {min(unknown)!r}; it has {first_few(known)}")
    report.partitions = {partition: {} for partition in (known if partitions is None else partitions)}
    for partition in report.partitions if planner.running else ():
        survey = planner.survey(partition)
        decided = planner.decide(survey, through=planner.running[-1])
        for step in planner.steps:
            if step.name in planner.running:
                report.put(_forecast(planner, step, survey.ledgers[step.name], decided[step.name]))
    report.problems = [str(problem) for name, problem in planner.problems.items() if name in planner.running]
    report.warnings = [*dataset.warnings(), *_held_warnings(report)]
    report.warnings += [f"{step.name}: {step.notice}" for step in planner.steps if step.notice]
    return report


def all_partitions(planner: Planner) -> list[str]:
    recorded = recorded_partitions(planner.dataset, planner.steps[0].name)
    return [*planner.listed, *(partition for partition in recorded if partition not in planner.listed)]


def _forecast(planner: Planner, step: Step[Any], ledger: Ledger, decisions: Decisions) -> StepReport:
    report = StepReport(step.name, ledger.header.partition)
    options, out = planner.options, str(planner.dataset.layout.out)
    report.changes = sum(bool(entry.claims) for entry in ledger.entries.values())
    for decision in decisions.values():
        action, entry = decision.action, ledger.entries.get(decision.id)
        if action is Action.KEEP:
            report.count_settled(decision.id, decision.outcome, decision.reason, decision.kept)
            continue
        if action is Action.HOLD:
            report.held += decision.outcome == "built"
            report.count_published(entry.receipts if entry else ())
            continue
        is_blocked = report.count_obstacles(decision, out, options.replace, options.adopt)
        report.changes += action is not Action.WAIT and not is_blocked
        report.restored += bool(decision.restored)
        report.retired += decision.outcome != "built" and entry is not None and entry.outcome == "built"
        if decision.outcome != "built" or not decision.reason:
            report.count_settled(decision.id, decision.outcome, decision.reason, [*decision.kept, *decision.restored])
            continue
        report.count_pending(decision.reason)
        if decision.item is not None and (decision.stale or not decision.parts) and step.name not in planner.problems:
            share = len(decision.stale) / len(decision.parts) if decision.parts else 1
            report.estimated_bytes += int(share * step.estimate_bytes(decision.item))
            if step.gpu:
                report.estimated_cpu_seconds += share * step.estimate_cpu_seconds(decision.item)
    return report


def _held_warnings(report: DatasetReport) -> list[str]:
    held = {key: max((each.held for each in steps.values()), default=0) for key, steps in report.partitions.items()}
    if not (partitions := [key for key, count in held.items() if count]):
        return []
    return [
        f"the raw data of {sum(held.values()):,} {report.item_noun} has vanished from {first_few(partitions)}. "
        "Their outputs stay, and stay in the manifest, until `build --retire-missing`"
    ]


@dataclass(frozen=True)
class Listing:
    """A partition's raw data in a few numbers."""

    items: int
    absent: int
    files: int
    bytes: int
    last_modified: float
    """When its newest file was written, in seconds since the epoch."""
    data_version: str
    unreadable: str | None


@environment_errors()
def list_partition(dataset: AnyDataset, partition: str) -> Listing:
    """For a partition in `dataset.partitions()`. Covers the files that the first step reads."""
    try:
        items = dataset.items(partition)
    except BadInput as error:
        return Listing(0, 0, 0, 0, 0, hash_value(str(error)), str(error))
    require_text_names((item.id for item in items), dataset.settings.raw)
    step, inputs = dataset.steps()[0], InputStates(dataset.settings.raw)
    paths: set[str] = set()
    for item in items:
        try:
            paths.update(path for part in step.describe(item, {}).values() for path in part.reads if not item.absent)
        except (BadInput, Filtered):
            continue
    states = [state for path in sorted(paths) if (state := inputs[path]).size != ABSENT]
    return Listing(
        items=len(items),
        absent=sum(item.absent for item in items),
        files=len(states),
        bytes=sum(state.size for state in states),
        last_modified=max((state.mtime_ns for state in states), default=0) / 1e9,
        data_version=hash_value([[item.id for item in items], [(at.path, at.size, at.mtime_ns) for at in states]]),
        unreadable=None,
    )
