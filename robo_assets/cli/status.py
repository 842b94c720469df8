"""`status`."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout

from robo_assets.cli import arguments, summary, terminal
from robo_assets.cli.terminal import Exit
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.planning.last_splits import last_splits, splits_are_current
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import make_plan
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.pages.card.recorded import recorded_reports
from robo_assets.pages.card.units import byte_size


def status(
    where: arguments.Where,
    names: arguments.Names = None,
    as_json: arguments.Json = False,
) -> int:
    """Show the counts of each step, and the rejects with their reasons."""
    reports, errors = [], []
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        for dataset in where.project(names).datasets.values():
            try:
                report = _from_plan(dataset)
            except UsageError as error:
                errors.append(f"{dataset.name}: {error}")
                report = _from_ledger(dataset, error)
                if not report.partitions:
                    continue
            reports.append(report)
            if not as_json:
                summary.print_summary(dataset, report, always=("current", "filtered", "rejected", "pending"))
    if as_json and reports:
        terminal.print_json(summary.as_json(reports))
    for message in errors:
        terminal.complain(message)
    return Exit.USAGE if errors else summary.exit_status(reports)


def _from_plan(dataset: AnyDataset) -> DatasetReport:
    planner = Planner(dataset)
    report = make_plan(planner, Options())
    for reports in report.partitions.values():
        for step in reports.values():
            step.restored = step.retired = 0  # Those say what a build would do, not what stands.
    report.warnings += [*report.problems, *report.obstacles]
    report.splits = last_splits(dataset)
    report.warnings += report.splits.warnings() if report.splits else []
    if dataset.layout.ledgers.is_dir() and not splits_are_current(planner):
        report.warnings.append(f"the splits are {'out of date' if report.splits else 'missing'} until the next build")
    report.warnings += _switched_off(planner)
    return report


def _switched_off(planner: Planner) -> Iterator[str]:
    for step in planner.steps_switched_off():
        reports = [report for _, report in recorded_reports(planner.dataset, step)]
        size = sum(report.bytes for report in reports)
        if size:
            yield f"{step} is switched off, and has {byte_size(size)} in place; a build sets it aside for `prune`"
        size = sum(report.retired_bytes for report in reports)
        if size:
            yield f"{step} is switched off, and has {byte_size(size)} set aside; `prune` frees that"


def _from_ledger(dataset: AnyDataset, error: UsageError) -> DatasetReport:
    report = DatasetReport(dataset.name, dataset.item_noun, splits=last_splits(dataset))
    report.warnings.append(f"these counts are what the last build left, because {error}")
    for step in dataset.steps():
        for ledger, counts in recorded_reports(dataset, step.name):
            report.put(counts)
            used = {receipt.recipe for entry in ledger.entries.values() for receipt in entry.receipts}
            notices = [recipe.notice for key, recipe in ledger.recipes.items() if key in used and recipe.notice]
            report.warnings += [f"{step.name}: {notice}" for notice in notices]
    return report
