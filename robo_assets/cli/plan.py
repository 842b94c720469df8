"""`plan`."""

from dataclasses import replace

from robo_assets.cli import arguments, forecasts, summary, terminal
from robo_assets.engine.planning.last_splits import splits_are_current
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import make_plan
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.pages.card.units import byte_size
from robo_assets.project.selection import Selection

_HEADINGS = {"pending": "to build", "current": "current", "filtered": "filtered", "rejected": "rejected"}
_RARER_HEADINGS = {"linked": "to link", "held": "raw gone", "restored": "to restore", "retired": "to set aside"}


def plan(
    where: arguments.Where,
    scope: arguments.Scope,
    names: arguments.Names = None,
) -> int:
    """Say what a build would do and why. Writes nothing."""
    project = where.project(names)
    options, plans = scope.options, []
    for each in scope.select(project):
        planner = Planner(each.dataset)
        plans.append(make_plan(planner, each.narrowed(options), each.partitions, each.steps))
        _print_plan(planner, each, plans[-1], options)
    for warning in forecasts.cost_warnings(project, plans):
        terminal.warn(warning, terminal.out)
    return summary.exit_status(plans)


def _print_plan(planner: Planner, selection: Selection, report: DatasetReport, options: Options) -> None:
    dataset, steps, busy = selection.dataset, list(report.steps.values()), report.partitions_with_work()
    summary.print_heading(dataset)
    is_pending = any(step.pending for step in steps)
    steps = [replace(step, pending=step.pending - step.linked) for step in steps]
    rarer = {key: heading for key, heading in _RARER_HEADINGS.items() if any(getattr(step, key) for step in steps)}
    headings = _HEADINGS | rarer
    rows = [
        [step.step, *(f"{getattr(step, key):,}" for key in headings), byte_size(step.estimated_bytes)] for step in steps
    ]
    if rows:
        terminal.table(["step", *headings.values(), "disk needed"], rows, alarming="rejected")
    for step in steps:
        summary.print_reasons(step.step, step.why_pending, report.item_noun)
    summary.print_left_out(report)
    writes_splits = selection.has_splits and (options.force or is_pending or busy or not splits_are_current(planner))
    if busy:
        terminal.say(f"  work in {len(busy):,} of {len(report.partitions):,} partitions, starting with {busy[0]}")
    if writes_splits:
        terminal.say("  the splits and the manifest would be written")
    elif not busy and not is_pending:
        terminal.say("  nothing to do")
    needed = forecasts.needed_bytes(report)
    if needed:
        free = forecasts.free_bytes(dataset.layout.out)
        terminal.say(f"  disk needed: about {byte_size(needed)}, of {byte_size(free)} free")
    stops = [f"a build would stop: {each}" for each in (*report.problems, *report.obstacles)]
    summary.print_warnings([*report.all_warnings, *stops])
