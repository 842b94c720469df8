"""A cache as a training job finds it: one that robo_assets manages, or one that NAVSIM wrote."""

import os
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from robo_assets.datasets.navsim.settings import CACHE
from robo_assets.engine.files import list_folder, naming_lfs_pointers, replacing
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.manifest import manifest_files
from robo_assets.formats.tensor_reader import read_tensors
from robo_assets.formats.tensor_writer import to_torch, write_tensors
from robo_assets.readers.opened import NOT_BUILT, Opened

Sample = tuple[str, str]
"""A log and a token."""


class CacheFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.abspath(path))
        # Either the path given or the cache folder itself may be a link.
        folders = [folder for start in (self.path, self.path.resolve()) for folder in (start, *start.parents)]
        roots = [folder for folder in folders if folder.name == CACHE and Layout(folder.parent).state.is_dir()]
        self.is_managed = bool(roots)
        self._manifest: list[Path] = []
        self._opened = Opened(roots[0].parent) if roots else None
        if roots and roots[0].resolve() == self.path.resolve():
            layout = Layout(roots[0].parent.resolve())
            self.path, self._manifest = self.path.resolve(), manifest_files(layout)
            # Without the manifest that it once had, the folder may hold the files of two builds.
            if not self._manifest and (layout.ledgers / SPLITS_STEP).exists():
                raise ValueError(f"{layout.out} has no manifest: {NOT_BUILT}")

    def samples(self, builders: Sequence[str], logs: Collection[str] | None, split: str | None) -> list[Sample]:
        """Those that have every builder's file, sorted. With a manifest, no folder is listed."""
        if not self._manifest and split is None:
            names = sorted(logs) if logs is not None else [entry.name for entry in list_folder(self.path)]
            found = ((log, token.name) for log in names for token in list_folder(self.path / log))
            return [sample for sample in found if all(self._file(sample, name).is_file() for name in builders)]
        rows = [row for row in self._rows(split) if logs is None or row[0] in logs]
        # Tokens whose raw data has vanished keep the builders that they had, so rows can differ.
        whole = {names for names in {row[2] for row in rows} if set(builders) <= set(names.split(","))}
        return [(log, token) for log, token, names in rows if names in whole]

    def builders(self) -> set[str]:
        """Those that the manifest names; none without one."""
        lists = {row[2] for row in self._rows(None)} if self._manifest else set()
        return {name for names in lists for name in names.split(",")}

    def load(self, sample: Sample, builders: Sequence[str]) -> dict[str, Any]:
        """Merged in the builders' order, so that a later key wins."""
        values = {}
        for name in builders:
            with self._reading(self._file(sample, name)) as path, naming_lfs_pointers([path]):
                values.update(read_tensors(path, to_torch))
        return values

    def save(self, sample: Sample, builder: str, values: Any) -> None:
        with replacing(self._file(sample, builder)) as temporary:
            write_tensors(temporary, values)

    def _rows(self, split: str | None) -> list[tuple[str, str, str]]:
        """The log, token and builders of each sample."""
        if split not in (None, *SPLITS):
            raise ValueError(f"split is {split!r}; wanted one of {', '.join(SPLITS)}")
        if not self._manifest:
            raise ValueError(f"split= needs the manifest that `robo-assets build` writes beside {self.path}")
        tables = []
        for file in self._manifest:
            with self._reading(file):
                tables.append(pq.ParquetFile(file).read(["group", "id", "builders", "split"]).to_pydict())
        rows = (row for table in tables for row in zip(*table.values(), strict=True))
        return [(log, token, builders) for log, token, builders, its_split in rows if split in (None, its_split)]

    def _reading(self, path: Path) -> AbstractContextManager[Path]:
        return self._opened.reading(path) if self._opened else nullcontext(path)

    def _file(self, sample: Sample, builder: str) -> Path:
        return self.path.joinpath(*sample, f"{builder}.gz")
