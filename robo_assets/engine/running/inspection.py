"""Runs a step's checks on a sample of what is published, and draws its previews. Both happen in workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, CheckFailed, environment_errors
from robo_assets.engine.split_rule import position
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.packs import unpacked
from robo_assets.engine.step import Built, Item, Picture, Step
from robo_assets.engine.workers.calls import Call, Crashed, Shipment
from robo_assets.engine.workers.manager import Workers

# One item in each partition, and one more for every so many, keeps checks at a few percent of a build.
_ITEMS_PER_SAMPLE = 100


@dataclass
class CheckResult:
    name: str
    checked: int = 0
    failures: list[str] = field(default_factory=list)
    measurements: dict[str, float] = field(default_factory=dict)


@dataclass
class Inspection:
    checks: dict[str, CheckResult]
    picture: Picture | None = None
    picture_problem: str | None = None


@environment_errors()
def inspect_step(
    dataset: AnyDataset, step_name: str, partitions: Sequence[str], workers: Workers, pictures: int = 0
) -> dict[str, Inspection]:
    """By partition. The first `pictures` partitions that have a built item get a picture."""
    step = next(step for step in dataset.steps() if step.name == step_name)
    found = {key: Inspection({check.name: CheckResult(check.name) for check in step.checks()}) for key in partitions}
    owners: dict[Call, Inspection] = {}

    def calls() -> Iterator[Call]:
        shipment, wanted = Shipment.of(step, prepare=False), pictures
        for partition, inspection in found.items():
            sample = _sample(Ledger(dataset.layout, step_name, partition))
            work: list[tuple[Any, Any]] = [
                (_check, (built, built is sample[0])) for built in sample if inspection.checks
            ]
            item = _listed_item(dataset, partition, sample[0].id) if sample and wanted else None
            if item:
                work.append((_draw, (item, sample[0])))
                wanted -= 1
            for function, argument in work:
                call = Call(function, shipment, argument, f"{step_name}, inspecting {partition}", step.timeout_seconds)
                owners[call] = inspection
                yield call

    for call, result in workers.run_all(calls()):
        _absorb(owners.pop(call), call, result)
    return found


def _sample(ledger: Ledger) -> list[Built]:
    items = sorted(
        (key for key, entry in ledger.entries.items() if entry.outcome == "built"), key=lambda key: position(0, key)
    )
    return list(filter(None, map(ledger.built, items[: 1 + len(items) // _ITEMS_PER_SAMPLE])))


def _listed_item(dataset: AnyDataset, partition: str, key: str) -> Item[Any] | None:
    try:
        items = dataset.items(partition) if partition in dataset.partitions() else ()
    except BadInput:
        return None
    return next((item for item in items if item.id == key and not item.absent), None)


def _absorb(inspection: Inspection, call: Call, result: Any) -> None:
    """A check or picture that breaks is reported where it would have stood. It never fails a build."""
    problem = result.how if isinstance(result, Crashed) else str(result) if isinstance(result, Exception) else None
    if call.function is _draw:
        inspection.picture, inspection.picture_problem = (None, problem) if problem else (result, None)
        return
    verdicts: dict[str, Any] = dict.fromkeys(inspection.checks, problem) if problem else result
    for name, verdict in verdicts.items():
        check = inspection.checks[name]
        check.checked += 1
        if isinstance(verdict, str):
            check.failures.append(f"{call.argument[0].id}: {verdict}")
            continue
        for measure, value in verdict.items():
            check.measurements[measure] = max(value, check.measurements.get(measure, value))


def _check(step: Step[Any], subject: tuple[Built, bool]) -> dict[str, Any]:
    """For each check, its measurements or what is wrong."""
    built, is_first = subject
    verdicts: dict[str, Any] = {}
    with unpacked(built) as files:
        for check in (check for check in step.checks() if is_first or not check.is_slow):
            try:
                verdicts[check.name] = dict(check.run(files) or {})
            except (CheckFailed, BadInput, FileNotFoundError) as error:
                verdicts[check.name] = str(error).replace(str(files.out), str(built.out))
    return verdicts


def _draw(step: Step[Any], subject: tuple[Item[Any], Built]) -> Picture | None:
    item, built = subject
    with unpacked(built) as files:
        return step.preview(item, files)
