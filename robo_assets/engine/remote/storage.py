"""A place behind a URL, through fsspec. Whatever goes wrong there is tried again, and then is `RunFailed`.

So no fault of a network can pass for bad input, or for a file that is not there.
"""

import errno
import os
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import unquote

from robo_assets.engine.errors import RunFailed, UsageError

T = TypeVar("T")

HUB = "hf"
UNFINISHED = ".robo_assets.part"
_URL = re.compile(r"([A-Za-z][\w+.-]*)(::|:/+)(.*)", re.DOTALL)
_HUB_PATH = re.compile(r"datasets/([^/@]+/[^/@]+)(?:@(refs/(?:pr|convert)/[^/]+|[^/]+))?(/.*)?")
_LEROBOT_INFO = "meta/info.json"
_LEROBOT_VERSION = re.compile(rb'"codebase_version"\s*:\s*"(v\d+\.\d+)"')
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}
# What tells one content from another, best first.
_VERSIONS = ("ETag", "etag", "blob_id", "mtime", "last_modified", "modify")
_LASTING_ERRORS = (PermissionError, IsADirectoryError, NotADirectoryError, ValueError, TypeError, NotImplementedError)
_LASTING_NUMBERS = (errno.EINVAL, errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EEXIST)
# A signed address is a credential.
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*=[^\s'\"]*")
_LONGEST_PAUSE = 30
_THREADS = 8


class Missing(RunFailed):
    """The server says that there is no such thing."""


class Found(NamedTuple):
    size: int
    version: str


def plain_url(text: str) -> str | None:
    """None for a path. `ValueError` for a URL that cannot be used, which is not repeated, as it may hold a secret."""
    found = _URL.fullmatch(text)
    if not found:
        return None
    protocol, parts = found[1].lower(), [part for part in found[3].split("/") if part]
    if found[2] == "::" or protocol in ("http", "https"):
        raise ValueError("such a URL cannot be listed; wanted one like s3://BUCKET/DIR or hf://datasets/OWNER/NAME")
    if "?" in text or (protocol != "file" and re.match(r"[^/]*[@:]", found[3])):
        raise ValueError("a URL must hold no user, password, port or query; give those in the back end's own settings")
    if not parts or {".", ".."}.intersection(parts):
        raise ValueError(f"{text} names no bucket or folder, or has a . or .. in it")
    if protocol == HUB and not _HUB_PATH.fullmatch("/".join(parts)):
        raise ValueError(f"{text} is no dataset of the hub; wanted hf://datasets/OWNER/NAME[@REVISION][/DIR]")
    return join_url(protocol, "/".join(parts))


def join_url(protocol: str, path: str) -> str:
    return f"{protocol}://{'/' * (protocol == 'file')}{path}"


@dataclass(frozen=True)
class Storage:
    """Paths are relative to `url`. Where that is a file, its path is ""."""

    url: str
    retry_seconds: float

    @property
    def protocol(self) -> str:
        return self.url.partition(":")[0]

    def pinned(self) -> Self:
        """On the hub, at the commit that its branch or tag has now.

        A LeRobot dataset that is named without one is at the tag of its format's version, where LeRobot reads it.
        """
        found = _HUB_PATH.fullmatch(self.url.partition("://")[2])
        if self.protocol != HUB or not found:
            return self
        from huggingface_hub import HfApi
        from huggingface_hub.errors import RevisionNotFoundError

        name, revision, rest = found.groups("")

        def commit_of(ref: str | None) -> str | None:
            return HfApi().dataset_info(name, revision=ref, expand=["sha"]).sha

        def tagged(tag: str) -> str | None:
            with suppress(RevisionNotFoundError):
                return commit_of(tag)
            return None

        commit = self._try("", lambda: commit_of(unquote(revision) or None))
        version = None if revision else replace(self, url=f"{HUB}://datasets/{name}@{commit}")._lerobot_version()
        if version:
            commit = self._try("", lambda: tagged(version)) or commit
        return replace(self, url=f"{HUB}://datasets/{name}@{commit}{rest}")

    def _lerobot_version(self) -> str | None:
        # A block size of 0 streams the file, which spares a call of the hub's API.
        with suppress(Missing):
            info = self._try(_LEROBOT_INFO, lambda: self._system.cat_file(self._path(_LEROBOT_INFO), block_size=0))
            found = _LEROBOT_VERSION.search(info)
            return found[1].decode() if found else None
        return None

    def list(self) -> dict[str, Found]:
        """Every file, or none if there is no such place."""
        from fsspec import AbstractFileSystem

        system, root = self._system, self._path("")
        # The general `find` passes over a folder that it cannot list.
        strict = {"on_error": "raise"} if type(system).find is AbstractFileSystem.find else {}
        with suppress(Missing):
            entries = self._try("", lambda: system.find(root, detail=True, **strict)).items()
            files = ((name, entry) for name, entry in entries if entry["type"] == "file" and not name.endswith("/"))
            return {name[len(root) + 1 :]: self._found(entry) for name, entry in files}
        return {}

    def look(self, path: str) -> Found:
        return self._found(self._try(path, lambda: self._system.info(self._path(path))))

    def read(self, path: str, start: int, stop: int, size: int) -> bytes:
        # Given the size, the hub is spared a call of its API, which has a far lower rate limit than downloads.
        known = {"size": size, "cache_type": "none"} if self.protocol == HUB else {}
        data: bytes = self._try(path, lambda: self._system.cat_file(self._path(path), start=start, end=stop, **known))
        if len(data) != stop - start:
            raise RunFailed(f"{self.name(path)} gave {len(data):,} bytes for {stop - start:,}; has it changed?")
        return data

    def upload(self, file: Path, path: str) -> None:
        system, target = self._system, self._path(path)
        if system.async_impl:  # An object store, which has no folders, and shows no file before it is whole.
            self._try(path, lambda: system.put_file(str(file), target))
            return
        self._try(path, lambda: system.makedirs(os.path.dirname(target), exist_ok=True))
        self._try(path, lambda: system.put_file(str(file), f"{target}{UNFINISHED}"))
        self._try(path, lambda: system.mv(f"{target}{UNFINISHED}", target))

    def delete(self, path: str) -> None:
        with suppress(Missing):
            self._try(path, lambda: self._system.rm_file(self._path(path)))

    def name(self, path: str) -> str:
        return f"{self.url}/{path}" if path else self.url

    @property
    def _system(self) -> Any:
        return _file_system(self.protocol, os.getpid())

    def _path(self, path: str) -> str:
        root: str = self._system._strip_protocol(self.url)
        return f"{root}/{path}" if path else root

    def _found(self, entry: Mapping[str, Any]) -> Found:
        version = next((entry[key] for key in _VERSIONS if entry.get(key) is not None), None)
        if version is None:
            raise UsageError(f"{self.url} gives its files no ETag and no date, so a change could not be noticed")
        return Found(int(entry["size"]), str(version).strip('"'))

    def _try(self, path: str, call: Callable[[], T]) -> T:
        deadline, pause = None, 0.5
        while True:
            try:
                return call()
            except Exception as error:  # Each back end has errors of its own.
                said = f"{self.name(path)}: {_SECRETS.sub('', ' '.join(str(error).split())) or type(error).__name__}"
                # The hub says so with an error of its own, whose class has moved between releases.
                if isinstance(error, FileNotFoundError) or "EntryNotFound" in type(error).__name__:
                    raise Missing(f"{self.name(path)} is not there") from None
                if _is_lasting(error):
                    raise RunFailed(said) from None
                deadline = deadline or time.monotonic() + self.retry_seconds
                left = deadline - time.monotonic()
                if left <= 0:
                    raise RunFailed(f"{said} (tried for {self.retry_seconds:g} seconds)") from None
            time.sleep(min(left, random.uniform(pause / 2, pause)))
            pause = min(2 * pause, _LONGEST_PAUSE)


def _is_lasting(error: Exception) -> bool:
    """Whether the request was refused, and would be again."""
    holders = (getattr(error, "response", None), error)
    statuses = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status", "code"))
    return (
        isinstance(error, _LASTING_ERRORS)
        or getattr(error, "errno", None) in _LASTING_NUMBERS
        or "Credential" in type(error).__name__
        or str(error).startswith("Forbidden: ")  # All that gcsfs keeps of a 403.
        or any(status in range(400, 500) and status not in (408, 429) for status in statuses)
    )


def in_threads(action: Callable[[T], None], values: Sequence[T], done: Callable[[], None] = lambda: None) -> None:
    """The first failure ends it."""
    if len(values) == 1:
        action(values[0])
        return done()
    threads = ThreadPoolExecutor(_THREADS)
    try:
        for _ in threads.map(action, values):
            done()
    finally:
        threads.shutdown(cancel_futures=True)


@cache
def _file_system(protocol: str, process: int) -> Any:
    import fsspec

    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
    try:
        return fsspec.filesystem(protocol, use_listings_cache=False)
    except ImportError as error:
        remedy = f"`pip install {_PACKAGES[protocol]}`" if protocol in _PACKAGES else error
        raise UsageError(f"{protocol}:// needs a back end that is not installed: {remedy}") from None
    except (ValueError, TypeError) as error:
        raise UsageError(f"{protocol}:// cannot be opened: {_SECRETS.sub('', str(error))}") from None
