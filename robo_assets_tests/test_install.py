"""The package as users get it: in a new environment, far from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from robo_assets.project import KINDS
from robo_assets_tests.orchestration.browser import open_page
from robo_assets_tests.orchestration.servers import Server

ROOT = Path(__file__).resolve().parents[1]
CONSTRAINTS = ROOT / "constraints.txt"
NEWEST_PYTHON = "3.13"
VIDEO_TESTS_NEED = ("pytest", "pytest-timeout", "hypothesis", "imageio-ffmpeg")

pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result.stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, folder=folder)  # By way of the source archive.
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


def test_the_last_commit_runs_with_the_pinned_libraries(programs, tmp_path, monkeypatch):
    assert "\ntorch==" in f"\n{CONSTRAINTS.read_text()}", "unpinned, torch may come with gigabytes of CUDA"
    run(sys.executable, "-m", "venv", programs.parent, folder=tmp_path)
    run(programs / "pip", "install", "--no-compile", "--constraint", CONSTRAINTS, last_commit(), folder=tmp_path)
    runs_the_demo_and_serves_the_ui(programs, tmp_path, monkeypatch)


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


def runs_the_demo_and_serves_the_ui(programs, tmp_path, monkeypatch):
    where = run(programs / "python", "-c", "import robo_assets; print(robo_assets.__file__)", folder=tmp_path)
    assert Path(where).is_relative_to(programs.parent)

    run(programs / "robo-assets", "demo", folder=tmp_path)
    for kind in KINDS:
        assert b"data:image/" in (tmp_path / "demo/out" / kind / "dataset_card.html").read_bytes()

    for output, marker in (("lerobot", "meta/info.json"), ("rlds", "rlds/1.0.0/dataset_info.json")):
        run(
            programs / "robo-assets",
            "convert",
            "demo/raw/episodes",
            output,
            "--to",
            output,
            "--set=fps=10",
            folder=tmp_path,
        )
        assert (tmp_path / output / marker).exists()
    run(programs / "robo-assets", "convert", "rlds", "back", "--to", "lerobot_v21", folder=tmp_path)
    assert len(list(tmp_path.glob("back/videos/*/*/*.mp4"))) == 8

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
