"""The right to write one partition: its lock, and a private folder in which its files are made."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Self
from uuid import uuid4

from robo_assets.engine.files import list_folder
from robo_assets.engine.state.layout import Layout, file_name
from robo_assets.engine.state.locks import Lock

# No partition's file name holds an "@".
_SEPARATOR = "@"
_SPLITS_NAME = "@splits"


class PartitionLock:
    """`partition=None` stands for the dataset's splits."""

    def __init__(self, layout: Layout, partition: str | None) -> None:
        name = _SPLITS_NAME if partition is None else file_name(partition)
        self._lock = Lock(layout.locks / name)
        # A new name each time, so that a lost worker that comes back finds nowhere to write.
        self._folder = layout.staging / f"{name}{_SEPARATOR}{uuid4().hex[:12]}"
        self._is_made = False

    @property
    def staging(self) -> Path:
        if not self._is_made:
            self._folder.mkdir(parents=True)
            self._is_made = True
        return self._folder

    def try_acquire(self) -> bool:
        return self._lock.try_acquire()

    def release(self) -> None:
        if self._is_made:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._is_made = False
        self._lock.release()

    def __enter__(self) -> Self:
        self._lock.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def sweep_staging(layout: Layout, partitions: Iterable[str] | None = None) -> None:
    """Removes what killed runs left behind: everywhere, or in the given partitions only.

    A step sweeps only its own, which keeps the shards of one build apart even where locks do not cross nodes.
    """
    names = None if partitions is None else set(map(file_name, partitions))
    for folder in list_folder(layout.staging):
        name = folder.name.rpartition(_SEPARATOR)[0] or _SPLITS_NAME
        lock = Lock(layout.locks / name)
        if (names is None or name in names) and lock.try_acquire():
            shutil.rmtree(folder, ignore_errors=True)
            lock.release()
    for half_written in layout.cache.glob("**/.*.tmp") if names is None else ():
        half_written.unlink(missing_ok=True)
