"""Opens HDF5 files, and reads nothing from one that lies in another file, is too large, or was never written."""

import errno
import math
import os
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes

import h5py
import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import naming_lfs_pointers
from robo_assets.engine.remote.fetching import RawFile
from robo_assets.episodes.record import require_modest
from robo_assets.episodes.sources.hdf5.heaps import MAX_VALUE_BYTES, HeapCheckedFile

MAX_ROW_BYTES = 64 << 20
_MAX_BYTES = 1 << 30
_BLOCK_BYTES = 1 << 19
_MAX_NODES = 2000
_MAX_DEPTH = 16
_MAX_SOFT_LINKS = 4


@contextmanager
def reading(where: object) -> Iterator[None]:
    """Tells damage, for which h5py has no error of its own, from a failing disk."""
    try:
        yield
    except (OSError, LookupError, OverflowError, RuntimeError, TypeError, ValueError, zlib.error) as error:
        if getattr(error, "errno", None) not in (None, 0, errno.EINVAL):
            raise
        raise BadInput(f"{where} cannot be read: {error}") from None


@contextmanager
def open_file(path: Path) -> Iterator[h5py.File]:
    """Without a lock, which read-only and network storage would refuse."""
    with HeapCheckedFile(path) as stored:
        with naming_lfs_pointers([path]), reading(path):
            file = h5py.File(stored, "r")
        # Also at exit: the library crashes if it has to close a Python file once Python has ended.
        close = weakref.finalize(stored, file.close)
        try:
            yield file
        finally:
            close()


def where_is(node: h5py.HLObject) -> str:
    return _path_of(node) + ("" if node.name == "/" else f": {node.name[1:]}")


def _path_of(node: h5py.HLObject) -> str:
    return os.fsdecode(unquote_to_bytes(node.file.filename))


def find(group: h5py.Group, path: str, soft_links: int = _MAX_SOFT_LINKS) -> Any:
    """`group.get(path)`, a link at a time, since h5py would follow any of them into another file."""
    node = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        link = node.get(name, getlink=True) if isinstance(node, h5py.Group) else None
        if link is None:
            return None
        if isinstance(link, h5py.ExternalLink):
            raise BadInput(f"{where_is(node)} has {name!r} as an external link to {link.filename!r}; copy the data in")
        if isinstance(link, h5py.SoftLink) and not soft_links:
            raise BadInput(f"{where_is(node)} has {name!r} as a link that leads only to more links")
        node = find(node, link.path, soft_links - 1) if isinstance(link, h5py.SoftLink) else node[name]
    if isinstance(node, h5py.Dataset) and (node.is_virtual or node.external):
        storage = "virtual" if node.is_virtual else "external"
        raise BadInput(f"{where_is(node)} has {storage} storage, which can name any other file; copy the data in")
    return node


def arrays_in(group: h5py.Group, but: str) -> dict[str, h5py.Dataset]:
    """Every dataset under a group, by its path from there."""
    found, waiting = {}, [name for name in group if name != but]
    for path in waiting:
        if len(waiting) > _MAX_NODES:
            raise BadInput(f"{where_is(group)} has over {_MAX_NODES:,} groups and arrays; wanted those of one episode")
        if path.count("/") > _MAX_DEPTH:
            raise BadInput(f"{where_is(group)} has groups over {_MAX_DEPTH} deep, as a link back to one would give")
        node = find(group, path)
        if isinstance(node, h5py.Group):
            waiting += [f"{path}/{name}" for name in node]
        elif isinstance(node, h5py.Dataset):
            found[path] = node
    return found


def is_filled(array: h5py.Dataset) -> bool:
    """What was never written has no storage, and reads as zeros."""
    if array.chunks is None:
        return bool(array.id.get_storage_size()) or not array.size
    chunks = math.prod(-(-side // step) for side, step in zip(array.shape, array.chunks, strict=True))
    return bool(array.id.get_num_chunks() >= chunks)


def is_text(array: h5py.Dataset) -> bool:
    return h5py.check_string_dtype(array.dtype) is not None


def read(array: h5py.Dataset) -> np.ndarray:
    """All of it. Text is `str` objects."""
    where = where_is(array)
    with reading(where):
        require_modest(array.shape, where)
        _require_within(array, array.shape, _MAX_BYTES)
        require_filled(array)
        return np.asarray(array.asstr("utf-8")[()], object) if is_text(array) else np.asarray(array[()])


def require_filled(array: h5py.Dataset) -> None:
    if not is_filled(array):
        raise BadInput(f"{where_is(array)} was created but never filled, or only in part, and would read as zeros")
    if array.dtype.kind == "O" and array.size:
        _require_modest_lengths(array)


def _require_modest_lengths(array: h5py.Dataset) -> None:
    """Of values that vary in length. The library fills that much memory before it finds that one is garbled."""
    base = h5py.check_vlen_dtype(array.dtype)
    if base is None or array.file.id.get_create_plist().get_sizes()[0] != 8:
        return
    item_bytes = base.itemsize if isinstance(base, np.dtype) else 1
    for pointers in _stored_pointers(array):
        longest = int(np.frombuffer(pointers, "<u4", len(pointers) // 4)[::4].max(initial=0)) * item_bytes
        if longest > min(MAX_VALUE_BYTES, array.file.id.get_filesize()):
            raise BadInput(f"{where_is(array)} is damaged: one of its entries claims {longest:,} bytes")


def _stored_pointers(array: h5py.Dataset) -> Iterator[bytes]:
    """16 bytes for each value, of which the first 4 are its length."""
    require_modest(array.shape, where_is(array))
    with RawFile(_path_of(array)) as stored:
        if array.id.get_offset() is not None:
            yield stored.pread(16 * array.size, array.id.get_offset())
        elif array.chunks and array.compression in (None, "gzip") and not array.shuffle:
            chunks: list[Any] = []
            array.id.chunk_iter(chunks.append)
            size = min(16 * math.prod(array.chunks), MAX_ROW_BYTES)
            for chunk in chunks:
                data = stored.pread(min(chunk.size, MAX_ROW_BYTES), chunk.byte_offset)
                is_packed = array.compression and not chunk.filter_mask
                yield zlib.decompressobj().decompress(data, size) if is_packed else data[:size]


def first_row(array: h5py.Dataset) -> Any:
    _require_within(array, array.shape[1:], MAX_ROW_BYTES)
    if array.dtype.kind == "O":
        _require_modest_lengths(array)
    return array[0]


@dataclass
class RowReader:
    """Gives a row at a time. It reads whole chunks, so that each is unpacked once, and small rows in blocks."""

    array: h5py.Dataset
    _start: int = 0
    _block: Any = ()

    def __call__(self, row: int) -> Any:
        if not self._start <= row < self._start + len(self._block):
            array = self.array
            with reading(f"{where_is(array)}, row {row},"):
                row_bytes = _require_within(array, array.shape[1:], MAX_ROW_BYTES)
                if not len(self._block):
                    require_filled(array)
                chunk_rows = min(array.chunks[0], MAX_ROW_BYTES // row_bytes) if array.chunks else 1
                is_of_any_size = array.dtype.kind == "O"
                step = 1 if is_of_any_size else chunk_rows * max(1, _BLOCK_BYTES // (chunk_rows * row_bytes))
                self._start = row // step * step
                self._block = array[self._start : self._start + step]
        return self._block[row - self._start]


def _require_within(array: h5py.Dataset, shape: tuple[int, ...], most: int) -> int:
    size: int = math.prod(shape) * array.dtype.itemsize
    if size > most or math.prod(array.chunks or ()) * array.dtype.itemsize > _MAX_BYTES:
        declared = f"{array.dtype} {list(array.shape)}" + (
            f" in chunks of {list(array.chunks)}" if array.chunks else ""
        )
        raise BadInput(f"{where_is(array)} declares {declared}, which is too large to read")
    return size
