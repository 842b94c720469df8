"""Moves files into and out of sight, so that a kill at any moment leaves only whole files and a way on.

The order never varies: claim the paths in the ledger, withdraw the old files, rename the new ones in, write the
entry. After an interruption every claimed path is cleared, which leaves the item as the claim describes it.
All of it is for the holder of the partition's lock.
"""

import errno
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from robo_assets.engine.errors import BadInput, RunFailed, UsageError
from robo_assets.engine.files import confined, size_of, sync, sync_all
from robo_assets.engine.hashing import hash_bytes, hash_file
from robo_assets.engine.state.layout import is_working_file
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.packs import Packs
from robo_assets.engine.state.receipts import Entry, Outcome, Output, Receipt


@dataclass(slots=True)
class Change:
    """An item's next state. Its published parts that are not in `kept` are withdrawn."""

    item: str
    outcome: Outcome
    reason: str = ""
    kept: list[Receipt] = field(default_factory=list)
    """Receipts whose files, if they have any, are already in place."""
    restored: list[Receipt] = field(default_factory=list)
    made: list[Receipt] = field(default_factory=list)
    staged: dict[str, str] = field(default_factory=dict)
    """For each output of `made`, the file to rename."""
    foreign: list[Output] = field(default_factory=list)
    """Someone else's files in the way, to be retired."""
    expendable: bool = False
    """The item is given up, and with it all that it has retired."""
    is_linked: bool = False
    """All of `made` is links to the files of equal parts."""


@dataclass(slots=True)
class _Transition:
    claim: Entry
    final: Entry
    retire: list[Output]
    discard: list[str]
    arrive: dict[str, str | Path]
    """From staging, or as a `Path` from retirement."""


def foreign_files_message(count: int, example: str | Path) -> str:
    files = f"{example} was" if count == 1 else f"{count:,} files, such as {example}, were"
    return f"{files} not written by this dataset's builds. `build --adopt` keeps sound files and sets the rest aside"


def publish(ledger: Ledger, changes: Sequence[Change], will_be_packed: bool = False) -> None:
    """Files that `will_be_packed` are not synced. Packing tests their hashes, and most are deleted before they age."""
    if not changes:
        return
    packs = Packs(ledger.layout)
    transitions = [_transition(ledger, change, packs) for change in changes]
    arriving = [path for each in transitions for path in each.arrive]
    if len(set(arriving)) != len(arriving):
        raise RunFailed(f"two items would write {next(path for path in arriving if arriving.count(path) > 1)}")
    if not will_be_packed:
        sync_all([file for change in changes for file in change.staged.values()])
    # One sync for the whole batch: a file must never be in sight without a claim that survives a power cut.
    claims = [each.claim for each in transitions if each.claim.claims]
    if claims:
        ledger.append(claims, durable=True)
    for each in transitions:
        _move(ledger, each)
    ledger.append([each.final for each in transitions])


def recover(ledger: Ledger) -> None:
    """Clears the paths that an interrupted run had claimed."""
    interrupted = [entry for entry in ledger.entries.values() if entry.claims]
    for entry in interrupted:
        for path in entry.claims:
            ledger.layout.require_reachable(path)
        retired = {output for receipt in entry.retired for output in receipt.outputs}
        for path in entry.claims:
            file = _published(ledger, path)
            _crossing(file).unlink(missing_ok=True)
            if file.exists():
                found = measure(path, file)
                if found in retired:
                    move_file(file, ledger.layout.retired_copy(found))
                else:
                    file.unlink()
            remove_empty_folders(file.parent, ledger.layout.out)
    ledger.append([Entry(old.item, "unbuilt", "", old.receipts, old.retired) for old in interrupted])


def delete_retired(ledger: Ledger, may_go: Callable[[str, Receipt], bool]) -> list[Output]:
    """Takes each item and retired receipt. Returns the files that were there."""
    deleted, entries, root = [], [], ledger.layout.retired
    for entry in ledger.entries.values():
        staying = [each for each in entry.retired if not may_go(entry.item, each)]
        if len(staying) == len(entry.retired):
            continue
        entries.append(replace(entry, retired=staying))
        for output in set(_outputs(entry.retired)).difference(_outputs(staying)):
            file = Path(os.path.normpath(ledger.layout.retired_copy(output)))
            if file.is_relative_to(root) and file.exists():
                file.unlink()
                remove_empty_folders(file.parent, root)
                deleted.append(output)
    ledger.append(entries)
    return deleted


def measure(path: str, file: Path) -> Output:
    return Output(path, file.stat().st_size, hash_file(file))


def _transition(ledger: Ledger, change: Change, packs: Packs) -> _Transition:
    old = ledger.entry(change.item)
    retiring, discarded = _withdrawn(ledger, old, change, packs)
    if change.foreign:
        retiring.append(Receipt("", "", outputs=change.foreign))
    retire, discard = [], [output.path for output in _outputs(discarded)]
    for output in _outputs(retiring):
        if _is_packed(output, _published(ledger, output.path)):
            discard.append(output.path)
        else:
            retire.append(output)
    arrive: dict[str, str | Path] = {}
    for output in _outputs(change.restored):
        if not _is_packed(output, ledger.layout.retired_copy(output)):
            arrive[output.path] = ledger.layout.retired_copy(output)
    arrive.update(change.staged)
    leaving = [*(output.path for output in retire), *discard]
    for path in arrive.keys() - leaving:
        if os.path.lexists(_published(ledger, path)):
            raise UsageError(foreign_files_message(1, _published(ledger, path)))
    retired = [*_without(old.retired, retiring), *retiring]
    retired = [replace(each, expendable=True) for each in retired] if change.expendable else retired
    standing = change.kept if change.outcome == "built" else []
    back = [replace(each, expendable=False) for each in change.restored]
    receipts = sorted([*change.kept, *back, *change.made], key=lambda receipt: receipt.part)
    return _Transition(
        Entry(change.item, "unbuilt", "", standing, retired, sorted({*leaving, *arrive})),
        Entry(change.item, change.outcome, change.reason, receipts, _without(retired, change.restored)),
        retire,
        discard,
        arrive,
    )


def _is_packed(output: Output, file: Path) -> bool:
    """For one that is known to be whole. Only its receipt moves then."""
    return is_working_file(output.path) and size_of(file) != output.size


def _withdrawn(ledger: Ledger, old: Entry, change: Change, packs: Packs) -> tuple[list[Receipt], list[Receipt]]:
    """The receipts to retire, and those whose files are simply dropped: damaged, or cheap and superseded."""
    retiring: list[Receipt] = []
    discarded: list[Receipt] = []
    staying = {receipt.part for receipt in change.kept} if change.outcome == "built" else set()
    remade = {receipt.part for receipt in change.made}
    replaced = {output.path for output in change.foreign}
    for receipt in old.published:
        if receipt.part in staying or any(output.path in replaced for output in receipt.outputs):
            continue
        is_sound = not receipt.damaged and all(
            packs.has(output, _published(ledger, output.path)) for output in receipt.outputs
        )
        worth_keeping = is_sound and (receipt.costly or receipt.part not in remade)
        (retiring if worth_keeping else discarded).append(receipt)
    return retiring, discarded


def _move(ledger: Ledger, transition: _Transition) -> None:
    for output in transition.retire:
        move_file(_published(ledger, output.path), ledger.layout.retired_copy(output))
    for path in transition.discard:
        # A lone file is swapped in one rename, so that readers never miss it.
        if len(transition.claim.claims) > 1 or path not in transition.arrive:
            _published(ledger, path).unlink(missing_ok=True)
    for path, source in transition.arrive.items():
        move_file(source, _published(ledger, path))
        if isinstance(source, Path):
            remove_empty_folders(source.parent, ledger.layout.retired)
    for path in transition.claim.claims:
        if path not in transition.arrive:
            remove_empty_folders(_published(ledger, path).parent, ledger.layout.out)


def _published(ledger: Ledger, path: str) -> Path:
    try:
        return ledger.layout.out / confined(path, ledger.path)
    except BadInput as error:
        raise RunFailed(str(error)) from None


def _outputs(receipts: Iterable[Receipt]) -> list[Output]:
    return [output for receipt in receipts for output in receipt.outputs]


def _without(receipts: list[Receipt], others: list[Receipt]) -> list[Receipt]:
    """Drops the receipts that stand for the same files as one of `others`."""
    taken = [(other.is_foreign, other.part, other.outputs) for other in others]
    return [receipt for receipt in receipts if (receipt.is_foreign, receipt.part, receipt.outputs) not in taken]


def move_file(source: str | Path, target: Path) -> None:
    while True:
        try:
            os.replace(source, target)
            if os.path.lexists(source):  # Renaming does nothing where both are links to one file.
                os.unlink(source)
            return None
        except FileNotFoundError:
            if not os.path.lexists(source):
                raise
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with suppress(FileNotFoundError):
                return _move_across_disks(source, target)
            os.stat(source)
        # In a loop, because another partition's writer may remove the folder while it is still empty.
        with suppress(FileNotFoundError):
            target.parent.mkdir(parents=True, exist_ok=True)


def _move_across_disks(source: str | Path, target: Path) -> None:
    """For a folder of `out` that is a link. The copy is whole and on disk before it takes its name."""
    try:
        sync(shutil.copy2(source, _crossing(target)))
        _crossing(target).replace(target)
    finally:
        _crossing(target).unlink(missing_ok=True)
    sync(target.parent)
    os.unlink(source)


def _crossing(target: Path) -> Path:
    # The same name each time, so that recovery finds it.
    return target.with_name(f".{hash_bytes(os.fsencode(target.name))}.tmp")


def remove_empty_folders(folder: Path, root: Path) -> None:
    with suppress(OSError):
        while folder != root:
            with suppress(FileNotFoundError):
                folder.rmdir()
            folder = folder.parent
