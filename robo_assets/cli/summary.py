"""A dataset's report, as a table for people and as JSON for programs."""

from collections.abc import Mapping, Sequence
from typing import Any

from robo_assets.cli import terminal
from robo_assets.cli.terminal import Exit
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import counted
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.pages.card.units import byte_size

_OUTCOMES = ("built", "current", "filtered", "rejected")
_RARER = ("pending", "held", "adopted", "linked", "restored", "retired")
_HEADINGS = {"held": "raw gone", "retired": "set aside"}
_MOST_REJECTS = 20
_MOST_REASONS = 8


def exit_status(reports: Sequence[DatasetReport]) -> Exit:
    return Exit.REJECTS if any(report.rejects or report.failed_checks for report in reports) else Exit.DONE


def as_json(reports: Sequence[DatasetReport]) -> dict[str, Any]:
    return {"datasets": {report.name: dataset_json(report) for report in reports}}


def dataset_json(report: DatasetReport) -> dict[str, Any]:
    return {
        "steps": {
            name: {key: getattr(step, key) for key in (*_OUTCOMES, *_RARER, "bytes", "counts")}
            for name, step in report.steps.items()
        },
        "rejects": [
            {"step": each.step, "item": each.item, "reason": each.reason, "partition": each.partition}
            for each in report.rejects
        ],
        "splits": report.splits.sizes if report.splits else None,
        "warnings": report.all_warnings,
        "failed_checks": report.failed_checks,
        "left_out": report.splits.left_out if report.splits else {},
    }


def print_heading(dataset: AnyDataset) -> None:
    heading = terminal.plain(dataset.name, "bold")
    terminal.out.print(heading, terminal.plain(f"({dataset.item_noun} -> {dataset.layout.out})", "dim"))


def print_summary(dataset: AnyDataset, report: DatasetReport, always: Sequence[str] = _OUTCOMES) -> None:
    """Columns besides `always` show only where they are not all zero."""
    print_heading(dataset)
    steps = list(report.steps.values())
    keys = [key for key in (*_OUTCOMES, *_RARER) if key in always or any(getattr(step, key) for step in steps)]
    if steps:
        rows = [[step.step, *(f"{getattr(step, key):,}" for key in keys), byte_size(step.bytes)] for step in steps]
        terminal.table(["step", *(_HEADINGS.get(key, key) for key in keys), "on disk"], rows, alarming="rejected")
    for step in steps:
        # A lone total says little, but several are an account, as of the rows inside shards.
        for name, count in sorted(step.counts.items()) if len(step.counts) > 1 else ():
            terminal.say(f"  {step.step}, {name.replace('_', ' ')}: {count:,}")
    retired = sum(step.retired_bytes for step in steps)
    if retired:
        terminal.say(f"  set aside: {byte_size(retired)}, until `prune`")
    if report.splits is not None:
        terminal.say("  splits: " + ", ".join(f"{split} {size:,}" for split, size in report.splits.sizes.items()))
        for note in report.splits.notes:
            terminal.say(f"    {note}")
    print_left_out(report)
    for failure in report.failed_checks:
        terminal.say(f"  {failure}", "red")
    print_warnings(report.all_warnings)


def print_left_out(report: DatasetReport) -> None:
    for step in report.steps.values():
        print_reasons(f"{step.step} filtered", step.why_filtered, report.item_noun)
    rejects = report.rejects
    for reject in rejects[:_MOST_REJECTS]:
        terminal.say(f"  {reject.step} rejected {reject.item}: {reject.reason}", "red")
    if len(rejects) > _MOST_REJECTS:
        terminal.say(f"  and {counted(len(rejects) - _MOST_REJECTS, 'more rejects')}; `status --json` lists them all")


def print_reasons(title: str, reasons: Mapping[str, int], noun: str) -> None:
    ranked = sorted(reasons.items(), key=lambda pair: (-pair[1], pair[0]))
    rest = sum(count for _, count in ranked[_MOST_REASONS:])
    if rest:
        ranked = [*ranked[:_MOST_REASONS], ("other reasons", rest)]
    for reason, count in ranked:
        terminal.say(f"  {title}, {reason}: {counted(count, noun)}")


def print_warnings(warnings: Sequence[str]) -> None:
    """Ends a dataset's part of the output."""
    for warning in dict.fromkeys(warnings):
        terminal.warn(warning, terminal.out)
    terminal.say()
