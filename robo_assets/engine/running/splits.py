"""Runs a kind's splitter and publishes its files, each as an item of the `splits` ledger."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError, environment_errors
from robo_assets.engine.files import confined, list_folder, size_of
from robo_assets.engine.hashing import hash_file, hash_value
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.recipes import make_recipe
from robo_assets.engine.planning.reports import SplitsReport
from robo_assets.engine.running.execution import measure
from robo_assets.engine.settings import DatasetSettings
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.partition_lock import PartitionLock, sweep_staging
from robo_assets.engine.state.publisher import Change, foreign_files_message, publish, recover
from robo_assets.engine.state.receipts import Entry, Receipt, Recipe
from robo_assets.engine.step import WHOLE, Upstream

if TYPE_CHECKING:
    import pyarrow as pa

SPLITS_PARTITION = "all"
# No file can have this path, so it names the entry that is written last and says what the run saw.
_SUMMARY = "/summary"


@environment_errors()
def build_splits(dataset: AnyDataset, options: Options) -> SplitsReport:
    """Does nothing if no ledger, setting or imported file has changed. A file that comes out equal is not touched."""
    sweep_staging(dataset.layout)
    with PartitionLock(dataset.layout, None) as lock:
        ledger = Ledger(dataset.layout, SPLITS_STEP, SPLITS_PARTITION)
        recover(ledger)
        recipe, fingerprint = _recipe(dataset), _fingerprint(dataset)
        if not options.force and _is_current(dataset, ledger, recipe, fingerprint):
            return msgspec.convert(ledger.entries[_SUMMARY].receipts[0].facts, SplitsReport)
        run = _Run(dataset, lock.staging)
        report = run.write()
        changes = _changes(dataset, ledger, recipe, run.staged, options)
        report.data_version = hash_value([change.kept[0].outputs[0].hash for change in changes if change.kept])
        ledger.append([Entry(_SUMMARY, "unbuilt"), *([] if recipe.id in ledger.recipes else [recipe])])
        publish(ledger, [_as_arrival(change) for change in changes])
        summary = Receipt(WHOLE, recipe.id, values={"fingerprint": fingerprint}, facts=msgspec.to_builtins(report))
        ledger.append([Entry(_SUMMARY, "built", receipts=[summary])])
        ledger.compact(lock.staging)
        report.rebuilt = True
        return report


@environment_errors()
def splits_are_current(dataset: AnyDataset) -> bool:
    return _is_current(
        dataset, Ledger(dataset.layout, SPLITS_STEP, SPLITS_PARTITION), _recipe(dataset), _fingerprint(dataset)
    )


@environment_errors()
def last_splits(dataset: AnyDataset) -> SplitsReport | None:
    """The report of the last finished run, current or not."""
    summary = Ledger(dataset.layout, SPLITS_STEP, SPLITS_PARTITION).built(_SUMMARY)
    return None if summary is None else msgspec.convert(summary.facts(), SplitsReport)


class _Run:
    def __init__(self, dataset: AnyDataset, staging: Path) -> None:
        from robo_assets.engine.state.manifest import ManifestWriter  # Slow to import, and not needed when current.

        self._dataset, self._staging = dataset, staging
        self._steps = [step.name for step in dataset.steps()]
        self._manifest = ManifestWriter(self.output)
        self._notes: list[str] = []
        self._unfinished: dict[str, int] = {}
        self.staged: dict[str, Path] = {}
        self.partitions: Sequence[str] = recorded_partitions(dataset.layout, self._steps[0])
        self.scratch = staging / "scratch"
        self.scratch.mkdir()

    def write(self) -> SplitsReport:
        splitter = self._dataset.splitter()
        splitter.write(self)
        self._manifest.close()
        wanted, found = splitter.wanted(), self._manifest.sizes
        return SplitsReport(
            sizes={split: found[split] for split in (*wanted, *sorted(found))},
            empty=[split for split in wanted if not found[split]],
            notes=self._notes,
            unfinished=sum(self._unfinished.values()),
            unbuilt_partitions=sorted(set(_listed(self._dataset)).difference(self.partitions)),
            data_version="",
        )

    def built(self, partition: str) -> list[Upstream]:
        ledgers = {step: Ledger(self._dataset.layout, step, partition) for step in self._steps}
        items: list[Upstream] = []
        self._unfinished[partition] = 0
        for item in sorted(ledgers[self._steps[0]].entries):
            results = {step: built for step, ledger in ledgers.items() if (built := ledger.built(item)) is not None}
            outcomes = {entry.outcome for ledger in ledgers.values() if (entry := ledger.entries.get(item))}
            if len(results) == len(ledgers):
                items.append(results)
            elif results and not outcomes & {"filtered", "rejected"}:
                self._unfinished[partition] += 1
        return items

    def add(self, rows: "pa.Table") -> None:
        self._manifest.add(rows)

    def output(self, relative: str) -> Path:
        path = confined(relative, SPLITS_STEP)
        return self.staged.setdefault(path, self._staging / f"{len(self.staged)}{Path(path).suffix}")

    def note(self, text: str) -> None:
        self._notes.append(text)


def _changes(
    dataset: AnyDataset, ledger: Ledger, recipe: Recipe, staged: dict[str, Path], options: Options
) -> list[Change]:
    """A change per file, with its new receipt in `kept`, and in `staged` too unless it is already in place."""
    changes, foreign = [], []
    for path, file in sorted(staged.items()):
        output, target = measure(path, file), dataset.layout.out / path
        change = Change(path, "built", kept=[Receipt(WHOLE, recipe.id, outputs=[output])])
        found = measure(path, target) if target.exists() else None
        if found is not None and ledger.built(path) is None:
            foreign.append(target)
            change.foreign = [] if found == output else [found]
        if found != output:
            change.staged[path] = str(file)
        changes.append(change)
    if foreign and not options.adopt:
        raise UsageError(f"{dataset.name}/{SPLITS_STEP}: {foreign_files_message(len(foreign), foreign[0])}")
    dropped = [path for path in ledger.entries if path != _SUMMARY and path not in staged and ledger.built(path)]
    return [*changes, *(Change(path, "unbuilt") for path in dropped)]


def _as_arrival(change: Change) -> Change:
    if change.staged:
        change.made, change.kept = change.kept, []
    return change


def _is_current(dataset: AnyDataset, ledger: Ledger, recipe: Recipe, fingerprint: str) -> bool:
    summary = ledger.entries.get(_SUMMARY)
    if summary is None or [(at.recipe, at.values) for at in summary.receipts] != [
        (recipe.id, {"fingerprint": fingerprint})
    ]:
        return False
    return all(
        not receipt.damaged and size_of(dataset.layout.out / output.path) == output.size
        for entry in ledger.entries.values()
        for receipt in entry.receipts
        for output in receipt.outputs
    )


def _recipe(dataset: AnyDataset) -> Recipe:
    settings = dataset.settings.model_dump(mode="json", exclude=set(DatasetSettings.model_fields))
    return make_recipe(dataset.splitter().version, settings)


def _fingerprint(dataset: AnyDataset) -> str:
    """Ledgers only grow or are swapped whole, so their stat says whether anything was built since."""
    seen: list[Any] = [_listed(dataset)]
    for step in dataset.steps():
        for file in list_folder(dataset.layout.ledgers / step.name):
            status = file.stat()
            seen.append([step.name, file.name, status.st_size, status.st_mtime_ns])
    seen += [hash_file(file) if os.path.isfile(file) else None for file in dataset.splitter().reads()]
    return hash_value(seen)


def _listed(dataset: AnyDataset) -> list[str]:
    """Splits need no raw data, which may all have been deleted by now."""
    try:
        return list(dataset.partitions())
    except UsageError:
        return []
