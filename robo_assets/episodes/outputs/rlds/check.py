"""Tests a published RLDS dataset for what TFDS relies on. Every shard is measured, and a few are read."""

from pathlib import Path

import numpy as np

from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.files import size_of
from robo_assets.formats import tfds
from robo_assets.formats.large_example import LargeExample
from robo_assets.formats.tfrecord import FRAMING_BYTES, list_records

_SAMPLES = 8


def check_dataset(folder: Path) -> None:
    try:
        info, leaves = tfds.read_info(folder), tfds.read_features(folder)
        for split in info.splits:
            paths = [folder / info.shard(split, number) for number in range(len(split.shard_lengths))]
            missing = [path for path in paths if not path.exists()]
            if missing:
                raise CheckFailed(f"{missing[0]} is missing")
            for number in np.unique(np.linspace(0, len(paths) - 1, _SAMPLES).astype(int)):
                _check_shard(paths[number], split.shard_lengths[number], leaves)
            wanted = split.num_bytes + FRAMING_BYTES * sum(split.shard_lengths)
            found = sum(size_of(path) or 0 for path in paths)
            if found != wanted:
                raise CheckFailed(f"the {split.name} shards in {folder} hold {found:,} bytes; wanted {wanted:,}")
    except BadInput as error:
        raise CheckFailed(str(error)) from None


def _check_shard(path: Path, length: int, leaves: dict[str, tfds.Leaf]) -> None:
    with open(path, "rb", buffering=0) as file:
        records = list_records(file)
        if len(records) != length:
            raise CheckFailed(f"{path} has {len(records):,} records, and {tfds.INFO} lists {length:,}")
        for number in (place for place, record in enumerate(records) if record.fault or place in (0, length - 1)):
            example = LargeExample(file, records[number], f"{path}, record {number}")
            steps = len(example.values(f"{tfds.STEPS}is_first"))
            for name, leaf in leaves.items():
                rows = len(example.entries(name) if leaf.is_image else leaf.read(example, name))
                wanted = steps if name.startswith(tfds.STEPS) else 1
                if rows != wanted:
                    raise CheckFailed(f"{example.where}: {name} has {rows:,} rows; wanted {wanted:,}")
