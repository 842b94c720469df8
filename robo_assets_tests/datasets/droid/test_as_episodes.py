"""What `droid` has of `episodes`: the source's labels and splits, and edits that spare the media that they can."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robo_assets.datasets.droid.sample import episode_files
from robo_assets.datasets.droid.settings import DROID_CAMERAS
from robo_assets.engine.errors import UsageError
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import GRIPPER, POSE, annotation, assert_shows, droid, rewritten, stamps
from robo_assets_tests.episodes.recordings import manifest_of
from robo_assets_tests.support import build, inspect, published

WITH_LATENTS = {"latents": True, "vae": "stand-in"}
SHIFTED = [{"use": "scale", "column": POSE, "plus": 1}]


def media(paths):
    return [path for path in paths if not path.startswith("annotation")]


def test_success_is_also_read_from_a_simulations_column(tmp_path, out):
    raw = trees.write_v2(tmp_path / "raw", {0: 4, 1: 4})
    for episode in (0, 1):
        table = pa.table({"state": [0.0, 1.0, 2.0, 3.0], "next.success": [False] * 3 + [episode == 1]})
        pq.write_table(table, episode_files(raw, episode)[0])
    build(droid(raw, state_columns=["state"]))
    assert [annotation(out, episode)["success"] for episode in (0, 1)] == [0, 1]


def test_the_sources_splits_hold_episodes_out_and_an_unknown_one_is_asked_about(raw, out):
    build(droid(raw))
    before = stamps(out)
    trees.edit_info(raw, splits={"train": "0:1", "validation": "1:2", "kitchen": "1000:1001"})
    with pytest.raises(UsageError, match="whether kitchen is train, val or test"):
        build(droid(raw))
    build(droid(raw, split_names={"kitchen": "test"}))
    assert manifest_of(out).split.to_dict() == {"0": "train", "1": "val", "99": "val", "1000": "test"}
    assert rewritten(out, before) == ["annotation/test/1000.json", "annotation/val/1.json"]


def test_trim_idle_cuts_rows_and_frames_and_encodes_only_the_episode_that_rests(raw, out):
    for episode, length in {0: 20, 1: 10, 99: 16, 1000: 25}.items():
        start = 15 if episode == 1000 else 0
        table = trees.rows_of(episode, length)
        for name in (name for name in table.column_names if name.startswith(("observation.state", "action"))):
            shape = np.shape(table[name][0].as_py())
            values = [np.full(shape, 0.1 * max(0, row - start)).tolist() for row in range(length)]
            table = table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))
        pq.write_table(table, episode_files(raw, episode)[0])
    build(droid(raw, **WITH_LATENTS))
    before, whole = stamps(out), annotation(out, 1000)
    untouched = annotation(out, 0)
    build(dataset := droid(raw, trim_idle=True, trim_margin_seconds=0, **WITH_LATENTS))
    found = annotation(out, 1000)
    start = 25 - found["raw_length"]
    assert 10 <= start <= 16 and found[POSE] == whole[POSE][start:] and annotation(out, 0) == untouched
    assert_shows(out, 1000, 2, range(start, 25, 3))
    assert {path.split("/")[2] for path in media(rewritten(out, before))} == {"1000"}
    for step in ("videos", "latents", "annotations"):
        (found,) = inspect(dataset, step, ["chunk-001"], pictures=1).values()
        assert not found.picture_problem and all(each.checked and not each.failures for each in found.checks.values())


def test_a_transform_of_numbers_encodes_nothing_and_a_crop_only_its_camera(raw, out):
    build(droid(raw, **WITH_LATENTS))
    before, whole, states = stamps(out), published(out), np.array(annotation(out, 99)["states"])
    build(droid(raw, transforms=SHIFTED, **WITH_LATENTS))
    assert not media(rewritten(out, before))
    np.testing.assert_allclose(annotation(out, 99)["states"], states + ([1] * 6 + [0]), atol=1e-6)
    build(droid(raw, **WITH_LATENTS))
    assert published(out) == whole and not media(rewritten(out, before))
    build(droid(raw, crop={DROID_CAMERAS[1]: (0, 0, 16, 24)}, **WITH_LATENTS))
    assert {path.rpartition("/")[2] for path in media(rewritten(out, before))} == {"1.mp4", "1.pt"}


def test_the_episodes_that_a_transform_cuts_have_their_own_frames_and_their_recordings_split(raw, out, tmp_path):
    (tmp_path / "lab.py").write_text("def halves(episode):\n    return [episode[:4], episode[4:]]\n")
    build(droid(raw, transforms=[f"{tmp_path}/lab.py:halves"]))
    manifest = manifest_of(out)
    assert manifest.index[manifest.split == "val"].tolist() == ["99/0", "99/1"] and len(manifest) == 8
    found = json.loads((out / manifest.annotation["99/1"]).read_text())
    assert found[GRIPPER] == trees.rows_of(99, 16)[GRIPPER].to_pylist()[4:]
    levels = trees.pixels(out / found["videos"][1]["video_path"]).mean(axis=(1, 2, 3))
    np.testing.assert_allclose(levels, [trees.grey(99, 1, row) for row in range(4, 16, 3)], atol=5)
    assert found["episode_id"] in {each["episode_id"] for each in json.loads((out / "val_sample.json").read_text())}


def test_episodes_whose_raw_files_are_gone_keep_their_files_under_an_edit_and_return_without_it(raw, out):
    build(droid(raw))
    whole = published(out)
    for folder in ("data", "videos"):
        shutil.rmtree(raw / folder / "chunk-001")
    report = build(droid(raw, transforms=SHIFTED))
    assert sorted(manifest_of(out).index) == ["0", "1", "99"] and (out / "videos/train/1000/0.mp4").exists()
    assert any("the raw data is gone" in reason for reason in report.splits.left_out)
    build(droid(raw))
    assert published(out) == whole
