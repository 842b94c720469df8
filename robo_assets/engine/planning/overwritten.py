"""Recordings whose id now belongs to another, as when a recorder starts counting again. Their files stay retired."""

from collections.abc import Iterable

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.state.ledger import Ledger, no_collections, recorded_partitions
from robo_assets.engine.state.ledger_cache import LedgerCache
from robo_assets.engine.state.receipts import Receipt
from robo_assets.engine.step import Built


def is_overwritten(dataset: AnyDataset, old: Built, new: Built) -> bool:
    """For one item of the first step. Other settings make another result of the same raw files, and no other item."""
    return old.input_hashes() != new.input_hashes() and dataset.recording(old) != dataset.recording(new)


def as_built(ledger: Ledger, key: str, receipts: Iterable[Receipt]) -> Built:
    return Built(key, ledger.layout.out, {receipt.part: receipt for receipt in receipts})


@no_collections()
def overwritten_items(dataset: AnyDataset) -> dict[str, set[str]]:
    """By partition, the ids that once held a recording which now stands built under no id."""
    step, standing, earlier = dataset.steps()[0].name, set[str | None]([""]), []
    partitions, cache = recorded_partitions(dataset.layout, step), LedgerCache(dataset.layout, dataset.cache.writable)
    if not any(cache.get("retired", step, partition, bool, _has_retired) for partition in partitions):
        return {}
    for partition in partitions:
        ledger = Ledger(dataset.layout, step, partition)
        for key, entry in ledger.entries.items():
            new = ledger.built(key)
            if new is None:
                continue
            recording = dataset.recording(new)
            if recording is None:
                return {}
            standing.add(recording)
            olds = (as_built(ledger, key, [each]) for each in entry.retired if not (each.expendable or each.is_foreign))
            earlier += [(partition, old) for old in olds if is_overwritten(dataset, old, new)]
    found: dict[str, set[str]] = {}
    for partition, old in earlier:
        if dataset.recording(old) not in standing:
            found.setdefault(partition, set()).add(old.id)
    return found


def _has_retired(ledger: Ledger) -> bool:
    return any(entry.retired for entry in ledger.entries.values())
