"""The manifest and the trainer's lists, each an item of the `splits` ledger. They vouch for every file that they name.

So they are withdrawn before any of those changes, and published last. Users edit them, and an edit is never lost.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.planning.last_splits import SUMMARY, splits_ledger
from robo_assets.engine.splitter import Splitter
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import Change, delete_retired, measure, publish, recover
from robo_assets.engine.state.receipts import Entry, Receipt


@contextmanager
def splits_withdrawn(dataset: AnyDataset) -> Iterator[list[str] | None]:
    """Yields a warning for each edited file, or None if there never were splits. None are written inside the block."""
    with PartitionLock(dataset.layout, None):
        recover(ledger := splits_ledger(dataset.layout))
        yield publish_split_files(ledger, dataset.splitter(), None) if ledger.entries else None


def publish_split_files(ledger: Ledger, splitter: Splitter, made: Mapping[Path, Receipt] | None) -> list[str]:
    """Puts the files in `made` in place of the present ones, or withdraws those. An equal one is not touched."""
    wanted = {receipt.outputs[0].path: (file, receipt) for file, receipt in (made or {}).items()}
    leaving = [path for path in ledger.entries if path != SUMMARY and path not in wanted and ledger.built(path)]
    changes = [
        _change(ledger, path, None)
        for path in sorted(leaving, key=_is_manifest, reverse=True)
        if ledger.layout.out / path not in splitter.reads()
    ]
    changes += [_change(ledger, path, wanted[path]) for path in sorted(wanted, key=_is_manifest)]
    ledger.append([Entry(SUMMARY, "unbuilt")] if ledger.built(SUMMARY) else [])
    publish(ledger, changes)
    if made is not None:
        delete_retired(ledger, lambda _, receipt: not receipt.is_foreign)
    return [
        f"{ledger.layout.out / found.path} was not written by a build that this ledger knows, "
        f"and is kept as {ledger.layout.retired_copy(found)}"
        + (
            f". To use a file of your own, name it in `{setting}`"
            if (setting := splitter.imports.get(found.path))
            else ""
        )
        for change in changes
        for found in change.foreign
    ]


def _change(ledger: Ledger, path: str, wanted: tuple[Path, Receipt] | None) -> Change:
    entry, target = ledger.entry(path), ledger.layout.out / path
    found = [measure(path, target)] if target.exists() else []
    change = Change(path, "unbuilt" if wanted is None else "built")
    if wanted is not None:
        file, receipt = wanted
        if found == receipt.outputs:
            return Change(path, "built", kept=[receipt])
        copy = ledger.layout.retired_copy(receipt.outputs[0])
        if (
            copy.exists()
            and [measure(path, copy)] == receipt.outputs
            and not any(at.is_foreign and at.outputs == receipt.outputs for at in entry.retired)
        ):
            change.restored = [receipt]
        else:
            change.made, change.staged = [receipt], {path: str(file)}
    change.foreign = [] if any(found == receipt.outputs for receipt in entry.published) else found
    return change


def _is_manifest(path: str) -> bool:
    return path.startswith("manifest/")
