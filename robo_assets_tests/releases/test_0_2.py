"""What release 0.2.0 stored, and the programs of its manual, work unchanged. Nothing in `0.2.0/` is ever edited."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from robo_assets.datasets.episodes.sample import push, write_replay_buffer
from robo_assets_tests.cli.conftest import run, run_json
from robo_assets_tests.episodes.recordings import decoded
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.releases.projects import enter_project
from robo_assets_tests.support import without_start_up_costs
from robo_assets_tests.test_docs import PAGES, copy, script_of, shell  # noqa: F401

RELEASE = Path(__file__).with_name("0.2.0")
ENCODING_STEPS = {"videos", "images", "latents", "latent_files"}
# These pages do little that the manual of 0.1.0 does not, which runs on every change.
LIKE_0_1 = {"commands", "droid", "formats", "images", "laion", "navsim", "operations", "rh20t", "tactile"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    enter_project(RELEASE, tmp_path, monkeypatch)
    for module in ("lab_logs", "thumbnails"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    return tmp_path


def samples(out):
    columns = ["id", "split", "fingerprint", "frames", "instruction"]
    return pq.read_table(out / "manifest", columns=columns).sort_by("id").to_pylist()


def assert_nothing_is_encoded(report):
    for name, step in report["steps"].items():
        assert not (step["rejected"] or step["pending"]), name
        assert name not in ENCODING_STEPS or (step["current"] and not step["built"]), name


def test_stored_datasets_marks_and_snapshots_are_whole_and_nothing_is_encoded_again(project):
    run("verify")
    run("verify", "--snapshot", "v1")
    reports = json.loads(shell("robo-assets build --json", project))["datasets"]
    assert len(reports) == 7
    for name, report in reports.items():
        assert_nothing_is_encoded(report)
        assert samples(project / "out" / name) == samples(project / f"out/{name}.snapshots/v1"), name
    for table in project.glob("out/*/.robo_assets/packs"):
        assert {path.name for path in table.parents[1].glob(".episodes/*/*/*.*")} == {"rows.msgpack"}
    assert len(list(project.glob("out/*/.robo_assets/packs"))) >= 2
    assert "Nudge it." in (project / "out/pushing.marks.txt").read_text()
    assert run("diff", "v1").stdout.count("0 added, 0 removed, 0 changed, 0 moved") == 7
    # The code behind what was stored counts from this first build on.
    with open("lab_logs.py", "a") as file:
        file.write("SCALE = 2\n")
    assert "code" in run("plan", "lab").stdout


def test_convert_starts_from_the_stored_settings_and_keeps_the_day_whose_raw_files_are_gone(
    project,
):
    before = samples(project / "out/towel")
    assert len(before) == 5 and {row["split"] for row in before} == {"train", "val"}
    with without_start_up_costs():
        assert "`fps`" in run("convert", "raw/towel", "out/towel", status=2).stderr
        assert_nothing_is_encoded(run_json("convert", "raw/towel", "out/towel", "--set", "fps=50"))
    assert samples(project / "out/towel") == before
    shutil.rmtree(project / "raw")
    run("snapshot", "v2", "--config", "out/towel")


@pytest.mark.readers
def test_an_added_episode_is_encoded_like_the_stored_ones_and_shares_their_file(project):
    video, added = project / "out/pushing/val/videos/observation.images.top/chunk-000/file-001.mp4", push(20)
    before = decoded(video)
    write_replay_buffer(project / "raw/pushing/tuesday.zarr", [*map(push, range(4, 8)), added])
    with without_start_up_costs():
        assert run_json("build", "pushing")["steps"]["videos"]["built"] == 1
    after = decoded(video)
    assert len(after) > len(before) and np.array_equal(after[: len(before)], before)
    assert np.abs(after[-1].astype(int) - added["top"][-1]).mean() < 3
    every_frame = np.concatenate([decoded(path) for path in sorted(video.parent.iterdir())])
    assert np.array_equal(read_with_lerobot(project / "out/pushing/val").rows["observation.images.top"], every_frame)


def outdated_programs():
    """Those that today's manual still has are run with it."""
    current = {script_of(page) + "\n" for page in PAGES}
    for path in sorted(RELEASE.glob("manual/*.bash")):
        if path.read_text() not in current:
            yield pytest.param(path, id=path.stem, marks=[pytest.mark.release] if path.stem in LIKE_0_1 else [])


@pytest.mark.parametrize("program", list(outdated_programs()))
def test_the_manuals_programs_run(program, copy):  # noqa: F811
    shell(program.read_text(), copy)
