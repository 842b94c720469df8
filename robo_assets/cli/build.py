"""`build`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from robo_assets.cli import arguments, forecasts, summary, terminal
from robo_assets.cli.progress import TerminalProgress
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.reports import DatasetReport, StepReport
from robo_assets.engine.running.build import preflight
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.running.warm_up import warm_listings
from robo_assets.engine.workers.crew import Workers
from robo_assets.project import Project
from robo_assets.project.selection import Selection, Share, select


def build(
    names: arguments.Names = None,
    config: arguments.Config = None,
    kind: arguments.Kind = None,
    raw: arguments.Raw = None,
    out: arguments.Out = None,
    assignments: arguments.Assignments = None,
    partitions: arguments.Partitions = None,
    steps: arguments.Steps = None,
    workers: arguments.Workers = None,
    force: arguments.Force = False,
    replace: arguments.Replace = False,
    adopt: arguments.Adopt = False,
    retire_missing: arguments.RetireMissing = False,
    shard: arguments.ShardText = None,
    as_json: arguments.Json = False,
) -> int:
    """Build what is missing or stale. The run shows in the UI."""
    share = None if shard is None else Share.parse(shard)
    # A team's own kinds and builders may print.
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        project = arguments.open_project(names, config, kind, raw, out, assignments, workers)
        selections = select(project, partitions or (), steps or (), share)
        reports = run_builds(project, selections, Options(force, replace, adopt, retire_missing), share)
        if share is not None:
            terminal.say("Once every shard has ended, the same command without --shard writes the splits.")
    if as_json:
        terminal.print_json(summary.as_json(reports))
    return summary.exit_status(reports)


class _Notes(Progress):
    def note(self, text: str) -> None:
        terminal.note(text)


def run_builds(
    project: Project, selections: Sequence[Selection], options: Options, shard: Share | None = None
) -> list[DatasetReport]:
    """Plans every dataset before it builds any, so that a mistake in the last does not show hours later."""
    with Workers(project.compute) as workers:
        for each in selections:
            warm_listings(each.dataset, each.partitions, workers, _Notes())
    plans = [preflight(each.dataset, options, each.partitions, each.steps) for each in selections]
    for warning in forecasts.cost_warnings(project, plans):
        terminal.warn(warning)
    reports = []
    for selection, plan in zip(selections, plans, strict=True):
        if selection.partitions == []:
            terminal.say(f"No partition of {plan.name} falls to this shard.")
            for step in selection.dataset.steps():
                plan.put(StepReport(step.name))  # Every shard's JSON has the same shape.
            reports.append(plan)
        else:
            reports.append(_run_build(project, selection, plan, options, throwaway=shard is not None))
            summary.print_summary(selection.dataset, reports[-1])
    return reports


def _run_build(
    project: Project, selection: Selection, plan: DatasetReport, options: Options, throwaway: bool
) -> DatasetReport:
    from robo_assets.orchestration.launch import run_build  # Dagster is slow to import.

    totals = {name: step.pending for name, step in plan.steps.items()}
    with TerminalProgress(plan.name, plan.item_noun, totals) as progress:
        report = run_build(
            project, plan, steps=selection.steps, options=options, progress=progress, throwaway=throwaway
        )
    report.warnings += [
        f"{name}: {step.pending:,} {report.item_noun} wait for an earlier step that --steps left out"
        for name, step in report.steps.items()
        if step.pending and selection.steps is not None
    ]
    return report
