"""Retires what only the whole dataset shows to be spare: items that have moved, and steps that are switched off."""

from collections.abc import Iterator

from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.vanished import content_of
from robo_assets.engine.running.split_files import splits_withdrawn
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import Change, publish, recover


def tidy(planner: Planner, warnings: list[str]) -> dict[str, int]:
    """Returns how many items had moved, by partition."""
    layout, moved, steps_off = planner.dataset.layout, _moved_items(planner), planner.steps_switched_off()

    def spare(partition: str) -> Iterator[tuple[Ledger, list[Change]]]:
        gone, findings = moved.get(partition, set()), planner.findings(partition)
        for step in (*steps_off, *(step.name for step in reversed(planner.steps) if gone)):
            entries = (ledger := Ledger(layout, step, partition)).entries
            # Until an item is current, its other files may point to those of a step that is off.
            keys = entries.keys() - (findings.left_out.keys() | findings.held) if step in steps_off else set()
            keys = {key for key in keys if entries[key].published or entries[key].claims} | (gone & entries.keys())
            if keys:
                yield ledger, [Change(key, "unbuilt", expendable=key in gone) for key in sorted(keys)]

    for partition in recorded_partitions(layout, planner.steps[0].name) if moved or steps_off else ():
        if any(spare(partition)):
            with PartitionLock(layout, partition), splits_withdrawn(planner.dataset) as displaced:
                warnings += displaced or []
                for ledger, changes in spare(partition):
                    recover(ledger)
                    publish(ledger, changes)
    return {partition: len(keys) for partition, keys in moved.items()}


def _moved_items(planner: Planner) -> dict[str, set[str]]:
    """Held items whose content stands built and current under another name, by partition."""
    layout, first, held = planner.dataset.layout, planner.steps[0].name, planner.held()
    if not held:
        return {}
    present = {
        content_of(list(item[first].receipts.values()))
        for partition in recorded_partitions(layout, first)
        for item in planner.usable(partition)
        if item[first].id not in held.get(partition, ())
    } - {None}
    ledgers = ((partition, Ledger(layout, first, partition)) for partition in held)
    moved = {
        key: {item for item in held[key] if content_of(ledger.entry(item).receipts) in present}
        for key, ledger in ledgers
    }
    return {partition: items for partition, items in moved.items() if items}
