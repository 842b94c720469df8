"""What release 0.1.0 stored, and the programs of its manual, work unchanged. Nothing in `0.1.0/` is ever edited."""

import json
import re
import runpy
import shutil
from pathlib import Path

import av
import pyarrow.parquet as pq
import pytest
import torch

from robo_assets_tests.datasets.navsim.trees import plain_load
from robo_assets_tests.releases.projects import enter_project
from robo_assets_tests.support import published
from robo_assets_tests.test_docs import shell

RELEASE = Path(__file__).with_name("0.1.0")
CARD = "dataset_card.html"  # It names the release that wrote it, and is no input of any trainer.
LATER = "rh20t/train/"  # Links to the train split's files, which that release did not make.
X264_OPTIONS = re.compile(rb"options: cabac[ -~]+")


def frames_of(path):
    with av.open(path) as video:
        return torch.stack([torch.from_numpy(frame.to_ndarray()).float() for frame in video.decode(video=0)])


NUMBERS = {".pt": (torch.load, 1e-4), ".gz": (plain_load, 1e-6), ".mp4": (frames_of, 48)}


@pytest.fixture
def project(tmp_path, monkeypatch):
    enter_project(RELEASE, tmp_path, monkeypatch)
    return tmp_path


def for_trainers(out):
    return {
        path: data for path, data in published(out).items() if not path.endswith(CARD) and not path.startswith(LATER)
    }


def stamps(out):
    return {path: ((status := (out / path).stat()).st_ino, status.st_mtime_ns) for path in for_trainers(out)}


def test_stored_data_is_whole_and_a_build_touches_none_of_it(project):
    files, before = for_trainers(project / "out"), stamps(project / "out")
    shell("robo-assets verify", project)
    reports = json.loads(shell("robo-assets build --json", project))["datasets"]
    assert list(reports) == ["droid", "rh20t", "navsim", "laion", "tactile", "logs"]
    for name, report in reports.items():
        for step in report["steps"].values():
            assert step["current"] and not any(step[key] for key in ("built", "rejected", "pending", "retired", "held"))
        assert sum(report["splits"].values()) == pq.read_table(project / "out" / name / "manifest").num_rows
    assert for_trainers(project / "out") == files
    assert stamps(project / "out") == before


def test_the_same_raw_data_builds_to_the_same_bytes(project):
    stored = shutil.move(project / "out", project / "stored")
    shell("robo-assets build", project)
    found, wanted = for_trainers(project / "out"), for_trainers(stored)
    assert found.keys() == wanted.keys()
    for path in (path for path in wanted if found[path] != wanted[path]):
        # Another kind of processor rounds floats differently, in the VAE, in poses and in x264's rate control.
        assert Path(path).suffix in NUMBERS, path
        load, tolerance = NUMBERS[Path(path).suffix]
        new, old = load(project / "out" / path), load(stored / path)
        torch.testing.assert_close(new, old, rtol=0, atol=tolerance)
        with pytest.raises(AssertionError):  # Equal numbers in other bytes are a change of format.
            torch.testing.assert_close(new, old, rtol=0, atol=0)
        assert X264_OPTIONS.findall(found[path]) == X264_OPTIONS.findall(wanted[path])


def test_the_manuals_python_runs_on_stored_data(project):
    programs = sorted(RELEASE.glob("manual/*.python"))
    assert len(programs) == 12
    for program in programs:
        runpy.run_path(str(program))


def test_the_manuals_commands_run(project):
    # These pages only build and show one dataset, as commands.md does.
    repeats = {f"{kind}.1.bash" for kind in ("README", "droid", "laion", "rh20t", "tactile")}
    scripts = [script.read_text() for script in sorted(RELEASE.glob("manual/*.bash")) if script.name not in repeats]
    shell("".join(f"(\n{script})\n" for script in scripts), project)
    assert len(list(project.glob("rdt-train/tfrecords/*/*/*.tfrecord"))) == 6
