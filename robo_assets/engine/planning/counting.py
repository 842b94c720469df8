"""Counts a step's items, each once: by its open decision if it has one, else by its ledger entry."""

from collections.abc import Collection
from typing import Any

from robo_assets.engine.planning.decisions import Action, Decision
from robo_assets.engine.planning.links import LinkForecast
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.reports import Reject, StepReport
from robo_assets.engine.planning.survey import Survey
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.receipts import Entry
from robo_assets.engine.step import Step


def count_step(
    survey: Survey, step: Step[Any], options: Options, estimates: bool = False, links: LinkForecast | None = None
) -> StepReport:
    ledger, decisions = survey.ledgers[step.name], survey.open[step.name]
    settled = ledger.entries.values()
    if decisions or options.items is not None:
        settled = {
            key: entry for key, entry in ledger.entries.items() if key not in decisions and options.covers(key)
        }.values()
    report = count_ledger(ledger, settled)
    for decision in survey.chosen(step.name, options):
        if decision.action is Action.HOLD:
            report.held += bool(ledger.entry(decision.id).published)
            continue
        is_blocked = _count_obstacles(report, decision, options, ledger)
        report.changes += decision.action is not Action.WAIT and not is_blocked
        report.new_content += decision.has_new_content
        report.restored += bool(decision.restored)
        report.retired += decision.outcome != "built" and ledger.entry(decision.id).outcome == "built"
        if not is_blocked and (decision.outcome != "built" or not decision.reason):
            _count_settled(report, decision.id, decision)
            continue
        report.pending += 1
        linked_share = links.linked_share(survey, decision) if links else 0
        if linked_share == 1:
            report.linked += 1
            continue
        report.why_pending[decision.reason if decision.stale or not decision.foreign else "other files in the way"] += 1
        if estimates and decision.item is not None and (decision.stale or not decision.parts):
            share = len(decision.stale) / len(decision.parts) if decision.parts else 1
            share *= 1 - linked_share
            report.estimated_bytes += int(share * step.estimate_bytes(decision.item))
            report.estimated_cpu_seconds += share * step.estimate_cpu_seconds(decision.item) if step.gpu else 0
    report.rejects.sort(key=lambda reject: reject.item)
    return report


def count_ledger(ledger: Ledger, settled: Collection[Entry] | None = None) -> StepReport:
    """All that is published, and the outcomes of the `settled` items: by default, of all."""
    report = StepReport(ledger.header.step, ledger.header.partition)
    size, counts = 0, dict[str, int]()
    for entry in ledger.entries.values():
        if entry.claims:
            report.changes += 1
        for receipt in entry.retired:
            report.retired_bytes += sum(output.size for output in receipt.outputs)
        for receipt in entry.receipts:
            for output in receipt.outputs:
                size += output.size
            for name, number in receipt.counts.items():
                counts[name] = counts.get(name, 0) + number
    report.bytes = size
    report.counts.update(counts)
    settled = ledger.entries.values() if settled is None else settled
    others = sorted([entry for entry in settled if entry.outcome != "built"], key=lambda entry: entry.item)
    report.current = len(settled) - len(others)
    for entry in others:
        _count_settled(report, entry.item, entry)
    return report


def _count_settled(report: StepReport, key: str, state: Entry | Decision) -> None:
    if state.outcome == "built":
        report.current += 1
    elif state.outcome == "filtered":
        report.filtered += 1
        report.why_filtered[state.reason] += 1
    elif state.outcome == "rejected":
        report.rejected += 1
        report.rejects.append(Reject(report.step, report.partition or "", key, state.reason))


def _count_obstacles(report: StepReport, decision: Decision, options: Options, ledger: Ledger) -> bool:
    if decision.foreign and not options.adopt:
        report.foreign += len(decision.foreign)
        report.foreign_example = report.foreign_example or f"{ledger.layout.out}/{decision.foreign[0]}"
    if decision.replaces_costly and not options.replace:
        report.needs_replace[decision.reason] += 1
    return not options.allows(decision)
