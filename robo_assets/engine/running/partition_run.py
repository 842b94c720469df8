"""One step's work on one partition, from taking its lock to its report."""

import os
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from robo_assets.engine.hashing import hash_value
from robo_assets.engine.planning.decisions import Action, Decision
from robo_assets.engine.planning.inputs import require_raw_still_there
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.reports import StepReport
from robo_assets.engine.running.execution import Order
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import Change, Publisher
from robo_assets.engine.step import Step


class PartitionRun:
    """Made once `lock` is held. It settles at once whatever needs no worker."""

    def __init__(self, planner: Planner, step: Step[Any], partition: str, lock: PartitionLock) -> None:
        self.report = StepReport(step.name, partition)
        self.lock = lock
        self.queue: deque[Decision] = deque()
        self.unfinished = 0
        self._started = time.monotonic()
        self._planner, self._step = planner, step
        self._recipes = planner.recipes(step) or {}
        self._survey = planner.survey(partition)
        self._ledger = self._survey.ledgers[step.name]
        layout = planner.dataset.layout
        self._publishers = {name: Publisher(layout, ledger) for name, ledger in self._survey.ledgers.items()}
        for publisher in self._publishers.values():
            publisher.recover()
        self._decisions = self._decide()

    @property
    def needs_workers(self) -> bool:
        options = self._planner.options
        return any(
            each.action is Action.BUILD
            and (options.adopt or not each.foreign)
            and (options.replace or not each.replaces_costly)
            for each in self._decisions
        )

    def start(self) -> int:
        """Queues what workers must build. Returns how many items were settled without them."""
        options, out = self._planner.options, str(self._planner.dataset.layout.out)
        changes, wanted = [], []
        for decision in self._decisions:
            if decision.action is Action.HOLD:
                self.report.held += decision.outcome == "built"
            elif decision.action is Action.KEEP:
                self.report.count_settled(decision.id, decision.outcome, decision.reason, decision.kept)
            elif decision.action is Action.WAIT:
                self._count_waiting(decision)
            elif self.report.count_obstacles(decision, out, options.replace, options.adopt):
                self.report.count_pending(decision.reason)
            elif decision.action is Action.RECORD:
                reason = "" if decision.outcome == "built" else decision.reason
                changes.append(Change(decision.id, decision.outcome, reason, decision.kept, decision.restored))
            else:
                wanted.append(decision)
        self.queue.extend(sorted(wanted, key=lambda decision: -decision.item.weight if decision.item else 0))
        self.unfinished = len(wanted)
        if wanted:
            self._ledger.append([recipe for recipe in self._recipes.values() if recipe.id not in self._ledger.recipes])
        self._publish(changes)
        return sum(change.outcome == "built" for change in changes)

    def order(self, decision: Decision) -> Order:
        assert decision.item is not None
        inputs = self._survey.inputs
        return Order(
            decision.item,
            decision.parts,
            decision.stale,
            decision.upstream,
            {name: recipe.id for name, recipe in self._recipes.items()},
            {path: inputs[path] for part in decision.parts.values() for path in part.reads},
            decision.foreign,
            inputs.raw,
            str(self._planner.dataset.layout.out),
            str(self.lock.staging),
            os.uname().nodename,
        )

    def accept(self, results: Sequence[tuple[Decision, Change]]) -> None:
        """Publishes what workers handed back."""
        for decision, change in results:
            for receipt in (*change.made, *change.kept):
                for state in receipt.inputs:
                    self._survey.inputs.learn(state)
            if change.outcome == "built":
                self.report.adopted += bool(change.kept)
                change.kept, change.restored = [*decision.kept, *change.kept], decision.restored
        self._publish([change for _, change in results])
        self.unfinished -= len(results)

    def give_up(self, reason: str) -> None:
        self.report.count_pending(reason)
        self.unfinished -= 1

    def finish(self) -> StepReport:
        for ledger in self._survey.ledgers.values():
            ledger.compact(self.lock)
        built = [entry for _, entry in sorted(self._ledger.entries.items()) if entry.outcome == "built"]
        self.report.bytes = 0
        self.report.counts.clear()
        for entry in built:
            self.report.count_published(entry.receipts)
        outputs = [[output.hash for receipt in entry.receipts for output in receipt.outputs] for entry in built]
        self.report.data_version = hash_value([[entry.item for entry in built], outputs])
        self.report.rejects.sort(key=lambda reject: reject.item)
        self.report.seconds = time.monotonic() - self._started
        return self.report

    def _decide(self) -> list[Decision]:
        while True:
            decisions = self._planner.decide(self._survey, through=self._step.name)[self._step.name]
            if not self._survey.inputs.touched:
                return list(decisions.values())
            self._survey.inputs.hash_touched()

    def _count_waiting(self, decision: Decision) -> None:
        if decision.outcome == "built" and decision.reason:
            self.report.count_pending("waits for an earlier step")
        else:
            self.report.count_settled(decision.id, decision.outcome, decision.reason, ())

    def _publish(self, changes: Sequence[Change]) -> None:
        if any(change.outcome != "built" for change in changes):
            require_raw_still_there(self._survey.inputs.raw)
        for change in changes:
            entry = self._ledger.entries.get(change.item)
            self.report.retired += change.outcome != "built" and entry is not None and entry.outcome == "built"
        self._withdraw_downstream(changes)
        self._publishers[self._step.name].publish(changes)
        self.report.changes += len(changes)
        for change in changes:
            self.report.restored += bool(change.restored)
            if change.staged:
                self.report.built += 1
            else:
                self.report.count_settled(change.item, change.outcome, change.reason, ())

    def _withdraw_downstream(self, changes: Sequence[Change]) -> None:
        """Last step first, so that nothing in sight ever points to a file that is not."""
        gone = [change.item for change in changes if change.outcome != "built"]
        moving = [change.item for change in changes if change.outcome == "built" and self._moves_files(change)]
        steps = self._planner.steps
        for later in reversed(steps[steps.index(self._step) + 1 :]):
            entries = self._survey.ledgers[later.name].entries
            items = [item for item in gone if item in entries]
            if later.withdrawn_first:
                items += [item for item in moving if item in entries and entries[item].outcome in ("built", "unbuilt")]
            live = [item for item in items if entries[item].receipts or entries[item].outcome != "unbuilt"]
            self._publishers[later.name].publish([Change(item, "unbuilt") for item in live])

    def _moves_files(self, change: Change) -> bool:
        entry, kept = self._ledger.entries.get(change.item), {receipt.part for receipt in change.kept}
        leaves = entry is not None and any(each.outputs and each.part not in kept for each in entry.receipts)
        return leaves or bool(change.staged or change.restored)
