"""The two ways to read a raw file that may lie behind a URL. For one on a disk, they do nothing special.

All processes share a mirror's cache. Each takes a lease on what it is reading, and whoever needs room lets go of the
files that have gone unused for longest and that nobody has leased.
"""

import fcntl
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

import msgspec

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.remote.mirror import Mirror, Stamp, is_metadata, locked, stamp_of
from robo_assets.engine.remote.storage import in_threads

# Making room looks at every file that is held, so it makes some to spare.
SHARE_KEPT = 0.9
_PAGE_BYTES = 16 << 10
_PAGES_KEPT = 256


@contextmanager
def fetched(folder: str | Path, names: Iterable[str | Path]) -> Iterator[None]:
    """Inside the block these files, in `folder` unless absolute, hold their content. They need not exist."""
    mirror = Mirror.around(folder)
    if mirror is None:
        yield
        return
    files = list(filter(Mirror.around, (os.path.join(folder, name) for name in names)))
    with ExitStack() as stack:
        with mirror.changing() as counter:
            stamps = zip(files, map(stamp_of, files), strict=True)
            found = {mirror.relative(file): stamp for file, stamp in stamps if stamp}
            wanted = {path: stamp for path, stamp in found.items() if not is_metadata(path)}
            lease = stack.enter_context(_lease(mirror, wanted))
            missing = [path for path in wanted if not mirror.is_whole(path)]
            for path in wanted.keys() - missing:
                os.utime(mirror.mark(path))
            if missing:
                _make_room(mirror, counter, sum(wanted[path].size for path in missing))
        in_threads(lambda path: _fetch(mirror, path, wanted[path], lease), missing)
        try:
            yield
        finally:
            # Another build's listing may have put a hole in a file's place, whose zeros must not be taken for data.
            for path, stamp in wanted.items():
                if stamp_of(mirror.file(path)) != stamp or not mirror.is_whole(path):
                    raise mirror.changed(path)


class RawFile(io.FileIO):
    """Open for reading. Of a file that the cache does not hold, it requests only the parts that are read."""

    def __init__(self, path: str | Path) -> None:
        self._mirror: Mirror | None = None
        self._failure: list[RunFailed] = []
        mirror = Mirror.around(path)
        if mirror is None:
            super().__init__(path)
            return
        with mirror.changing():
            super().__init__(path)
            self._mirror = None if mirror.is_whole(mirror.relative(path)) else mirror
        self._size = os.fstat(self.fileno()).st_size
        self._request = partial(_request, mirror, mirror.relative(path), self._size, self._failure)
        self._page = lru_cache(_PAGES_KEPT)(self._request)

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)
        if self._failure:  # A library may have swallowed it, or called it damage.
            raise self._failure[0]

    def pread(self, size: int, start: int) -> bytes:
        if self._mirror is None:
            return os.pread(self.fileno(), size, start)
        stop = min(start + size, self._size)
        if stop <= start:
            return b""
        if size > _PAGE_BYTES:
            return self._request(start, stop)
        pages = range(start - start % _PAGE_BYTES, stop, _PAGE_BYTES)
        return b"".join(self._page(page, page + _PAGE_BYTES) for page in pages)[start - pages[0] : stop - pages[0]]

    def read(self, size: int | None = -1, /) -> bytes:
        if self._mirror is None:
            return super().read(size)
        data = self.pread(self._size if size is None or size < 0 else size, self.tell())
        self.seek(len(data), os.SEEK_CUR)
        return data

    def readall(self) -> bytes:
        return super().readall() if self._mirror is None else self.read()

    def readinto(self, buffer: Any, /) -> int:
        if self._mirror is None:
            return super().readinto(buffer) or 0
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


def pread(file: BinaryIO, size: int, start: int) -> bytes:
    return file.pread(size, start) if isinstance(file, RawFile) else os.pread(file.fileno(), size, start)


def _request(mirror: Mirror, path: str, size: int, failures: list[RunFailed], start: int, stop: int) -> bytes:
    if not failures:
        try:
            return mirror.storage.read(path, start, min(stop, size), size)
        except RunFailed as error:
            failures.append(error)
    raise failures[0]


@contextmanager
def _lease(mirror: Mirror, files: Mapping[str, Stamp]) -> Iterator[Path]:
    """One locked file for them all, since an episode can have more files than a process may open."""
    path = mirror.leases / uuid4().hex
    with locked(path) as descriptor:
        with open(descriptor, "wb", closefd=False) as file:
            file.write(msgspec.json.encode({name: stamp.size for name, stamp in files.items()}))
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)


def _leased(mirror: Mirror) -> dict[str, int]:
    """With their sizes. It clears away the leases and downloads of processes that were killed."""
    found: dict[str, int] = {}
    for lease in mirror.leases.glob("?" * 32):
        with suppress(FileNotFoundError), open(lease, "r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                found |= msgspec.json.decode(file.read(), type=dict[str, int])
                continue
            for left in (*mirror.leases.glob(f"{lease.name}.*"), lease):
                left.unlink(missing_ok=True)
    return found


def _make_room(mirror: Mirror, counter: int, size: int) -> None:
    """`counter` is a file with a figure that is never below the bytes in use, so that most calls only add to it."""
    used, limit = int.from_bytes(os.pread(counter, 8, 0)) + size, mirror.state.limit_bytes
    if used > limit:
        leased, marks = _leased(mirror), sorted(mirror.held.iterdir(), key=os.path.getmtime)
        paths = (os.fsdecode(mark.read_bytes()) for mark in marks)
        stamps = ((path, stamp_of(mirror.file(path))) for path in paths if path not in leased)
        spare = {path: stamp for path, stamp in stamps if stamp}
        used = sum(leased.values()) + sum(stamp.size for stamp in spare.values())
        for path, stamp in spare.items() if used > limit else ():
            if used > SHARE_KEPT * limit:
                mirror.make_hole(path, stamp)
                used -= stamp.size
    os.pwrite(counter, used.to_bytes(8), 0)


def _fetch(mirror: Mirror, path: str, stamp: Stamp, lease: Path) -> None:
    """Whoever else wants the file waits for this download."""
    mark = mirror.mark(path)
    temporary = lease.with_suffix(f".{mark.name}")
    with locked(mirror.locks / mark.name[:3]):
        if mark.exists():
            return
        try:
            mirror.download(path, stamp, temporary)
            with mirror.changing():
                if stamp_of(mirror.file(path)) != stamp:
                    raise mirror.changed(path)
                mirror.swap_in(temporary, path, stamp)
                mark.write_bytes(os.fsencode(path))
        finally:
            temporary.unlink(missing_ok=True)
