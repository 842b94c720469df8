"""A dataset's snapshots on disk: a folder each, which holds its own record. See docs/formats.md."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, RunFailed, UsageError, environment_errors, first_few, unknown
from robo_assets.engine.files import confined, is_clutter, list_folder
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.maintenance.verify import HASHING_THREADS, Damage, Verification, problem_with
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.state.layout import SNAPSHOT_FILES, SNAPSHOT_RECORD, STATE_FOLDER, Layout
from robo_assets.engine.state.locks import Lock
from robo_assets.engine.state.receipts import FORMAT, Output

SCHEDULED = "scheduled-"
"""The start of the names of those that automation takes, and drops."""
_NAME = re.compile(r"\w[\w.+@-]{0,99}", re.ASCII)
_AS_SCHEDULED = re.compile(rf"{SCHEDULED}\d{{8}}T\d{{6}}\.\d{{3}}Z")
_UNFINISHED = ".unfinished-"
_FILES = msgspec.json.Decoder(Output)


class Record(msgspec.Struct, frozen=True):
    format: int
    id: str
    """A hash of the paths and contents of the files that trainers read."""
    files_hash: str
    taken: datetime
    release: str
    kind: str
    settings: dict[str, Any]
    """Those that it was built with."""
    raw: str
    reads_raw: bool
    """Its readers fetch samples from `raw`, which it does not freeze."""
    lacks: list[str]
    """What was not built yet."""
    splits: dict[str, int]
    files: int
    bytes: int
    copied_bytes: int
    markers: list[str]
    """The files without which a trainer opens nothing."""


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    record: Record

    @property
    def name(self) -> str:
        return self.folder.name

    def listing(self) -> bytes:
        data = (self.folder / SNAPSHOT_FILES).read_bytes()
        if hash_bytes(data) != self.record.files_hash:
            raise RunFailed(f"{self.folder / SNAPSHOT_FILES} is damaged: its content differs from the record")
        return data

    def files(self) -> list[Output]:
        return parse_listing(self.listing(), self.folder / SNAPSHOT_FILES)

    def warnings(self) -> list[str]:
        in_place = f"it reads raw shards in place, so it lasts only while {self.record.raw} stays as it is"
        return [*(f"it is partial: {text}" for text in self.record.lacks), *[in_place] * self.record.reads_raw]


def read_record(folder: Path) -> Record:
    path = folder / SNAPSHOT_RECORD
    try:
        document = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        found = document.get("format", FORMAT)
        if found != FORMAT:
            raise UsageError(f"{path} has format {found}, and this release reads {FORMAT}; upgrade robo_assets")
        return msgspec.convert(document, Record)
    except msgspec.DecodeError as error:
        raise RunFailed(f"{path} is damaged: {error}") from None


def parse_listing(data: bytes, source: str | Path) -> list[Output]:
    try:
        files = _FILES.decode_lines(data)
        for file in files:
            confined(file.path, source)
    except (msgspec.DecodeError, BadInput) as error:
        raise RunFailed(f"{source} is damaged: {error}") from None
    return files


def is_state(path: str) -> bool:
    return path.startswith(f"{STATE_FOLDER}/")


class Store:
    def __init__(self, dataset: AnyDataset) -> None:
        self.dataset, self.folder = dataset, dataset.snapshot_folder

    @environment_errors()
    def all(self) -> list[Snapshot]:
        """Oldest first."""
        found = [self.get(entry.name) for entry in list_folder(self.folder) if Path(entry, SNAPSHOT_RECORD).is_file()]
        return sorted(found, key=lambda each: each.record.taken)

    @environment_errors()
    def scheduled(self) -> list[Snapshot]:
        """Those that automation looks after, oldest first. One that was renamed or is damaged is left to the user."""
        found = []
        for entry in list_folder(self.folder):
            if _AS_SCHEDULED.fullmatch(entry.name):
                with suppress(UsageError, RunFailed):
                    found.append(self.get(entry.name))
        return sorted(found, key=lambda each: each.record.taken)

    def has(self, name: str) -> bool:
        """Here and below, `name` may also be the snapshot's path."""
        place = self.place(name)
        return place.parent == self.folder and not is_clutter(place.name) and (place / SNAPSHOT_RECORD).is_file()

    @environment_errors()
    def get(self, name: str) -> Snapshot:
        if not self.has(name):
            names = [entry.name for entry in list_folder(self.folder)]
            command = shlex.join(["robo-assets", "snapshot", name, "--config", str(self.dataset.layout.out)])
            known = f"It has {first_few(names)}" if names else f"Take it first:\n{command}"
            raise UsageError(f"{self.dataset.name}: {unknown('snapshot', name, names)}. {known}")
        return Snapshot(self.place(name), read_record(self.place(name)))

    def place(self, name: str) -> Path:
        """Any name will do, since people rename folders. A path that leads elsewhere stays as it is."""
        if "/" not in name.rstrip("/"):
            return self.folder / name
        path = Path(os.path.abspath(os.path.expanduser(name)))
        return self.folder / path.name if path.parent.resolve() == self.folder.resolve() else path

    def new_place(self, name: str) -> Path:
        if not _NAME.fullmatch(name) or is_clutter(name):
            raise UsageError(
                f"{name!r} cannot name a snapshot; wanted up to 100 of A-Z, a-z, 0-9 and _.+@-, "
                "that start with a letter or digit and do not end like an unfinished download"
            )
        return self.folder / name

    @contextmanager
    def changing(self) -> Iterator[Path]:
        """Yields a hidden path, at which nothing stays. What killed commands left goes too."""
        with Lock(self.folder / ".lock"):
            try:
                yield self.folder / f"{_UNFINISHED}{uuid4().hex[:12]}"
            finally:
                for folder in self.folder.glob(f"{_UNFINISHED}*"):
                    shutil.rmtree(folder, ignore_errors=True)

    @environment_errors()
    def delete(self, name: str) -> None:
        if not self.has(name):
            self.get(name)
        with self.changing() as hidden:
            self.place(name).rename(hidden)

    def drop_scheduled(self, keep: int) -> list[str]:
        """Keeps the newest `keep`, and the newest whole one however many partial ones have followed."""
        scheduled = self.scheduled()
        whole = [each for each in scheduled if not each.record.lacks]
        dropped = [each.name for each in scheduled[:-keep] if each not in whole[-1:]]
        for name in dropped:
            self.delete(name)
        return dropped


@environment_errors()
def verify_snapshot(snapshot: Snapshot, progress: Progress, caches: Sequence[str] = ()) -> Verification:
    """Writes nothing. A file that was added counts as damage, since trainers find theirs by listing folders.

    `caches` are the patterns of those that trainers add themselves.
    """
    files, result = snapshot.files(), Verification(is_noted=False)
    with ThreadPoolExecutor(HASHING_THREADS) as threads:
        for start in range(0, len(files), 1000):
            batch = files[start : start + 1000]
            problems = zip(batch, threads.map(partial(problem_with, Layout(snapshot.folder)), batch), strict=True)
            result.damage += [Damage(file.path, problem) for file, problem in problems if problem]
            progress.advance(snapshot.name, len(batch))
    found = (str(path.relative_to(snapshot.folder)) for path in snapshot.folder.rglob("*") if not path.is_dir())
    added = set(found) - {SNAPSHOT_FILES, SNAPSHOT_RECORD, *(file.path for file in files)}
    added -= {str(path.relative_to(snapshot.folder)) for pattern in caches for path in snapshot.folder.glob(pattern)}
    result.damage += [Damage(path, "added since the snapshot was taken") for path in sorted(added)]
    result.files, result.bytes = len(files), sum(file.size for file in files)
    return result
