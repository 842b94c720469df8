"""`robo-assets ui`: Dagster's web server and daemon on this machine's loopback address, over a ready instance."""

import os
import signal
import socket
import sys
import threading
from contextlib import chdir, suppress
from pathlib import Path

import yaml

from robo_assets.engine.errors import UsageError, environment_errors
from robo_assets.engine.settings import Compute
from robo_assets.engine.state.locks import Lock
from robo_assets.orchestration import internals
from robo_assets.orchestration.definitions import default_settings_file, project_definitions
from robo_assets.orchestration.instance import database_errors, instance_home, open_instance, size_gpu_pool
from robo_assets.orchestration.partitions import register
from robo_assets.orchestration.recovery import end_dead_runs
from robo_assets.project import Project, load_project

_NO_SETTINGS = "There is no settings file here, so the UI is empty. `robo-assets demo` or `robo-assets init` makes one."
_HOST = "127.0.0.1"
# As in the checkout's workspace.yaml. Schedules' switches and runs' retries are tied to this name.
_LOCATION = "robo_assets"


@environment_errors()
def serve(project: Project | None, port: int = 3000) -> int:
    """Blocks until Ctrl-C or SIGTERM and returns 0, or until a server dies and returns 1.

    With no project it shows what plain `dagster dev` would.
    """
    project = project or _default_project()
    if project.datasets:
        project_definitions(project)  # A bad schedule is better reported here than in a browser.
    home = instance_home(project.folder)
    lock = Lock(home / ".ui.lock")
    if not lock.try_acquire():
        raise UsageError(f"a UI is already running on the instance in {home}; use that one, or stop it first")
    try:
        _require_free(port)
        _prepare_instance(project, home)
        _prepare_environment(project, home)
        # In `home`, no stray .env or dagster.yaml misleads Dagster. With no settings yet, a reload must find them here.
        with chdir(home if project.datasets else project.folder):
            return _run_servers(home, port)
    finally:
        lock.release()


def _default_project() -> Project:
    file = default_settings_file()
    print(f"Using {file}." if file else _NO_SETTINGS, flush=True)
    return load_project(file) if file else Project({}, Compute(), Path.cwd())


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise UsageError(f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); try --port") from None


def _prepare_instance(project: Project, home: Path) -> None:
    with database_errors(home), open_instance(home) as instance:
        end_dead_runs(instance)
        size_gpu_pool(instance)
        for dataset in project.datasets.values():
            try:
                with environment_errors():
                    register(instance, dataset, dataset.partitions())
            except UsageError as error:
                print(f"{dataset.name} has no partitions yet: {error}", file=sys.stderr)


def _prepare_environment(project: Project, home: Path) -> None:
    """What Dagster's processes inherit."""
    settings = project.file
    if project.datasets and not project.is_as_filed:
        settings = home / "ui_settings.toml"
        settings.write_text(project.to_toml(), encoding="utf-8")
    os.environ["DAGSTER_HOME"] = str(home)
    os.environ["ROBO_ASSETS_CONFIG"] = str(settings or "")
    if paths := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))


def _run_servers(home: Path, port: int) -> int:
    location = {"module_name": "robo_assets.definitions", "location_name": _LOCATION}
    workspace = home / "ui_workspace.yaml"
    workspace.write_text(yaml.safe_dump({"load_from": [{"python_module": location}]}))
    stopping = threading.Event()

    def stop(*_: object) -> None:
        # Only once: a second interrupt would cut the shutdown short, and leave servers behind.
        if not stopping.is_set():
            stopping.set()
            raise KeyboardInterrupt

    # Also undoes the shell's habit of making a background job deaf to SIGINT.
    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, stop)
    threading.Thread(target=_announce, args=(port, stopping), daemon=True).start()
    with suppress(KeyboardInterrupt):
        internals.run_dev(["-w", str(workspace), "--host", _HOST, "--port", str(port), "--log-level", "error"])
    return 0 if stopping.is_set() else 1


def _announce(port: int, stopping: threading.Event) -> None:
    print("Starting Dagster...", flush=True)
    while not stopping.wait(0.25):
        with suppress(OSError), socket.create_connection((_HOST, port)):
            print(f"The UI is at http://{_HOST}:{port}/asset-groups. Ctrl-C stops it.", flush=True)
            return
