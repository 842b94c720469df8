"""A local folder that stands for a URL, so that listing, planning and sources work as they do on a disk.

It has every file's name and size, and a date that is made from its ETag. Metadata is there in full. Any other file is
a hole, which takes no disk, except while the cache holds it: read it inside `fetched`, or as a `RawFile`.
"""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import msgspec
import xxhash

from robo_assets.engine.errors import RunFailed, UsageError, first_few
from robo_assets.engine.files import replacing
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.remote.storage import HUB, Found, Missing, Storage, in_threads, join_url

_BLOCK_BYTES = 16 << 20
# Raise the number when `is_metadata` changes.
_MIRRORS = "robo_assets_mirrors_1"
_PLACE = re.compile(rf"(.*?/{_MIRRORS}/[0-9a-f]{{16}})/([^/]+)/(.+)", re.DOTALL)
_IN_TEXT = re.compile(rf"(?<!\S)/\S*/{_MIRRORS}/[0-9a-f]{{16}}/([^/\s]+)/")
_METADATA = re.compile(r"(^|/)meta/|\.(jsonl?|ya?ml|txt|pbtxt|zarray|zattrs|zgroup)$")


class Stamp(NamedTuple):
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, found: Found) -> Self:
        # In microseconds, which every disk keeps, and before 2006.
        return cls(found.size, (xxhash.xxh3_64_intdigest(found.version.encode()) >> 14) * 1000)


class MirrorState(msgspec.Struct, frozen=True):
    url: str
    """With a hub dataset's commit."""
    root: str
    listed_at: float
    limit_bytes: int
    retry_seconds: float


def stand_in(url: str, cache: Path) -> Path:
    """It ends as the URL does, since some sources go by their folder's name."""
    protocol, _, path = url.partition("://")
    return cache / _MIRRORS / hash_value(url)[:16] / protocol / path.lstrip("/")


def url_of(path: str | Path) -> str | None:
    """None for a path that stands for no URL."""
    text = str(path)
    found = _PLACE.fullmatch(text) if _MIRRORS in text else None
    return join_url(found[2], found[3]) if found else None


def with_urls(text: str) -> str:
    """For messages, which name files as the sources see them."""
    return _IN_TEXT.sub(lambda found: join_url(found[1], ""), text)


def pinned_url(raw: Path) -> str | None:
    """What the last listing was of, if `raw` stands for a URL."""
    with suppress(RunFailed):
        mirror = Mirror.around(raw)
        return mirror.state.url if mirror else None
    return url_of(raw)


def is_metadata(path: str) -> bool:
    return bool(_METADATA.search(path))


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return Stamp(status.st_size, status.st_mtime_ns)


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """Unlike a `Lock` it does not poll: every item takes several of these, each for a moment."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


class Mirror:
    """Paths are relative to its root. Files are only ever swapped whole, by the holder of `changing`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.held, self.leases, self.locks = folder / "held", folder / "leases", folder / "locks"

    @classmethod
    def around(cls, path: str | Path) -> Self | None:
        text = str(path)
        found = _PLACE.fullmatch(text) if _MIRRORS in text else None
        return cls(Path(found[1])) if found else None

    @cached_property
    def state(self) -> MirrorState:
        try:
            return msgspec.json.decode((self.folder / "state.json").read_bytes(), type=MirrorState)
        except (FileNotFoundError, msgspec.DecodeError):
            raise RunFailed(f"{os.uname().nodename} finds no listing in {self.folder}; is it mounted there?") from None

    @cached_property
    def root(self) -> str:
        return str(self.folder / self.state.root)

    @cached_property
    def storage(self) -> Storage:
        return Storage(self.state.url, self.state.retry_seconds)

    def relative(self, file: str | Path) -> str:
        return os.path.normpath(file)[len(self.root) + 1 :]

    def file(self, path: str) -> str:
        return f"{self.root}/{path}" if path else self.root

    def mark(self, path: str) -> Path:
        """It exists while the file is whole, and names it."""
        return self.held / hash_value(path)

    def is_whole(self, path: str) -> bool:
        return is_metadata(path) or self.mark(path).exists()

    @contextmanager
    def changing(self) -> Iterator[int]:
        with locked(self.locks / "changing") as descriptor:
            yield descriptor

    def refresh(self, raw: Path, limit_bytes: int, retry_seconds: float, since: float) -> None:
        """Lists the URL and fetches its new metadata, unless a listing that began after `since` has done so."""
        for folder in (self.held, self.leases, self.locks):
            folder.mkdir(parents=True, exist_ok=True)
        with locked(self.locks / "listing"):
            with suppress(RunFailed):
                if self.state.listed_at >= since and os.path.exists(raw):
                    return
            started, storage = time.time(), Storage(str(url_of(raw)), retry_seconds).pinned()
            wanted = _usable(storage)
            # If this is killed, the folder is part old and part new, and whoever comes next lists again.
            self._store(MirrorState(storage.url, str(raw.relative_to(self.folder)), 0, limit_bytes, retry_seconds))
            self._follow(wanted)
            self._store(msgspec.structs.replace(self.state, listed_at=started))

    def make_hole(self, path: str, stamp: Stamp) -> None:
        self.mark(path).unlink(missing_ok=True)
        temporary = self.folder / "hole"
        with open(temporary, "wb") as file:
            file.truncate(stamp.size)
        self.swap_in(temporary, path, stamp)

    def swap_in(self, temporary: Path, path: str, stamp: Stamp) -> None:
        os.utime(temporary, ns=(stamp.mtime_ns, stamp.mtime_ns))
        file = self.file(path)
        folder = os.path.dirname(file)
        # Listings are remembered by folders' dates, which must not move when a file is only fetched or let go.
        before = os.stat(folder) if stamp_of(file) == stamp else None
        os.replace(temporary, file)
        if before:
            os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))

    def download(self, path: str, stamp: Stamp, target: Path) -> None:
        """Block by block, so that a dropped connection costs one block. All of it is the version that was listed."""
        storage, size = self.storage, stamp.size

        def fetch(start: int) -> None:
            data = memoryview(storage.read(path, start, min(start + _BLOCK_BYTES, size), size))
            while data:
                written = os.pwrite(file.fileno(), data, start)
                data, start = data[written:], start + written

        with open(target, "wb") as file, suppress(Missing):
            in_threads(fetch, range(0, size, _BLOCK_BYTES))
            os.fsync(file.fileno())
            if storage.protocol == HUB or Stamp.of(storage.look(path)) == stamp:
                return
        raise self.changed(path)

    def changed(self, path: str) -> RunFailed:
        return RunFailed(f"{self.storage.name(path)} has changed since it was listed; build again once it is still")

    def _store(self, state: MirrorState) -> None:
        with replacing(self.folder / "state.json") as temporary:
            temporary.write_bytes(msgspec.json.encode(state))
        self.state = state
        self.__dict__.pop("storage", None)

    def _follow(self, wanted: Mapping[str, Stamp]) -> None:
        found = {self.relative(file): stamp_of(file) for file in _files_in(self.root)}
        news = [path for path, stamp in wanted.items() if found.get(path) != stamp]
        # Metadata is the slow part, and comes first, so that a build that is running meets a change all at once.
        staging = self.folder / "arriving"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        metadata = {path: staging / str(number) for number, path in enumerate(filter(is_metadata, news))}
        in_threads(lambda path: self.download(path, wanted[path], metadata[path]), list(metadata))
        with self.changing():
            for path in found.keys() - wanted.keys():
                self.mark(path).unlink(missing_ok=True)
                os.unlink(self.file(path))
                with suppress(OSError):
                    os.removedirs(os.path.dirname(self.file(path)))
            for folder in {os.path.dirname(self.file(path)) for path in news}:
                os.makedirs(folder, exist_ok=True)
            for path in news:
                if path in metadata:
                    self.swap_in(metadata[path], path, wanted[path])
                else:
                    self.make_hole(path, wanted[path])
            # A folder's date follows from its names, as in any other mirror of the same URL.
            for folder, *names in os.walk(self.root) if found != wanted else ():
                date = Stamp.of(Found(0, hash_value(list(map(sorted, names))))).mtime_ns
                os.utime(folder, ns=(date, date))


def _usable(storage: Storage) -> dict[str, Stamp]:
    """Without hidden folders, and without the empty objects that some tools write to stand for folders."""
    found = {path: file for path, file in storage.list().items() if "/." not in f"/{path.rpartition('/')[0]}"}
    folders = {path.rpartition("/")[0] for path in found if path}
    folders |= {str(parent) for folder in folders for parent in Path(folder).parents}
    found = {path: file for path, file in found.items() if file.size or path not in folders}
    odd = [path for path in found if path and (path in folders or {"", ".", ".."} & {*path.split("/")})]
    if odd:
        raise UsageError(f"{storage.url} has names that no folder can hold: {first_few(sorted(odd), 3)}")
    return {path: Stamp.of(file) for path, file in found.items()}


def _files_in(root: str) -> Sequence[str]:
    return (
        [root] if os.path.isfile(root) else [f"{folder}/{name}" for folder, _, names in os.walk(root) for name in names]
    )
