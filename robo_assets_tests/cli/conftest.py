import json
import os
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from robo_assets.cli.main import app
from robo_assets.project import load_project
from robo_assets_tests.engine.notes_kind import write_notes
from robo_assets_tests.support import build, without_start_up_costs

SETTINGS = """
[datasets.notes]
kind = "robo_assets_tests.engine.notes_kind:NotesDataset"
raw = "raw"
out = "out"
val_share = 0
val_groups = ["b0"]

[compute]
workers = 1
"""
PROGRAM = [sys.executable, "-m", "robo_assets"]


def run(*arguments, status=0):
    """The command, in this process."""
    result = CliRunner().invoke(app, [os.fspath(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_json(*arguments, status=0):
    (report,) = json.loads(run(*arguments, "--json", status=status).stdout)["datasets"].values()
    return report


def counts(report, step):
    return tuple(report["steps"][step][key] for key in ("built", "current", "filtered", "rejected", "pending"))


def prebuild():
    """Builds the working directory's project without the cost of a Dagster run."""
    build(load_project("robo_assets.toml").datasets["notes"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("ROBO_ASSETS_CONFIG", "RANK", "WORLD_SIZE", "LOCAL_RANK"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    return tmp_path


@pytest.fixture
def notes(folder):
    """A project of three notes in partition `a` and two in `b`."""
    write_notes(folder / "raw", a=3, b=2)
    (folder / "robo_assets.toml").write_text(SETTINGS)
    return folder


@pytest.fixture
def quick_builds():
    with without_start_up_costs():
        yield
