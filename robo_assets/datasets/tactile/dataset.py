"""The `tactile` kind: `raw_shards` -> `index` -> `packed` -> `splits`."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from robo_assets.datasets.shards.dataset import ShardDataset
from robo_assets.datasets.shards.shard import Packing, Rules, Shard
from robo_assets.datasets.tactile.settings import TactileSettings
from robo_assets.datasets.tactile.source import find_shards
from robo_assets.datasets.tactile.splits import TactileSplitter
from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.step import Built, Item


class TactileDataset(ShardDataset[TactileSettings]):
    kind = "tactile"
    settings_model = TactileSettings
    size_setting = "image_size"
    source_description = "Parquet shards of touch-sensor frames, with the object and pose of each."

    def list_shards(self) -> Mapping[str, Sequence[Shard]]:
        shards = find_shards(self.settings.raw)
        if not shards:
            raise UsageError(f"{self.settings.raw} holds no shards: looked for *.parquet directly in it")
        return {shard.id: [shard] for shard in shards}

    def items(self, partition: str) -> Sequence[Item[Shard]]:
        items = super().items(partition)
        for item in items:
            path = self.settings.raw / item.source.path
            columns = self.cache.get(f"columns-{item.id}", [path], None, list[str], partial(_columns, path))
            if columns:
                self.settings.require_group_columns(item.source.path, columns)
        return items

    def rules(self) -> Rules:
        return Rules(self.settings.max_pixels)

    def pixel_packing(self) -> Packing:
        return Packing(self.settings.image_size, square=True)

    def contents(self, built: Built) -> Set[str]:
        """Its frames, since a new upload often cuts the same ones into other shards."""
        from robo_assets.datasets.shards.index_file import kept_rows

        with suppress(BadInput, FileNotFoundError):
            return set(kept_rows(built.output(), ["content_hash"])["content_hash"].to_pylist())
        return set()

    def splitter(self) -> TactileSplitter:
        return TactileSplitter(self.settings)

    @classmethod
    def recognise(cls, folder: Path) -> dict[str, Any] | None:
        from robo_assets.datasets.shards.parquet import column_names

        for shard in find_shards(folder)[:20]:
            try:
                names = set(column_names(folder / shard.path))
            except BadInput:
                continue
            if {"image", "obj_name", "init_pose"} <= names:
                return {}
            if {"image", "capture"} <= names:
                return {"group_by": ["capture"]}
        return None

    @classmethod
    def write_sample(cls, folder: Path) -> dict[str, Any] | None:
        from robo_assets.datasets.tactile.sample import write_sample

        return write_sample(folder)


def _columns(path: Path) -> list[str]:
    from robo_assets.datasets.shards.parquet import frame_columns

    return frame_columns(path)
