"""No ordinary `convert` leaks, loses or passes over data."""

import json
import os
import shutil
import sys

import pytest

from robo_assets.engine.hashing import hash_file
from robo_assets.engine.workers.manager import Workers
from robo_assets.project import load_project
from robo_assets_tests.cli.conftest import counts, run, run_json
from robo_assets_tests.episodes.hdf5_files import write_aloha
from robo_assets_tests.episodes.recordings import manifest_of, rows_of
from robo_assets_tests.support import published

pytestmark = pytest.mark.usefixtures("quick_builds")
FIRST = ("--to", "lerobot", "--set", "fps=50")


def record(folder, *seeds):
    for number, seed in enumerate(seeds):
        write_aloha(folder / f"episode_{number}.hdf5", seed=seed, cameras=["cam_high"])


def hashes(folder, pattern="*"):
    return {hash_file(file) for file in folder.rglob(pattern) if file.is_file()}


@pytest.fixture
def days(folder):
    record(folder / "raw/mon", 0, 1, 2, 3)
    record(folder / "raw/tue", 4, 5)
    return folder


def test_a_bare_convert_starts_from_the_kept_settings_and_unset_drops_one(days):
    run("convert", "raw", "out", *FIRST, "--set", "val_share=0.5", "--set", 'exclude=["mon/episode_1"]')
    before = manifest_of(days / "out").split
    assert set(before) == {"train", "val"}
    record(days / "raw/wed", 6)
    said = run("convert", "raw", "out").stdout
    assert "val_share=0.5" in said and 'exclude=["mon/episode_1"]' in said and "review --config out" in said
    assert manifest_of(days / "out").split.drop("wed/episode_0").equals(before)
    assert "the nearest is 'exclude'" in run("convert", "raw", "out", "--unset", "exlude", status=2).stderr
    run("convert", "raw", "out", "--unset", "exclude")
    assert "exclude" not in run("convert", "raw", "out").stdout
    assert len(manifest_of(days / "out")) == 7 and "val" in set(manifest_of(days / "out").split)


def test_a_table_that_is_typed_whole_replaces_the_kept_one_and_a_key_of_it_is_merged(days):
    def limits(*flags):
        run("convert", "raw", "out", *flags)
        return list(load_project("out").datasets["out"].settings.limits)

    assert limits(*FIRST, "--set", "limits.seconds.max=9") == ["seconds"]
    assert limits("--set", "limits.spike.max=99") == ["seconds", "spike"]
    assert limits("--unset", "limits.seconds") == ["spike"]
    assert limits("--set", "limits={}") == []


def test_config_out_reaches_the_dataset_from_every_command_and_after_a_move(days, monkeypatch):
    run("convert", "raw", "out", *FIRST, "--set", "size=[32, 32]")
    (days / "moved").mkdir()
    for name in ("raw", "out"):
        (days / name).rename(days / "moved" / name)
    config = ("--config", "moved/out")
    assert counts(run_json("status", *config), "videos") == (0, 6, 0, 0, 0)
    assert "nothing to do" in run("plan", *config).stdout
    for command in (["build"], ["verify"], ["prune"], ["snapshot", "v1"], ["snapshots"], ["push", "v1", "far"]):
        run(*command, *config)
    assert "0 added" in run("diff", "v1", *config).stdout
    assert "moved/raw/mon" in run("trace", next(days.glob("moved/out/.episodes/mon*/*/rows.msgpack")), *config).stdout
    named = ("--kind", "episodes", "--raw", "moved/raw", "--out", "moved/out")
    assert "out, from v1 to today" in run("diff", "v1", "out", *named).stdout
    assert "unknown snapshot 'v2'" in run("diff", "v1", "v2", *named, status=2).stderr
    assert "no dataset has been built" in run("status", "--config", "moved/raw", status=2).stderr


def test_a_copy_that_the_source_holds_out_is_left_out_and_an_emptied_split_is_named(folder):
    record(folder / "raw/train", 0, 1)
    record(folder / "raw/val", 1)
    record(folder / "raw/test", 0, 2)
    report = run_json("convert", "raw", "out", *FIRST)
    assert report["splits"] == {"train": 2, "test": 1}
    assert any("val/episode_0 = train/episode_1" in text and "leaves val empty" in text for text in report["warnings"])
    lines = [json.loads(line) for line in (folder / "out/filtered.jsonl").read_text().splitlines()]
    originals = {"test/episode_0": "train/episode_0", "val/episode_0": "train/episode_1"}
    assert {line["id"]: line["value"] for line in lines if "held out" in line["reason"]} == originals


@pytest.mark.parametrize("output", ["lerobot", "rlds"])
def test_the_only_copy_of_a_day_is_not_dropped_unasked(days, output):
    run("convert", "raw", "out", "--to", output, "--set", "fps=50")
    shutil.rmtree(days / "raw/mon")
    shutil.rmtree(days / "out/.episodes")
    before = published(days / "out")
    packs = hashes(days / "out", "*.mp4" if output == "lerobot" else "*.tfrecord*")
    for flags in ([], ["--partitions", "tue/chunk-000"], ["--steps", "splits"], ["--force"]):
        assert "only copy of 4 episodes" in run("convert", "raw", "out", *flags, status=2).stderr
    assert published(days / "out") == before
    run("convert", "raw", "out", "--retire-missing")
    assert len(manifest_of(days / "out")) == 2 and packs <= hashes(days / "out/.robo_assets/retired")
    run("prune", "--config", "out")
    assert not hashes(days / "out/.robo_assets/retired")


@pytest.mark.parametrize("fate", ["overwritten", "damaged"])
def test_the_only_copy_of_one_episode_is_retired_and_prune_keeps_it(days, fate):
    run("convert", "raw", "out", *FIRST)
    shutil.rmtree(days / "out/.episodes")
    packs = hashes(days / "out", "*.mp4") | hashes(days / "out/data")
    record(days / "raw/mon", 9) if fate == "overwritten" else (days / "raw/mon/episode_0.hdf5").write_bytes(b"cut")
    said = run("convert", "raw", "out", status=3 * (fate == "damaged")).stdout
    assert "only copy of 1 episode (mon/episode_0)" in said
    run("prune", "--config", "out")
    assert packs <= hashes(days / "out")


def test_another_task_with_equal_names_sizes_and_dates_is_another_dataset(folder):
    record(folder / "fold_towel", 0, 1)
    record(folder / "open_drawer", 2, 3)
    for file in folder.glob("*/*.hdf5"):
        os.utime(file, (1e9, 1e9))
    run("convert", "fold_towel", "out", *FIRST, "--set", "instruction=Fold.")
    before = published(folder / "out")
    assert "another dataset" in run("convert", "open_drawer", "out", status=2).stderr
    assert published(folder / "out") == before
    shutil.copytree(folder / "fold_towel", folder / "copy", copy_function=shutil.copy)
    assert counts(run_json("convert", "copy", "out"), "videos") == (0, 2, 0, 0, 0)


def test_recordings_whose_names_are_used_again_are_retired_and_named_and_both_can_be_kept(folder):
    record(folder / "raw", 0, 1)
    run("convert", "raw", "out", *FIRST)
    first = hashes(folder / "out/.episodes")
    (folder / "raw").rename(folder / "archive")
    record(folder / "raw", 2, 3)
    said = run("convert", "raw", "out").stdout
    assert "(episode_0, episode_1)" in said and "To keep both" in said
    assert "cannot be built again" in run("prune", "--config", "out").stdout
    assert first <= hashes(folder / "out/.robo_assets/retired")
    (folder / "archive").rename(folder / "raw/archive")
    assert "To keep both" not in run("convert", "raw", "out").stdout
    assert manifest_of(folder / "out").fingerprint.nunique() == 4
    shutil.rmtree(folder / "raw/archive")
    assert "To keep both" not in run("convert", "raw", "out", "--retire-missing").stdout
    run("prune", "--config", "out")
    assert not hashes(folder / "out/.robo_assets/retired")


def test_another_output_takes_the_place_of_the_first_only_when_asked(days):
    run("convert", "raw", "out", *FIRST)
    before = published(days / "out")
    for output in ("rlds", "lerobot_v21", "ctrl_world"):
        assert "--replace" in run("convert", "raw", "out", "--to", output, "--set", "latents=false", status=2).stderr
    run("convert", "raw", "out")
    assert published(days / "out") == before
    run("convert", "raw", "out", "--to", "rlds", "--replace")
    assert not (days / "out/meta").exists() and 'output="rlds"' in run("convert", "raw", "out").stdout


def test_a_push_replaces_no_other_snapshot_unasked_and_writes_into_no_dataset(days):
    config = ("--config", "out")
    for name, share in (("v1", 0), ("v2", 0.5)):
        run("convert", "raw", "out", *FIRST, "--set", f"val_share={share}")
        run("snapshot", name, *config)
    run("push", "v1", "far", *config)
    (days / "link").symlink_to("raw")
    before = published(days)
    assert "--replace" in run("push", "v2", "far", *config, status=2).stderr
    for place in ("raw", "raw/mon/pushed", "link/pushed", "out/pushed"):
        assert "would put files into" in run("push", "v2", place, *config, status=2).stderr
    assert published(days) == before
    run("push", "v2", "far", "--replace", *config)
    assert published(days / "far") == published(days / "out.snapshots/v2")


def test_files_that_a_recorder_appended_stop_every_build_until_they_are_retired(days):
    run("convert", "raw", "out", *FIRST)
    (appended := days / "out/data/chunk-000/file-009.parquet").write_bytes(b"a resumed recording")
    for flags in ([], ["--force"]):
        assert "file-009.parquet" in run("convert", "raw", "out", *flags, status=2).stderr
    assert "file-009.parquet" in run("status", "--config", "out").stdout
    digest = hash_file(appended)
    run("convert", "raw", "out", "--adopt")
    run("prune", "--config", "out")
    assert not appended.exists() and digest in hashes(days / "out/.robo_assets/retired")


def test_a_build_that_ends_with_no_episode_says_so(days):
    result = run("convert", "raw", "out", *FIRST, "--set", "limits.seconds.min=99", status=2)
    assert "seconds is under 99" in result.stdout and "ends with no episodes" in result.stderr


def test_a_path_that_is_not_utf_8_gets_a_message(folder):
    record(folder / (name := os.fsdecode(b"caf\xe9")), 0)
    assert "not UTF-8" in run("convert", name, "out", *FIRST, status=2).stderr
    assert "not UTF-8" in run("convert", ".", "../out", *FIRST, status=2).stderr


OWN_SOURCE = """
from contextlib import contextmanager
import numpy as np
from robo_assets.episodes.record import Episode, Feature, Schema
from robo_assets.episodes.source import Ref, Source

class Logs(Source):
    recognises = classmethod(lambda cls, root: (root / "log").exists())
    schema = lambda self: Schema(10, {"x": Feature("float32")}, {}, ("x",), ("x",))
    episodes = lambda self, partition: [Ref("one", ["log"])]

    @contextmanager
    def open(self, ref, columns):
        from lab_units import SCALE
        yield Episode({"x": SCALE * np.arange(3.0)}, ["Go."] * 3)
"""


def test_the_code_of_a_source_and_of_what_it_imports_is_part_of_the_recipe(folder, monkeypatch):
    monkeypatch.setattr("robo_assets.cli.build.Workers", Workers)  # New ones, which import the code anew.
    (folder / "raw").mkdir()
    (folder / "raw/log").touch()
    (folder / "lab_source.py").write_text(OWN_SOURCE)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=":")
    monkeypatch.delitem(sys.modules, "lab_source", raising=False)

    def built(units):
        (folder / "lab_units.py").write_text(units)
        report = run_json("convert", "raw", "out", "--set", "source=lab_source:Logs", "--workers", "1")
        return counts(report, "rows")[0], rows_of(folder / "out")["action"].ravel().tolist()

    assert built("SCALE = 1") == (1, [0, 1, 2])
    assert built("SCALE = 1  # metres") == (0, [0, 1, 2])
    assert built("SCALE = 1000") == (1, [0, 1000, 2000])
