"""What each trainer format is given to export a split, and what it tells the card."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.maintenance.snapshots.store import Snapshot
from robo_assets.engine.maintenance.verify import problem_with
from robo_assets.engine.remote.storage import in_threads
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.receipts import Output
from robo_assets.export.privacy import LICENCE_FIELDS, Screen

STEP = "export"


@dataclass
class Contents:
    format: str
    """Such as "LeRobot 3.0"."""
    tags: list[str]
    usage: str = ""
    """Python that opens the dataset."""
    fps: float | None = None
    robot: str | None = None
    features: dict[str, tuple[str, Sequence[int]]] = field(default_factory=dict)
    """Each column and camera with its type and shape."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """Of the dimensions of the state and the action."""
    data_files: str | None = None
    """The tables that the hub's viewer shows."""


@dataclass
class ExportJob:
    snapshot: Snapshot
    split: str
    episodes: list[dict[str, Any]]
    """The split's rows of the manifest."""
    target: Path
    scratch: Path
    screen: Screen
    progress: Progress
    licences: Counter[str] = field(default_factory=Counter)
    """Those that episodes state in their metadata, as RH20T's do."""

    @cached_property
    def files(self) -> dict[str, Output]:
        return {file.path: file for file in self.snapshot.files()}

    def see_metadata(self, metadata: dict[str, Any]) -> None:
        self.screen.see_metadata(metadata)
        self.licences.update(str(metadata[name]) for name in LICENCE_FIELDS if metadata.get(name))

    def source(self, path: str) -> Path:
        """A file of the snapshot, once its hash has been checked."""
        problem = problem_with(Layout(self.snapshot.folder), self.files[path])
        if problem:
            raise RunFailed(f"{self.snapshot.folder / path}: {problem}. The snapshot is damaged; take a new one")
        return self.snapshot.folder / path

    def output(self, path: str) -> Path:
        (self.target / path).parent.mkdir(parents=True, exist_ok=True)
        return self.target / path

    def copy(self, paths: Sequence[str], prefix: str = "") -> None:
        """Never a link, through which an edit would reach the snapshot and the dataset."""

        def copy_one(path: str) -> None:
            shutil.copyfile(self.source(prefix + path), self.output(path))

        in_threads(copy_one, paths, self.advance)

    def advance(self) -> None:
        self.progress.advance(STEP, 1)
