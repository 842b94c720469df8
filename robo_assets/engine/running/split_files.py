"""The manifest and the trainer's lists, each an item of the `splits` ledger. They vouch for every file that they name.

So they are withdrawn before any of those changes, and published last. Users edit them, and an edit is never lost.
"""

from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.files import link_or_copy, replacing, size_of
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.planning.last_splits import SUMMARY, splits_ledger
from robo_assets.engine.planning.refusals import trainers_files
from robo_assets.engine.splitter import Splitter
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import Change, delete_retired, measure, publish, recover
from robo_assets.engine.state.receipts import Entry, Output, Receipt

KEY = "key"
_MOST_NAMED = 20
Made = tuple[Path | None, Receipt]


@contextmanager
def splits_withdrawn(dataset: AnyDataset) -> Iterator[list[str] | None]:
    """Yields a warning for each edited file, or None if there never were splits. None are written inside the block."""
    with PartitionLock(dataset.layout, None):
        ledger = splits_ledger(dataset.layout)
        recover(ledger)
        yield publish_split_files(ledger, dataset.splitter(), None) if ledger.entries else None


def keep_trainers_files(layout: Layout, is_given_up: bool) -> Path | None:
    """Retires a link to each, and returns the folder. For the holder of the splits' lock."""
    ledger = splits_ledger(layout)
    files = trainers_files(ledger)
    if not files:
        return None
    folder = f"dataset-{hash_value(sorted(output.hash for output in files))[:8]}"
    kept = {Output(f"{folder}/{output.path}", output.size, output.hash): file for output, file in files.items()}
    for output, file in kept.items():
        copy = layout.retired_copy(output)
        if not copy.exists():
            with replacing(copy) as temporary:
                link_or_copy(file, temporary)
    # With no recipe they count as someone else's, which later splits never clear away.
    receipt = Receipt("", "", outputs=list(kept), expendable=is_given_up)
    ledger.append([Entry(f"/{folder}", "unbuilt", retired=[receipt])], durable=True)
    return layout.retired / folder


def is_reusable(receipt: Receipt) -> bool:
    return KEY in receipt.values and not receipt.damaged


def publish_split_files(
    ledger: Ledger, splitter: Splitter, made: Mapping[str, Made] | None, strays: Set[str] = frozenset()
) -> list[str]:
    """Puts the files in `made` in place of the present ones, or withdraws those. An equal one is not touched."""
    wanted, reads = made or {}, splitter.reads()
    leaving = [
        path
        for path, entry in ledger.entries.items()
        if entry.outcome == "built" and path != SUMMARY and path not in wanted
        if made is not None or KEY not in entry.receipts[0].values
        if ledger.layout.out / path not in reads
    ]
    leaving += sorted(strays - {*leaving})
    markers = [path for path in (*leaving, *wanted) if splitter.is_marker(path)]
    changes = [_change(ledger, path, None) for path in sorted({*leaving} - {*markers}, key=_first_out)]
    changes += [_change(ledger, path, wanted[path]) for path in sorted(wanted.keys() - markers, key=_is_manifest)]
    changes = [change for change in changes if not change.kept or change.kept != ledger.entry(change.item).receipts]
    ledger.append([Entry(SUMMARY, "unbuilt")] if ledger.built(SUMMARY) else [])
    in_the_way = (
        markers if any(not change.kept for change in changes) else [path for path in markers if path not in wanted]
    )
    first = [_change(ledger, path, None) for path in in_the_way if ledger.built(path) or path in strays]
    publish(ledger, first)
    if any(not change.kept for change in changes):
        _delete_caches(ledger, splitter)
    publish(ledger, changes)
    last = [_change(ledger, path, wanted[path]) for path in markers if path in wanted]
    publish(ledger, last)
    if made is not None:
        delete_retired(ledger, lambda _, receipt: not (receipt.is_foreign or receipt.holds))
    displaced = [found for change in (*first, *changes, *last) for found in change.foreign]
    rest = [f"So are {len(displaced) - _MOST_NAMED:,} more files"] if len(displaced) > _MOST_NAMED else []
    return [_displaced_warning(ledger.layout, splitter, found) for found in displaced[:_MOST_NAMED]] + rest


def _displaced_warning(layout: Layout, splitter: Splitter, found: Output) -> str:
    setting = splitter.imports.get(found.path)
    advice = f". To use a file of your own, name it in `{setting}`" if setting else ""
    return f"{layout.out / found.path} was not written by a build, and is kept as {layout.retired_copy(found)}{advice}"


def _delete_caches(ledger: Ledger, splitter: Splitter) -> None:
    out = ledger.layout.out
    for pattern in splitter.trusted_caches():
        for path in out.glob(pattern):
            if not ledger.built(str(path.relative_to(out))):
                path.unlink(missing_ok=True)


def _change(ledger: Ledger, path: str, wanted: Made | None) -> Change:
    entry, target = ledger.entry(path), f"{ledger.layout.out}/{path}"
    size = size_of(target)
    # Keyed files are the bulk of a dataset, and nothing that people edit. Like items' files, they go by their size.
    known = [each.outputs for each in entry.published if is_reusable(each) and each.outputs[0].size == size]
    found = known[0] if known else [] if size is None else [measure(path, Path(target))]
    change = Change(path, "unbuilt" if wanted is None else "built")
    if wanted is not None:
        file, receipt = wanted
        if found == receipt.outputs:
            return Change(path, "built", kept=[receipt])
        (output,) = receipt.outputs
        copy = ledger.layout.retired_copy(output)
        # A retired pack stays until the end, since a file that is moving in is deleted after an interruption.
        is_ours = not receipt.holds and not any(each.is_foreign and each.outputs == [output] for each in entry.retired)
        if is_ours and copy.exists() and measure(path, copy) == output:
            change.restored = [receipt]
        else:
            change.made, change.staged = [receipt], {path: str(file)}
    change.foreign = [] if any(found == receipt.outputs for receipt in entry.published) else found
    return change


def _first_out(path: str) -> tuple[bool, str]:
    return not _is_manifest(path), path


def _is_manifest(path: str) -> bool:
    return path.startswith("manifest/")
