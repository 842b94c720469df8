"""Diffusion Policy's Zarr, as a folder or a zip: arrays of all rows in `data/`, cut by `meta/episode_ends`."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.remote.fetching import RawFile
from robo_assets.episodes.record import MAX_ROWS, Episode, Feature, Schema, View, require_modest
from robo_assets.episodes.source import EPISODES_PER_PARTITION, Ref, Source, chunk_of
from robo_assets.episodes.sources.zarr_store import ENDS, Array, Frames, Store, open_store, roots_in

_STATES = ("state", "robot_eef_pose", "agent_pos")
_SMALLEST_PICTURE = 16


class _Index(Struct):
    schema: Schema
    ends: list[int]
    arrays: dict[str, Array]
    scales: dict[str, int]
    """What brings each camera to 0 to 255."""


class ReplayBuffer(Source):
    lists_all = True
    reads_urls = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        if not root.is_file():
            return (root / ENDS).is_dir()
        with RawFile(root) as file, suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            return bool(roots_in(archive.namelist()))
        return root.name.endswith(".zarr.zip")

    def schema(self) -> Schema:
        return self._index.schema

    def partitions(self) -> Sequence[str]:
        return [chunk_of(number) for number in range(0, len(self._index.ends), EPISODES_PER_PARTITION)]

    def episodes(self, partition: str) -> Iterable[Ref]:
        index, is_zip = self._index, self.root.is_file()
        first = int(partition.removeprefix("chunk-")) * EPISODES_PER_PARTITION
        cameras = index.schema.cameras if self.named.cameras is None else self.named.cameras
        arrays = [at for name, at in index.arrays.items() if name in index.schema.columns or name in cameras]
        for number, stop in enumerate(index.ends[first : first + EPISODES_PER_PARTITION], first):
            start = index.ends[number - 1] if number else 0
            if not (0 <= start < stop <= start + MAX_ROWS):
                fault = (
                    f"{self.root / ENDS} gives episode {number} the rows {start} to {stop}; wanted 1 to {MAX_ROWS:,}"
                )
                yield Ref(str(number), (), fault=fault)
                continue
            files = [self.root.name] if is_zip else [key for array in arrays for key in array.keys(start, stop)]
            yield Ref(str(number), files, [start, stop, index.scales], rows=stop - start)

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        (start, stop, scales), values = ref.place, {}
        store = open_store(self.root)
        for name in columns:
            require_modest((stop - start, *store.array(name).shape[1:]), f"{self.root}: data/{name}")
            values[name] = store.read(name, start, stop)
            if values[name].dtype.kind in "OSTU":
                values[name] = values[name].astype(np.dtypes.StringDType()).astype(object)
        cameras = {name: Frames(store, name, range(start, stop), scale) for name, scale in scales.items()}
        yield Episode(values, [""] * (stop - start), dict(cameras))

    @cached_property
    def _index(self) -> _Index:
        # The arrays' folders too, since a chunk that comes or goes changes their dates.
        patterns = ("data/*", "data/*/.zarray", "data/*/zarr.json", f"{ENDS}/**/*")
        files = [self.root, *sorted(file for pattern in patterns for file in self.root.glob(pattern))]
        try:
            return self.cache.get("index", files, 1, _Index, lambda: _read_index(open_store(self.root)))
        except BadInput as error:
            raise UsageError(str(error)) from None


def _read_index(store: Store) -> _Index:
    ends = store.ends()
    columns, cameras, left_out, scales, arrays = {}, {}, {}, {}, {}
    for name in store.names():
        try:
            arrays[name] = array = store.array(name)
        except BadInput as error:
            left_out[name] = str(error)
            continue
        dtype, shape = np.dtype(array.dtype), array.shape[1:]
        sides = [side for side in shape if side >= _SMALLEST_PICTURE]
        if (
            len(shape) == 3
            and 3 in (shape[0], shape[2])
            and len(sides) == 2
            and (dtype == np.uint8 or dtype.kind == "f")
        ):
            cameras[name], scales[name] = View(sides[0], sides[1]), _scale(store, name, array)
        elif len(sides) == 2 and math.prod(shape) > 4096:
            left_out[name] = "depth and other pictures that are not RGB do not survive video or JPEG"
        elif dtype.kind in "biufOSU" and 0 not in shape:
            columns[name] = Feature(dtype.name if dtype.kind in "biuf" else "string", shape)
        else:
            left_out[name] = "it holds neither numbers nor text"
    left_out |= {f"meta/{name}": "it is not per row" for name in store.names("meta") if f"meta/{name}" != ENDS}
    state, action = (tuple([name for name in names if name in columns][:1]) for names in (_STATES, ("action",)))
    clock = "timestamp" if "timestamp" in columns else None
    return _Index(Schema(None, columns, cameras, state, action, left_out, clock=clock), ends, arrays, scales)


def _scale(store: Store, name: str, array: Array) -> int:
    """Floats are stored both as 0 to 1 and as 0 to 255. Frames all through the array tell which."""
    brightest: Any = 0
    for row in np.linspace(0, array.shape[0] - 1, 8).astype(int) if np.dtype(array.dtype).kind == "f" else ():
        with suppress(BadInput):
            if (brightest := max(brightest, store.read(name, row, row + 1).max())) > 1:
                break
    return 255 if 0 < brightest <= 1 else 1
