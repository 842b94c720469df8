"""Runs a kind's splitter over the items that are current and whole, and publishes what it writes."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import confined, link_or_copy, size_of
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.planning.last_splits import BUILT, SUMMARY, URL, built_counts, overview, splits_ledger
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.recipes import splits_recipe
from robo_assets.engine.planning.refusals import stray_files
from robo_assets.engine.planning.reports import SplitsReport
from robo_assets.engine.remote.mirror import pinned_url
from robo_assets.engine.running.packing import Packer
from robo_assets.engine.running.split_files import KEY, is_reusable, publish_split_files
from robo_assets.engine.split_rule import SplitSettings
from robo_assets.engine.splitter import SPLITS_STEP, KeyedFile, Packing
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import foreign_files_message, measure, recover
from robo_assets.engine.state.receipts import Entry, Output, Receipt
from robo_assets.engine.step import WHOLE, Upstream

if TYPE_CHECKING:
    import pyarrow as pa


def write_splits(planner: Planner, options: Options, cautions: Sequence[str]) -> SplitsReport:
    dataset, splitter = planner.dataset, planner.dataset.splitter()
    with PartitionLock(dataset.layout, None) as lock, ExitStack() as stack:
        ledger = splits_ledger(dataset.layout)
        recover(ledger)
        packer = stack.enter_context(Packer(ledger, lock.staging))
        counts = built_counts(dataset.layout)
        now, recipe = overview(planner), splits_recipe(dataset)
        run = _Run(planner, lock.staging, packer, None if options.force else ledger)
        splitter.write(run)
        run.manifest.close()
        out, written = dataset.layout.out, {*run.staged, *run.reused}
        strays = stray_files(dataset) - written
        targets = (out / path for path in (written - ledger.entries.keys()) | strays)
        foreign = sorted(filter(Path.exists, targets))
        if foreign and not options.adopt:
            raise UsageError(f"{dataset.name}/{SPLITS_STEP}: {foreign_files_message(len(foreign), foreign[0])}")
        made = run.made(recipe.id)
        settings = dataset.settings
        is_seeded = isinstance(settings, SplitSettings) and splitter.follows_seed()
        wanted, found = splitter.wanted(), run.manifest.sizes
        report = SplitsReport(
            sizes={split: found[split] for split in (*wanted, *sorted(found))},
            empty=[split for split in wanted if not found[split]],
            notes=run.notes,
            cautions=[*cautions, *run.cautions],
            unbuilt_partitions=now.unbuilt_partitions,
            data_version=hash_value([receipt.outputs[0].hash for _, receipt in made.values()]),
            left_out=now.left_out,
            item_noun=dataset.item_noun,
            seed_can_fill=list(filter(settings.seed_can_fill, wanted)) if is_seeded else [],
        )
        seen = {"fingerprint": now.fingerprint, BUILT: counts}
        url = pinned_url(settings.raw)
        seen |= {URL: url} if url else {}
        summary = Receipt(WHOLE, recipe.id, values=seen, facts=msgspec.to_builtins(report))
        ledger.append([] if recipe.id in ledger.recipes else [recipe])
        packer.announce()
        report.displaced = publish_split_files(ledger, splitter, made, strays)
        ledger.append([Entry(SUMMARY, "built", receipts=[summary])])
        ledger.compact(lock.staging)
    report.rebuilt = True
    return report


class _Run:
    def __init__(self, planner: Planner, staging: Path, packer: Packer, earlier: Ledger | None) -> None:
        from robo_assets.engine.state.manifest import ManifestWriter  # Slow to import, and not needed when current.

        self._planner, self._staging, self._packer = planner, staging, packer
        self.manifest = ManifestWriter(self.output)
        self.notes: list[str] = []
        self.cautions: list[str] = []
        self.staged: dict[str, Path] = {}
        self.reused: dict[str, Output] = {}
        self._keys: dict[str, str] = {}
        self._packs: set[str] = set()
        self._earlier: dict[str, list[Output]] = {}
        for entry in earlier.entries.values() if earlier else ():
            for receipt in filter(is_reusable, entry.published):
                self._earlier.setdefault(receipt.values[KEY], []).extend(receipt.outputs)
        self.partitions: Sequence[str] = planner.dataset.recorded_partitions()
        self.scratch = staging / "scratch"
        self.scratch.mkdir()

    def built(self, partition: str) -> list[Upstream]:
        return self._planner.usable(partition)

    def skipped(self, partition: str) -> list[Upstream]:
        return self._planner.skipped(partition)

    def version(self, partition: str) -> str:
        findings = self._planner.findings(partition)
        return hash_value([findings.digests, sorted(findings.left_out)])

    def add(self, rows: "pa.Table") -> None:
        self.manifest.add(rows)

    def output(self, relative: str, key: str = "") -> Path:
        path = confined(relative, SPLITS_STEP)
        self._keys[path] = key
        return self.staged.setdefault(path, self._staging / f"{len(self.staged)}{Path(path).suffix}")

    def reuse(self, relative: str, key: str) -> bool:
        out = self._planner.dataset.layout.out
        for earlier in sorted(self._earlier.get(key, ()), key=lambda output: output.path != relative):
            if size_of(f"{out}/{earlier.path}") == earlier.size:
                if earlier.path != relative:
                    link_or_copy(out / earlier.path, self.output(relative))
                self._keys[relative], self.reused[relative] = key, Output(relative, earlier.size, earlier.hash)
                return True
        return False

    def pack(self, relative: str, key: str, packing: Packing) -> None:
        self._packs.add(relative)
        if self.reuse(relative, key):
            file = self.staged.get(relative, self._planner.dataset.layout.out / relative)
            self._packer.reuse(self.reused[relative], file, packing)
        else:
            self._packer.write(relative, key, self.output(relative, key), packing)

    def keyed_files(self) -> list[KeyedFile]:
        return [KeyedFile(path, key, path in self._packs) for path, key in self._keys.items() if key]

    def reuse_all(self, files: Sequence[KeyedFile]) -> bool:
        if not all(map(self._is_in_place, files)):
            return False
        self._packs.update(file.path for file in files if file.is_pack)
        return all(self.reuse(file.path, file.key) for file in files)

    def _is_in_place(self, file: KeyedFile) -> bool:
        size = size_of(self._planner.dataset.layout.out / file.path)
        outputs = (each for each in self._earlier.get(file.key, ()) if (each.path, each.size) == (file.path, size))
        return any(not file.is_pack or self._packer.has_table(output) for output in outputs)

    def size(self, relative: str) -> int:
        self._packer.result(relative)
        return self.reused[relative].size if relative in self.reused else self.staged[relative].stat().st_size

    def made(self, recipe: str) -> dict[str, tuple[Path | None, Receipt]]:
        """By path: the staged file, unless it is in place, and its receipt."""
        made = {}
        for path, key in sorted(self._keys.items()):
            output = self._packer.result(path) or self.reused.get(path) or measure(path, self.staged[path])
            receipt = Receipt(WHOLE, recipe, [], {KEY: key} if key else {}, [output])
            made[path] = self.staged.get(path), self._packer.completed(receipt)
        return made

    def note(self, text: str) -> None:
        self.notes.append(text)

    def warn(self, text: str) -> None:
        self.cautions.append(text)
