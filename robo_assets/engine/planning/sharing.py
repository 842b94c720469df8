"""Finds what a step has already made of the same content, under any id. It opens ledgers, and no output."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import msgspec
import xxhash
from msgspec.structs import replace

from robo_assets.engine.planning.decisions import Decision
from robo_assets.engine.planning.recipes import Recipes
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.ledger_cache import LedgerCache
from robo_assets.engine.state.receipts import Receipt, as_stored
from robo_assets.engine.step import Part, unnumbered

_PARTITIONS_KEPT = 4
# A camera that is black throughout gives every episode an equal part.
_RECEIPTS_TRIED = 4


def content_key(part: str, recipe: str, values: Mapping[str, Any]) -> int:
    return xxhash.xxh3_128_intdigest(msgspec.json.encode([unnumbered(part)[0], recipe, values], order="sorted"))


def keys_of(decision: Decision, name: str, recipes: Recipes) -> list[int]:
    """Those that a receipt which is equal to this part may have."""
    forms = [decision.parts[name].values, *filter(None, [decision.migrated_values.get(name)])]
    return [content_key(name, recipes[name].id, values) for values in forms]


def stale_keys(decision: Decision, recipes: Recipes) -> dict[str, int]:
    """Of the parts to be built that have files, and depend on nothing but their recipe and values."""
    keys = {}
    for name in decision.stale:
        part = decision.parts[name]
        if part.writes and not part.reads and not part.uses:
            keys[name] = content_key(name, recipes[name].id, part.values)
    return keys


class SharedFiles:
    """One step's receipts by content, published or retired. Only a few partitions' are in memory at a time."""

    def __init__(self, layout: Layout, step: str, may_write: bool = False) -> None:
        self._layout, self._step, self._cache = layout, step, LedgerCache(layout, may_write)
        self._loaded: dict[str, dict[int, list[Receipt]]] = {}

    def __contains__(self, key: int) -> bool:
        return key in self._partitions

    def equal_to(self, decision: Decision, name: str, recipes: Recipes) -> list[Receipt]:
        """For one part. Their files may have been moved, damaged or deleted since, which the worker finds out."""
        part = decision.parts[name]
        found = (receipt for key in keys_of(decision, name, recipes) for receipt in self._receipts(key))
        equals = [receipt for receipt in found if _stands_for(receipt, part)][-_RECEIPTS_TRIED:]
        return [replace(receipt, values=as_stored(part.values)) for receipt in equals]

    def _receipts(self, key: int) -> list[Receipt]:
        partition = self._partitions.get(key)
        if partition is None:
            return []
        receipts = self._loaded[partition] if partition in self._loaded else self._load(partition)
        return receipts.get(key, [])

    def add(self, partition: str, receipt: Receipt) -> None:
        """One that has just been published."""
        if not _can_be_shared(receipt):
            return
        key = content_key(receipt.part, receipt.recipe, receipt.values)
        self._partitions[key] = partition
        if partition in self._loaded:
            self._loaded[partition][key].append(receipt)

    @cached_property
    def _partitions(self) -> dict[int, str]:
        found: dict[int, str] = {}
        for partition in recorded_partitions(self._layout, self._step):
            keys = self._cache.get("shared", self._step, partition, list[bytes], _stored_keys)
            found |= dict.fromkeys(map(int.from_bytes, keys), partition)
        return found

    def _load(self, partition: str) -> dict[int, list[Receipt]]:
        receipts = _by_content(Ledger(self._layout, self._step, partition))
        if len(self._loaded) >= _PARTITIONS_KEPT:
            del self._loaded[next(iter(self._loaded))]
        self._loaded[partition] = receipts
        return receipts


def _by_content(ledger: Ledger) -> dict[int, list[Receipt]]:
    receipts = defaultdict(list)
    for entry in ledger.entries.values():
        for receipt in (*entry.retired, *entry.published):
            if _can_be_shared(receipt):
                receipts[content_key(receipt.part, receipt.recipe, receipt.values)].append(receipt)
    return receipts


def _stored_keys(ledger: Ledger) -> list[bytes]:
    return [key.to_bytes(16) for key in _by_content(ledger)]


def _can_be_shared(receipt: Receipt) -> bool:
    return bool(receipt.outputs) and not (receipt.damaged or receipt.is_foreign or receipt.inputs or receipt.uses)


def _stands_for(receipt: Receipt, part: Part) -> bool:
    has_facts = all(receipt.facts.get(name) == value for name, value in (part.facts or {}).items())
    return has_facts and len(receipt.outputs) == len(part.writes)
