import socket
import sys

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.state.locks import Lock
from robo_assets.orchestration import executor, internals
from robo_assets.orchestration import instance as instances
from robo_assets.orchestration.home import instance_home
from robo_assets.orchestration.recovery import end_dead_runs, mark_alive
from robo_assets.orchestration.ui import serve
from robo_assets.project import load_project


def test_a_new_instance_is_ready_with_telemetry_off(lab):
    assert not lab.instance.telemetry_enabled
    assert lab.instance.run_retries_enabled and lab.instance.run_monitoring_enabled


def test_dagster_home_is_honoured_and_its_settings_are_kept(lab, monkeypatch):
    (lab.home / "dagster.yaml").write_text("telemetry: {enabled: false}\nrun_retries: {max_retries: 7}\n")
    monkeypatch.setenv("DAGSTER_HOME", str(lab.home))
    with instances.open_instance(instance_home(lab.folder / "elsewhere")) as instance:
        assert instance.run_retries_max_retries == 7
    assert not (lab.folder / "elsewhere").exists()


@pytest.mark.parametrize(
    ("file", "content", "error"),
    [
        ("dagster.yaml", "telemetry: [", UsageError),
        ("dagster.yaml", "telemetri: {}", UsageError),
        ("history/runs.db", "not a database" * 100, RunFailed),
    ],
)
def test_a_broken_instance_is_named(lab, file, content, error):
    (lab.home / file).write_text(content)
    with pytest.raises(error, match=r"\.dagster"):
        lab.build()


def test_postgres_without_its_extra_says_what_to_install(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "dagster_postgres", None)
    (lab.home / "dagster.yaml").write_text("storage: {postgres: {postgres_url: 'postgresql://127.0.0.1/none'}}")
    with pytest.raises(UsageError, match="install the `postgres` extra"):
        lab.build()


def test_the_gpu_pool_follows_the_devices_unless_a_user_has_set_it(lab, monkeypatch):
    def limit_with(devices):
        monkeypatch.setattr(executor, "visible_devices", lambda: [object()] * devices)
        executor.size_gpu_pool(lab.instance)
        return internals.pool_limit(lab.instance, "gpu")

    assert [limit_with(0), limit_with(8), limit_with(4)] == [1, 8, 4]
    lab.instance.event_log_storage.set_concurrency_slots("gpu", 2)
    assert limit_with(8) == 2


def test_only_this_hosts_dead_runs_are_ended_and_their_slots_freed(lab, monkeypatch):
    instance, storage = lab.instance, lab.instance.event_log_storage
    statuses = {"dead": "STARTED", "cancelling": "CANCELING", "done": "SUCCESS", "alive": "STARTED", "far": "STARTED"}
    runs = {
        name: create_run_for_test(instance, status=dg.DagsterRunStatus[status]) for name, status in statuses.items()
    }
    for name in ("dead", "cancelling", "done"):
        mark_alive(instance, runs[name].run_id).release()
    alive = mark_alive(instance, runs["alive"].run_id)
    with monkeypatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "another-node")
        mark_alive(instance, runs["far"].run_id).release()
    storage.set_concurrency_slots("gpu", 2)
    for name in ("dead", "alive"):
        assert storage.claim_concurrency_slot("gpu", runs[name].run_id, "latents").is_claimed

    assert len(end_dead_runs(instance)) == 2
    now = {name: instance.get_run_by_id(run.run_id) for name, run in runs.items()}
    assert {name: run.status.value for name, run in now.items()} == statuses | {
        "dead": "FAILURE",
        "cancelling": "CANCELED",
    }
    assert now["dead"].tags["dagster/will_retry"] == "true"
    assert storage.get_concurrency_info("gpu").active_run_ids == {runs["alive"].run_id}
    alive.release()


def test_the_ui_refuses_a_taken_port_and_a_second_daemon(lab):
    project = load_project(lab.file)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UsageError, match=f"port {port} .*--port"):
            serve(project, port)
        with Lock(lab.home / ".ui.lock"), pytest.raises(UsageError, match="already running"):
            serve(project, port)


@pytest.mark.parametrize("name", ["p[v1]", "p?", "p*", "p%41#"])
def test_a_folder_whose_name_dagster_would_misread_has_its_own_settings_and_database(tmp_path, monkeypatch, name):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    decoy = tmp_path / "projects/pv/.dagster/dagster.yaml"
    decoy.parent.mkdir(parents=True)
    decoy.write_text("run_retries: {max_retries: 7}")
    folder = tmp_path / "projects" / name
    with instances.open_instance(instance_home(folder)) as instance:
        assert not instance.telemetry_enabled and instance.run_retries_max_retries == 2
    assert (folder / ".dagster/history/runs.db").stat().st_size
    assert {path.name for path in folder.parent.iterdir()} == {"pv", name}

    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    with pytest.raises(UsageError, match="set DAGSTER_HOME"):
        instance_home(folder)
