"""`inspect`, `convert`, `--limit`, and `init` for episodes."""

import json
import re
import shlex
from pathlib import Path

import pytest

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.episodes.sample import write_sample
from robo_assets.project import load_project
from robo_assets_tests.cli.conftest import SETTINGS, counts, run, run_json
from robo_assets_tests.episodes.hdf5_files import write_aloha
from robo_assets_tests.support import published


@pytest.fixture
def week(folder):
    write_sample(folder / "my week")
    return folder / "my week"


def test_inspect_writes_nothing_and_suggests_a_command_that_works(week, folder, monkeypatch):
    before = sorted(folder.rglob("*"))
    found = json.loads(run("inspect", week, "--json").stdout)
    assert (found["format"], found["episodes"], found["cameras"]) == ("zarr", 8, {"top": [64, 64]})
    assert list(found["needs"]) == ["fps"] and found["columns"]["state"] == {"dtype": "float32", "shape": [4]}
    words = shlex.split(run("inspect", week).stdout.splitlines()[-1].replace("...", "10"))
    assert sorted(folder.rglob("*")) == before
    command = [word.replace("out/my week", "../openpi") for word in words[words.index("convert") :]]
    monkeypatch.chdir(week)
    raw = published(week)
    result = run(*command, "--limit", "5", "--workers", "1", "--set", "openpi.action_horizon=4", "--json")
    assert counts(json.loads(result.stdout)["datasets"]["openpi"], "videos")[0] == 5
    assert (folder / "openpi/norm_stats.json").exists() and published(week) == raw
    assert "no episodes" in run("inspect", folder / "nowhere", status=2).stderr


def test_convert_ends_in_15_lines_however_much_went_wrong_and_leaves_nothing_here(folder):
    for number in range(2):
        write_aloha(folder / f"raw/episode_{number}.hdf5", seed=number, cameras=["cam_high"])
    for number in range(2, 30):
        (folder / f"raw/episode_{number}.hdf5").write_bytes(b"cut short")
    (folder / "my out").mkdir()
    first = run("convert", "raw", "my out", "--set", "fps=50", "--set", 'exclude=["episode_1"]', status=3).stdout
    again = run("convert", "raw", "my out", status=3).stdout
    assert "the pictures of 1." in first and "Nothing had to be built" in again
    lines = again.splitlines()
    assert len(lines) <= 15 and lines[1] == "my out has 1 episode in LeRobot 3.0 format: 1 train."
    assert (
        "Left out 29 episodes:" in lines
        and "  1 episode: in `exclude`" in again
        and "No instruction is recorded" in again
    )
    assert "Assumed: the state is observations/qpos; the action is action; no validation split" in again
    assert "'--dataset.root=my out'" in lines[-3] and lines[-2].endswith("review --config 'my out'")
    whole = Path(re.search("more lines, see (.*)", again)[1]).read_text()
    assert all(f"raw/episode_{number}.hdf5" in whole for number in range(2, 30))
    assert sorted(path.name for path in folder.iterdir()) == ["my out", "raw"]


def test_a_limit_passes_over_filtered_items_and_a_later_build_goes_on(notes):
    leave_out = ("--set", 'leave_out=["a1"]')
    assert counts(run_json("build", "--limit", "3", *leave_out), "index")[0] == 3
    assert sorted(path.stem for path in (notes / "out/index").iterdir()) == ["a0", "a2", "b0"]
    assert counts(run_json("build", *leave_out), "index") == (1, 3, 0, 0, 0)


@pytest.mark.parametrize(
    "saved", [SETTINGS.encode(), b"\xef\xbb\xbf" + SETTINGS.strip().replace("\n", "\r\n").encode()]
)
def test_init_adds_to_a_file_and_keeps_what_is_there(week, folder, saved):
    (file := folder / "robo_assets.toml").write_bytes(saved)
    assert "Set `fps`" in run("init", week).stdout
    assert "already, as my_week" in run("init", week, status=2).stderr
    run("init", week, "--to", "lerobot_v21")
    assert "lerobot" in run("init", week, "--to", "lerobto", status=2).stderr
    datasets = load_project(file).datasets
    assert list(datasets) == ["notes", "my_week", "my_week_lerobot_v21"] and file.read_bytes().startswith(saved)
    assert datasets["my_week_lerobot_v21"].settings.output == "lerobot_v21"


def test_init_keeps_droid_for_what_it_knew_and_mentions_the_other_ways(folder):
    (folder / "raw").mkdir()
    DroidDataset.write_sample(folder / "raw")
    said = run("init", "raw").stdout
    assert "--to" in said and "turbo" in said
    run("init", "raw", "--to", "lerobot")
    assert {name: at.kind for name, at in load_project("robo_assets.toml").datasets.items()} == {
        "droid": "droid",
        "raw": "episodes",
    }
