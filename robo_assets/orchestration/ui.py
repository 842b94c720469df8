"""`robo-assets ui`: Dagster's web server and daemon on this machine's loopback address, over a ready instance."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import dagster as dg
import yaml

from robo_assets.engine.errors import RunFailed, UsageError, environment_errors
from robo_assets.engine.settings import Compute
from robo_assets.engine.state.locks import Lock
from robo_assets.orchestration.assets import CARDS_URL
from robo_assets.orchestration.cards import serving_cards
from robo_assets.orchestration.definitions import default_settings_file, project_definitions
from robo_assets.orchestration.executor import size_gpu_pool
from robo_assets.orchestration.home import instance_home
from robo_assets.orchestration.instance import open_instance, why_unwritable
from robo_assets.orchestration.looking import list_remote
from robo_assets.orchestration.overview import LOCATION
from robo_assets.orchestration.partitions import register
from robo_assets.orchestration.recovery import end_dead_runs
from robo_assets.project import Project, load_project

_NO_SETTINGS = "There is no settings file here, so the UI is empty. `robo-assets demo` or `robo-assets init` makes one."
_HOST = "127.0.0.1"
_PR_SET_PDEATHSIG = 1


@environment_errors()
def serve(project: Project | None, port: int = 3000) -> int:
    """Blocks until Ctrl-C or SIGTERM and returns 0, or until a server dies and returns 1.

    With no project it shows what plain `dagster dev` would.
    """
    project = project or _default_project()
    if project.datasets:
        project_definitions(project)  # A bad schedule is better reported here than in a browser.
    home = instance_home(project.folder)
    obstacle = why_unwritable(home)
    if obstacle:
        raise UsageError(obstacle)
    lock = Lock(home / ".ui.lock")
    if not lock.try_acquire():
        raise UsageError(f"a UI is already running on the instance in {home}; use that one, or stop it first")
    try:
        _require_free(port)
        environment = _environment(project, home)
        named = environment["ROBO_ASSETS_CONFIG"]
        find_settings = partial(Path, named) if named else default_settings_file
        with open_instance(home) as instance, _listener_near(port) as cards:
            _prepare_instance(project, instance)
            environment[CARDS_URL] = f"http://{_HOST}:{cards.getsockname()[1]}"
            with serving_cards(cards, find_settings, instance, f"http://{_HOST}:{port}"):
                return _run_servers(project, home, port, environment)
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


def _listener_near(port: int) -> socket.socket:
    """The next port, which a tunnel can be set up for in advance. If that is taken, any."""
    try:
        return socket.create_server((_HOST, port + 1))
    except (OSError, OverflowError):
        return socket.create_server((_HOST, 0))


def _prepare_instance(project: Project, instance: dg.DagsterInstance) -> None:
    end_dead_runs(instance)
    size_gpu_pool(instance)
    for dataset in project.datasets.values():
        try:
            with environment_errors():
                list_remote(dataset)
                register(instance, dataset, dataset.partitions())
        except (UsageError, RunFailed) as error:
            print(f"{dataset.name} has no partitions yet: {error}", file=sys.stderr)


def _environment(project: Project, home: Path) -> dict[str, str]:
    settings = project.file
    if project.datasets and not project.is_as_filed:
        settings = home / "ui_settings.toml"
        settings.write_text(project.to_toml(), encoding="utf-8")
    environment = {**os.environ, "DAGSTER_HOME": str(home), "ROBO_ASSETS_CONFIG": str(settings or "")}
    paths = os.environ.get("PYTHONPATH")
    if paths:
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return environment


def _run_servers(project: Project, home: Path, port: int, environment: dict[str, str]) -> int:
    location = {"module_name": "robo_assets.definitions", "location_name": LOCATION}
    workspace, log = home / "ui_workspace.yaml", home / "ui.log"
    workspace.write_text(yaml.safe_dump({"load_from": [{"python_module": location}]}))
    command = ["dagster", "dev", "-w", str(workspace), "--host", _HOST, "--port", str(port), "--log-level", "warning"]
    # Also undoes the shell's habit of making a background job deaf to these, which Dagster would inherit.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    print(f"Starting Dagster. Its messages go to {log}.", flush=True)
    with open(log, "wb") as messages:
        servers = subprocess.Popen(
            [sys.executable, "-m", *command],
            # In `home`, no stray .env or dagster.yaml misleads Dagster. With no settings yet, a reload finds them here.
            cwd=home if project.datasets else project.folder,
            env=environment,
            stdout=messages,
            stderr=messages,
            # It gets one interrupt, from here or on our death. A second would cut its shutdown short.
            start_new_session=True,
            preexec_fn=partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGINT), 0, 0, 0),
        )
    try:
        _announce(servers, port, environment[CARDS_URL])
        servers.wait()
    except KeyboardInterrupt:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        servers.send_signal(signal.SIGINT)
        servers.wait()
        return 0
    print("Dagster has stopped:", log.read_text(errors="replace")[-3000:], sep="\n", file=sys.stderr)
    return 1


def _announce(servers: subprocess.Popen[bytes], port: int, overview: str) -> None:
    while servers.poll() is None:
        with suppress(OSError), socket.create_connection((_HOST, port)):
            print(f"The UI is at {overview}/ and leads on to Dagster at http://{_HOST}:{port}/", flush=True)
            print("Ctrl-C stops it.", flush=True)
            return
        time.sleep(0.25)
