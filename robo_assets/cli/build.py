"""`build`."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path

from robo_assets.cli import arguments, forecasts, summary, terminal
from robo_assets.cli.progress import TerminalProgress
from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.reports import DatasetReport, StepReport
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.state.saved_settings import save_settings
from robo_assets.engine.workers.manager import Workers
from robo_assets.project import Project
from robo_assets.project.selection import Selection, Share


def build(
    where: arguments.Where,
    scope: arguments.Scope,
    names: arguments.Names = None,
    workers: arguments.Workers = None,
    as_json: arguments.Json = False,
) -> int:
    """Build what is missing or stale. The run shows in the UI."""
    # A team's own kinds and builders may print.
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        project = where.project(names, workers)
        reports = build_project(project, scope)
    if as_json:
        terminal.print_json(summary.as_json(reports))
    return summary.exit_status(reports)


def build_project(project: Project, scope: arguments.Scope) -> list[DatasetReport]:
    reports = run_builds(project, scope.select(project), scope.options, scope.share)
    if scope.share is not None:
        terminal.say("Once every shard has ended, the same command without --shard writes the splits.")
    for report in reports:
        if (
            report.splits
            and not any(report.splits.sizes.values())
            and not (report.rejects or scope.partitions or scope.steps)
        ):
            raise UsageError(f"{report.name} ends with no {report.item_noun}: all are left out, for the reasons above")
    return reports


class _Notes(Progress):
    def note(self, text: str) -> None:
        terminal.note(text)


def run_builds(
    project: Project, selections: Sequence[Selection], options: Options, shard: Share | None = None
) -> list[DatasetReport]:
    """Plans every dataset before it builds any, so that a mistake in the last does not show hours later.

    One whose raw data another of them builds is planned when that is done.
    """
    reports: dict[str, DatasetReport] = {}
    with Workers(project.compute) as workers:
        while waiting := [each for each in selections if each.dataset.name not in reports]:
            unbuilt = {each.dataset.name for each in waiting}
            ready = [at for at in waiting if unbuilt.isdisjoint(each.name for each in project.upstream(at.dataset))]
            if not ready:
                raise UsageError(f"the datasets {', '.join(sorted(unbuilt))} read each other's `out` in a circle")
            reports |= {each.name: each for each in _build_together(project, ready, workers, options, shard)}
    return list(reports.values())


def _build_together(
    project: Project, selections: Sequence[Selection], workers: Workers, options: Options, shard: Share | None
) -> list[DatasetReport]:
    with ExitStack() as stack:
        builds = [stack.enter_context(Build(each.dataset, workers)) for each in selections]
        plans = [checked_plan(build, each, options) for build, each in zip(builds, selections, strict=True)]
        for warning in forecasts.cost_warnings(project, plans):
            terminal.warn(warning)
        for build, selection, plan in zip(builds, selections, plans, strict=True):
            if selection.partitions == []:
                terminal.say(f"No partition of {plan.name} falls to this shard.")
                for step in selection.dataset.steps():
                    plan.put(StepReport(step.name))  # Every shard's JSON has the same shape.
            else:
                folder = project.folder if shard is None else None
                carry_out(build, plan, selection.steps, selection.narrowed(options), folder)
                summary.print_summary(selection.dataset, plan)
    return plans


def checked_plan(build: Build, selection: Selection, options: Options) -> DatasetReport:
    """Raises what would stop the build, before any work is done."""
    plan = build.plan(selection.narrowed(options), selection.partitions, selection.steps, _Notes())
    if plan.problems:
        raise RunFailed("\n".join(plan.problems))
    if obstacles := plan.obstacles:
        raise UsageError("\n".join(f"{plan.name}/{obstacle}" for obstacle in obstacles))
    return plan


def carry_out(
    build: Build, plan: DatasetReport, steps: Sequence[str] | None, options: Options, folder: Path | None
) -> None:
    """Fills `plan` with what was done. The run is recorded in the project's `folder`, which a shard does not give."""
    # Dagster is slow to import.
    from robo_assets.orchestration.launch import recording, run_build
    from robo_assets.orchestration.session import Session

    totals = {name: step.pending for name, step in plan.steps.items()}
    home = folder
    if folder and folder.resolve().is_relative_to(build.dataset.settings.raw.resolve()):
        home = None
        plan.warnings.append(f"this build does not show in the UI: {folder} is raw data, which is never written to")
    with TerminalProgress(plan.name, plan.item_noun, totals) as progress, recording(home, plan) as instance:
        run_build(instance, Session(build, plan, progress), options, steps, is_shard=folder is None)
    with suppress(PermissionError):  # Whoever may only read a dataset can still find it current.
        save_settings(build.dataset.name, build.dataset.settings)
    plan.warnings += [
        f"{name}: {step.pending:,} {plan.item_noun} wait for an earlier step that --steps left out"
        for name, step in plan.steps.items()
        if step.pending and steps is not None
    ]
