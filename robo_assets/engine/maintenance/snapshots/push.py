"""Uploads a snapshot or an export. All that it needs to go on after a kill is at the destination.

The list of files there always tells the truth: a listed file that exists with its size has the listed content. So old
files go before the list is replaced, and new ones come after it. The markers go first and come last.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Self

import msgspec

from robo_assets.engine.errors import RunFailed, UsageError, counted, environment_errors, first_few
from robo_assets.engine.maintenance.snapshots.store import Record, Snapshot, is_state, parse_listing
from robo_assets.engine.maintenance.verify import problem_with
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.remote.storage import UNFINISHED, Storage, in_threads
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.state.layout import CARD_FILE, SNAPSHOT_FILES, SNAPSHOT_RECORD, Layout
from robo_assets.engine.state.receipts import Output

STEP = "push"
_CARDS = (CARD_FILE, "README.md")


@dataclass(frozen=True)
class Upload:
    folder: Path
    id: str
    listing: bytes
    record: bytes
    """A snapshot's, which marks the upload as complete. An export has none."""
    markers: list[str]

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        record = (snapshot.folder / SNAPSHOT_RECORD).read_bytes()
        return cls(snapshot.folder, snapshot.record.id, snapshot.listing(), record, snapshot.record.markers)

    def files(self) -> list[Output]:
        return parse_listing(self.listing, self.folder / SNAPSHOT_FILES)


@dataclass(frozen=True)
class Pushed:
    url: str
    id: str
    uploaded: int
    uploaded_bytes: int
    unchanged: int
    deleted: int
    """Files of an earlier push that this snapshot lacks."""


def require_apart(upload: Upload, url: str, folders: Mapping[str, Path]) -> None:
    """A push may write into none of `folders`, which go by what they are to the user."""
    place = _comparable(url)
    targets = {place / file.path.partition("/")[0] for file in upload.files()}
    for what, folder in folders.items():
        guarded = _comparable(url_of(folder) or f"file://{folder}")
        if any(target.is_relative_to(guarded) or guarded.is_relative_to(target) for target in targets):
            raise UsageError(f"{url} would put files into {what}, {folder}; choose a place outside it")


def _comparable(url: str) -> Path:
    return Path(url.removeprefix("file://")).resolve() if url.startswith("file://") else Path(url)


def _content(files: Mapping[str, Output]) -> dict[str, Output]:
    """What trainers read."""
    return {path: file for path, file in files.items() if not is_state(path) and path not in _CARDS}


class Push:
    """Making one looks at the destination, and refuses it or says what there is to do."""

    @environment_errors()
    def __init__(self, upload: Upload, storage: Storage, may_replace: bool = False) -> None:
        if upload.record and _comparable(storage.url).is_relative_to(upload.folder.parent.resolve()):
            raise UsageError(f"{storage.url} lies among the snapshots, which are never replaced")
        self._source, self._storage = upload, storage
        self._files = files = {file.path: file for file in upload.files()}
        self._there = there = storage.list()
        listing = self._read(SNAPSHOT_FILES)
        self._is_listed = listing == upload.listing
        self._is_whole = self._is_listed and self._read(SNAPSHOT_RECORD) == upload.record
        old = {file.path: file for file in parse_listing(listing, storage.name(SNAPSHOT_FILES))}
        if not may_replace and _content(old) not in ({}, _content(files)):
            raise UsageError(
                f"{storage.url} holds another snapshot, which {upload.folder.name} would replace. "
                "Choose another place to keep both, or add --replace"
            )
        unfinished = {path for path in there if path.endswith(UNFINISHED)}
        self.foreign = sorted(there.keys() - {SNAPSHOT_FILES, SNAPSHOT_RECORD, *old, *unfinished})
        in_the_way = [path for path in self.foreign if path in files]
        if in_the_way:
            raise UsageError(
                f"{storage.url} holds {counted(len(in_the_way), 'files')} that no push put there and this one would "
                f"replace: {first_few(in_the_way, 3)}. Choose another place"
            )
        sound = {path for path, file in old.items() if path in there and there[path].size == file.size}
        same = {path for path in sound if old[path] == files.get(path)}
        self._stale = (old.keys() & there.keys() | unfinished) - same
        self._markers = files.keys() & upload.markers
        is_changing = bool(self._stale or files.keys() - same - self._markers)
        self.wanted = (files.keys() - same) | (self._markers if is_changing else set())

    @environment_errors()
    def run(self, progress: Progress) -> Pushed:
        storage, markers = self._storage, self._markers & self.wanted
        if self.wanted or self._stale or not self._is_whole:
            old_markers = self._old_markers() & self._stale
            for paths in ({SNAPSHOT_RECORD}, markers | old_markers, self._stale - markers - old_markers):
                in_threads(storage.delete, sorted(paths & self._there.keys()))
            if not self._is_listed:
                self._write(SNAPSHOT_FILES, self._source.listing)
            for paths in (self.wanted - markers, markers):
                in_threads(self._upload, sorted(paths), lambda: progress.advance(STEP, 1))
            if self._source.record:
                self._write(SNAPSHOT_RECORD, self._source.record)
        size = sum(self._files[path].size for path in self.wanted)
        unchanged = len(self._files) - len(self.wanted)
        deleted = len(self._stale - self._files.keys())
        return Pushed(storage.url, self._source.id, len(self.wanted), size, unchanged, deleted)

    def _upload(self, path: str) -> None:
        folder = self._source.folder
        problem = problem_with(Layout(folder), self._files[path])
        if problem:
            raise RunFailed(f"{folder / path}: {problem}. The file is damaged, so the upload stays incomplete")
        self._storage.upload(folder / path, path)

    def _write(self, path: str, data: bytes) -> None:
        with NamedTemporaryFile() as file:
            Path(file.name).write_bytes(data)
            self._storage.upload(Path(file.name), path)

    def _read(self, path: str) -> bytes:
        size = self._there[path].size if path in self._there else 0
        return self._storage.read(path, 0, size, size) if size else b""

    def _old_markers(self) -> set[str]:
        with suppress(msgspec.DecodeError):
            return set(msgspec.json.decode(self._read(SNAPSHOT_RECORD), type=Record).markers)
        return set()
