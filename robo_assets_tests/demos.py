"""The demo, written once and built once for all the processes of a run. Tests copy what they change."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from robo_assets.engine.state.locks import Lock
from robo_assets_tests.support import published

NAME = "my demo"


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, fill)` is a folder that one process has had `fill` fill. TEST_DEMO_FOLDER lets runs share it too."""
    base = tmp_path_factory.getbasetemp()
    parent = Path(os.environ.get("TEST_DEMO_FOLDER") or (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base))

    def once(name, fill):
        folder, done = parent / name, parent / f"{name}.done"
        with Lock(parent / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                fill(folder)
                done.touch()
        return folder

    return once


@pytest.fixture(scope="session")
def raw_demo(once):
    """The demo's raw data and settings file, with nothing built."""
    from robo_assets.project.demo import write_demo

    return once("raw_demo", write_demo)


@pytest.fixture(scope="session")
def demo(once, raw_demo):
    """The folder that the real `robo-assets demo` has built, and what it printed."""

    def build(parent):
        shutil.copytree(raw_demo, parent / NAME)
        command = [sys.executable, "-m", "robo_assets", "demo", NAME]
        activated = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        result = subprocess.run(command, cwd=parent, env=activated, capture_output=True, encoding="utf-8")
        assert result.returncode == 0, result.stdout + result.stderr
        assert published(parent / NAME / "raw") == published(raw_demo / "raw")
        (parent / "said.txt").write_text(result.stdout, encoding="utf-8")

    parent = once("demo", build)
    return parent / NAME, (parent / "said.txt").read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def built_demo(once, demo):
    """The demo as `support.build` would leave it: with no cards, and no Dagster instance."""
    extras = shutil.ignore_patterns("dataset_card.html", ".dagster")
    return once("built_demo", lambda folder: shutil.copytree(demo[0], folder, ignore=extras))
