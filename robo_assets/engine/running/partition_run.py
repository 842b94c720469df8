"""One step's work on one partition, from taking its lock to its report."""

import os
import time
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

from robo_assets.engine.hashing import hash_value
from robo_assets.engine.planning.decisions import Action, Decision
from robo_assets.engine.planning.freshness import tracking_uses
from robo_assets.engine.planning.inputs import require_raw_still_there
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.reports import StepReport
from robo_assets.engine.planning.tally import tally
from robo_assets.engine.running.execution import Order
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import Change, publish, recover
from robo_assets.engine.step import Step

Result = tuple[Decision, Change]


class PartitionRun:
    """Made once `lock` is held."""

    def __init__(self, planner: Planner, step: Step[Any], options: Options, partition: str, lock: PartitionLock):
        self.lock, self._planner, self._step, self._options = lock, planner, step, options
        self._started = time.monotonic()
        self._done: Counter[str] = Counter()
        self._recipes = planner.recipes(step) or {}
        self._next = planner.steps.index(step) + 1
        ledgers = planner.ledgers(partition)
        for ledger in ledgers:
            recover(ledger)
        self._survey = survey = planner.survey(ledgers, options, [step.name])
        self._ledger = survey.ledgers[step.name]
        survey.inputs.learn(each for ledger in ledgers for entry in ledger.entries.values() for each in entry.receipts)
        survey.compare(step.name, options)
        self._allowed = list(filter(options.allows, survey.chosen(step.name, options)))
        wanted = (decision for decision in self._allowed if decision.action is Action.BUILD)
        self.queue = deque(sorted(wanted, key=lambda decision: -decision.item.weight if decision.item else 0))
        self.unfinished = len(self.queue)

    def start(self) -> int:
        """Settles what needs no worker. Returns how many pending items that was."""
        if self.queue:
            self._ledger.append([recipe for recipe in self._recipes.values() if recipe.id not in self._ledger.recipes])
        settled = [decision for decision in self._allowed if decision.action is Action.RECORD]
        self._publish([(decision, _recording(decision)) for decision in settled])
        return sum(decision.outcome == "built" for decision in settled)

    def order(self, decision: Decision) -> Order:
        inputs = self._survey.inputs
        return Order(
            decision,
            {name: recipe.id for name, recipe in self._recipes.items()},
            {path: inputs[path] for part in decision.parts.values() for path in part.reads},
            inputs.raw,
            str(self._ledger.layout.out),
            str(self.lock.staging),
            os.uname().nodename,
        )

    def accept(self, results: Sequence[Result]) -> None:
        """Publishes what workers handed back."""
        for decision, change in results:
            self._survey.inputs.learn([*change.made, *change.kept])
            if change.outcome == "built":
                self._done["adopted"] += bool(change.kept)
                change.kept, change.restored = [*decision.kept, *change.kept], decision.restored
        self._publish(results)
        self.unfinished -= len(results)

    def finish(self) -> StepReport:
        for ledger in self._survey.ledgers.values():
            ledger.compact(self.lock.staging)
        self._planner.remember(self._survey)
        report = tally(self._survey, self._step, self._options)
        for name in ("built", "adopted", "restored", "retired", "changes"):
            setattr(report, name, self._done[name])
        report.current -= report.built
        built = [entry for _, entry in sorted(self._ledger.entries.items()) if entry.outcome == "built"]
        outputs = [[output.hash for receipt in entry.receipts for output in receipt.outputs] for entry in built]
        report.data_version = hash_value([[entry.item for entry in built], outputs])
        report.seconds = time.monotonic() - self._started
        return report

    def _publish(self, results: Sequence[Result]) -> None:
        changes = [change for _, change in results]
        if gone := [change.item for change in changes if change.outcome != "built"]:
            require_raw_still_there(self._survey.inputs.raw)
        self._done.update(
            changes=len(changes),
            built=sum(bool(change.staged) for change in changes),
            restored=sum(bool(change.restored) for change in changes),
            retired=sum(self._ledger.entry(key).outcome == "built" for key in gone),
        )
        moving = [change.item for change in changes if change.outcome == "built" and self._moves(change)]
        self._withdraw_downstream(gone, moving)
        publish(self._ledger, changes)
        changed = {*gone, *moving}
        for decision, _ in results:
            del self._survey.open[self._step.name][decision.id]
            if decision.id in changed or decision.action is Action.BUILD:
                self._survey.follow(decision.id, decision.item, self._next)

    def _withdraw_downstream(self, gone: Sequence[str], moving: Sequence[str]) -> None:
        """Last step first, so that nothing in sight ever points to a file that is not."""
        for later in reversed(self._planner.steps[self._next :]):
            ledger, waiting = self._survey.ledgers[later.name], self._survey.open[later.name]
            tracking = (tracking_uses(ledger.entry(key), waiting[key]) for key in moving if key in waiting)
            ledger.append([entry for entry in tracking if entry != ledger.entry(entry.item)])
            keys = [key for key in gone if ledger.entry(key).receipts or ledger.entry(key).outcome != "unbuilt"]
            keys += [key for key in moving if later.withdrawn_first and ledger.entry(key).published]
            publish(ledger, [Change(key, "unbuilt") for key in keys])

    def _moves(self, change: Change) -> bool:
        kept = {receipt.part for receipt in change.kept}
        leaves = any(each.outputs and each.part not in kept for each in self._ledger.entry(change.item).receipts)
        return leaves or bool(change.staged or change.restored)


def _recording(decision: Decision) -> Change:
    reason = "" if decision.outcome == "built" else decision.reason
    return Change(decision.id, decision.outcome, reason, decision.kept, decision.restored)
