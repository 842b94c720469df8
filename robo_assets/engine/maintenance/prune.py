"""Deletes retired outputs, but not the only copy of anything."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, UsageError, environment_errors
from robo_assets.engine.planning.inputs import InputStates
from robo_assets.engine.planning.overwritten import overwritten_items
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.ledger import Ledger, all_recorded
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import delete_retired, recover
from robo_assets.engine.state.receipts import Output, Receipt


@dataclass
class Pruned:
    deleted: list[Output] = field(default_factory=list)
    kept: list[Output] = field(default_factory=list)
    """They cannot be built again."""


@environment_errors()
def prune(dataset: AnyDataset) -> Pruned:
    planner, layout, result = Planner(dataset), dataset.layout, Pruned()
    layout.require_reachable()
    names = defaultdict[str | None, list[tuple[str, str]]](list)
    for step, partition in all_recorded(layout):
        names[None if step == SPLITS_STEP else partition].append((step, partition))
    overwritten = overwritten_items(dataset)
    for key, recorded in names.items():
        with PartitionLock(layout, key):
            ledgers = [Ledger(layout, *each) for each in recorded]
            for ledger in ledgers:
                recover(ledger)
            spare = None if key is None else _can_be_built_again(planner, key, ledgers) - overwritten.get(key, set())
            for ledger in ledgers:
                result.deleted += delete_retired(ledger, partial(_may_go, spare))
                retired = (receipt for entry in ledger.entries.values() for receipt in entry.retired)
                result.kept += [
                    output for each in retired for output in each.outputs if layout.retired_copy(output).exists()
                ]
    return result


def _may_go(spare: set[str] | None, item: str, receipt: Receipt) -> bool:
    if receipt.holds:  # A build was killed before it had copied out of this pack what is still needed.
        return False
    return receipt.expendable or (not receipt.is_foreign if spare is None else item in spare)


def _can_be_built_again(planner: Planner, partition: str, ledgers: Sequence[Ledger]) -> set[str]:
    """Listed items, not rejected, whose raw data is what their retired files were made from, or their present ones."""
    retired = {key for ledger in ledgers for key, entry in ledger.entries.items() if entry.retired}
    try:
        listed = {item.id for item in planner.items(partition)[0] if not item.absent} if retired else set()
    except (UsageError, BadInput):
        return set()
    inputs, spare = InputStates(planner.dataset.settings.raw), set()
    for key in retired & listed:
        entries = [ledger.entry(key) for ledger in ledgers]
        present = [receipt for entry in entries for receipt in entry.published if receipt.inputs]
        past = [receipt for entry in entries for receipt in entry.retired if receipt.inputs]
        if all(entry.outcome != "rejected" for entry in entries) and (
            not (present or past) or any(receipts and _still_there(receipts, inputs) for receipts in (present, past))
        ):
            spare.add(key)
    return spare


def _still_there(receipts: Iterable[Receipt], inputs: InputStates) -> bool:
    recorded = [state for receipt in receipts for state in receipt.inputs]
    paths = [state.path for state in recorded]
    while inputs.match(recorded, paths) is None:
        inputs.hash_touched()
    return bool(inputs.match(recorded, paths))
