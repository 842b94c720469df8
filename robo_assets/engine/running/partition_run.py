"""One step's work on one partition, from taking its lock to its report."""

import os
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.planning.counting import count_step
from robo_assets.engine.planning.decisions import Action, Decision
from robo_assets.engine.planning.inputs import require_raw_still_there
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.overwritten import as_built, is_overwritten
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.recipes import Recipes
from robo_assets.engine.planning.refusals import lacks_working_files
from robo_assets.engine.planning.reports import StepReport
from robo_assets.engine.planning.uses import tracking_uses
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.running.execution import Order
from robo_assets.engine.running.split_files import keep_trainers_files, splits_withdrawn
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import Change, measure, publish, recover
from robo_assets.engine.state.receipts import Receipt
from robo_assets.engine.step import Step

Result = tuple[Decision, Change]


class PartitionRun:
    """Made once `lock` is held."""

    def __init__(self, planner: Planner, step: Step[Any], options: Options, partition: str, lock: PartitionLock):
        self.lock, self._planner, self._step, self._options = lock, planner, step, options
        self.partition = partition
        self._started = time.monotonic()
        self._done: Counter[str] = Counter()
        self._withdrawn: Counter[str] = Counter()
        self._warnings: list[str] = []
        self._recipes = planner.recipes(step) or Recipes()
        self._next = planner.steps.index(step) + 1
        self._will_be_packed = step.name in planner.dataset.splitter().packed_steps()
        self._later = planner.steps[self._next :]
        ledgers = planner.ledgers(partition, is_locked=True)
        for ledger in ledgers:
            recover(ledger)
        self._survey = survey = planner.survey(ledgers, options, [step.name])
        self._ledger = survey.ledgers[step.name]
        survey.inputs.learn(each for ledger in ledgers for entry in ledger.entries.values() for each in entry.receipts)
        survey.compare(step.name, options)
        self._allowed = list(filter(options.allows, survey.chosen(step.name, options)))
        wanted = (decision for decision in self._allowed if decision.action is Action.BUILD)
        if url_of(survey.inputs.raw):  # As listed, so that items which share a file follow each other.
            self.queue = deque(wanted)
        else:
            self.queue = deque(sorted(wanted, key=lambda decision: -decision.item.weight if decision.item else 0))
        self.unfinished = len(self.queue)

    def start(self) -> int:
        """Settles what needs no worker. Returns how many pending items that was."""
        is_used = self.queue or any(decision.kept or decision.restored for decision in self._allowed)
        recipes = [recipe for recipe in self._recipes.values() if is_used and recipe.id not in self._ledger.recipes]
        self._ledger.append(recipes, durable=self._next == 1 and self._ledger.stamp is None)
        settled = [decision for decision in self._allowed if decision.action is Action.RECORD]
        self._publish([(decision, self._recording(decision)) for decision in settled])
        return sum(decision.outcome == "built" for decision in settled)

    def order(self, decision: Decision, equals: Mapping[str, Sequence[Receipt]]) -> Order:
        inputs = self._survey.inputs
        return Order(
            decision,
            {name: self._recipes[name].id for name in decision.parts},
            {path: inputs[path] for part in decision.parts.values() for path in part.reads},
            inputs.raw,
            str(self._ledger.layout.out),
            str(self.lock.staging),
            os.uname().nodename,
            equals,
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
        report = count_step(self._survey, self._step, self._options)
        for name in ("built", "adopted", "linked", "restored", "retired", "new_content", "changes"):
            setattr(report, name, self._done[name])
        report.current -= report.built
        report.withdrawn, report.displaced = +self._withdrawn, self._warnings
        built = [entry for _, entry in sorted(self._ledger.entries.items()) if entry.outcome == "built"]
        outputs = [[output.hash for receipt in entry.receipts for output in receipt.outputs] for entry in built]
        report.data_version = hash_value([[entry.item for entry in built], outputs])
        report.seconds = time.monotonic() - self._started
        return report

    def _publish(self, results: Sequence[Result]) -> None:
        survey, changes = self._survey, [change for _, change in results]
        gone = [change.item for change in changes if change.outcome != "built"]
        if gone:
            require_raw_still_there(survey.inputs.raw)
        for change in changes:
            change.expendable = change.item in survey.findings.given_up and change.outcome != "built"
        self._done.update(
            changes=len(changes),
            built=sum(_is_built(decision, change) for decision, change in results),
            linked=sum(change.is_linked for change in changes),
            restored=sum(bool(change.restored) for change in changes),
            retired=sum(self._ledger.entry(key).outcome == "built" for key in gone),
            new_content=sum(decision.has_new_content and change.outcome == "built" for decision, change in results),
        )
        moving = [change.item for change in changes if change.outcome == "built" and self._moves(change)]
        changed = {*gone, *moving, *(decision.id for decision, _ in results if decision.action is Action.BUILD)}
        whole = {key for key in changed if all(each.entry(key).outcome == "built" for each in survey.ledgers.values())}
        later = [survey.ledgers[step.name] for step in self._later]
        before = [(ledger, key, _essence(ledger.entry(key).published)) for ledger in later for key in changed]
        overwritten = [change.item for change in changes if self._overwrites(change)]
        with ExitStack() as stack:
            is_withdrawn = any(each.item in whole and self._breaks_splits(decision, each) for decision, each in results)
            if is_withdrawn:
                self._withdraw_splits(stack)
                self._keep_only_copies([*overwritten, *(each.id for each, change in results if _is_lost(each, change))])
            self._withdraw_downstream([*gone, *overwritten], moving)
            publish(self._ledger, [Change(key, "unbuilt") for key in overwritten])
            publish(self._ledger, changes, self._will_be_packed)
            for decision, _ in results:
                del survey.open[self._step.name][decision.id]
                if decision.id in changed:
                    survey.follow(decision.id, decision.item, self._next)
            self._restore_downstream(moving)
            differing = [
                (ledger, key) for ledger, key, was in before if was and _essence(ledger.entry(key).published) != was
            ]
            self._withdrawn.update(ledger.header.step for ledger, key in differing if not ledger.entry(key).published)
            if not is_withdrawn and any(key in whole for _, key in differing):
                self._withdraw_splits(stack)

    def _overwrites(self, change: Change) -> bool:
        """Whether the item is now another recording, so that the files of the earlier one cannot be made again."""
        old = self._ledger.built(change.item) if self._next == 1 else None
        if not old or not (change.made or change.restored):
            return False
        new = as_built(self._ledger, change.item, [*change.kept, *change.restored, *change.made])
        return is_overwritten(self._planner.dataset, old, new)

    def _keep_only_copies(self, leaving: Sequence[str]) -> None:
        """An item that has lost its working files too is left only in the trainer's, which the splits will replace."""
        dataset, ledgers = self._planner.dataset, list(self._survey.ledgers.values())
        keys = [key for key in leaving if self._next == 1 and lacks_working_files(ledgers, key)]
        folder = keys and keep_trainers_files(dataset.layout, self._survey.findings.given_up.issuperset(keys))
        if folder:
            self._warnings.append(
                f"the dataset held the only copy of {counted(len(keys), dataset.item_noun)} ({first_few(keys, 3)}), "
                f"so its earlier files are set aside in {folder}"
            )

    def _breaks_splits(self, decision: Decision, change: Change) -> bool:
        if change.outcome != "built":
            return True
        is_same = _essence([*change.kept, *change.restored, *change.made]) == _essence(
            self._ledger.entry(change.item).receipts
        )
        return not is_same and (decision.is_unfit or not decision.mixes)

    def _withdraw_splits(self, stack: ExitStack) -> None:
        displaced = stack.enter_context(splits_withdrawn(self._planner.dataset))
        if displaced is not None:
            self._withdrawn[SPLITS_STEP] += 1
            self._warnings += displaced

    def _withdraw_downstream(self, gone: Sequence[str], moving: Sequence[str]) -> None:
        """Last step first, so that nothing in sight ever points to a file that is not."""
        given_up, moving = self._survey.findings.given_up, sorted(set(moving).difference(gone))
        for later in reversed(self._later):
            ledger, waiting = self._survey.ledgers[later.name], self._survey.open[later.name]
            tracking = (tracking_uses(ledger.entry(key), waiting[key]) for key in moving if key in waiting)
            ledger.append([entry for entry in tracking if entry != ledger.entry(entry.item)])
            changes = [Change(key, "unbuilt", expendable=key in given_up) for key in gone if key in ledger.entries]
            changes += [
                Change(key, "unbuilt") for key in moving if later.withdrawn_first and ledger.entry(key).published
            ]
            publish(ledger, changes)

    def _restore_downstream(self, moving: Sequence[str]) -> None:
        """Files that were withdrawn only for the move come back at once, if they are still right."""
        for number, later in enumerate(self._later, self._next + 1):
            decisions = self._survey.open[later.name]
            found = [decisions[key] for key in moving if later.withdrawn_first and key in decisions]
            back = [each for each in found if each.action is Action.RECORD and each.restored and not each.foreign]
            publish(self._survey.ledgers[later.name], list(map(self._recording, back)))
            for decision in back:
                del decisions[decision.id]
                self._survey.follow(decision.id, decision.item, number)

    def _moves(self, change: Change) -> bool:
        kept = {receipt.part for receipt in change.kept}
        leaves = any(each.outputs and each.part not in kept for each in self._ledger.entry(change.item).receipts)
        return leaves or bool(change.staged or change.restored)

    def _recording(self, decision: Decision) -> Change:
        reason = "" if decision.outcome == "built" else decision.reason
        files = {path: Path(self._ledger.layout.out, path) for path in decision.foreign}
        foreign = [measure(path, file) for path, file in files.items() if file.exists()]
        return Change(decision.id, decision.outcome, reason, decision.kept, decision.restored, foreign=foreign)


def _is_lost(decision: Decision, change: Change) -> bool:
    """Its raw data is gone or damaged, and it is not merely left out by a setting."""
    return change.outcome in ("unbuilt", "rejected") or (decision.item is not None and decision.item.absent)


def _is_built(decision: Decision, change: Change) -> bool:
    """A gate that ran again beside files that stay does not count. An item that has nothing but gates does."""
    if change.is_linked or (decision.mixes and not decision.is_unfit and not change.staged):
        return False
    return bool(change.staged or (change.made and not any(each.outputs for each in (*change.kept, *change.restored))))


def _essence(receipts: Iterable[Receipt]) -> dict[str, Any]:
    """All of an item that a splitter can see."""
    return {each.part: (each.outputs, each.values, each.facts, each.counts) for each in receipts}
