"""Where the Dagster instance lives, and what it needs before its first run."""

import os
import shutil
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import yaml
from sqlalchemy.exc import DBAPIError

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.files import replacing
from robo_assets.engine.state.locks import Lock

# A run in this process leaves its terminal alone.
_NO_CAPTURE = {"module": "dagster.core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
_SHARED_DATABASES = ("history/runs.db", "history/runs/index.db", "history/runs/.db", "schedules/schedules.db")


def why_unwritable(home: Path) -> str | None:
    for path in (home, home / ".setup.lock", *(home / name for name in _SHARED_DATABASES)):
        if path.exists() and not os.access(path, os.W_OK):
            return f"{path} is not yours to write; have its owner run `chmod -R g+w` on {home}, or set DAGSTER_HOME"
    return None


@contextmanager
def open_instance(home: Path) -> Iterator[dg.DagsterInstance]:
    """Creates whatever is missing. Settings that are already there are the user's."""
    try:
        # Two processes that both create the databases would trip over each other.
        with Lock(home / ".setup.lock"):
            instance = _load(home)
            share_databases(instance)
        with instance:
            yield instance
    except DBAPIError as error:
        raise _unusable(home, error) from error


def _unusable(home: Path, error: DBAPIError) -> RunFailed:
    remedy = "If it is damaged, delete that folder: the next build restores it, and rebuilds no file"
    if not isinstance(error.orig, sqlite3.Error):
        remedy = "Is the server that its dagster.yaml names running?"
    return RunFailed(f"Dagster's database in {home} cannot be used ({str(error.orig).strip()}). {remedy}")


def _load(home: Path) -> dg.DagsterInstance:
    file = home / "dagster.yaml"
    if not os.path.lexists(file):
        with replacing(file) as temporary:
            shutil.copyfile(Path(__file__).with_name(file.name), temporary)
    try:
        return dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": _NO_CAPTURE})
    except (dg.DagsterInvalidConfigError, yaml.YAMLError, UnicodeDecodeError) as error:
        raise UsageError(f"{file} is not valid: {error}") from None
    except Exception as error:  # Dagster wraps these in classes that it does not export.
        if isinstance(error.__cause__, DBAPIError):
            raise _unusable(home, error.__cause__) from error
        if isinstance(error.__context__, ImportError):
            remedy = "the `postgres` extra of robo-assets" if "postgres" in str(error) else "that package"
            raise UsageError(f"{file} names what is not installed ({error.__context__}); install {remedy}") from None
        raise


def share_databases(instance: dg.DagsterInstance, run_id: str = "") -> None:
    """In a folder that the group may write to. SQLite makes its files for their owner alone, whatever the umask."""
    home = Path(instance.root_directory)
    if home.stat().st_mode & stat.S_IWGRP:
        for name in (*_SHARED_DATABASES, f"history/runs/{run_id}.db"):
            with suppress(FileNotFoundError, PermissionError):
                (home / name).chmod((home / name).stat().st_mode | stat.S_IWGRP)
