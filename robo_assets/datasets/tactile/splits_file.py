"""`splits.json`: for each split and each shard's file name, a list of rows."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from robo_assets.datasets.shards.catalog import IndexedShard
from robo_assets.datasets.shards.listed_rows import ListedRows, read_json
from robo_assets.engine.errors import BadInput

NAME = "splits.json"


class SplitsFile(msgspec.Struct):
    splits: dict[Literal["train", "val", "test"], dict[str, list[int]]]
    images_hash: dict[str, str] = {}
    """Ties the rows to each shard's content: the publisher has rewritten shards under the same names."""


def read_splits_file(path: Path, shards: Sequence[IndexedShard]) -> ListedRows:
    found = read_json(path, SplitsFile, '{"splits": {"train": {"<shard>.parquet": [rows]}, "val": ..., "test": ...}}')
    by_name = {posixpath.basename(shard.path): shard for shard in shards}
    listed = ListedRows(path)
    for split, files in found.splits.items():
        for name, rows in files.items():
            shard = by_name.get(name)
            if not shard:
                listed.unknown_files.add(name)
            elif found.images_hash.get(name, shard.images_hash) != shard.images_hash:
                raise BadInput(f"{path} was made for other images than {name} holds now; make the splits again")
            else:
                listed.add(shard, rows, split, str(path))
    listed.require_a_match(shards)
    return listed
