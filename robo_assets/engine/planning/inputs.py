"""The state of raw files. Size and mtime decide whether one has changed; where they cannot, its content does."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.files import is_clutter
from robo_assets.engine.hashing import hash_file
from robo_assets.engine.state.receipts import ABSENT, Input

_HASHING_THREADS = 8


def has_data(raw: str | Path) -> bool:
    """False for a folder that is missing or empty, as a mount point is when its mount has dropped."""
    try:
        with os.scandir(raw) as entries:
            return any(not is_clutter(entry.name) for entry in entries)
    except (FileNotFoundError, NotADirectoryError):
        return False


def require_raw(raw: Path) -> None:
    if not has_data(raw):
        raise UsageError(f"the raw folder {raw} is {'empty' if raw.is_dir() else 'missing'}; is its disk mounted?")


def require_raw_still_there(raw: str | Path) -> None:
    if not has_data(raw):
        raise RunFailed(f"{os.uname().nodename} cannot see the raw folder {raw} any more; is its disk mounted there?")


def locate(raw: str, path: str) -> str:
    return path if path.startswith("/") else f"{raw}/{path}"


def stat_input(raw: str, path: str) -> Input:
    try:
        status = os.stat(locate(raw, path))
    except (FileNotFoundError, NotADirectoryError):
        return Input(path, ABSENT, 0)
    return Input(path, status.st_size, status.st_mtime_ns)


def same_stat(one: Input, other: Input) -> bool:
    return one.mtime_ns == other.mtime_ns and one.size == other.size and one.path == other.path


def with_hash(state: Input, digest: str) -> Input:
    return Input(state.path, state.size, state.mtime_ns, digest)


class InputStates:
    """One look at a partition's raw files: each is statted once, and carries its hash where that is known."""

    def __init__(self, raw: Path) -> None:
        self.raw = str(raw)
        self.touched: set[str] = set()
        """Files whose content has to decide."""
        self._states: dict[str, Input] = {}

    def __getitem__(self, path: str) -> Input:
        state = self._states.get(path)
        if state is None:
            state = self._states[path] = stat_input(self.raw, path)
        return state

    def learn(self, known: Input) -> None:
        if known.hash and same_stat(known, self[known.path]):
            self._states[known.path] = known

    def match(self, recorded: Sequence[Input], paths: Sequence[str]) -> bool | None:
        """Whether `paths` hold what was recorded. None until `hash_touched` has run, if stat cannot tell."""
        if len(recorded) != len(paths):
            return False
        undecided = []
        for old, path in zip(recorded, paths, strict=True):
            now = self[path]
            if same_stat(old, now):
                if old.hash:
                    self._states[path] = old
            elif old.size != now.size or (now.hash and now.hash != old.hash):
                return False
            elif not now.hash and now.size != ABSENT:
                if not old.hash:
                    return False
                undecided.append(path)
        if undecided:
            self.touched.update(undecided)
            return None
        return True

    def hash_touched(self) -> None:
        paths, self.touched = list(self.touched), set()
        with ThreadPoolExecutor(_HASHING_THREADS) as threads:
            digests = threads.map(hash_file, [locate(self.raw, path) for path in paths])
            for path, digest in zip(paths, digests, strict=True):
                self._states[path] = with_hash(self._states[path], digest)
