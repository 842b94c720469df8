"""What no step's run sees to: items that have moved, steps that are switched off, and held items' retired files."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.planning.overwritten import overwritten_items
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.running.split_files import splits_withdrawn
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.packs import Packs
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import Change, publish, recover
from robo_assets.engine.state.receipts import Receipt


def tidy(planner: Planner, warnings: list[str]) -> dict[str, int]:
    """Returns how many items had moved, by partition."""
    layout, moved, steps_off = planner.dataset.layout, _moved_items(planner), planner.steps_switched_off()

    for partition in planner.dataset.recorded_partitions() if moved or steps_off or planner.held() else ():
        chores = partial(_chores, planner, partition, moved.get(partition, set()), steps_off)
        if any(chores()):
            with PartitionLock(layout, partition), splits_withdrawn(planner.dataset) as displaced:
                warnings += displaced or []
                planner.ledgers(partition, is_locked=True)
                for ledger, changes in chores():
                    recover(ledger)
                    publish(ledger, changes)
    return {partition: len(keys) for partition, keys in moved.items()}


def settle_overwritten(planner: Planner, give_up: bool) -> list[str]:
    """A warning that names the overwritten recordings, unless they are given up, so that `prune` deletes them."""
    dataset, found = planner.dataset, overwritten_items(planner.dataset)
    for partition, keys in found.items() if give_up else ():
        with PartitionLock(dataset.layout, partition):
            for ledger in planner.ledgers(partition, is_locked=True):
                entries = (ledger.entries[key] for key in sorted(keys & ledger.entries.keys()))
                ledger.append([replace(entry, retired=_given_up(entry.retired)) for entry in entries])
    if give_up or not found:
        return []
    names = sorted(key for keys in found.values() for key in keys)
    return [
        f"raw now has other recordings under the names of {counted(len(names), dataset.item_noun)} "
        f"({first_few(names, 3)}). The earlier ones are set aside in {dataset.layout.retired}.\n"
        "To keep both, put their raw files in a folder of their own inside raw. --retire-missing gives them up"
    ]


def _given_up(receipts: Sequence[Receipt]) -> list[Receipt]:
    return [replace(receipt, expendable=not receipt.is_foreign) for receipt in receipts]


def _chores(
    planner: Planner, partition: str, moved: set[str], steps_off: Sequence[str]
) -> Iterator[tuple[Ledger, list[Change]]]:
    layout, findings = planner.dataset.layout, planner.findings(partition)
    for step in (*steps_off, *(step.name for step in reversed(planner.steps) if moved)):
        ledger = Ledger(layout, step, partition)
        entries = ledger.entries
        # Until an item is current, its other files may point to those of a step that is off.
        keys = entries.keys() - (findings.left_out.keys() | findings.held) if step in steps_off else set()
        keys = {key for key in keys if entries[key].published or entries[key].claims} | (moved & entries.keys())
        if keys:
            yield ledger, [Change(key, "unbuilt", expendable=key in moved) for key in sorted(keys)]
    unfit = sorted(findings.held.intersection(findings.left_out) - moved)
    if unfit:
        ledgers = planner.ledgers(partition)
        for number in range(1, len(ledgers)):
            changes = list(filter(None, (_restoring(planner, ledgers[: number + 1], key) for key in unfit)))
            if changes:
                yield ledgers[number], changes


def _restoring(planner: Planner, ledgers: Sequence[Ledger], key: str) -> Change | None:
    """For the last ledger's step: retired files of today's recipes, made from what the earlier steps still hold."""
    *earlier, ledger = ledgers
    states = (each.built(key, step.essence) for step, each in zip(planner.steps, earlier, strict=False))
    built = list(filter(None, states))
    entry, recipes = ledger.entry(key), planner.recipes(planner.steps[len(earlier)])
    if len(built) < len(earlier) or entry.outcome != "unbuilt" or entry.receipts or entry.claims or not recipes:
        return None
    inputs = {digest for each in built for digest in each.input_hashes()}
    outputs = {pair for each in built for pair in each.hashes().items()}
    packs = Packs(ledger.layout)
    found = {
        each.part: each
        for each in entry.retired
        if not each.damaged
        and recipes.covers(each.part)
        and each.recipe == recipes[each.part].id
        and inputs.issuperset(state.hash for state in each.inputs if state.hash)
        and outputs.issuperset(each.uses.items())
        and all(packs.has(output, ledger.layout.retired_copy(output)) for output in each.outputs)
    }
    return Change(key, "built", restored=list(found.values())) if found and found.keys() >= recipes.named() else None


def _moved_items(planner: Planner) -> dict[str, set[str]]:
    """Held items whose contents stand built and current under other names, by partition."""
    dataset, first, held = planner.dataset, planner.steps[0].name, planner.held()
    contents = {}
    for partition, keys in held.items():
        for built in filter(None, map(Ledger(dataset.layout, first, partition).built, keys)):
            contents[partition, built.id] = dataset.contents(built)
    unseen = set[str]().union(*contents.values())
    for partition in recorded_partitions(dataset.layout, first) if unseen else ():
        for item in planner.usable(partition):
            if item[first].id not in held.get(partition, ()):
                unseen.difference_update(dataset.contents(item[first]))
    moved: dict[str, set[str]] = {}
    for (partition, key), own in contents.items():
        if own and unseen.isdisjoint(own):
            moved.setdefault(partition, set()).add(key)
    return moved
