"""The map-style reader of tactile frames."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from PIL import Image

from robo_assets.datasets.shards.settings import MAX_PIXELS
from robo_assets.datasets.shards.shard import Rules
from robo_assets.datasets.tactile import splits_file
from robo_assets.datasets.tactile.source import as_shards
from robo_assets.engine.errors import BadInput, counted
from robo_assets.engine.split_rule import SPLITS
from robo_assets.media.images.decoding import decode, largest_shrink, resize_by_area
from robo_assets.readers.shards.cache import open_raw
from robo_assets.readers.shards.dataset import ShardedDataset
from robo_assets.readers.shards.epoch import seeded_generators
from robo_assets.readers.shards.samples import Samples, is_built, open_built
from robo_assets.readers.shards.store import Stored
from robo_assets.readers.tactile.metadata import Metadata
from robo_assets.readers.tactile.transforms import ImageTransform, JitterChoice, default_image_transform

META_COLUMNS = (
    *("x_mm", "y_mm", "z_mm"),
    *("quat_x", "quat_y", "quat_z", "quat_w"),
    *("f_x", "f_y", "f_z"),
    *("grid_z_max", "grid_z_mean"),
)
_PUBLISHED_NAMES = "train-*-of-*.parquet"
# So that a side of 480 is decoded at 120 for an `image_size` of 128, rather than at 240.
_LEAST_SCALED_SIDE = 0.9


class TactileParquetDataset(ShardedDataset[Any]):
    """Frames as float32 3 x H x W tensors in 0 to 1, each paired with a dict of columns if `return_meta`.

    `root` is a built `out` folder or a folder of shards. `split` comes from `splits_path`, by default the folder's
    own `splits.json`. A `transform` gets the whole frame as a Pillow image and replaces resizing and jitter.
    `scaled_decode` decodes JPEGs at a fraction of their size, which is faster and changes pixels slightly.
    `cache_files` has no effect: no worker holds a shard.
    """

    def __init__(
        self,
        root: str | Path,
        file_glob: str = _PUBLISHED_NAMES,
        image_size: int = 128,
        transform: Callable[[Image.Image], Any] | None = None,
        color_jitter: JitterChoice = None,
        split: str | None = None,
        splits_path: str | Path | None = None,
        return_meta: bool = False,
        meta_columns: Sequence[str] = META_COLUMNS,
        cache_files: int = 1,
        *,
        scaled_decode: bool = False,
        seed: int | None = None,
    ) -> None:
        if split is not None and split not in SPLITS:
            raise ValueError(f"split is {split!r}; wanted one of {SPLITS} or None")
        self.image_size = image_size
        self.transform = default_image_transform(image_size, color_jitter) if transform is None else transform
        self.split = split
        self.return_meta = return_meta
        self.meta_columns = list(meta_columns)
        self.cache_files = cache_files
        self.scaled_decode = scaled_decode
        root = Path(root).expanduser().absolute()
        samples = _select(root, file_glob, split, Path(splits_path).expanduser() if splits_path else None)
        if not len(samples):
            warnings.warn(f"{root} has no usable frame" + (f" in the split {split!r}" if split else ""), stacklevel=2)
        size = self.transform.size if isinstance(self.transform, ImageTransform) else None
        if any(shard.packing.size not in (None, size) for shard in samples.shards):
            warnings.warn(f"The pixels in {root} do not suit this size or transform; reading raw shards", stacklevel=2)
            samples = samples.unpacked()
        super().__init__(samples, seed)
        self._metadata = Metadata(samples, self.meta_columns) if return_meta else None

    def sample_id(self, idx: int) -> str:
        """`<file stem>:<row>`."""
        number, row, _ = self._samples.locate(idx)
        return f"{self._samples.shards[number].id}:{row}"

    def _example(self, index: int, stored: Stored, short_side: int, seed: int) -> Any:
        image, transform = stored[0], self.transform
        ours = transform if isinstance(transform, ImageTransform) else None
        if isinstance(image, bytes):
            size = ours.size if ours else self.image_size
            shrink = largest_shrink(short_side, size * _LEAST_SCALED_SIDE) if self.scaled_decode else 1
            image = decode(image, shrink=shrink)
            if ours and shrink > 1:
                # Several times quicker than Pillow's filter, and it adds little to the error.
                image = resize_by_area(image, size, size)
        with nullcontext() if ours and not ours.jitter else seeded_generators(seed):
            tensor = ours.from_pixels(image) if ours else transform(Image.fromarray(image))
        return (tensor, self._metadata[index]) if self._metadata else tensor


def _select(root: Path, file_glob: str, split: str | None, splits_path: Path | None) -> Samples:
    if is_built(root):
        samples = open_built(root, "tactile", None if splits_path else split)
    else:
        shards = as_shards(path.relative_to(root).as_posix() for path in root.glob(file_glob))
        if not shards:
            raise FileNotFoundError(f"{root} has no Parquet shard that matches {file_glob!r}")
        splits_path = splits_path or root / splits_file.NAME
        if split and not splits_path.exists():
            raise FileNotFoundError(f"split={split!r} needs {splits_path}; `robo-assets build` writes one")
        samples = open_raw(root, shards, Rules(MAX_PIXELS))
    if split and splits_path:
        samples = _listed(samples, split, splits_path, warn=file_glob == _PUBLISHED_NAMES)
    if is_built(root) and file_glob != _PUBLISHED_NAMES:
        samples = samples.from_shards(lambda shard: PurePath(shard.path).match(file_glob))
        if not samples.shards:
            raise FileNotFoundError(f"{root} was built from no shard that matches {file_glob!r}")
    return samples


def _listed(samples: Samples, split: str, path: Path, warn: bool) -> Samples:
    try:
        listed = splits_file.read_splits_file(path, samples.shards)
    except BadInput as error:
        raise ValueError(str(error)) from None
    complaint = listed.complaint()
    if warn and complaint:
        warnings.warn(complaint, stacklevel=4)
    unlisted = [shard.path for shard in samples.shards if shard not in listed]
    if unlisted:
        shards = counted(len(unlisted), "shards")
        warnings.warn(f"{path} lists no row of {shards}, such as {unlisted[0]!r}", stacklevel=4)
    return samples.where(lambda shard, records: np.equal(listed.of(shard, records[:, 0]), SPLITS.index(split)))
