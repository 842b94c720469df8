"""Freezes what the ledger says is published. It needs no raw data, takes no build's lock, and writes nothing in `out`.

A build writes to a ledger before it moves any of that ledger's files. So if a ledger has held still while its files
were linked, they are the ones that it describes.
"""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path

import msgspec

from robo_assets import __version__
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError, counted, environment_errors, first_few
from robo_assets.engine.files import NO_LINKS, confined, sync, sync_all
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.maintenance.snapshots.store import SCHEDULED, Record, Snapshot, Store, is_state
from robo_assets.engine.planning.last_splits import BUILT, SUMMARY, built_settings, built_url, splits_ledger
from robo_assets.engine.planning.recipes import splits_recipe
from robo_assets.engine.planning.reports import SplitsReport
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.running.split_files import KEY
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.layout import CARD_FILE, SNAPSHOT_FILES, SNAPSHOT_RECORD
from robo_assets.engine.state.ledger import Ledger, all_recorded, no_collections, stamp_of
from robo_assets.engine.state.publisher import measure
from robo_assets.engine.state.receipts import FORMAT, Output

STEP = "snapshot"
# People edit lists and statistics in place, which would show through a link.
_LARGEST_EDITED = 16 << 20


def take(datasets: Sequence[AnyDataset], name: str, partial: bool, progress: Progress) -> list[Snapshot]:
    """Of each dataset. If one is refused, none is taken."""
    if name.startswith(SCHEDULED):
        raise UsageError(f"names that start with {SCHEDULED!r} are for snapshots that automation takes, and drops")
    with environment_errors(), ExitStack() as stack:
        stores = list(map(Store, datasets))
        staged = [stack.enter_context(_staged(store, name, partial, progress)) for store in stores]
        return [_publish(each, store.place(name)) for each, store in zip(staged, stores, strict=True)]


@environment_errors()
def take_scheduled(dataset: AnyDataset, progress: Progress) -> Snapshot:
    """Unless the newest scheduled one has the same content. Then it drops those beyond `keep_snapshots`."""
    store, name = Store(dataset), f"{SCHEDULED}{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3] + "Z"
    with _staged(store, name, True, progress) as staged:
        newest = store.scheduled()[-1:]
        same = [
            each for each in newest if (each.record.id, each.record.lacks) == (staged.record.id, staged.record.lacks)
        ]
        snapshot = same[0] if same else _publish(staged, store.place(name))
    for dropped in store.drop_scheduled(dataset.settings.keep_snapshots):
        progress.note(f"Dropped the snapshot {dropped}.")
    return snapshot


@contextmanager
def _staged(store: Store, name: str, partial: bool, progress: Progress) -> Iterator[Snapshot]:
    place, freezer = store.new_place(name), _Freezer(store.dataset, partial)
    with store.changing() as folder:
        if os.path.lexists(place):
            raise UsageError(f"{place} exists, and a snapshot is never replaced; choose another name")
        yield Snapshot(folder, freezer.freeze(folder, place, progress))


def _publish(staged: Snapshot, place: Path) -> Snapshot:
    staged.folder.rename(place)
    sync(place.parent)
    return Snapshot(place, staged.record)


class _Freezer:
    def __init__(self, dataset: AnyDataset, partial: bool) -> None:
        self._partial, self._layout = partial, dataset.layout
        self._layout.require_reachable()
        self._splits = splits_ledger(self._layout)
        self._recorded = [each for each in all_recorded(self._layout) if each[0] != SPLITS_STEP]
        self._dataset = type(dataset)(dataset.name, built_settings(dataset))
        self._summary = next(iter(self._splits.entry(SUMMARY).receipts), None)
        self._report = msgspec.convert(self._summary.facts, SplitsReport) if self._summary else None
        self._lacks: list[str] = []
        self._files: list[Output] = []
        self._copied: list[Output] = []
        self._unsound: list[str] = []
        self._folders: set[str] = set()
        if self._report is None:
            self._lack("it has no manifest, so a build is under way or was interrupted")
        else:
            keys = self._report.unbuilt_partitions
            if keys:
                self._lack(f"the manifest leaves out {counted(len(keys), 'partitions')}: {first_few(keys, 3)}")
            for why, count in self._report.left_out.items():
                self._lack(f"the manifest leaves out {counted(count, dataset.item_noun)} ({why})")

    @no_collections()
    def freeze(self, folder: Path, place: Path, progress: Progress) -> Record:
        dataset, built = self._dataset, Counter[str]()
        self._from, self._to = f"{self._layout.out}/", f"{folder}/"
        for step, partition in self._recorded:
            ledger = Ledger(self._layout, step, partition)
            self._add(ledger)
            built[step] += sum(entry.outcome == "built" for entry in ledger.entries.values())
            progress.advance(STEP, 1)
        pointers = dataset.raw_pointers(place)
        card = [self._copy(CARD_FILE)] if self._summary and (self._layout.out / CARD_FILE).is_file() else []
        self._add(self._splits)
        for path, data in pointers.items():
            Path(self._target(path)).write_bytes(data)
        files = [file for file in self._files if file.path not in pointers] + [
            measure(file, folder / file) for file in pointers
        ]
        if self._summary and self._summary.values.get(BUILT, +built) != +built:
            self._lack("more has been built since the manifest was written")
        if self._unsound:
            self._lack(f"missing or damaged: {first_few(sorted(self._unsound), 3)}")
        content = sorted((file for file in files if not is_state(file.path)), key=attrgetter("path"))
        lines = msgspec.json.Encoder().encode_lines
        content_lines = lines(content)
        listing = content_lines + lines([*card, *(file for file in files if is_state(file.path))])
        record = Record(
            format=FORMAT,
            id=hash_bytes(content_lines),
            files_hash=hash_bytes(listing),
            taken=datetime.now(UTC),
            release=__version__,
            kind=dataset.kind,
            settings=self._splits.recipes[self._summary.recipe].settings
            if self._summary
            else splits_recipe(dataset).settings,
            raw=built_url(self._layout) or url_of(dataset.settings.raw) or str(dataset.settings.raw),
            reads_raw=dataset.reads_raw(),
            lacks=self._lacks,
            splits=self._report.sizes if self._report else {},
            files=len(content),
            bytes=sum(file.size for file in content),
            copied_bytes=sum(file.size for file in self._copied),
            markers=self._markers(),
        )
        (folder / SNAPSHOT_FILES).write_bytes(listing)
        (folder / SNAPSHOT_RECORD).write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")
        sync_all([self._to + path for path in (*(file.path for file in self._copied), SNAPSHOT_FILES, SNAPSHOT_RECORD)])
        return record

    def _lack(self, text: str) -> None:
        if not self._partial:
            raise UsageError(
                f"{self._dataset.name} is half-built: {text}. Run `build`, or freeze it as it is with --partial"
            )
        self._lacks.append(text)

    def _add(self, ledger: Ledger) -> None:
        is_splits = ledger is self._splits
        for receipt in (each for entry in ledger.entries.values() for each in entry.published):
            for file in receipt.outputs:
                if file.path[0] == "." and not is_state(file.path):
                    continue  # A working file, from which the trainer's were put together.
                try:
                    if is_splits and KEY not in receipt.values and file.size <= _LARGEST_EDITED:
                        found = self._copy(file.path)
                    else:
                        found = self._link(file, receipt.damaged)
                except FileNotFoundError:
                    self._unsound.append(file.path)
                    continue
                self._files.append(found)
                if receipt.damaged or (found != file and not (is_splits and KEY not in receipt.values)):
                    self._unsound.append(file.path)
        if ledger.stamp:  # Ledgers grow in place.
            self._files.append(self._copy(str(ledger.path.relative_to(self._layout.out))))
        if stamp_of(ledger.path) != ledger.stamp:
            raise RunFailed(f"a build is changing {self._layout.out}; let it end, and take the snapshot again")

    def _link(self, file: Output, is_damaged: bool) -> Output:
        target = self._target(file.path)
        try:
            os.link(self._from + file.path, target)
        except OSError as error:
            if error.errno not in NO_LINKS:
                raise
            shutil.copy2(self._from + file.path, target)
            self._copied.append(file)
        return measure(file.path, Path(target)) if is_damaged or os.stat(target).st_size != file.size else file

    def _copy(self, path: str) -> Output:
        # With its date, by which the image readers tell that the catalog is as new as the shards.
        self._copied.append(measure(path, Path(shutil.copy2(self._from + path, self._target(path)))))
        return self._copied[-1]

    def _target(self, path: str) -> str:
        folder = path.rpartition("/")[0]
        if folder not in self._folders:
            self._folders.add(folder)
            confined(path, self._layout.ledgers)
            with suppress(FileExistsError):
                try:
                    os.mkdir(self._to + folder)
                except FileNotFoundError:
                    os.makedirs(self._to + folder)
        return self._to + path

    def _markers(self) -> list[str]:
        """For a kind that names none, the manifest and the lists, which vouch for the rest."""
        receipts = [each for entry in self._splits.entries.values() for each in entry.published if each.outputs]
        named = filter(self._dataset.splitter().is_marker, (each.outputs[0].path for each in receipts))
        return sorted(named) or sorted(each.outputs[0].path for each in receipts if KEY not in each.values)
