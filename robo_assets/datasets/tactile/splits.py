"""Tactile splits: neighbouring frames are nearly equal, so whole captures are held out."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from robo_assets.datasets.shards.columns import SOURCE_PREFIX
from robo_assets.datasets.shards.settings import MAX_LIST_MIB
from robo_assets.datasets.shards.splits import ShardSplitter
from robo_assets.datasets.tactile.settings import TactileSettings
from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.files import within_size
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.splitter import SplitRun

if TYPE_CHECKING:
    import pyarrow as pa

    from robo_assets.datasets.shards.catalog import IndexedShard
    from robo_assets.datasets.shards.listed_rows import ListedRows

_NO_VALUE = "(none)"


class TactileSplitter(ShardSplitter[TactileSettings]):
    description = "The manifest, `splits.json` and the readers' catalog. Frames of one group share a split."
    imports = {"splits.json": "import_splits"}

    def reads(self) -> Sequence[Path]:
        return [within_size(self.settings.import_splits, MAX_LIST_MIB)] if self.settings.import_splits else []

    def write(self, run: SplitRun) -> None:
        import pyarrow.compute as pc

        from robo_assets.datasets.tactile.splits_file import NAME, SplitsFile

        splits: dict[Any, dict[str, list[int]]] = {split: {} for split in SPLITS}
        hashes, groups, incomplete = {}, set(), 0
        for shard, rows in self.assign(run):
            hashes[shard.path] = shard.images_hash
            groups.update(rows["group"].unique().to_pylist())
            incomplete += pc.sum(pc.match_substring(rows["group"], _NO_VALUE), min_count=0).as_py()
            for split, files in splits.items():
                files[shard.path] = rows["row"].filter(pc.equal(rows["split"], split)).to_pylist()
        run.output(NAME).write_bytes(msgspec.json.encode(SplitsFile(splits, hashes)))
        if incomplete:
            columns = " or ".join(self.settings.group_by)
            run.note(f"Grouped as {_NO_VALUE!r}, for having no {columns}: {counted(incomplete, 'frames')}.")
        unknown = sorted(set(self.settings.listed_groups) - groups)
        if groups and unknown:
            run.note(
                f"No frame is in the listed groups {first_few(unknown)}. A group's name looks like {min(groups)!r}."
            )

    def grouped_rows(self, shard: IndexedShard) -> pa.Table:
        import pyarrow as pa
        import pyarrow.compute as pc

        from robo_assets.datasets.shards.index_file import kept_rows, source_columns

        index = self.settings.out / shard.index.path
        self.settings.require_group_columns(shard.path, source_columns(index))
        columns = [SOURCE_PREFIX + name for name in self.settings.group_by]
        rows = kept_rows(index, ["id", *dict.fromkeys(columns)])
        values = (_without_nan(rows[name]).cast(pa.string()).fill_null(_NO_VALUE) for name in columns)
        return rows.append_column("group", pc.binary_join_element_wise(*values, "/"))

    def listed_rows(self, shards: Sequence[IndexedShard]) -> ListedRows | None:
        from robo_assets.datasets.tactile.splits_file import read_splits_file

        return read_splits_file(self.settings.import_splits, shards) if self.settings.import_splits else None


def _without_nan(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A shard that went through pandas has NaN where another has null."""
    import pyarrow.compute as pc

    return pc.if_else(column.is_null(nan_is_null=True), None, column)
