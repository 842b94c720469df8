"""Leaves each working file in one place: in a published pack, or else in a file of its own.

A file is deleted only when a pack that holds it is published and on disk. A pack that was replaced is deleted only when
every file in it that a receipt still names, published or retired, is in another pack or has been copied out.
"""

import os
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

import msgspec
from msgspec.structs import replace

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.files import replacing, size_of, sync, sync_all
from robo_assets.engine.planning.last_splits import splits_ledger
from robo_assets.engine.planning.refusals import stray_files
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.layout import Layout, is_working_file
from robo_assets.engine.state.ledger import Ledger, Stamp, all_recorded, no_collections, stamp_of
from robo_assets.engine.state.packs import DamagedFile, Packs, read_table
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import delete_retired, measure, move_file, recover, remove_empty_folders
from robo_assets.engine.state.receipts import Entry, Output, Receipt
from robo_assets.engine.step import WHOLE


def settle(layout: Layout, keeps_packs: bool = True) -> None:
    """Without `keeps_packs`, every file is copied out. The caller must hold no lock."""
    while not _Settling(layout, keeps_packs).run():
        pass


def rescue(layout: Layout) -> None:
    """Copies out what is still whole in damaged packs, before the splits replace them."""
    packs = Packs(layout)
    if not all(map(packs.is_sound, packs.all)):
        settle(layout)


def adopt_packs(dataset: AnyDataset) -> None:
    """If the splits' ledger is lost, packs are known again by their tables, since they may hold the only copies."""
    layout = dataset.layout
    if not layout.pack_tables.is_dir() or Packs(layout).all:
        return
    with PartitionLock(layout, None):
        entries = []
        for path in sorted(stray_files(dataset)):
            found = measure(path, layout.out / path)
            holds = sorted(read_table(layout, found))
            if holds:
                receipt = Receipt(WHOLE, SPLITS_STEP, outputs=[found], costly=True, holds=holds)
                entries.append(Entry(path, "built", receipts=[receipt]))
        splits_ledger(layout).append(entries)


def note_damage(layout: Layout, damaged: Output) -> dict[tuple[str, str], frozenset[str]]:
    """As `verify` would. Returns the items that may have to be built again, by step and partition."""
    lost = {damaged.hash}.union(*(pack.holds for pack in Packs(layout).all if pack.output.hash == damaged.hash))
    items = {}
    for step, partition in all_recorded(layout):
        is_splits = step == SPLITS_STEP
        with PartitionLock(layout, None if is_splits else partition):
            ledger = Ledger(layout, step, partition)
            recover(ledger)
            entries = [
                entry
                for entry in ledger.entries.values()
                if any(output.hash in lost for each in (*entry.receipts, *entry.retired) for output in each.outputs)
            ]
            for entry in entries:
                receipts, retired = (_marked(each, damaged, is_splits) for each in (entry.receipts, entry.retired))
                if (receipts, retired) != (entry.receipts, entry.retired):
                    ledger.append([replace(entry, receipts=receipts, retired=retired)])
        if entries and not is_splits:
            items[step, partition] = frozenset(entry.item for entry in entries)
    return items


def _marked(receipts: Sequence[Receipt], damaged: Output, under_any_name: bool) -> list[Receipt]:
    """Packs are linked to a new name when those before them come and go."""

    def is_hit(output: Output) -> bool:
        return output.hash == damaged.hash and (under_any_name or output.path == damaged.path)

    return [replace(each, damaged=True) if any(map(is_hit, each.outputs)) else each for each in receipts]


class _Settling:
    def __init__(self, layout: Layout, keeps_packs: bool) -> None:
        self._layout = layout
        with PartitionLock(layout, None):
            recover(splits_ledger(layout))
            self._packs = packs = Packs(layout)
        self._seen = packs.all
        self._staying = [pack for pack in packs.all if keeps_packs and pack.is_published and packs.is_sound(pack)]
        self._packed = {digest for pack in self._staying for digest in pack.holds}
        staying = {id(pack) for pack in self._staying}
        self._leaving = {digest for pack in packs.all if id(pack) not in staying for digest in pack.holds}
        self._leaving -= self._packed
        self._unreadable: set[str] = set()

    @no_collections()
    def run(self) -> bool:
        """False if another build changed the packs meanwhile."""
        layout, settled, earlier = self._layout, dict[str, Stamp](), self._settled_earlier()
        self._make_durable()
        for step, partition in all_recorded(layout):
            name = f"{step}/{partition}"
            if step == SPLITS_STEP:
                continue
            if name in earlier and earlier[name] == stamp_of(layout.ledger(step, partition)):
                settled[name] = earlier[name]
                continue
            ledger = Ledger(layout, step, partition)
            if any(self._misplaced(ledger)):
                with PartitionLock(layout, partition) as lock, PartitionLock(layout, None):
                    if Packs(layout).all != self._seen:
                        return False
                    ledger = ledger if stamp_of(ledger.path) == ledger.stamp else Ledger(layout, step, partition)
                    recover(ledger)
                    self._settle(ledger, lock.staging)
            if not self._is_partly_packed(ledger):
                settled[name] = ledger.stamp
        with PartitionLock(layout, None):
            if Packs(layout).all != self._seen:
                return False
            self._forget_leaving_packs()
            with replacing(self._memo) as temporary:
                temporary.write_bytes(msgspec.json.encode(settled if self._staying else {}))
            layout.unsettled.unlink(missing_ok=True)
        return True

    @property
    def _memo(self) -> Path:
        return self._layout.cache / "settled.json"

    def _settled_earlier(self) -> dict[str, Stamp]:
        """The ledgers that need no look while they stay as they are, so that an added episode costs one partition."""
        try:
            return {} if self._leaving else msgspec.json.decode(self._memo.read_bytes(), type=dict[str, Stamp])
        except (FileNotFoundError, msgspec.DecodeError):
            return {}

    def _make_durable(self) -> None:
        """The packs' bytes are on disk. Their names and their receipts must be too, before any file is deleted."""
        if self._staying:
            folders = {parent for pack in self._staying for parent in Path(pack.output.path).parents}
            paths = [self._layout.out / folder for folder in folders]
            paths += [self._layout.state, self._layout.pack_tables, splits_ledger(self._layout).path]
            sync_all([str(path) for path in paths if path.exists()])

    def _misplaced(self, ledger: Ledger) -> Iterator[tuple[Output, str]]:
        """The files that a pack makes needless, and those that are wanted out of one."""
        for output, file in _working_files(ledger, self._packed):
            if os.path.lexists(file):
                yield output, file
        for output, file in _working_files(ledger, self._leaving):
            if size_of(file) != output.size:
                yield output, file

    def _settle(self, ledger: Ledger, staging: Path) -> None:
        for output, name in self._misplaced(ledger):
            file = Path(name)
            if output.hash in self._packed:
                file.unlink()
                remove_empty_folders(file.parent, self._layout.out)
                continue
            try:
                self._packs.copy_out(output, staging / "unpacked")
            except DamagedFile:
                self._unreadable.add(output.hash)
                continue
            sync(staging / "unpacked")
            move_file(staging / "unpacked", file)
            sync(file.parent)

    def _is_partly_packed(self, ledger: Ledger) -> bool:
        """Then later splits may pack the rest, with no change to this ledger."""
        receipts = (receipt for entry in ledger.entries.values() for receipt in entry.published)
        hashes = {output.hash for receipt in receipts for output in receipt.outputs}
        return not (hashes <= self._packed or (hashes.isdisjoint(self._packed) and hashes.isdisjoint(self._leaving)))

    def _forget_leaving_packs(self) -> None:
        ledger, staying = splits_ledger(self._layout), {pack.output for pack in self._staying}
        entries = []
        for entry in ledger.entries.values():
            receipts = [each if staying.intersection(each.outputs) else _emptied(each) for each in entry.receipts]
            # With no recipe it counts as someone else's, and stays. What is left of a file may be the only copy.
            retired = [
                replace(_emptied(each), recipe="") if self._unreadable.intersection(each.holds) else each
                for each in entry.retired
            ]
            if (receipts, retired) != (entry.receipts, entry.retired):
                entries.append(replace(entry, receipts=receipts, retired=retired))
        ledger.append(entries)
        delete_retired(ledger, lambda _, receipt: bool(receipt.holds))
        tables = {self._layout.pack_table(output) for output in staying}
        for table in set(self._layout.pack_tables.glob("*")) - tables:
            table.unlink()
        remove_empty_folders(self._layout.pack_tables, self._layout.state)


def _emptied(receipt: Receipt) -> Receipt:
    return replace(receipt, holds=[], costly=False)


def _working_files(ledger: Ledger, hashes: Set[str]) -> Iterator[tuple[Output, str]]:
    """Those with one of `hashes`, each with where its own file would be."""
    layout = ledger.layout
    for entry in ledger.entries.values() if hashes else ():
        for receipts, is_retired in ((entry.published, False), (entry.retired, True)):
            outputs = (output for each in receipts if not (each.damaged or each.is_foreign) for output in each.outputs)
            for output in outputs:
                if output.hash in hashes and is_working_file(output.path):
                    yield output, str(layout.retired_copy(output)) if is_retired else f"{layout.out}/{output.path}"
