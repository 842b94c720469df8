"""Compares what an item's parts need now with its receipts. It only stats."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, Filtered
from robo_assets.engine.files import confined, printable, size_of
from robo_assets.engine.own_code import CODE
from robo_assets.engine.planning.decisions import Action, Decision
from robo_assets.engine.planning.inputs import InputStates
from robo_assets.engine.planning.recipes import Recipes, differing_keys
from robo_assets.engine.planning.uses import used_outputs, values_then
from robo_assets.engine.state.layout import STATE_FOLDER
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.packs import Packs
from robo_assets.engine.state.receipts import Entry, Outcome, Receipt, as_stored
from robo_assets.engine.step import Item, Part, Step, Upstream, unnumbered

TOUCHED = "input touched, its content will decide"
RETIRED = "set aside earlier, and will be moved back"
NOT_DOWNLOADED = "not downloaded"
PARTLY_BUILT = "only partly built"


class Judge:
    """Judges the items of one step in one partition."""

    def __init__(
        self,
        dataset: AnyDataset,
        step: Step[Any],
        ledger: Ledger,
        recipes: Callable[[], Recipes | None],
        inputs: InputStates,
        redundant: Mapping[str, str],
    ) -> None:
        self._dataset, self.step, self.ledger = dataset, step, ledger
        self._redundant = redundant if step.shares_files else {}
        self._find_recipes, self._inputs = recipes, inputs
        self._out, self._packs = f"{ledger.layout.out}/", Packs(ledger.layout)

    @cached_property
    def _recipes(self) -> Recipes | None:
        """Only once there is a receipt, since they may take a download. With None, any recipe passes as current."""
        return self._find_recipes()

    def decide(self, item: Item[Any], upstream: Upstream, force: bool, waits: bool) -> Decision | None:
        """None if the ledger already says what is true, unless the item `waits` for an earlier step."""
        if item.absent:
            return self.settle(item.id, "filtered", NOT_DOWNLOADED, item)
        entry = self.ledger.entry(item.id)
        try:
            parts = self.step.describe(item, upstream)
            if not (force or waits) and self._is_current(entry, parts, upstream):
                return None
            decision = Decision(item.id, Action.RECORD, "built", "", item, parts, upstream)
            updated = self._with_todays_values(entry, item, decision)
            if force or not self._is_still_turned_down(updated, decision):
                self._decide_parts(updated, decision, force)
            if decision.stale and item.id in self._redundant:
                raise Filtered(self._redundant[item.id])
        except Filtered as reason:
            return self.settle(item.id, "filtered", str(reason), item)
        except BadInput as error:
            return self.settle(item.id, "rejected", str(error), item)
        is_recorded = (decision.outcome, decision.restored, _by_part(decision.kept)) == (
            entry.outcome,
            [],
            _by_part(entry.receipts),
        )
        return None if decision.action is Action.RECORD and is_recorded and not waits else decision

    def settle(self, key: str, outcome: Outcome, reason: str = "", item: Item[Any] | None = None) -> Decision | None:
        """For an item that gets no files, and needs no worker to say so."""
        entry, reason = self.ledger.entry(key), printable(reason)
        is_recorded = entry.outcome == outcome and entry.reason == reason and not entry.receipts
        return None if is_recorded else Decision(key, Action.RECORD, outcome, reason, item)

    def with_strays(self, key: str, item: Item[Any], decision: Decision | None) -> Decision | None:
        """Adds others' files of this item that no part would replace, as when it is filtered or in another split."""
        entry = self.ledger.entry(key)
        strays = self._foreign(self.step.places(self.ledger.header.partition, key), entry)
        if strays:
            decision = decision or Decision(key, Action.RECORD, entry.outcome, entry.reason, item, kept=entry.receipts)
            decision.foreign = tuple(dict.fromkeys((*decision.foreign, *strays)))
        return decision

    def why_unfit_to_hold(self, key: str, item: Item[Any] | None, upstream: Upstream) -> str:
        """Judges the files of an item that has lost its raw data by all that does not need that."""
        built = self.ledger.built(key)
        if built is None:
            return PARTLY_BUILT
        for receipt in built.receipts.values():
            if self._recipes and not self._recipes.covers(receipt.part):
                continue
            why = None if self._may_mix(receipt) else self._recipe_change(receipt)
            why = why or self._why_lost(receipt, Part(writes=[output.path for output in receipt.outputs]))
            if why:
                return why
        try:
            parts = None if item is None else self.step.describe(item, upstream)
        except (Filtered, BadInput) as reason:
            return printable(str(reason))
        have = () if parts else [unnumbered(name)[0] for name in built.receipts]
        missing = sorted(set(parts or (self._recipes or Recipes()).named()).difference(built.receipts, have))
        if missing:
            return f"{missing[0]} was never built"
        if any(part.writes and self._why_lost(built.receipts[name], part) for name, part in (parts or {}).items()):
            return "the settings put its files elsewhere, as when they change its split"
        return ""

    def _is_current(self, entry: Entry, parts: Mapping[str, Part], upstream: Upstream) -> bool:
        """The short way for nearly every item of a large dataset. False leaves the answer to the long way."""
        if entry.outcome != "built" or len(entry.receipts) != len(parts):
            return False
        recipes, are_untouched, out = self._recipes, self._inputs.are_untouched, self._out
        try:
            for receipt in entry.receipts:
                part = parts[receipt.part]
                if (
                    receipt.damaged
                    or receipt.values != part.values
                    or (part.facts and _unmet_fact(receipt, part))
                    or (recipes is not None and recipes[receipt.part].id != receipt.recipe)
                    or (receipt.uses and receipt.uses != used_outputs(part, upstream))
                    or len(receipt.outputs) != len(part.writes)
                    or not are_untouched(receipt.inputs, part.reads)
                ):
                    return False
                for place, output in enumerate(receipt.outputs):
                    if output.path != part.writes[place] or not self._packs.has(output, out + output.path):
                        return False
        except (KeyError, OSError):
            return False
        return True

    def _with_todays_values(self, entry: Entry, item: Item[Any], decision: Decision) -> Entry:
        """Gives each migrated receipt that stands for a part that part's values."""
        migrated = {}
        for name, part in decision.parts.items():
            values = self._dataset.migrated_values(self.step.name, item, part, decision.upstream)
            if values is not None:
                migrated[name] = values
        if not migrated:
            return entry

        def updated(receipt: Receipt) -> Receipt:
            if receipt.values != migrated.get(receipt.part):
                return receipt
            return replace(receipt, values=as_stored(decision.parts[receipt.part].values))

        receipts = list(map(updated, entry.receipts))
        decision.migrated_values, decision.mixes = migrated, receipts != entry.receipts
        return replace(entry, receipts=receipts, retired=list(map(updated, entry.retired)))

    def _is_still_turned_down(self, entry: Entry, decision: Decision) -> bool:
        """Whether a worker turned the item down, and would be given just the same again."""
        if entry.outcome not in ("filtered", "rejected") or _by_part(entry.receipts).keys() != decision.parts.keys():
            return False
        if any(receipt.facts.get("judged_by") != decision.parts[receipt.part].judged_by for receipt in entry.receipts):
            return False
        whys = {self._why_stale(receipt, decision) for receipt in entry.receipts} - {None}
        if whys - {TOUCHED}:
            return False
        decision.outcome, decision.reason = entry.outcome, entry.reason
        if whys:
            decision.action = Action.COMPARE
        else:
            decision.kept = [self._refreshed(receipt, decision) for receipt in entry.receipts]
        return True

    def _decide_parts(self, entry: Entry, decision: Decision, force: bool) -> None:
        published = _by_part(entry.published)
        for name in decision.parts:
            self._decide_part(entry, decision, name, published.get(name), force)
        if decision.stale:
            decision.action = Action.BUILD
            writes = [path for name in decision.stale for path in decision.parts[name].writes]
            for path in writes:
                if confined(path, f"item {decision.id}") != path or path.startswith(STATE_FOLDER):
                    raise BadInput(f"item {decision.id} would be written to {path!r}; wanted a plain path inside `out`")
            decision.foreign = self._foreign(writes, entry)
        if len(decision.kept) + len(decision.restored) + len(decision.stale) < len(decision.parts):
            decision.action, decision.reason = Action.COMPARE, decision.reason or TOUCHED
        elif decision.restored:
            decision.reason = decision.reason or RETIRED

    def _decide_part(self, entry: Entry, decision: Decision, name: str, receipt: Receipt | None, force: bool) -> None:
        part = decision.parts[name]
        decision.is_unfit |= receipt is None
        if receipt is None:
            why: str | None = "new" if entry.outcome in ("built", "unbuilt") else f"was {entry.outcome}"
        else:
            recipe, content = self._recipe_change(receipt), self._content_change(receipt, decision)
            changed, lost = None if content == TOUCHED else content, self._why_lost(receipt, part)
            why = recipe or changed or lost or ("forced" if force else content)
            if why is None:
                decision.kept.append(self._refreshed(receipt, decision))
                return
            mixes = self._may_mix(receipt)
            decision.mixes |= mixes
            decision.is_unfit |= bool((recipe and not mixes) or changed or lost)
            decision.has_new_content |= bool(changed and not recipe)
        for retired in reversed(entry.retired) if why != TOUCHED and not force else ():
            if retired.part == name and self._can_restore(retired, part, entry):
                retired_why = self._why_stale(retired, decision)
                if retired_why is None:
                    decision.restored.append(self._refreshed(retired, decision))
                    return
                why = TOUCHED if retired_why == TOUCHED else why
        if why == TOUCHED:
            return
        decision.reason = decision.reason or why or ""
        decision.stale.append(name)
        if receipt and receipt.costly and recipe and not lost:
            decision.replaces_costly = True

    def _recipe_change(self, receipt: Receipt) -> str | None:
        if self._recipes is None or self._recipes[receipt.part].id == receipt.recipe:
            return None
        old, wanted = self.ledger.recipes.get(receipt.recipe), self._recipes[receipt.part]
        if (
            old
            and old.version == wanted.version
            and {CODE: wanted.settings.get(CODE)} | old.settings == wanted.settings
        ):
            return None
        return self._recipes.describe_change(old, receipt.part)

    def _may_mix(self, receipt: Receipt) -> bool:
        old, new = self.ledger.recipes.get(receipt.recipe), self._recipes[receipt.part] if self._recipes else None
        if old is None or new is None or old.id == new.id or old.version != new.version:
            return False
        return set(differing_keys(old.settings, new.settings)).issubset(self.step.may_mix)

    def _why_stale(self, receipt: Receipt, decision: Decision) -> str | None:
        return self._recipe_change(receipt) or self._content_change(receipt, decision)

    def _content_change(self, receipt: Receipt, decision: Decision) -> str | None:
        part = decision.parts[receipt.part]
        values = part.values if receipt.values == part.values else values_then(receipt, part, decision)
        if receipt.values != values:
            return f"its {', '.join(differing_keys(receipt.values, values))} changed"
        fact = _unmet_fact(receipt, part)
        if fact:
            return f"its {fact} changed"
        match = self._inputs.match(receipt.inputs, part.reads)
        if match is False:
            return "input changed"
        if receipt.uses and receipt.uses != used_outputs(part, decision.upstream):
            return "an earlier step's output changed"
        return None if match else TOUCHED

    def _why_lost(self, receipt: Receipt, part: Part) -> str | None:
        if len(receipt.outputs) != len(part.writes):
            return "output path changed"
        for output, path in zip(receipt.outputs, part.writes, strict=True):
            if output.path != path:
                return "output path changed"
            if not self._packs.has(output, self._out + path):
                self.ledger.layout.require_reachable(path)
                return "output missing" if size_of(self._out + path) is None else "output damaged"
        return "output damaged" if receipt.damaged else None

    def _can_restore(self, receipt: Receipt, part: Part, entry: Entry) -> bool:
        return (
            not receipt.damaged
            and [output.path for output in receipt.outputs] == list(part.writes)
            and all(self._packs.has(output, self.ledger.layout.retired_copy(output)) for output in receipt.outputs)
            and not self._foreign(part.writes, entry)
        )

    def _refreshed(self, receipt: Receipt, decision: Decision) -> Receipt:
        inputs = [self._inputs[path] for path in decision.parts[receipt.part].reads]
        recipe = receipt.recipe if self._recipes is None else self._recipes[receipt.part].id
        return replace(receipt, inputs=inputs, recipe=recipe)

    def _foreign(self, wanted: Iterable[str], entry: Entry) -> tuple[str, ...]:
        ours = {output.path for receipt in entry.receipts for output in receipt.outputs}.union(entry.claims)
        return tuple(path for path in wanted if path not in ours and os.path.lexists(self._out + path))


def _unmet_fact(receipt: Receipt, part: Part) -> str | None:
    wanted = (part.facts or {}).items()
    return next((name for name, value in wanted if receipt.facts.get(name, value) != value), None)


def _by_part(receipts: Iterable[Receipt]) -> dict[str, Receipt]:
    return {receipt.part: receipt for receipt in receipts}
