"""The folder of the Dagster instance, and a note there of the builds that it shows. It imports no Dagster.

With the note, a build that has nothing to do knows that it has nothing to record either.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import cache_folder, replacing
from robo_assets.engine.hashing import hash_bytes, hash_value
from robo_assets.engine.planning.last_splits import last_fingerprint

# Dagster reads its folder's name as a glob pattern, and as part of a URL.
_MISREAD = re.compile(r"[\[*?%#]")
_NOTE = "recorded_builds.json"
_DATABASES = ("history/runs.db", "history/runs/index.db")


def instance_home(folder: Path) -> Path:
    """`DAGSTER_HOME` if set, else `.dagster` in the project's folder. A link to it, if Dagster would misread that."""
    home = Path(os.environ.get("DAGSTER_HOME") or folder / ".dagster").expanduser().absolute()
    if not _MISREAD.search(str(home)):
        return home
    link = cache_folder() / "instances" / hash_bytes(bytes(home))
    if _MISREAD.search(str(link)):
        raise UsageError(f"Dagster cannot work in {home}; set DAGSTER_HOME to a folder with none of [ * ? % #")
    for made in (home, link.parent):
        made.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(home)
    return link


class _Build(msgspec.Struct):
    version: str
    failed_checks: list[str]


class _Note(msgspec.Struct):
    databases: str
    builds: dict[str, _Build]


class RecordedBuilds:
    """The whole builds that the instance shows. They are forgotten once anything else writes to its databases."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._builds: dict[str, _Build] = {}
        with suppress(OSError, msgspec.DecodeError):
            note = msgspec.json.decode((home / _NOTE).read_bytes(), type=_Note)
            if note.databases == self._state_of_databases():
                self._builds = note.builds

    def failed_checks(self, dataset: AnyDataset) -> list[str] | None:
        """None unless the instance shows the dataset just as it stands."""
        build = self._builds.get(dataset.name)
        return build.failed_checks if build and build.version == _version_of(dataset) else None

    def add(self, dataset: AnyDataset, failed_checks: list[str]) -> None:
        """Call it once the instance is closed."""
        self._builds[dataset.name] = _Build(_version_of(dataset), failed_checks)
        with suppress(OSError):
            # A database on a server changes without a trace here.
            if b"storage" in (self._home / "dagster.yaml").read_bytes():
                return
            note = _Note(self._state_of_databases(), self._builds)
            with replacing(self._home / _NOTE) as temporary:
                temporary.write_bytes(msgspec.json.encode(note))

    def _state_of_databases(self) -> str:
        files = [self._home / name for name in ("dagster.yaml", *_DATABASES)]
        journals = [self._home / f"{name}-wal" for name in _DATABASES]
        stats = [file.stat() for file in (*files, *filter(Path.exists, journals))]
        return hash_value([(stat.st_size, stat.st_mtime_ns) for stat in stats])


def _version_of(dataset: AnyDataset) -> str:
    return hash_value([last_fingerprint(dataset.layout), [step.name for step in dataset.steps()]])
