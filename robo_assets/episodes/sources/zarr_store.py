"""Reads rows of Zarr arrays so that a damaged chunk is `BadInput`, and tells a lost chunk from one that was omitted.

Zarr omits a chunk that holds only the fill value, usually zero, and reads any missing chunk as that.
"""

from __future__ import annotations

import math
import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, product
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from msgspec import Struct

from robo_assets.engine.errors import BadInput
from robo_assets.engine.remote.fetching import fetched
from robo_assets.episodes.record import Camera, require_modest
from robo_assets.episodes.sources.blosc_blocks import unpack_range
from robo_assets.episodes.sources.pixels import as_file, as_rgb
from robo_assets.media.images.pictures import Pixels

ENDS = "meta/episode_ends"
_MAX_CHUNK_BYTES = 1 << 30
_MAX_CHUNKS_PER_ROW = 4096
_MAX_OMITTED_CHUNKS = 250_000
_MAX_UNPACKED_BYTES = 64 << 20


class Array(Struct):
    dtype: str
    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    prefix: str
    separator: str

    @property
    def chunks(self) -> int:
        return math.prod(-(-side // step) for side, step in zip(self.shape, self.chunk, strict=True))

    def keys(self, start: int, stop: int) -> list[str]:
        """The files that hold these rows."""
        others = (range(-(-side // step)) for side, step in zip(self.shape[1:], self.chunk[1:], strict=True))
        places = product(range(start // self.chunk[0], -(-stop // self.chunk[0])), *others)
        return [self.prefix + self.separator.join(map(str, place)) for place in places]


def roots_in(names: Iterable[str]) -> list[str]:
    """The replay buffers in a zip, each as the start of its members' names."""
    marks = (f"{ENDS}/.zarray", f"{ENDS}/zarr.json")
    return [name.rpartition(ENDS)[0] for name in names if name.endswith(marks) and not name.startswith("__MACOSX")]


def open_store(root: Path) -> ZarrStore:
    if not root.is_file():
        return ZarrStore(root)
    status = root.stat()
    return _open_zip(root, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(1)
def _open_zip(root: Path, *_: int) -> ZarrStore:
    """Its directory can list a million chunks."""
    return ZarrStore(root)


class ZarrStore:
    def __init__(self, root: Path) -> None:
        import numcodecs
        import zarr.storage

        from robo_assets.episodes.sources.jpeg_xl import JpegXl

        numcodecs.register_codec(JpegXl)
        numcodecs.blosc.use_threads = False
        self.root, self._top, self._arrays = root, "", dict[str, Any]()
        self._members: set[str] | None = None
        self._is_zip = root.is_file()
        if not self._is_zip:
            self._store: Any = zarr.storage.LocalStore(root, read_only=True)
            return
        with self._reading("its directory"), zipfile.ZipFile(root) as archive:
            self._members, self._store = set(archive.namelist()), zarr.storage.ZipStore(root, mode="r")
        roots = roots_in(self._members)
        if len(roots) != 1:
            raise BadInput(f"{root} holds {len(roots)} replay buffers; wanted one, so unpack it")
        self._top = roots[0]

    def names(self, group: str = "data") -> list[str]:
        if self._members is None:
            return sorted(path.name for path in (self.root / group).glob("[!.]*/"))
        start = f"{self._top}{group}/"
        inside = (name.removeprefix(start) for name in self._members if name.startswith(start))
        return sorted({name.partition("/")[0] for name in inside if "/" in name})

    def ends(self) -> list[int]:
        array = self.array("episode_ends", "meta")
        require_modest(array.shape, f"{self.root}: {ENDS}")
        if len(array.shape) != 1 or np.dtype(array.dtype).kind not in "iu" or not array.shape[0]:
            raise BadInput(f"{self.root}: {ENDS} is {array.dtype} {list(array.shape)}; wanted an integer per episode")
        self.require_stored(array)
        if any(not self._has(key) for key in array.keys(0, array.shape[0])):
            raise BadInput(f"{self.root}: {ENDS} lacks a chunk, so the episodes cannot be told apart")
        return list(self.read("episode_ends", 0, array.shape[0], "meta").tolist())

    def attributes(self, path: str = "") -> dict[str, Any]:
        """Of a group or an array, if it has any that can be read."""
        import zarr

        with suppress(BadInput), self._reading(path):
            return dict(zarr.open(self._store, path=(self._top + path).strip("/"), mode="r").attrs)
        return {}

    def require_stored(self, array: Array) -> None:
        """A header of a few bytes can declare billions of chunks, and each would have to be looked for."""
        if array.chunks > _MAX_OMITTED_CHUNKS:
            stored = sum(1 for _ in self._stored_chunks(array))
            if array.chunks - stored > _MAX_OMITTED_CHUNKS:
                raise BadInput(
                    f"{self.root}: {array.prefix.removesuffix('c/').rstrip('/')} declares {array.chunks:,} chunks, "
                    f"and only {stored:,} are stored; wanted at most {_MAX_OMITTED_CHUNKS:,} omitted"
                )

    def has_omissions(self, name: str, rows: range, is_never_blank: bool) -> bool:
        """Whether chunks of an episode's rows are missing. `BadInput` if the evidence is that they were lost.

        A state or a picture is seldom blank, so for those it takes a sign that the blank is real: the rest of the row
        is stored, or the row beside it is blank too. A camera may also start blank, or be a stand-in with no chunk.
        """
        array, step = self.array(name), self.array(name).chunk[0]
        missing, blank_starts = [], []
        for start in range(rows.start // step * step, rows.stop, step):
            keys = array.keys(start, start + 1)
            absent = [key for key in keys if not self._has(key)]
            missing += absent[:1]
            if len(absent) == len(keys):
                blank_starts.append(start)
        if not missing:
            return False
        for _, run in groupby(enumerate(blank_starts), lambda pair: pair[1] - pair[0] * step) if is_never_blank else ():
            starts = [start for _, start in run]
            if not self._is_real_blank(name, range(starts[0], starts[-1] + step), rows):
                key = array.keys(starts[0], starts[0] + 1)[0]
                raise BadInput(f"{self.root / key} is missing, and would read as zeros between rows that are not")
        return True

    def _is_real_blank(self, name: str, blank: range, episode: range) -> bool:
        array = self.array(name)
        is_camera = len(array.shape) > 2
        if is_camera and next(self._stored_chunks(array), None) is None:
            return True
        if is_camera and blank.start == episode.start and blank.stop < episode.stop:
            return True
        beside = [row for row in (blank.start - 1, blank.stop) if 0 <= row < array.shape[0]]
        stored = [row for row in beside if any(map(self._has, array.keys(row, row + 1)))]
        return any(not self.read(name, row, row + 1).any() for row in stored)

    def _has(self, key: str) -> bool:
        return os.path.lexists(self.root / key) if self._members is None else self._top + key in self._members

    def _stored_chunks(self, array: Array) -> Iterator[str]:
        if self._members is None:
            names: Iterable[str] = (name for _, _, files in os.walk(self.root / array.prefix) for name in files)
        else:
            names = (name for name in self._members if name.startswith(self._top + array.prefix))
        return (name for name in names if name[-1].isdigit())

    def array(self, name: str, group: str = "data") -> Array:
        import zarr

        path = f"{group}/{name}"
        if path not in self._arrays:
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
        for key in array.keys(start, stop) if self._members is None else ():
            if os.path.islink(self.root / key) and not (self.root / key).exists():
                raise BadInput(f"{self.root / key} is a link that leads nowhere")
        with self._reading(f"{path}, rows {start} to {stop},", array.keys(start, stop)):
            rows = self._read_blocks(self._arrays[path], array, start, stop)
            return np.asarray(self._arrays[path][start:stop]) if rows is None else rows

    def _read_blocks(self, opened: Any, array: Array, start: int, stop: int) -> np.ndarray | None:
        """Unpacks no more than these rows, if they are plain numbers that Blosc has compressed."""
        keys, dtype, metadata = array.keys(start, stop), np.dtype(array.dtype), opened.metadata
        if self._is_zip or metadata.zarr_format != 2 or start >= stop or not all(map(self._has, keys)):
            return None
        is_blosc = getattr(metadata.compressor, "codec_id", None) == "blosc" and not metadata.filters
        is_row_by_row = metadata.order == "C" and array.chunk[1:] == array.shape[1:]
        if not (is_blosc and is_row_by_row and dtype.kind in "iuf" and dtype.isnative):
            return None
        row_bytes, step, pieces = math.prod(array.shape[1:]) * dtype.itemsize, array.chunk[0], []
        for key, first_row in zip(keys, range(start // step * step, stop, step), strict=True):
            wanted = max(start - first_row, 0) * row_bytes, min(stop - first_row, step) * row_bytes
            piece = unpack_range((self.root / key).read_bytes(), step * row_bytes, *wanted)
            if piece is None:
                return None
            pieces.append(piece)
        data = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        return data.view(dtype).reshape(stop - start, *array.shape[1:])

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
    store: ZarrStore
    name: str
    rows: range
    scale: float
    _unpacked: dict[int, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def frames(self, rows: Sequence[int]) -> Iterator[Pixels]:
        return (as_rgb(frame, self.scale, f"{self.store.root}: data/{self.name}") for frame in self._stored(rows))

    def digest(self) -> str:
        digest = xxhash.xxh3_64(seed=int(self.scale))
        for frame in self._stored(range(len(self))):
            digest.update(np.ascontiguousarray(frame).data)
        return digest.hexdigest()

    @property
    def is_in_memory(self) -> bool:
        return sum(map(len, self._unpacked.values())) == len(self)

    def array(self, row: int) -> np.ndarray:
        return next(self._stored([row]))

    def image(self, row: int) -> bytes:
        """For an array of JPEG or PNG files, which may be padded with zeros."""
        return as_file(self.array(row))

    def _stored(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        step = self.store.array(self.name).chunk[0]
        for row in (self.rows[row] for row in rows):
            start = max(row // step * step, self.rows.start)
            if start not in self._unpacked:
                if sum(chunk.nbytes for chunk in self._unpacked.values()) > _MAX_UNPACKED_BYTES:
                    self._unpacked.clear()
                stop = min((row // step + 1) * step, self.rows.stop)
                self._unpacked[start] = self.store.read(self.name, start, stop)
            yield self._unpacked[start][row - start]
