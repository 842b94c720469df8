"""`status`."""

import sys
from contextlib import redirect_stdout

from robo_assets.card.recorded import recorded_reports
from robo_assets.cli import arguments, summary, terminal
from robo_assets.cli.terminal import Exit
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.engine.running.splits import last_splits, splits_are_current


def status(
    names: arguments.Names = None,
    config: arguments.Config = None,
    kind: arguments.Kind = None,
    raw: arguments.Raw = None,
    out: arguments.Out = None,
    assignments: arguments.Assignments = None,
    as_json: arguments.Json = False,
) -> int:
    """Show the counts of each step, and the rejects with their reasons."""
    reports, errors = [], []
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        for dataset in arguments.open_project(names, config, kind, raw, out, assignments).datasets.values():
            try:
                report = _from_plan(dataset)
            except UsageError as error:
                errors.append(f"{dataset.name}: {error}")
                if not (report := _from_ledger(dataset, error)).partitions:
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
    report = plan_dataset(dataset, Options())
    for reports in report.partitions.values():
        for step in reports.values():
            step.restored = step.retired = 0  # Those say what a build would do, not what stands.
    report.warnings += [*report.problems, *report.obstacles]
    if (splits := last_splits(dataset)) is not None:
        report.splits = splits
        is_current = splits_are_current(dataset)
        report.warnings += splits.warnings() if is_current else ["the splits are out of date until the next build"]
    return report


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
