"""Which samples a LAION reader serves, from a built folder or a raw one."""

import os
import warnings
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from robo_assets.datasets.laion import source
from robo_assets.datasets.laion.position_lists import read_position_lists
from robo_assets.datasets.laion.settings import LaionSettings
from robo_assets.datasets.shards.catalog import IndexedShard, Records
from robo_assets.datasets.shards.index_file import read_index
from robo_assets.datasets.shards.settings import MAX_PIXELS
from robo_assets.datasets.shards.shard import Rules
from robo_assets.engine.errors import BadInput, counted
from robo_assets.engine.files import read_text
from robo_assets.engine.split_rule import SPLITS, position
from robo_assets.readers.shards.cache import open_raw
from robo_assets.readers.shards.samples import Samples, is_built, open_built

_RATIO_FILE = "train_ratio.txt"
_DEFAULT_RATIO = 1 - LaionSettings.model_fields["val_share"].default


def open_folder(folder: Path, captions: Path | None, size: int, split: str | None) -> Samples:
    """The images with no side under `size`. Only a built folder knows `split`."""
    if split is not None and split not in SPLITS:
        raise ValueError(f"split is {split!r}; wanted one of {SPLITS} or None")
    if is_built(folder):
        samples = open_built(folder, "laion", split)
        if any((shard.packing.size or size) < size for shard in samples.shards):
            warnings.warn(f"The pixels in {folder} are smaller than {size}; reading raw shards", stacklevel=3)
            samples = samples.unpacked()
    elif split:
        raise ValueError(f"split={split!r} needs a folder made by `robo-assets build`, and {folder} is not one")
    else:
        samples = _open_shards(folder, captions)
    if samples.shortest_side >= size:
        return samples
    large = samples.where(lambda _, records: records[:, 1] >= size)
    small = len(samples) - len(large)
    if small:
        warnings.warn(f"{small:,} of {len(samples):,} images have a side under {size} and are left out", stacklevel=3)
    return large


def split_raw(samples: Samples, split: str, store: Path, ratio: float | None) -> Samples:
    """By the lists in `store` if it has them, and otherwise as a build with the default seed would."""
    try:
        if (store / "train.txt").exists():
            return _listed(samples, split, store)
        val_share = round(1 - _agreed_ratio(store, ratio), 12)
    except BadInput as error:
        raise ValueError(str(error)) from None

    def in_split(shard: IndexedShard, records: Records) -> NDArray[np.bool_]:
        with samples.index(shard) as index:
            groups = read_index(index, ["perceptual_hash"])[0].take(records[:, 0]).to_pylist()
        return np.array([(position(0, group) < val_share) == (split == "val") for group in groups], np.bool_)

    return samples.where(in_split)


def _open_shards(folder: Path, captions: Path | None) -> Samples:
    shards = list(source.find_shards(folder, captions))
    if not shards:
        raise FileNotFoundError(source.no_shards_message(folder))
    if source.may_be_url_lists(shards) and source.are_url_lists(folder, shards):
        raise ValueError(source.url_lists_message(folder))
    # With no smallest side, one cached index serves every `size`.
    return open_raw(folder, shards, Rules(MAX_PIXELS, captioned=True))


def _listed(samples: Samples, split: str, store: Path) -> Samples:
    listed = read_position_lists(store, samples.raw, samples.shards)
    complaint = listed.complaint()
    if complaint:
        warnings.warn(complaint, stacklevel=4)
    unlisted = len(samples.where(lambda shard, records: listed.of(shard, records[:, 0]) < 0))
    if unlisted:
        warnings.warn(f"Left out, as in neither list in {store}: {counted(unlisted, 'images')}", stacklevel=4)
    return samples.where(lambda shard, records: np.equal(listed.of(shard, records[:, 0]), SPLITS.index(split)))


def _agreed_ratio(store: Path, ratio: float | None) -> float:
    """The first reader to use `store` settles the ratio, or training and validation could overlap."""
    if ratio is not None and not 0 <= ratio <= 1:
        raise ValueError(f"ratio is {ratio}; wanted 0 to 1")
    path = store / _RATIO_FILE
    if not path.exists():
        store.mkdir(parents=True, exist_ok=True)
        draft = store / f".{uuid4().hex}.tmp"
        draft.write_text(f"{_DEFAULT_RATIO if ratio is None else ratio}\n")
        # A link, unlike a rename, does not replace what another rank has just written.
        with suppress(FileExistsError):
            os.link(draft, path)
        draft.unlink()
    try:
        agreed = float(read_text(path, max_mib=1))
    except ValueError as error:
        raise ValueError(f"{path}: {error}; wanted one number") from None
    if ratio not in (None, agreed):
        raise ValueError(f"ratio is {ratio}, but {path} says {agreed}; delete that file to split anew")
    return agreed
