"""One partition as it stands: each item followed down the steps, and judged once in each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, Unreachable
from robo_assets.engine.planning.decisions import Action, Decision
from robo_assets.engine.planning.freshness import Judge
from robo_assets.engine.planning.inputs import InputStates
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.vanished import held_items, missed_files
from robo_assets.engine.state.ledger import Stamp
from robo_assets.engine.state.receipts import Entry
from robo_assets.engine.step import Built, Item

_HELD_REMEDY = "Undo the change or bring the data back, or give up with `build --retire-missing`"


@dataclass
class Findings:
    """What is worth keeping of a survey. With the ledgers that it was made from, it says everything."""

    options: Options
    forced: Sequence[str]
    open: dict[str, dict[str, Decision]]
    """By step, the items that its ledger does not settle."""
    held: set[str] = field(default_factory=set)
    given_up: set[str] = field(default_factory=set)
    """Those whose raw data is gone, under `retire_missing`."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why the manifest cannot list an item that is wanted, and the remedy."""
    stamps: list[Stamp] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)


class Survey:
    def __init__(self, partition: str, judges: Sequence[Judge], inputs: InputStates, findings: Findings) -> None:
        self.partition, self.inputs, self.findings, self.open = partition, inputs, findings, findings.open
        self.ledgers = {judge.step.name: judge.ledger for judge in judges}
        self._judges = judges

    def judge(
        self, dataset: AnyDataset, items: Sequence[Item[Any]], unreadable: BadInput | None, has_raw: bool
    ) -> None:
        """`items` is the partition's listing, and `unreadable` says why there is none."""
        for item in items:
            self.follow(item.id, item)
        listed = {item.id for item in items}
        for key in sorted(set().union(*(ledger.entries for ledger in self.ledgers.values())) - listed):
            self.follow(key, None)
        first = self._judges[0]
        entries, decisions = self._earliest_entries(), self.open[first.step.name]
        is_damaged = unreadable is not None and not isinstance(unreadable, Unreachable)
        if self.findings.options.retire_missing and not is_damaged:
            self._give_up(entries.keys() - {item.id for item in items if not item.absent})
        elif isinstance(unreadable, Unreachable):
            self.findings.held = {key for key, entry in entries.items() if entry.published}
        elif unreadable is None:
            self.findings.held = held_items(
                entries, decisions, self.inputs, has_raw and dataset.lists_all(self.partition)
            )
        for key in self.findings.held:
            self._hold(key, decisions[key].item, dataset)
        if unreadable is not None and not self.findings.held:
            self._note(first, self.partition, first.settle(self.partition, "rejected", str(unreadable)))

    def _earliest_entries(self) -> dict[str, Entry]:
        """The first step's. If a setting has only just put that one in front, an item's files are in a later one's."""
        first, *later = self.ledgers.values()
        entries = dict(first.entries)
        for key in self.open[first.header.step]:
            if not first.entry(key).published:
                built = [ledger.entry(key) for ledger in later if ledger.entry(key).published]
                entries |= {key: built[0]} if built else {}
        return entries

    def follow(self, key: str, item: Item[Any] | None, start: int = 0) -> None:
        """Judges an item in the steps from number `start` on. `item` is None if it is not listed."""
        upstream: dict[str, Built] | None = {}
        waits, findings, listed = False, self.findings, item
        # A stat for each place is too much for every item of every plan.
        looks_around = start > 0 or findings.options.adopt
        for number, judge in enumerate(self._judges):
            name = judge.step.name
            if number < start:
                decision = self.open[name].get(key)
            elif item is None:
                decision = self._note(judge, key, judge.settle(key, "unbuilt", "", listed))
            elif upstream is None:
                decision = self._note(judge, key, Decision(key, Action.WAIT, "built", "new", item))
            else:
                is_forced = name in findings.forced and findings.options.covers(key)
                decision = judge.decide(item, upstream, is_forced, waits)
                if waits:
                    entry = judge.ledger.entry(key)
                    decision = decision or Decision(key, Action.WAIT, entry.outcome, entry.reason, item)
                    decision.action = Action.WAIT
                if decision is not None or key in self.open[name]:
                    self._note(judge, key, decision)
            looks_around = looks_around or decision is not None
            if looks_around and number >= start and listed is not None and not listed.absent:
                decision = self._note(judge, key, judge.with_strays(key, listed, decision))
            if judge is self._judges[-1]:
                break
            if (decision or judge.ledger.entry(key)).outcome != "built":
                item = None
            waits = waits or bool(decision and (decision.action is not Action.RECORD or decision.restored))
            built = judge.ledger.built(key, judge.step.essence)
            if built and decision and _gains_files(built, decision):
                built = None
            upstream = None if upstream is None or built is None else {**upstream, name: built}

    def compare(self, through: str, options: Options) -> None:
        """Hashes the touched inputs of the steps up to `through`, so that their content decides."""
        for number, name in enumerate(self.open):
            while True:
                touched = [each for each in self.chosen(name, options) if each.action is Action.COMPARE]
                if not touched:
                    break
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

    def conclude(self) -> Findings:
        findings, wanted = self.findings, {key for decisions in self.open.values() for key in decisions}
        reasons = {key: self._why_left_out(key) for key in wanted}
        findings.left_out = {key: why for key, why in reasons.items() if why}
        findings.stamps = [ledger.stamp for ledger in self.ledgers.values()]
        findings.digests = [ledger.digest.hexdigest() for ledger in self.ledgers.values()]
        return findings

    def _why_left_out(self, key: str) -> str | None:
        states = [(name, self.open[name].get(key), ledger.entry(key)) for name, ledger in self.ledgers.items()]
        if any("built" not in (entry.outcome, (decision or entry).outcome) for _, decision, entry in states):
            return None  # Filtered, rejected or removed, and counted as that.
        for name, decision, entry in states:
            if decision is None:
                continue
            if decision.action is Action.HOLD:
                if decision.reason:
                    return f"{name}: {decision.reason}, and the raw data is gone. {_HELD_REMEDY}"
            elif decision.outcome != "built":
                fate = decision.outcome.replace("unbuilt", "removed")
                return f"{name}: now {fate}. Run a full `build` to set the files aside"
            elif decision.is_unfit or entry.outcome != "built":
                flag = " --replace" if decision.replaces_costly else " --adopt" if decision.foreign else ""
                why = "not built yet" if decision.reason in ("", "new") else decision.reason
                return f"{name}: {why}. Run a full `build{flag}`"
        return None

    def _hold(self, key: str, item: Item[Any] | None, dataset: AnyDataset) -> None:
        upstream, why = dict[str, Built](), dataset.unwanted(self.partition, key)
        for judge in self._judges:
            entry = judge.ledger.entry(key)
            why = why or judge.why_unfit_to_hold(key, item, upstream)
            built = judge.ledger.built(key)
            upstream |= {judge.step.name: built} if built else {}
            if not why and len(upstream) == len(self._judges):
                why = dataset.why_unfit(upstream) or ""
            if entry.outcome in ("filtered", "rejected"):
                self._note(judge, key, None)
            else:
                self._note(judge, key, Decision(key, Action.HOLD, "built", why, item))

    def _give_up(self, unlisted: set[str]) -> None:
        first = self._judges[0]
        decisions = self.open[first.step.name]
        incomplete = {
            key for key, each in decisions.items() if missed_files(first.ledger.entry(key), each, self.inputs)
        }
        self.findings.given_up = unlisted | incomplete
        for key in unlisted - decisions.keys():
            if any(not each.expendable for ledger in self.ledgers.values() for each in ledger.entry(key).retired):
                entry = first.ledger.entry(key)
                decisions[key] = Decision(key, Action.RECORD, entry.outcome, entry.reason)

    def _note(self, judge: Judge, key: str, decision: Decision | None) -> Decision | None:
        if decision is None:
            self.open[judge.step.name].pop(key, None)
        else:
            self.open[judge.step.name][key] = decision
        return decision


def _gains_files(built: Built, decision: Decision) -> bool:
    """Whether a part that was a gate will write files, which later steps cannot be judged without."""
    gates = (name for name, receipt in built.receipts.items() if not receipt.outputs)
    return any(name in decision.parts and decision.parts[name].writes for name in gates)
