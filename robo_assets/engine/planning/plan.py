"""What a build would do and why. It only stats, takes no lock, and writes nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import NotFetched, UsageError, environment_errors, first_few
from robo_assets.engine.planning.counting import count_step
from robo_assets.engine.planning.links import LinkForecast
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.origin import is_same_dataset
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.refusals import refusals
from robo_assets.engine.planning.reports import DatasetReport, StepReport
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.ledger import no_collections, recorded_steps
from robo_assets.engine.step import Step


def plan_dataset(
    dataset: AnyDataset, options: Options, partitions: Sequence[str] | None = None, steps: Sequence[str] | None = None
) -> DatasetReport:
    return make_plan(Planner(dataset), options, partitions, steps)


@environment_errors()
def make_plan(
    planner: Planner, options: Options, partitions: Sequence[str] | None = None, steps: Sequence[str] | None = None
) -> DatasetReport:
    """Covers the partitions in `raw` and those that only the ledger still knows, or just the ones given."""
    dataset = planner.dataset
    recorded_steps(dataset.layout)
    dataset.layout.require_reachable()
    if list(steps or ()) == [SPLITS_STEP]:
        planner.do_without_lost_raw()
    known = planner.partitions()
    if planner.has_raw:
        is_same_dataset(planner, options, may_replace=partitions is None)
    unknown = set(partitions or ()).difference(known)
    if unknown:
        raise UsageError(f"{dataset.name} has no partition {min(unknown)!r}; it has {first_few(known)}")
    report = DatasetReport(
        dataset.name, dataset.item_noun, {key: {} for key in (known if partitions is None else partitions)}
    )
    running = {step.name: step for step in planner.steps if steps is None or step.name in steps}
    unknown_recipes = [planner.problems[name] for name, step in running.items() if planner.recipes(step) is None]
    report.problems = [str(problem) for problem in unknown_recipes if not isinstance(problem, NotFetched)]
    links = {}
    for name, step in running.items():
        recipes = planner.recipes(step)
        if recipes and step.shares_files and not options.force:
            links[name] = LinkForecast(dataset, step, recipes)
    for partition in report.partitions if running else ():
        report.partitions[partition] = _forecast(planner, partition, running, options, links)
    report.warnings = list(dataset.warnings() if planner.has_raw else ())
    report.renumbering_advice = dataset.splitter().renumbering_advice()
    vanished = (key for key in known if key not in planner.listed)
    report.refusals = refusals(planner, list({*(report.partitions if running else ()), *vanished}), options)
    report.warnings += [f"{step.name}: {step.notice}" for step in planner.steps if step.notice]
    report.warnings += [str(problem) for problem in unknown_recipes if isinstance(problem, NotFetched)]
    return report


@no_collections()
def _forecast(
    planner: Planner,
    partition: str,
    running: Mapping[str, Step[Any]],
    options: Options,
    links: Mapping[str, LinkForecast],
) -> dict[str, StepReport]:
    settled = planner.settled(partition) if options == Options(replace=options.replace) else None
    if settled:
        return {report.step: report for report in settled.reports() if report.step in running}
    survey = planner.survey(planner.ledgers(partition), options, list(running))
    planner.remember(survey)
    reports = {}
    for name, step in running.items():
        can_estimate = isinstance(planner.problems.get(name), NotFetched | None)
        reports[name] = count_step(survey, step, options, can_estimate, links.get(name))
    first = reports.get(planner.steps[0].name)
    if first and not survey.findings.stamps[0]:
        first.changes = first.changes or int(not first.pending)  # Even one with no items gets its ledger.
    return reports


@environment_errors()
def all_partitions(dataset: AnyDataset) -> list[str]:
    return Planner(dataset).partitions()
