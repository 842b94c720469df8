"""A team's deployment: Postgres, and a project made with `dg`."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import tomlkit

from robo_assets.engine.errors import RunFailed
from robo_assets.orchestration.instance import open_instance
from robo_assets_tests.engine.notes_kind import write_notes
from robo_assets_tests.orchestration.conftest import NOTES
from robo_assets_tests.orchestration.live import Deployment, check_recovery_from_a_power_cut
from robo_assets_tests.orchestration.servers import CHECKOUT, PATIENCE_SECONDS

pytestmark = [pytest.mark.team, pytest.mark.timeout(3 * PATIENCE_SECONDS)]


def use_postgres(home, port):
    home.mkdir()
    storage = f"storage:\n  postgres:\n    postgres_url: postgresql://dagster@127.0.0.1:{port}/postgres\n"
    (home / "dagster.yaml").write_text((CHECKOUT / "robo_assets/orchestration/dagster.yaml").read_text() + storage)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def postgres():
    """The port of a new server."""
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    initdb = next(filter(None, found), None)
    assert initdb, "no initdb on PATH; install PostgreSQL"
    with tempfile.TemporaryDirectory() as folder:
        programs, port = Path(initdb).resolve().parent, free_port()
        who = {"user": 65534, "group": 65534} if os.geteuid() == 0 else {}  # Postgres refuses to run as root.
        os.chown(folder, who.get("user", -1), -1)

        def run(program, *arguments):
            environment = {"LD_LIBRARY_PATH": os.environ.get("POSTGRES_LIBRARIES", ""), "PATH": os.defpath}
            subprocess.run(
                [programs / program, "-D", f"{folder}/data", *arguments], cwd=folder, env=environment, check=True, **who
            )

        run("initdb", "--username=dagster", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        run("pg_ctl", "start", "--log=log", f"--options=-h 127.0.0.1 -p {port} -k {folder} -c fsync=off")
        yield port
        run("pg_ctl", "stop", "--mode=immediate")


def test_on_postgres_a_backfill_is_killed_and_recovers(tmp_path, postgres):
    use_postgres(tmp_path / ".dagster", postgres)
    with Deployment(tmp_path) as site:
        check_recovery_from_a_power_cut(site)
    assert not list(tmp_path.rglob("*.db"))


def test_a_postgres_that_is_down_is_named(tmp_path):
    use_postgres(tmp_path / "home", free_port())
    with pytest.raises(RunFailed, match=r"(?s)refused.*Is the server that"), open_instance(tmp_path / "home"):
        pass


def test_a_dg_project_adds_the_datasets_from_a_defs_yaml(tmp_path):
    (tmp_path / "lab/defs").mkdir(parents=True)
    for package in ("lab", "lab/defs"):
        (tmp_path / package / "__init__.py").touch()
    (tmp_path / "lab/definitions.py").write_text(
        "import pathlib, dagster as dg\ndefs = dg.load_from_defs_folder(path_within_project=pathlib.Path(__file__))\n"
    )
    (tmp_path / "lab/defs/model.py").write_text(
        "import dagster as dg\n@dg.asset(deps=[dg.AssetKey(['notes', 'splits'])])\ndef model() -> None: ...\n"
    )
    dg_table = {"directory_type": "project", "project": {"root_module": "lab"}}
    (tmp_path / "pyproject.toml").write_text(tomlkit.dumps({"project": {"name": "lab"}, "tool": {"dg": dg_table}}))
    tables = {name: {"kind": NOTES, "raw": "raw", "out": f"out/{name}"} for name in ("notes", "unchosen")}
    (tmp_path / "data.toml").write_text(tomlkit.dumps({"compute": {"workers": 1}, "datasets": tables}))
    write_notes(tmp_path / "raw", a=2)
    with open_instance(tmp_path / "home") as instance:
        instance.add_dynamic_partitions("notes", ["a"])
    environment = os.environ | {
        "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}",
        "PYTHONPATH": f"{tmp_path}:{CHECKOUT}",
        "DAGSTER_HOME": str(tmp_path / "home"),
        "DAGSTER_DG_UPDATE_CHECK_ENABLED": "0",
    }

    def dg(*arguments):
        done = subprocess.run(["dg", *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    dg("scaffold", "defs", "robo_assets.component.Datasets", "data")
    file = tmp_path / "lab/defs/data/defs.yaml"
    assert "type: robo_assets.component.Datasets" in file.read_text()
    file.write_text(
        "type: robo_assets.component.Datasets\nattributes:\n  settings_file: data.toml\n  datasets: [notes]\n"
    )
    dg("check", "defs")
    listed = json.loads(dg("list", "defs", "--json"))
    assert {"model", "notes/styled", "notes/splits"} <= {asset["asset_key"] for asset in listed["assets"]}
    assert "unchosen" not in json.dumps(listed)
    dg("launch", "--assets", "*", "--partition", "a")
    assert (tmp_path / "out/notes/repeated/a1.txt").read_text() == "note a1"
