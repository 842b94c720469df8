"""Rules for users' files that every kind shares: what to pass over, how text is read, where a name may lead."""

import errno
import os
import posixpath
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from uuid import uuid4

from robo_assets.engine.errors import BadInput, UsageError

NO_LINKS = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP)
"""How a disk declines a hard link."""
_UNFINISHED = (".part", ".partial", ".incomplete", ".crdownload", ".download", ".aria2", ".tmp")
# Syncs that wait together share a journal commit, or a round trip to the server.
_SYNCING_THREADS = 16
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def is_clutter(name: str) -> bool:
    """Hidden files, leftovers of archives and of fsck, and unfinished downloads, which are never data."""
    return name.startswith(".") or name in ("__MACOSX", "lost+found") or name.endswith(_UNFINISHED)


def list_folder(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without clutter. A folder that does not exist has none."""
    try:
        with os.scandir(folder) as entries:
            return sorted([entry for entry in entries if not is_clutter(entry.name)], key=attrgetter("name"))
    except (FileNotFoundError, NotADirectoryError):
        return []


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "robo_assets"


def has_data(raw: str | Path) -> bool:
    """False for a folder that is missing or empty, as a mount point is when its mount has dropped."""
    try:
        with os.scandir(raw) as entries:
            return any(not is_clutter(entry.name) for entry in entries)
    except (FileNotFoundError, NotADirectoryError):
        return os.path.isfile(raw)


def size_of(path: str | os.PathLike[str]) -> int | None:
    try:
        return os.stat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return None


def broken_link(path: str) -> str | None:
    """The link that leads nowhere, if that is why nothing is at `path`."""
    while not os.path.lexists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path if os.path.islink(path) and not os.path.exists(path) else None


def require_text_names(names: Iterable[str], folder: Path) -> None:
    """Partitions and items are named after files, and the ledger must name them alike for users of every locale."""
    encoding = sys.getfilesystemencoding()
    for name in names:
        if encoding != "utf-8" and not name.isascii():
            raise UsageError(
                f"{folder}: the name {name!a} is not ASCII, and the locale is {encoding}; set PYTHONUTF8=1"
            )
        try:
            name.encode()
        except UnicodeEncodeError:
            raise UsageError(
                f"{folder}: the name {os.fsencode(name)!r} is not utf-8 text; rename its file or folder"
            ) from None


def printable(text: str) -> str:
    """Messages quote file names, which need not be valid UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def confined(relative: str, named_by: str | Path) -> str:
    """A path taken from inside a data file, normalised. `BadInput` if it could lead out of its folder."""
    path = posixpath.normpath(relative)
    if path.startswith(("/", "../")) or path in (".", "..") or "\0" in path:
        raise BadInput(f"{named_by} names the path {relative!r}; wanted a relative path that stays inside its folder")
    return path


def lfs_complaint(path: str | Path) -> str | None:
    """Says so if a Git LFS pointer stands where the data should be."""
    with open(path, "rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            return f"{path} is a Git LFS pointer, not the data; fetch it with `git lfs pull`"
    return None


@contextmanager
def naming_lfs_pointers(paths: Iterable[str | Path]) -> Iterator[None]:
    """Where one of `paths` is a Git LFS pointer, says that in place of a `BadInput` about its content."""
    try:
        yield
    except BadInput:
        complaint = next(filter(None, map(lfs_complaint, filter(os.path.isfile, paths))), None)
        if complaint:
            raise BadInput(complaint) from None
        raise


def within_size(path: str | Path, max_mib: int) -> Path:
    """`path`, which need not exist, unless it is too large for a text file of its kind."""
    size = size_of(path) or 0
    if size > max_mib << 20:
        raise BadInput(f"{path} holds {size:,} bytes; wanted a text file of at most {max_mib} MiB")
    return Path(path)


def read_text(path: str | Path, max_mib: int | None = None) -> str:
    """A user's text file: UTF-8, with or without a BOM, with any line ending, of at most `max_mib`. Else `BadInput`."""
    if max_mib is not None:
        within_size(path, max_mib)
    complaint = lfs_complaint(path)
    if complaint:
        raise BadInput(complaint)
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path that takes the place of `path`, whole, if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid4().hex}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """For published files, which are replaced and never written to."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in NO_LINKS:
            raise
        shutil.copyfile(source, target)


def sync(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_all(paths: Sequence[str]) -> None:
    with ThreadPoolExecutor(_SYNCING_THREADS) as threads:
        list(threads.map(sync, paths))
