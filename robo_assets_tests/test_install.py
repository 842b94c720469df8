"""The package as users get it: in a new environment, far from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from playwright.sync_api import expect

from robo_assets.datasets.episodes.sample import push, write_replay_buffer
from robo_assets.project import KINDS
from robo_assets_tests.episodes.recordings import manifest_of
from robo_assets_tests.orchestration.browser import open_page
from robo_assets_tests.orchestration.servers import Server
from robo_assets_tests.support import ROOT

UV = Path(sys.executable).with_name("uv")
CONSTRAINTS = ROOT / "constraints.txt"
NEWEST_PYTHON = "3.13"
MARKERS = {"lerobot": "meta/info.json", "rlds": "rlds/1.0.0/dataset_info.json"}
VIDEO_TESTS_NEED = ("pytest", "pytest-timeout", "hypothesis", "imageio-ffmpeg")
# Ray is an extra, and `__main__` would run the command.
IMPORT_EVERYTHING = """
import importlib, pkgutil, robo_assets
for module in pkgutil.walk_packages(robo_assets.__path__, "robo_assets."):
    if not module.name.endswith((".__main__", ".workers.cluster")):
        importlib.import_module(module.name)
print(robo_assets.__file__)
"""

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result.stdout


def wheel(folder):
    run(
        UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT, folder=folder
    )  # By way of the source archive.
    (built,) = folder.glob("*.whl")
    return built


def last_commit():
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    # The pip that comes with Python 3.11 turns down a git URL that names no host.
    return f"robo-assets @ git+{ROOT.as_uri().replace('file://', 'file://localhost', 1)}"


@pytest.fixture
def programs(tmp_path):
    """The `bin` of an environment, which is too big to keep afterwards."""
    yield tmp_path / "environment/bin"
    shutil.rmtree(tmp_path / "environment", ignore_errors=True)


def test_the_wheel_is_whole_and_converts_with_only_what_it_asks_for(programs, tmp_path):
    assert "\ntorch==" in CONSTRAINTS.read_text(), "unpinned, torch may come with gigabytes of CUDA"
    built = wheel(tmp_path)
    files = (path for path in (ROOT / "robo_assets").rglob("*") if path.is_file() and path.suffix != ".pyc")
    with ZipFile(built) as archive:
        assert {str(path.relative_to(ROOT)) for path in files} <= set(archive.namelist())
    run(UV, "venv", "--python", sys.executable, programs.parent, folder=tmp_path)
    run(UV, "pip", "install", "--python", programs / "python", "--constraints", CONSTRAINTS, built, folder=tmp_path)
    where = run(programs / "python", "-c", IMPORT_EVERYTHING, folder=tmp_path)
    assert Path(where.splitlines()[-1]).is_relative_to(programs.parent)
    assert_converts(programs, tmp_path, "rlds")


def test_uv_installs_the_last_commit_as_a_tool_that_converts(programs, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_TOOL_DIR", str(programs.parent / "tools"))
    monkeypatch.setenv("UV_TOOL_BIN_DIR", str(programs))
    run(UV, "tool", "install", "--python", sys.executable, "--constraints", CONSTRAINTS, last_commit(), folder=tmp_path)
    assert_converts(programs, tmp_path, "lerobot")


@pytest.mark.release
def test_pip_installs_the_last_commit_with_the_pinned_libraries(programs, tmp_path, monkeypatch):
    run(sys.executable, "-m", "venv", programs.parent, folder=tmp_path)
    run(programs / "pip", "install", "--no-compile", "--constraint", CONSTRAINTS, last_commit(), folder=tmp_path)
    runs_the_demo_and_serves_the_ui(programs, tmp_path, monkeypatch)


@pytest.mark.release
def test_the_wheel_runs_on_the_newest_python_with_the_newest_libraries(programs, tmp_path, monkeypatch):
    assert shutil.which("micromamba"), f"this test gets Python {NEWEST_PYTHON} with micromamba; put that on PATH"
    # conda-forge's torch, since PyPI's comes with gigabytes of CUDA.
    packages = ("--override-channels", "--channel", "conda-forge", f"python={NEWEST_PYTHON}", "pip", "pytorch-cpu")
    run("micromamba", "create", "--yes", "--quiet", "--prefix", programs.parent, *packages, folder=tmp_path)
    run(programs / "pip", "install", "--no-compile", wheel(tmp_path), folder=tmp_path)
    runs_the_demo_and_serves_the_ui(programs, tmp_path, monkeypatch)
    # The demo has only sound videos, and PyAV's releases differ in how they meet the others.
    run(programs / "pip", "install", "--no-compile", *VIDEO_TESTS_NEED, folder=tmp_path)
    run(programs / "pytest", "-p", "no:cacheprovider", ROOT / "robo_assets_tests/media/test_video.py", folder=tmp_path)


def assert_converts(programs, folder, output):
    episodes = [push(0), push(1)]
    write_replay_buffer(folder / "pushing.zarr", episodes)
    run(programs / "robo-assets", "convert", "pushing.zarr", output, "--to", output, "--set=fps=10", folder=folder)
    assert sorted(manifest_of(folder / output)["frames"]) == sorted(len(episode["action"]) for episode in episodes)
    assert (folder / output / MARKERS[output]).exists()


def runs_the_demo_and_serves_the_ui(programs, tmp_path, monkeypatch):
    where = run(programs / "python", "-c", "import robo_assets; print(robo_assets.__file__)", folder=tmp_path)
    assert Path(where).is_relative_to(programs.parent)

    run(programs / "robo-assets", "demo", folder=tmp_path)
    for kind in KINDS:
        assert b"data:image/" in (tmp_path / "demo/out" / kind / "dataset_card.html").read_bytes()

    for output in MARKERS:
        assert_converts(programs, tmp_path, output)
    run(programs / "robo-assets", "convert", "rlds", "back", "--to", "lerobot_v21", folder=tmp_path)
    assert len(list(tmp_path.glob("back/videos/*/*/*.mp4"))) == 2

    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(programs / "python"))
        server = Server(tmp_path / "demo", "robo_assets", "ui", PYTHONPATH="")
    with server:
        server.wait_until_up()
        assets = server.wait_for("the assets", lambda: server.ask("{ assetNodes { groupName } }")["assetNodes"])
        assert {asset["groupName"] for asset in assets} == set(KINDS)
        with open_page(server.url) as page:
            page.goto("/assets/droid/videos")
            expect(page.get_by_text("H.264").first).to_be_visible()
