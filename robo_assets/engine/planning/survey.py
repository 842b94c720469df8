"""One partition as it stands: each item followed down the steps, and judged once in each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from robo_assets.engine.planning.decisions import Action, Decision
from robo_assets.engine.planning.freshness import Judge
from robo_assets.engine.planning.inputs import InputStates
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.vanished import held_items
from robo_assets.engine.state.ledger import Stamp
from robo_assets.engine.state.receipts import Outcome
from robo_assets.engine.step import Built, Item


@dataclass
class Findings:
    """What is worth keeping of a survey. With the ledgers that it was made from, it says everything."""

    options: Options
    forced: Sequence[str]
    open: dict[str, dict[str, Decision]]
    """By step, the items that its ledger does not settle."""
    stamps: list[Stamp] = field(default_factory=list)


class Survey:
    def __init__(self, partition: str, judges: Sequence[Judge], inputs: InputStates, findings: Findings) -> None:
        self.partition, self.inputs, self.findings, self.open = partition, inputs, findings, findings.open
        self.ledgers = {judge.step.name: judge.ledger for judge in judges}
        self._judges = judges

    def judge(self, items: Sequence[Item[Any]], unreadable: str | None) -> None:
        """`items` is the partition's listing, and `unreadable` says why there is none."""
        for item in items:
            self.follow(item.id, item)
        listed = {item.id for item in items}
        for key in sorted(set().union(*(ledger.entries for ledger in self.ledgers.values())) - listed):
            self.follow(key, None)
        first = self._judges[0]
        decisions = self.open[first.step.name]
        if unreadable is not None:
            self._note(first, self.partition, first.settle(self.partition, "rejected", unreadable))
        elif not self.findings.options.retire_missing:
            for key in held_items(first.ledger.entries, decisions, self.inputs):
                listing = decisions[key].item
                for name, ledger in self.ledgers.items():
                    outcome: Outcome = "built" if ledger.entry(key).receipts else "unbuilt"
                    self.open[name][key] = Decision(key, Action.HOLD, outcome, "", listing)

    def follow(self, key: str, item: Item[Any] | None, start: int = 0) -> None:
        """Judges an item in the steps from number `start` on. `item` is None if it is not listed."""
        upstream: dict[str, Built] | None = {}
        waits, findings = False, self.findings
        for number, judge in enumerate(self._judges):
            name = judge.step.name
            if number < start:
                decision = self.open[name].get(key)
            elif item is None:
                decision = self._note(judge, key, judge.settle(key, "unbuilt"))
            elif upstream is None:
                decision = self._note(judge, key, Decision(key, Action.WAIT, "built", "new", item))
            else:
                decision = judge.decide(item, upstream, name in findings.forced and findings.options.covers(key), waits)
                if waits:
                    entry = judge.ledger.entry(key)
                    decision = decision or Decision(key, Action.WAIT, entry.outcome, entry.reason, item)
                    decision.action = Action.WAIT
                self._note(judge, key, decision)
            if judge is self._judges[-1]:
                break
            if (decision or judge.ledger.entry(key)).outcome != "built":
                item = None
            waits = waits or bool(decision and (decision.action is not Action.RECORD or decision.restored))
            built = judge.ledger.built(key)
            upstream = None if upstream is None or built is None else {**upstream, name: built}

    def compare(self, through: str, options: Options) -> None:
        """Hashes the touched inputs of the steps up to `through`, so that their content decides."""
        for number, name in enumerate(self.open):
            while touched := [each for each in self.chosen(name, options) if each.action is Action.COMPARE]:
                self.inputs.hash_touched()
                for decision in touched:
                    self.follow(decision.id, decision.item, number)
            if name == through:
                break

    def chosen(self, step: str, options: Options) -> Iterable[Decision]:
        """A step's open decisions. A build of some items retires nothing."""
        if options.items is None:
            return self.open[step].values()
        chosen = (each for each in self.open[step].values() if each.id in options.items)
        return [each for each in chosen if each.outcome == "built" or each.action is not Action.RECORD]

    def _note(self, judge: Judge, key: str, decision: Decision | None) -> Decision | None:
        if decision is None:
            self.open[judge.step.name].pop(key, None)
        else:
            self.open[judge.step.name][key] = decision
        return decision
