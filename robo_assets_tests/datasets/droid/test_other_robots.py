"""Datasets that are not DROID, and names that a dataset does not have."""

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
VIDEO = {"dtype": "video"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group_by": "buildng"}, "`group_by`: unknown column .* 'buildng'; the nearest is 'building'"),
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
    with pytest.raises(UsageError, match=f"'{SIDE}' cannot be carried"):
        droid(raw).partitions()


def test_init_gives_the_cause_of_a_bad_info_file(raw):
    edit_info(raw, fps="fast")
    with pytest.raises(UsageError, match=r"info\.json is not a LeRobot info file.*fps"):
        DroidDataset.recognise(raw)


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


def test_another_robots_annotation_has_all_its_actions(tmp_path, out):
    raw = trees.write_v2(tmp_path / "raw", {0: 7})
    state = np.arange(14.0).reshape(7, 2)
    table = pa.table({"state": state.tolist(), "actions": (-state).tolist(), "action.claw": [0.5] * 7})
    pq.write_table(table, episode_files(raw, 0)[0])
    build(droid(raw, state_columns=["state"]))
    found = trees.annotation(out, 0)
    assert (found["actions"], found["action.claw"]) == ((-state).tolist(), [0.5] * 7)
