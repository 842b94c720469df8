"""Remembers what was read from metadata files, so that listing an unchanged tree only stats.

Everything here can be deleted at any time: it costs a slower listing, never a rebuild.
An entry goes by its files' time of last change too, which no tool can set back, so it misses no edit.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from robo_assets.engine.files import naming_lfs_pointers, printable, replacing
from robo_assets.engine.hashing import hash_file, hash_value
from robo_assets.engine.remote.mirror import Mirror, is_metadata
from robo_assets.engine.state.layout import STATE_FOLDER, file_name
from robo_assets.engine.state.receipts import Input

V = TypeVar("V")
_READ = ".read"
_MAX_METADATA_BYTES = 256 << 20


class ListingCache:
    def __init__(self, folder: Path, writable: bool = False) -> None:
        self.folder = folder
        self.writable = writable
        """Only in a build: `plan` and `status` write nothing."""

    def get(self, name: str, files: Sequence[str | Path], key: Any, shape: type[V], compute: Callable[[], V]) -> V:
        """`compute()`, or its last result under `name` if `files` and the JSON value `key` have not changed.

        `shape` is the result's type: anything that msgspec stores, such as a list of dataclasses.
        """
        path, stamp = self._place(name, files, key)
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return _read(path, stamp, shape)
        with naming_lfs_pointers(files):
            value = compute()
        if self.writable:
            # Another run may sweep the temporary file away, which costs only this entry.
            with suppress(FileNotFoundError), replacing(path) as temporary:
                temporary.write_bytes(stamp + msgspec.msgpack.encode(value))
            _record_metadata(path.with_suffix(_READ), files)
        return value

    def peek(self, name: str, files: Sequence[str | Path], key: Any, shape: type[V]) -> V | None:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return _read(*self._place(name, files, key), shape)
        return None

    def has(self, name: str, files: Sequence[str | Path], key: Any) -> bool:
        path, stamp = self._place(name, files, key)
        with suppress(FileNotFoundError), open(path, "rb") as file:
            return file.read(len(stamp)) == stamp
        return False

    def _place(self, name: str, files: Sequence[str | Path], key: Any) -> tuple[Path, bytes]:
        return self.folder / f"{file_name(name)}.msgpack", hash_value([key, file_stamps(files)]).encode()


def _read(path: Path, stamp: bytes, shape: type[V]) -> V:
    stored = path.read_bytes()
    if not stored.startswith(stamp):
        raise FileNotFoundError(f"{path} is of other files")
    return msgspec.msgpack.decode(stored[len(stamp) :], type=shape)


def metadata_read(folder: Path) -> set[Input]:
    """The metadata files behind the entries in and under a cache's folder, as they were. No receipt names them."""
    found: set[Input] = set()
    for path in folder.rglob(f"*{_READ}"):
        with suppress(FileNotFoundError, msgspec.DecodeError):
            found.update(msgspec.msgpack.decode(path.read_bytes(), type=list[Input]))
    return found


def forget_entries(folder: Path, with_metadata: bool) -> None:
    for pattern in ("*.msgpack", *([f"*{_READ}"] if with_metadata else [])):
        for path in folder.rglob(pattern):
            path.unlink(missing_ok=True)


def _record_metadata(path: Path, files: Sequence[str | Path]) -> None:
    states = []
    for file in map(os.path.abspath, () if files and Mirror.around(files[0]) else files):
        if is_metadata(file) and os.path.isfile(file) and STATE_FOLDER not in file and printable(file) == file:
            status = os.stat(file)
            if status.st_size <= _MAX_METADATA_BYTES:
                states.append(Input(file, status.st_size, status.st_mtime_ns, hash_file(file)))
    if states:
        with suppress(FileNotFoundError), replacing(path) as temporary:
            temporary.write_bytes(msgspec.msgpack.encode(states))


def file_stamps(files: Sequence[str | Path]) -> list[tuple[str, int, int, int] | None]:
    # A mirror's files are swapped as they are fetched and let go of. Their dates already stand for their content.
    is_local = not (files and Mirror.around(files[0]))
    stamps: list[tuple[str, int, int, int] | None] = []
    for file in files:
        try:
            status = os.stat(file)
        except (FileNotFoundError, NotADirectoryError):
            stamps.append(None)
        else:
            changed = status.st_ctime_ns if is_local else 0
            stamps.append((printable(os.fspath(file)), status.st_size, status.st_mtime_ns, changed))
    return stamps
