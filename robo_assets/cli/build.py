"""`build`."""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path

from robo_assets.cli import arguments, forecasts, summary, terminal
from robo_assets.cli.progress import TerminalProgress, waiting
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors, first_few, naming_a_full_disk
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.reports import DatasetReport, StepReport
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.ledger import no_collections
from robo_assets.engine.state.saved_settings import save_settings
from robo_assets.engine.workers.manager import Workers
from robo_assets.orchestration.home import RecordedBuilds, instance_home
from robo_assets.pages.card import ensure_card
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


Show = Callable[[AnyDataset, DatasetReport], None]


def build_project(project: Project, scope: arguments.Scope, show: Show = summary.print_summary) -> list[DatasetReport]:
    reports = run_builds(project, scope.select(project), scope.options, scope.share, show)
    if scope.share is not None:
        terminal.say("Once every shard has ended, the same command without --shard writes the splits.")
    for report in reports:
        is_empty = report.splits and not any(report.splits.sizes.values())
        if is_empty and not (report.rejects or scope.partitions or scope.steps):
            reasons = [reason for step in report.steps.values() for reason in step.why_filtered]
            why = f" ({first_few(reasons, 3)})" if reasons else ""
            raise UsageError(f"{report.name} ends with no {report.item_noun}: all are left out{why}")
    return reports


class _Notes(Progress):
    def note(self, text: str) -> None:
        terminal.note(text)


def run_builds(
    project: Project,
    selections: Sequence[Selection],
    options: Options,
    shard: Share | None = None,
    show: Show = summary.print_summary,
) -> list[DatasetReport]:
    """Plans every dataset before it builds any, so that a mistake in the last does not show hours later.

    One whose raw data another of them builds is planned when that is done.
    """
    reports: list[DatasetReport] = []
    unbuilt = {selection.dataset.name: selection for selection in selections}
    with Workers(project.compute) as workers:
        while unbuilt:
            ready = [
                selection
                for selection in unbuilt.values()
                if not any(source.name in unbuilt for source in project.upstream(selection.dataset))
            ]
            if not ready:
                raise UsageError(f"the datasets {', '.join(sorted(unbuilt))} read each other's `out` in a circle")
            reports += _build_together(project, ready, workers, options, shard, show)
            for selection in ready:
                del unbuilt[selection.dataset.name]
    return reports


def _build_together(
    project: Project,
    selections: Sequence[Selection],
    workers: Workers,
    options: Options,
    shard: Share | None,
    show: Show,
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
                carry_out(build, plan, selection, options, project.folder if shard is None else None)
                show(build.dataset, plan)
    return plans


def checked_plan(build: Build, selection: Selection, options: Options) -> DatasetReport:
    """Raises what would stop the build, before any work is done."""
    with waiting(f"Looking through {build.dataset.settings.raw}"), naming_a_full_disk(build.dataset.layout.out):
        plan = build.plan(selection.narrowed(options), selection.partitions, selection.steps, _Notes())
    if plan.problems:
        raise RunFailed("\n".join(plan.problems))
    if plan.obstacles:
        raise UsageError("\n".join(f"{plan.name}/{obstacle}" for obstacle in plan.obstacles))
    return plan


def carry_out(build: Build, plan: DatasetReport, selection: Selection, options: Options, folder: Path | None) -> None:
    """Fills `plan` with what was done. The run is recorded in the project's `folder`, which a shard does not give."""
    dataset, is_shard = build.dataset, folder is None
    if folder and folder.resolve().is_relative_to(dataset.settings.raw.resolve()):
        plan.warnings.append(f"this build does not show in the UI: {folder} is raw data, which is never written to")
        folder = None
    is_whole = selection.partitions is None and selection.steps is None
    with naming_a_full_disk(dataset.layout.out), environment_errors():
        recorded = RecordedBuilds(instance_home(folder)) if folder and is_whole else None
        if recorded is None or options.force or not _stands_recorded(build, plan, recorded):
            _run_in_dagster(build, plan, selection, options, folder, is_shard)
            if recorded is not None:
                recorded.add(dataset, plan.failed_checks)
        with suppress(PermissionError):  # Whoever may only read a dataset can still find it current.
            save_settings(dataset.name, dataset.settings)
    plan.warnings += [
        f"{name}: {step.pending:,} {plan.item_noun} wait for an earlier step that --steps left out"
        for name, step in plan.steps.items()
        if step.pending and selection.steps is not None
    ]


def _stands_recorded(build: Build, plan: DatasetReport, recorded: RecordedBuilds) -> bool:
    """Whether there is nothing to do and nothing to record. If so, it completes `plan`."""
    failed_checks = None if plan.partitions_with_work() else recorded.failed_checks(build.dataset)
    splits = None if failed_checks is None else build.current_splits()
    if failed_checks is None or splits is None:
        return False
    ensure_card(build.dataset, build.workers, splits)
    plan.splits, plan.failed_checks = splits, failed_checks
    plan.warnings += splits.warnings()
    return True


def _run_in_dagster(
    build: Build, plan: DatasetReport, selection: Selection, options: Options, folder: Path | None, is_shard: bool
) -> None:
    totals: dict[str, int | None] = {name: step.pending for name, step in plan.steps.items()}
    if selection.has_splits:
        totals[SPLITS_STEP] = None
    with TerminalProgress(plan.name, plan.item_noun, totals) as progress:
        with no_collections():  # Dagster is slow to import.
            from robo_assets.orchestration.launch import recording, run_build
            from robo_assets.orchestration.session import Session

        with recording(folder, plan) as instance:
            session = Session(build, plan, progress)
            run_build(instance, session, selection.narrowed(options), selection.steps, is_shard)
