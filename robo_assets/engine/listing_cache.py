"""Remembers what was read from metadata files, so that listing an unchanged tree only stats.

Everything here can be deleted at any time: it costs a slower listing, never a rebuild.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from robo_assets.engine.files import naming_lfs_pointers, replacing
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.state.layout import file_name

V = TypeVar("V")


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
            stored = path.read_bytes()
            if stored.startswith(stamp):
                return msgspec.msgpack.decode(stored[len(stamp) :], type=shape)
        with naming_lfs_pointers(files):
            value = compute()
        if self.writable:
            # Another run may sweep the temporary file away, which costs only this entry.
            with suppress(FileNotFoundError), replacing(path) as temporary:
                temporary.write_bytes(stamp + msgspec.msgpack.encode(value))
        return value

    def has(self, name: str, files: Sequence[str | Path], key: Any) -> bool:
        path, stamp = self._place(name, files, key)
        with suppress(FileNotFoundError), open(path, "rb") as file:
            return file.read(len(stamp)) == stamp
        return False

    def _place(self, name: str, files: Sequence[str | Path], key: Any) -> tuple[Path, bytes]:
        return self.folder / f"{file_name(name)}.msgpack", hash_value([key, list(map(_stamp, files))]).encode()


def _stamp(file: str | Path) -> tuple[str, int, int] | None:
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return os.fspath(file), status.st_size, status.st_mtime_ns
