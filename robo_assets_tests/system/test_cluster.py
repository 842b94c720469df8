"""A real Ray cluster of two nodes on this machine, with logical GPUs. Run by `make test-cluster`."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from robo_assets_tests.support import ROOT, published
from robo_assets_tests.system.commands import assert_same_tree, notes_project, run, start, wait_until, workers_of

pytestmark = pytest.mark.cluster

RAY = Path(sys.executable).with_name("ray")
PORT = 6391
ADDRESS = f"127.0.0.1:{PORT}"
COMPUTE = f'\n[compute]\nbackend = "ray"\naddress = "{ADDRESS}"\n'
# `ray start --address` works only with the look-up of an outside address switched on, so a second node starts thus.
JOIN = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
resources = {"num_cpus": 1, "num_gpus": int(sys.argv[2]), "object_store_memory": 100_000_000}
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", **resources), head=False)
print("Ray runtime started")
signal.pause()
"""


class Cluster:
    def __init__(self, home):
        self.home, self.nodes = home, []
        # Without this file Ray probes cloud metadata addresses.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {
            "HOME": str(home),
            "PYTHONPATH": str(ROOT),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        subprocess.run(
            [RAY, "get-auth-token", "--generate"], env=os.environ | self.env, check=True, capture_output=True
        )

    def add_node(self, gpus, prefix=()):
        if self.nodes:
            command = [sys.executable, "-c", JOIN, ADDRESS, str(gpus)]
        else:
            command = [*prefix, RAY, "start", "--head", "--block", "--node-ip-address=127.0.0.1", f"--port={PORT}"]
            command += ["--disable-usage-stats", "--include-dashboard=false", f"--temp-dir={self.home}/ray"]
            command += [f"--num-gpus={gpus}", "--num-cpus=1", "--object-store-memory=100000000"]
        log = self.home / f"node-{len(self.nodes)}.log"
        with open(log, "w") as file:
            environment = os.environ | self.env | {"PYTHONUNBUFFERED": "1"}
            node = psutil.Popen(command, env=environment, stdout=file, stderr=file)
        self.nodes.append(node)
        wait_until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def kill(self, node):
        with suppress(psutil.NoSuchProcess):
            for process in [node, *node.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        node.wait()


@pytest.fixture
def cluster():
    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert interfaces == ["lo"], "Ray reaches for outside addresses; run this through `make test-cluster`"
    # A short path, because Ray puts Unix sockets under it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        cluster = Cluster(Path(home))
        yield cluster
        for node in reversed(cluster.nodes):
            cluster.kill(node)


def test_two_nodes_build_the_demo_as_the_local_pool_does(cluster, demo, tmp_path):
    project = shutil.copytree(demo[0], tmp_path / "demo", ignore=shutil.ignore_patterns(".dagster"))
    (project / "lab.py").write_text("def double(episode):\n    return episode.replace(action=2 * episode.action)\n")
    settings = project / "robo_assets.toml"
    edited = '[datasets.episodes]\ntransforms = ["lab.py:double"]'
    settings.write_text(settings.read_text().replace("[datasets.episodes]", edited))
    shutil.rmtree(project / "out/episodes")
    run("build", "episodes", cwd=project)
    local = (project / "out").rename(tmp_path / "local")
    shutil.rmtree(project / ".dagster")
    settings.write_text(settings.read_text() + COMPUTE)
    nodes = [cluster.add_node(gpus=1), cluster.add_node(gpus=1)]
    build = start("build", cwd=project, env=cluster.env)
    for node in nodes:
        wait_until(lambda node=node: workers_of(node) or build.poll() is not None)
        assert build.poll() is None, build.communicate()[0]
    output = build.communicate()[0]
    assert build.returncode == 0, output
    assert_same_tree(project / "out", local)


@pytest.mark.parametrize("step", ["styled", "repeated"])
def test_killing_a_node_midway_loses_nothing(cluster, tmp_path, step):
    count = 40 if step == "styled" else 400
    notes_project(tmp_path, count, COMPUTE, on_gpu=True)
    if step == "styled":
        for note in (tmp_path / "raw/a").iterdir():
            note.write_text("sleep 0.3")
    cluster.add_node(gpus=1)
    doomed = cluster.add_node(gpus=1)
    build = start("build", cwd=tmp_path, env=cluster.env)
    # By then the node has a worker for each step so far.
    wait_until(lambda: len(workers_of(doomed)) == (1 if step == "styled" else 2) or build.poll() is not None)
    made = len(wait_until(lambda: list((tmp_path / "out" / step).glob("*"))))
    cluster.kill(doomed)
    output = build.communicate()[0]
    assert made < count and build.returncode == 0, output
    assert len([path for path in published(tmp_path / "out") if "/" in path and path.endswith(".txt")]) == 4 * count
    run("verify", cwd=tmp_path)


def test_a_cluster_without_a_gpu_says_so(cluster, tmp_path):
    notes_project(tmp_path, 2, COMPUTE, on_gpu=True)
    cluster.add_node(gpus=0)
    assert "has no GPU" in run("build", cwd=tmp_path, env=cluster.env, status=1)


@pytest.mark.parametrize("hidden", ["raw", "out"])
def test_a_node_that_cannot_see_the_data_says_so(cluster, tmp_path, hidden):
    notes_project(tmp_path, 2, COMPUTE)
    (tmp_path / "out").mkdir()
    cluster.add_node(
        gpus=0, prefix=["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path / hidden]
    )
    output = run("build", cwd=tmp_path, env=cluster.env, status=1)
    assert f"{socket.gethostname()} cannot see" in output and str(tmp_path / hidden) in output


def test_a_cluster_that_is_not_there_says_so(cluster, tmp_path):
    notes_project(tmp_path, 1, COMPUTE)
    assert f"cannot join the Ray cluster at {ADDRESS}" in run("build", cwd=tmp_path, env=cluster.env, status=1)
