"""Compares what an item's parts need now with its receipts. It only stats."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from robo_assets.engine.files import size_of
from robo_assets.engine.planning.decisions import Action, Decision
from robo_assets.engine.planning.inputs import InputStates
from robo_assets.engine.planning.recipes import changed_keys, describe_change
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.receipts import Entry, Receipt, Recipe
from robo_assets.engine.step import Item, Part, Upstream

TOUCHED = "input touched, its content will decide"
RETIRED = "retired earlier, and will be moved back"
_NO_ENTRY = Entry("", "unbuilt")


def as_stored(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values as they come back from the ledger: tuples are lists, and keys are strings."""
    return msgspec.json.decode(msgspec.json.encode(dict(values)), type=dict[str, Any])


class Judge:
    """Judges the items of one step in one partition. With `recipes=None` any recipe passes as current."""

    def __init__(
        self, layout: Layout, ledger: Ledger, recipes: Mapping[str, Recipe] | None, inputs: InputStates, force: bool
    ) -> None:
        self._layout = layout
        self._out = f"{layout.out}/"
        self._ledger = ledger
        self._recipes = recipes
        self._inputs = inputs
        self._force = force

    def decide(self, item: Item[Any], parts: Mapping[str, Part], upstream: Upstream) -> Decision:
        entry = self._ledger.entries.get(item.id, _NO_ENTRY)
        decision = Decision(item.id, Action.KEEP, "built", "", item, parts, upstream)
        turned_down = entry.outcome in ("filtered", "rejected")
        if turned_down and self._verdict_stands(entry, decision):
            return decision
        published = {} if turned_down else {receipt.part: receipt for receipt in entry.receipts}
        for name, part in parts.items():
            self._decide_part(decision, entry, name, part, published.get(name))
        if decision.stale:
            decision.action = Action.BUILD
            decision.foreign = self._foreign((path for name in decision.stale for path in parts[name].writes), entry)
        elif decision.reason == TOUCHED:
            decision.action = Action.COMPARE
        elif entry.outcome != "built" or decision.restored or not _same_receipts(decision.kept, entry):
            decision.action = Action.RECORD
            decision.reason = RETIRED if decision.restored else ""
        return decision

    def _decide_part(self, decision: Decision, entry: Entry, name: str, part: Part, receipt: Receipt | None) -> None:
        if receipt is None:
            why: str | None = "new" if entry.outcome in ("built", "unbuilt") else f"was {entry.outcome}"
        elif (why := self._why_stale(receipt, part) or self._why_lost(receipt, part)) is None:
            if not self._force:
                decision.kept.append(self._refreshed(receipt, part))
                return
            why = "forced"
        if why != TOUCHED and not self._force:
            for retired in reversed(entry.retired):
                if retired.part == name and self._can_restore(retired, part, entry):
                    retired_why = self._why_stale(retired, part)
                    if retired_why is None:
                        decision.restored.append(self._refreshed(retired, part))
                        return
                    why = TOUCHED if retired_why == TOUCHED else why
        if why == TOUCHED and not self._force:
            decision.reason = decision.reason or TOUCHED
            return
        if not decision.stale:
            decision.reason = "forced" if why == TOUCHED else why or ""
        decision.stale.append(name)
        if receipt and receipt.costly and not self._same_recipe(receipt) and not self._why_lost(receipt, part):
            decision.replaces_costly = True

    def _verdict_stands(self, entry: Entry, decision: Decision) -> bool:
        """Whether a worker turned the item down, and would be given just the same again."""
        if self._force or {receipt.part for receipt in entry.receipts} != decision.parts.keys():
            return False
        whys = {self._why_stale(receipt, decision.parts[receipt.part]) for receipt in entry.receipts} - {None}
        if whys - {TOUCHED}:
            return False
        decision.outcome, decision.reason = entry.outcome, entry.reason
        if whys:
            decision.action = Action.COMPARE
        else:
            decision.kept = [self._refreshed(receipt, decision.parts[receipt.part]) for receipt in entry.receipts]
            decision.action = Action.KEEP if _same_receipts(decision.kept, entry) else Action.RECORD
        return True

    def _same_recipe(self, receipt: Receipt) -> bool:
        return self._recipes is None or self._recipes[receipt.part].id == receipt.recipe

    def _why_stale(self, receipt: Receipt, part: Part) -> str | None:
        if self._recipes is not None and not self._same_recipe(receipt):
            return describe_change(self._ledger.recipes.get(receipt.recipe), self._recipes[receipt.part])
        if receipt.values != part.values and receipt.values != (values := as_stored(part.values)):
            return changed_keys(receipt.values, values)
        match = self._inputs.match(receipt.inputs, part.reads)
        return None if match else TOUCHED if match is None else "input changed"

    def _why_lost(self, receipt: Receipt, part: Part) -> str | None:
        if len(receipt.outputs) != len(part.writes):
            return "output path changed"
        for output, path in zip(receipt.outputs, part.writes, strict=True):
            if output.path != path:
                return "output path changed"
            if (size := size_of(self._out + path)) != output.size:
                return "output missing" if size is None else "output damaged"
        return "output damaged" if receipt.damaged else None

    def _can_restore(self, receipt: Receipt, part: Part, entry: Entry) -> bool:
        return (
            [output.path for output in receipt.outputs] == list(part.writes)
            and all(size_of(self._layout.retired_copy(output)) == output.size for output in receipt.outputs)
            and not self._foreign(part.writes, entry)
        )

    def _refreshed(self, receipt: Receipt, part: Part) -> Receipt:
        now = [self._inputs[path] for path in part.reads]
        return receipt if now == receipt.inputs else replace(receipt, inputs=now)

    def _foreign(self, wanted: Iterable[str], entry: Entry) -> tuple[str, ...]:
        ours = {output.path for receipt in entry.receipts for output in receipt.outputs}.union(entry.claims)
        return tuple(path for path in wanted if path not in ours and os.path.lexists(self._out + path))


def _same_receipts(kept: list[Receipt], entry: Entry) -> bool:
    """Whether `kept` is the entry's own receipts: none dropped, and none refreshed."""
    return {id(receipt) for receipt in kept} == {id(receipt) for receipt in entry.receipts}
