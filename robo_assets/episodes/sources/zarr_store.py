"""Reads rows of Zarr arrays so that a missing or damaged chunk is `BadInput`. Zarr reads a missing one as zeros."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from msgspec import Struct

from robo_assets.engine.errors import BadInput
from robo_assets.engine.remote.fetching import fetched
from robo_assets.episodes.record import Camera, require_modest
from robo_assets.media.images.pictures import Pixels

ENDS = "meta/episode_ends"
_MAX_CHUNK_BYTES = 1 << 30
_MAX_CHUNKS_PER_ROW = 4096
_KEPT_BYTES = 64 << 20


class Array(Struct):
    dtype: str
    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    prefix: str
    separator: str

    def keys(self, start: int, stop: int) -> list[str]:
        """The files that hold these rows."""
        others = (range(-(-side // step)) for side, step in zip(self.shape[1:], self.chunk[1:], strict=True))
        places = product(range(start // self.chunk[0], -(-stop // self.chunk[0])), *others)
        return [self.prefix + self.separator.join(map(str, place)) for place in places]


def roots_in(names: Iterable[str]) -> list[str]:
    """The replay buffers in a zip, each as the start of its members' names."""
    marks = (f"{ENDS}/.zarray", f"{ENDS}/zarr.json")
    return [name.rpartition(ENDS)[0] for name in names if name.endswith(marks) and not name.startswith("__MACOSX")]


def open_store(root: Path) -> Store:
    return _open_zip(root, (status := root.stat()).st_size, status.st_mtime_ns) if root.is_file() else Store(root)


@lru_cache(1)
def _open_zip(root: Path, *_: int) -> Store:
    """Its directory can list a million chunks."""
    return Store(root)


class Store:
    def __init__(self, root: Path) -> None:
        import numcodecs
        import zarr.storage

        numcodecs.blosc.use_threads = False
        self.root, self._top, self._arrays = root, "", dict[str, Any]()
        self._members: set[str] | None = None
        self._is_zip = root.is_file()
        if not self._is_zip:
            self._store: Any = zarr.storage.LocalStore(root, read_only=True)
            return
        with self._reading("its directory"), zipfile.ZipFile(root) as archive:
            self._members, self._store = set(archive.namelist()), zarr.storage.ZipStore(root, mode="r")
        if len(roots := roots_in(self._members)) != 1:
            raise BadInput(f"{root} holds {len(roots)} replay buffers; wanted one, so unpack it")
        self._top = roots[0]

    def names(self, group: str = "data") -> list[str]:
        if self._members is None:
            return sorted(path.name for path in (self.root / group).glob("[!.]*/"))
        start = f"{self._top}{group}/"
        inside = (name.removeprefix(start) for name in self._members if name.startswith(start))
        return sorted({name.partition("/")[0] for name in inside if "/" in name})

    def ends(self) -> list[int]:
        require_modest((array := self.array("episode_ends", "meta")).shape, f"{self.root}: {ENDS}")
        if len(array.shape) != 1 or np.dtype(array.dtype).kind not in "iu" or not array.shape[0]:
            raise BadInput(f"{self.root}: {ENDS} is {array.dtype} {list(array.shape)}; wanted an integer per episode")
        return list(self.read("episode_ends", 0, array.shape[0], "meta").tolist())

    def array(self, name: str, group: str = "data") -> Array:
        import zarr

        if (path := f"{group}/{name}") not in self._arrays:
            with self._reading(path):
                self._arrays[path] = zarr.open_array(self._store, path=self._top + path, mode="r")
        found = self._arrays[path]
        chunk, dtype = found.shards or found.chunks, "O" if found.dtype.kind == "T" else found.dtype.str
        if not found.shape or 0 in chunk or math.prod(chunk) * found.dtype.itemsize > _MAX_CHUNK_BYTES:
            raise BadInput(f"{self.root}: {path} declares chunks of {list(chunk)}; wanted rows, in at most 1 GiB")
        if math.prod(found.shape[1:]) > math.prod(chunk[1:]) * _MAX_CHUNKS_PER_ROW:
            raise BadInput(f"{self.root}: {path} declares the shape {list(found.shape)}, which is too large")
        first, second = (found.metadata.encode_chunk_key((0,) * axes) for axes in (1, 2))
        return Array(dtype, found.shape, chunk, f"{path}/{first[:-1]}", second[-2])

    def read(self, name: str, start: int, stop: int, group: str = "data") -> np.ndarray:
        array, path = self.array(name, group), f"{group}/{name}"
        if stop > array.shape[0]:
            raise BadInput(f"{self.root}: {path} has {array.shape[0]:,} rows; {ENDS} wants {stop:,}")
        for key in array.keys(start, stop):
            if not ((self.root / key).exists() if self._members is None else self._top + key in self._members):
                raise BadInput(
                    f"{self.root / key} is missing, and would read as zeros. If zeros are right, store the array "
                    "with write_empty_chunks, or leave it out of `other_columns`"
                )
        with self._reading(f"{path}, rows {start} to {stop},", array.keys(start, stop)):
            return np.asarray(self._arrays[path][start:stop])

    @contextmanager
    def _reading(self, what: str, keys: Sequence[str] = ()) -> Iterator[None]:
        with fetched(self.root, [self.root] if self._is_zip else keys):
            try:
                yield
            except Exception as error:  # Each codec has errors of its own.
                if isinstance(error, MemoryError) or getattr(error, "errno", None):
                    raise
                raise BadInput(f"{self.root}: {what} cannot be read ({error})") from None


@dataclass
class Frames(Camera):
    store: Store
    name: str
    rows: range
    scale: int
    _kept: dict[int, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def frames(self, rows: Sequence[int]) -> Iterator[Pixels]:
        import cv2

        for frame in self._stored(rows):
            frame = np.ascontiguousarray(frame if frame.shape[2] == 3 else frame.transpose(1, 2, 0))
            if frame.dtype != np.uint8:
                frame = frame.astype(np.float32, copy=False)
                if not 0 <= frame.min() <= frame.max() * self.scale <= 255.5:
                    found = f"{frame.min():g} to {frame.max():g}"
                    raise BadInput(f"{self.store.root}: data/{self.name} has {found}; wanted 0 to {255 // self.scale}")
                frame = np.asarray(cv2.convertScaleAbs(frame, alpha=self.scale))
            yield frame

    def digest(self) -> str:
        digest = xxhash.xxh3_64(seed=self.scale)
        for frame in self._stored(range(len(self))):
            digest.update(np.ascontiguousarray(frame).data)
        return digest.hexdigest()

    def _stored(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        step = self.store.array(self.name).chunk[0]
        for row in (self.rows[row] for row in rows):
            if (start := max(row // step * step, self.rows.start)) not in self._kept:
                if sum(kept.nbytes for kept in self._kept.values()) > _KEPT_BYTES:
                    self._kept.clear()
                stop = min((row // step + 1) * step, self.rows.stop)
                self._kept[start] = self.store.read(self.name, start, stop)
            yield self._kept[start][row - start]
