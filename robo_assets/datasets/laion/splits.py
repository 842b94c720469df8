"""LAION's splits: a group is a perceptual hash, so copies of a picture share a split."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robo_assets.datasets.laion.settings import LaionSettings
from robo_assets.datasets.shards.settings import MAX_LIST_MIB
from robo_assets.datasets.shards.splits import ShardSplitter
from robo_assets.engine.files import within_size
from robo_assets.engine.splitter import SplitRun

if TYPE_CHECKING:
    import pyarrow as pa

    from robo_assets.datasets.shards.catalog import IndexedShard
    from robo_assets.datasets.shards.listed_rows import ListedRows


class LaionSplitter(ShardSplitter[LaionSettings]):
    description = "The manifest and the readers' catalog. Images with one perceptual hash share a split."

    def reads(self) -> Sequence[Path]:
        if not self.settings.import_splits:
            return ()
        from robo_assets.datasets.laion.position_lists import list_files

        return [within_size(file, MAX_LIST_MIB) for file in list_files(self.settings.import_splits, self.settings.raw)]

    def write(self, run: SplitRun) -> None:
        for _ in self.assign(run):
            pass

    def grouped_rows(self, shard: IndexedShard) -> pa.Table:
        from robo_assets.datasets.shards.index_file import kept_rows

        rows = kept_rows(self.settings.out / shard.index.path, ["id", "perceptual_hash"])
        return rows.append_column("group", rows["perceptual_hash"])

    def listed_rows(self, shards: Sequence[IndexedShard]) -> ListedRows | None:
        from robo_assets.datasets.laion.position_lists import read_position_lists

        folder = self.settings.import_splits
        return read_position_lists(folder, self.settings.raw, shards) if folder else None

    def usable_rows(self, run: SplitRun, shards: Sequence[IndexedShard]) -> Iterable[pa.Table]:
        return self._distinct_rows(run, shards) if self.settings.drop_duplicates else super().usable_rows(run, shards)

    def _distinct_rows(self, run: SplitRun, shards: Sequence[IndexedShard]) -> Iterator[pa.Table]:
        import numpy as np

        from robo_assets.datasets.laion.duplicates import Repeats

        def hashes_by_id(shard: IndexedShard) -> np.ndarray:
            groups = self.grouped_rows(shard).sort_by("id")["group"].to_pylist()
            return np.frombuffer(bytes.fromhex("".join(groups)), "<u8")

        repeats = Repeats(map(hashes_by_id, shards), sum(shard.rows for shard in shards), run.scratch)
        run.note(f"Images dropped as duplicates of one with a lower id: {repeats.count:,}.")
        for shard in shards:
            rows = self.grouped_rows(shard).sort_by("id")
            yield rows.filter(~repeats.next_flags(len(rows))).sort_by("row")
