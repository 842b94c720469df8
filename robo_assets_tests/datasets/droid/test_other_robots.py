"""Datasets that are not DROID, and names that a dataset does not have."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.droid.sample import episode_files
from robo_assets.datasets.droid.settings import DROID_CAMERAS
from robo_assets.engine.errors import UsageError
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import droid, edit_info
from robo_assets_tests.support import build, published

FRONT, SIDE, WRIST = DROID_CAMERAS
VIDEO, IMAGE, PAIR = {"dtype": "video"}, {"dtype": "image", "shape": [8, 8, 3]}, {"dtype": "float32", "shape": [2]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group_by": "buildng"}, "unknown column 'buildng'; the nearest is 'building'. Set `group_by`"),
        ({"group_by": WRIST}, "unknown column"),
        ({"state_columns": ["action.joint_positon"]}, "the nearest is 'action.joint_position'. Set `state_columns`"),
        ({"cameras": [FRONT, WRIST[:-1]]}, f"the nearest is '{WRIST}'"),
    ],
)
def test_a_slip_in_a_name_costs_nothing(raw, out, settings, message):
    build(droid(raw))
    before = published(out)
    with pytest.raises(UsageError, match=message):
        build(droid(raw, **settings))
    assert published(out) == before


def test_a_damaged_first_table_does_not_hide_a_slip(raw):
    episode_files(raw, 0)[0].write_bytes(b"")
    with pytest.raises(UsageError, match="the nearest is 'building'"):
        droid(raw, group_by="buildng").partitions()


@pytest.mark.parametrize(
    "mark",
    [
        {"info": {"video.is_depth_map": True}},
        {"info": {"is_depth_map": True}},
        {"video_info": {"video.is_depth_map": True}},
    ],
)
def test_a_depth_video_is_never_a_camera(raw, mark):
    edit_info(raw, features={FRONT: VIDEO | {"info": {"video.is_depth_map": False}}, SIDE: VIDEO | mark, WRIST: VIDEO})
    assert DroidDataset.recognise(raw) == {"cameras": [FRONT, WRIST]}
    with pytest.raises(UsageError, match=f"'{SIDE}' is a depth map"):
        droid(raw).partitions()


@pytest.mark.parametrize(
    ("columns", "suggested"),
    [
        (["actions", "state"], ["state"]),
        (["state", "observation.state", "observation.state.arm"], ["observation.state"]),
        (
            ["observation.state.arm", "action", "observation.state.hand"],
            [f"observation.state.{n}" for n in ("arm", "hand")],
        ),
    ],
)
def test_the_state_is_suggested_under_its_usual_names(raw, columns, suggested):
    edit_info(raw, features={FRONT: VIDEO} | dict.fromkeys(columns, PAIR))
    assert DroidDataset.recognise(raw)["state_columns"] == suggested


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    ("features", "message"),
    [({"top": IMAGE}, r"Set `cameras` to some of \['top'\]"), ({}, "declares no colour camera")],
)
def test_a_dataset_without_videos_is_told_so(raw, tmp_path, version, features, message):
    if version == 3:
        raw = trees.write_v3(tmp_path / "v3", [4])
        listing = raw / "meta/episodes/chunk-000/file-000.parquet"
        table = pq.read_table(listing)
        pq.write_table(table.select([name for name in table.column_names if "videos/" not in name]), listing)
    shutil.rmtree(raw / "videos")
    edit_info(raw, features={**features, "state": PAIR}, video_path=None)
    assert DroidDataset.recognise(raw) == ({"cameras": ["top"], "state_columns": ["state"]} if features else None)
    with pytest.raises(UsageError, match=message):
        droid(raw).partitions()


def test_init_gives_the_cause_of_a_bad_info_file(raw):
    edit_info(raw, fps="fast")
    with pytest.raises(UsageError, match=r"info\.json is not a LeRobot info file.*fps"):
        DroidDataset.recognise(raw)


def test_actions_are_kept_and_an_annotation_without_them_is_stale(tmp_path, out):
    raw = trees.write_v2(tmp_path / "raw", {0: 7})
    state = np.arange(14.0).reshape(7, 2)
    table = pa.table({"state": state.tolist(), "actions": (-state).tolist(), "action.claw": [0.5] * 7})
    pq.write_table(table, episode_files(raw, 0)[0])
    edit_info(raw, features={"state": PAIR})
    build(droid(raw, state_columns=["state"]))
    before = trees.stamps(out)
    edit_info(raw, features={"state": PAIR, "actions": PAIR, "action.claw": PAIR | {"shape": [1]}})
    build(droid(raw, state_columns=["state"]))
    assert trees.rewritten(out, before) == ["annotation/train/0.json"]
    found = trees.annotation(out, 0)
    assert (found["actions"], found["action.claw"]) == ((-state).tolist(), [0.5] * 7)


@pytest.mark.parametrize(
    ("settings", "misfit"),
    [
        ({"state_columns": ["action.joint_position"]}, "reads DROID's columns"),
        ({"cameras": [WRIST]}, "reads 3 cameras, not 1"),
        ({"frame_step": 2}, "counts 3 rows to a frame, not 2"),
        ({"size": (96, 160)}, "wants latents of [4, 24, 40], not [4, 12, 20]"),
    ],
)
def test_what_ctrl_worlds_own_class_cannot_read_is_warned_of(raw, settings, misfit):
    usual = {"latents": True, "vae": "stand-in", "size": (192, 320)}
    assert not droid(raw, **usual).warnings()
    (warning,) = droid(raw, **usual | settings).warnings()
    assert misfit in warning
