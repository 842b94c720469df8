"""Where the Dagster instance lives, and what it needs before its first run."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import yaml
from sqlalchemy.exc import DBAPIError

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.files import replacing
from robo_assets.engine.state.locks import Lock
from robo_assets.engine.workers.devices import visible_devices
from robo_assets.orchestration import internals

GPU_POOL = "gpu"
_LIMIT_WE_SET = "robo_assets/gpu_pool_limit"


def instance_home(folder: Path) -> Path:
    """`DAGSTER_HOME` if set, else `.dagster` in the project's folder."""
    return Path(os.environ.get("DAGSTER_HOME") or folder / ".dagster").expanduser().absolute()


def open_instance(home: Path) -> dg.DagsterInstance:
    """Creates whatever is missing. Settings that are already there are the user's."""
    # Two processes that both create the databases would trip over each other.
    with Lock(home / ".setup.lock"):
        if not os.path.lexists(home / "dagster.yaml"):
            with replacing(home / "dagster.yaml") as temporary:
                shutil.copyfile(Path(__file__).with_name("dagster.yaml"), temporary)
        try:
            return internals.open_without_capture(home)
        except (dg.DagsterInvalidConfigError, yaml.YAMLError, UnicodeDecodeError) as error:
            raise UsageError(f"{home / 'dagster.yaml'} is not valid: {error}") from None


@contextmanager
def database_errors(home: Path) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise RunFailed(
            f"Dagster's database in {home} cannot be used ({error.orig}). "
            "If it is damaged, delete that folder: the next build restores it, and rebuilds no file"
        ) from error


def size_gpu_pool(instance: dg.DagsterInstance) -> None:
    """A slot for each visible GPU, or one if there is none. A limit that somebody else has set stays."""
    limit, wanted = internals.pool_limit(instance, GPU_POOL), max(1, len(visible_devices()))
    if limit != wanted and (limit is None or str(limit) == internals.recall(instance, _LIMIT_WE_SET)):
        internals.set_pool_limit(instance, GPU_POOL, wanted)
        internals.remember(instance, _LIMIT_WE_SET, str(wanted))
