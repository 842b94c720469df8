"""Uploads a snapshot. All that it needs to go on after a kill is at the destination.

The list of files there always tells the truth: a listed file that exists with its size has the listed content. So old
files go before the list is replaced, and new ones come after it. The markers go first and come last.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from robo_assets.engine.errors import RunFailed, UsageError, counted, environment_errors, first_few
from robo_assets.engine.maintenance.snapshots.store import Record, Snapshot, is_state, parse_listing
from robo_assets.engine.maintenance.verify import problem_with
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.remote.storage import HUB, UNFINISHED, Storage, in_threads
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.state.layout import CARD_FILE, SNAPSHOT_FILES, SNAPSHOT_RECORD, Layout
from robo_assets.engine.state.receipts import Output

STEP = "push"


@dataclass(frozen=True)
class Pushed:
    url: str
    id: str
    uploaded: int
    uploaded_bytes: int
    unchanged: int
    deleted: int
    """Files of an earlier push that this snapshot lacks."""


def require_apart(snapshot: Snapshot, url: str, folders: Mapping[str, Path]) -> None:
    """A push may write into none of `folders`, which go by what they are to the user."""
    place = _comparable(url)
    targets = {place / file.path.partition("/")[0] for file in snapshot.files()}
    for what, folder in folders.items():
        guarded = _comparable(url_of(folder) or f"file://{folder}")
        if any(target.is_relative_to(guarded) or guarded.is_relative_to(target) for target in targets):
            raise UsageError(f"{url} would put files into {what}, {folder}; choose a place outside it")


def _comparable(url: str) -> Path:
    return Path(url.removeprefix("file://")).resolve() if url.startswith("file://") else Path(url)


def _content(files: Mapping[str, Output]) -> dict[str, Output]:
    """What trainers read."""
    return {path: file for path, file in files.items() if not is_state(path) and path != CARD_FILE}


class Push:
    """Making one looks at the destination, and refuses it or says what there is to do."""

    @environment_errors()
    def __init__(self, snapshot: Snapshot, storage: Storage, may_replace: bool = False) -> None:
        if storage.protocol == HUB:
            raise UsageError(
                "the hub takes files in commits, and would refuse one for each file; "
                f"use its own `hf upload --repo-type dataset OWNER/NAME {snapshot.folder}`"
            )
        if Path(storage.url.removeprefix("file://")).resolve().is_relative_to(snapshot.folder.parent.resolve()):
            raise UsageError(f"{storage.url} lies among the snapshots, which are never replaced")
        self._snapshot, self._storage = snapshot, storage
        self._files = files = {file.path: file for file in snapshot.files()}
        self._there = there = storage.list()
        listing = self._read(SNAPSHOT_FILES)
        self._is_listed = listing == snapshot.listing()
        self._is_whole = (
            self._is_listed and self._read(SNAPSHOT_RECORD) == (snapshot.folder / SNAPSHOT_RECORD).read_bytes()
        )
        old = {file.path: file for file in parse_listing(listing, storage.name(SNAPSHOT_FILES))}
        if not may_replace and _content(old) not in ({}, _content(files)):
            raise UsageError(
                f"{storage.url} holds another snapshot, which {snapshot.name} would replace. "
                "Choose another place to keep both, or add --replace"
            )
        unfinished = {path for path in there if path.endswith(UNFINISHED)}
        self.foreign = sorted(there.keys() - {SNAPSHOT_FILES, SNAPSHOT_RECORD, *old, *unfinished})
        if in_the_way := [path for path in self.foreign if path in files]:
            raise UsageError(
                f"{storage.url} holds {counted(len(in_the_way), 'files')} that no push put there and this one would "
                f"replace: {first_few(in_the_way, 3)}. Choose another place"
            )
        sound = {path for path, file in old.items() if path in there and there[path].size == file.size}
        same = {path for path in sound if old[path] == files.get(path)}
        self._stale = (old.keys() & there.keys() | unfinished) - same
        self._markers = files.keys() & snapshot.record.markers
        is_changing = bool(self._stale or files.keys() - same - self._markers)
        self.wanted = (files.keys() - same) | (self._markers if is_changing else set())

    @environment_errors()
    def run(self, progress: Progress) -> Pushed:
        storage, folder, markers = self._storage, self._snapshot.folder, self._markers & self.wanted
        if self.wanted or self._stale or not self._is_whole:
            old_markers = self._old_markers() & self._stale
            for paths in ({SNAPSHOT_RECORD}, markers | old_markers, self._stale - markers - old_markers):
                in_threads(storage.delete, sorted(paths & self._there.keys()))
            if not self._is_listed:
                storage.upload(folder / SNAPSHOT_FILES, SNAPSHOT_FILES)
            for paths in (self.wanted - markers, markers):
                in_threads(self._upload, sorted(paths), lambda: progress.advance(STEP, 1))
            storage.upload(folder / SNAPSHOT_RECORD, SNAPSHOT_RECORD)
        size, kept = sum(self._files[path].size for path in self.wanted), len(self._files) - len(self.wanted)
        deleted = len(self._stale - self._files.keys())
        return Pushed(storage.url, self._snapshot.record.id, len(self.wanted), size, kept, deleted)

    def _upload(self, path: str) -> None:
        folder = self._snapshot.folder
        if problem := problem_with(Layout(folder), self._files[path]):
            raise RunFailed(f"{folder / path}: {problem}. The snapshot is damaged, so the upload stays incomplete")
        self._storage.upload(folder / path, path)

    def _read(self, path: str) -> bytes:
        size = self._there[path].size if path in self._there else 0
        return self._storage.read(path, 0, size, size) if size else b""

    def _old_markers(self) -> set[str]:
        with suppress(msgspec.DecodeError):
            return set(msgspec.json.decode(self._read(SNAPSHOT_RECORD), type=Record).markers)
        return set()
