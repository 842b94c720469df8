"""The `laion` kind: `raw_shards` -> `index` -> `packed` -> `splits`."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robo_assets.datasets.laion import source
from robo_assets.datasets.laion.settings import LaionSettings
from robo_assets.datasets.laion.splits import LaionSplitter
from robo_assets.datasets.shards.dataset import ShardDataset
from robo_assets.datasets.shards.shard import Packing, Rules, Shard
from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.files import has_data, list_folder

_MOST_OTHER_FILES = 20


class LaionDataset(ShardDataset[LaionSettings]):
    kind = "laion"
    settings_model = LaionSettings
    size_setting = "size"
    source_description = "Shards of images with captions: img2dataset's folders, Parquet and tar files, or base64 TSV."

    def list_shards(self) -> Mapping[str, Sequence[Shard]]:
        raw = self.settings.raw
        shards = list(source.find_shards(raw, self.settings.captions))
        if not shards:
            raise UsageError(source.no_shards_message(raw))
        if source.may_be_url_lists(shards):
            files = [f"{raw}/{shard.path}" for shard in shards]
            if self.cache.get("url-lists", files, None, bool, lambda: source.are_url_lists(raw, shards)):
                raise UsageError(source.url_lists_message(raw))
        captions = self.settings.captions
        if captions and not has_data(captions) and any(shard.format == "tsv" for shard in shards):
            raise UsageError(f"the `captions` folder {captions} is missing or empty; is its disk mounted?")
        partitions = defaultdict(list)
        for shard in shards:
            partitions[source.partition_of(shard)].append(shard)
        return partitions

    def rules(self) -> Rules:
        return Rules(self.settings.max_pixels, min_side=self.settings.size, captioned=True)

    def pixel_packing(self) -> Packing:
        return Packing(self.settings.size)

    def splitter(self) -> LaionSplitter:
        return LaionSplitter(self.settings)

    @classmethod
    def recognise(cls, folder: Path) -> dict[str, Any] | None:
        url_lists = other_files = 0
        for shard in source.find_shards(folder, None):
            if shard.format == "tsv":
                return _caption_setting(folder, shard)
            if shard.stats or (shard.format == "files" and shard.table):
                return {}
            if shard.format == "tar" and Path(shard.id).name[-1].isdigit():
                return {}
            if shard.format == "parquet" and _has_captioned_images(folder / shard.path):
                return {}
            # Any number of URL lists may come before the images that were downloaded from them.
            if shard.format == "parquet" and source.are_url_lists(folder, [shard]):
                url_lists += 1
                continue
            other_files += 1
            if other_files == _MOST_OTHER_FILES:
                break
        if url_lists and not other_files:
            raise UsageError(source.url_lists_message(folder))
        return None

    @classmethod
    def write_sample(cls, folder: Path) -> dict[str, Any] | None:
        from robo_assets.datasets.laion.sample import write_sample

        return write_sample(folder)


def _has_captioned_images(path: Path) -> bool:
    from robo_assets.datasets.shards.parquet import CAPTION_COLUMNS, IMAGE_COLUMNS, column_names

    try:
        names = column_names(path)
    except BadInput:
        return False
    return bool(set(names) & set(CAPTION_COLUMNS)) and bool(set(names) & set(IMAGE_COLUMNS))


def _caption_setting(folder: Path, shard: Shard) -> dict[str, Any]:
    table = source.caption_table((folder / shard.path).parent.name)
    nearby = [folder, *(Path(entry.path) for around in (folder, folder.parent) for entry in list_folder(around))]
    return next(({"captions": str(place)} for place in nearby if os.path.isfile(place / table)), {})
