"""The state of raw files. Size and mtime decide whether one has changed; where they cannot, its content does."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.files import has_data
from robo_assets.engine.hashing import hash_file
from robo_assets.engine.remote.fetching import fetched
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.state.receipts import ABSENT, Input, Receipt

_HASHING_THREADS = 8


def require_raw(raw: Path) -> None:
    url = url_of(raw)
    if url and not has_data(raw):
        raise UsageError(f"there is nothing at {url}, or these credentials may not see it")
    if not has_data(raw):
        raise UsageError(f"the raw folder {raw} is {'empty' if raw.is_dir() else 'missing'}; is its disk mounted?")


def require_raw_still_there(raw: str | Path) -> None:
    if not has_data(raw):
        raise RunFailed(f"{os.uname().nodename} cannot see the raw folder {raw} any more; is its disk mounted there?")


def locate(raw: str, path: str) -> str:
    return path if path.startswith("/") else f"{raw}/{path}"


def hash_input(raw: str, path: str) -> str:
    with fetched(raw, [path]):
        return hash_file(locate(raw, path))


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
        self._touched: set[str] = set()
        self._states: dict[str, Input] = {}
        self._hashed: dict[str, Input] = {}

    def __getitem__(self, path: str) -> Input:
        state = self._states.get(path)
        if state is None:
            state = self._states[path] = stat_input(self.raw, path)
        known = None if state.hash else self._hashed.get(path)
        return known if known and same_stat(known, state) else state

    def learn(self, receipts: Iterable[Receipt]) -> None:
        """So that a file which many items share is not hashed again."""
        self._hashed |= {state.path: state for receipt in receipts for state in receipt.inputs if state.hash}

    def are_untouched(self, recorded: Sequence[Input], paths: Sequence[str]) -> bool:
        """Runs for every part of every plan, so it makes no `Input`."""
        states = self._states
        for place, old in enumerate(recorded) if len(recorded) == len(paths) else ():
            path = paths[place]
            if path != old.path:
                return False
            if path in states or old.size == ABSENT:
                if not (old == states.get(path) or same_stat(old, self[path])):
                    return False
                continue
            status = os.stat(path if path[0] == "/" else f"{self.raw}/{path}")
            if status.st_mtime_ns != old.mtime_ns or status.st_size != old.size:
                return False
            states[path] = old
        return len(recorded) == len(paths)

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
            self._touched.update(undecided)
            return None
        return True

    def hash_touched(self) -> None:
        paths, self._touched = list(self._touched), set()
        with ThreadPoolExecutor(_HASHING_THREADS) as threads:
            digests = threads.map(partial(hash_input, self.raw), paths)
            for path, digest in zip(paths, digests, strict=True):
                self._states[path] = with_hash(self._states[path], digest)
