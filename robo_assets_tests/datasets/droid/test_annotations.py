import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robo_assets.datasets.droid.sample import episode_files
from robo_assets.datasets.droid.settings import DROID_CAMERAS
from robo_assets.engine.errors import UsageError
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import GRIPPER, POSE, annotation, droid, edit_column, edit_entry
from robo_assets_tests.support import build, outcomes

JOINTS = "observation.state.joint_position"
RAW_COLUMNS = [
    *(POSE, JOINTS, GRIPPER),
    *(f"action.{name}" for name in ("cartesian_position", "joint_position", "gripper_position", "joint_velocity")),
]


def test_an_annotation_has_the_scripts_keys_in_order_and_joints(raw, out):
    build(droid(raw))
    rows = pq.read_table(episode_files(raw, 99)[0]).to_pydict()
    expected = {
        "texts": ["task 99"],
        "episode_id": 99,
        "success": 1,
        "video_length": 6,
        "state_length": 6,
        "raw_length": 16,
        "videos": [{"video_path": f"videos/val/99/{camera}.mp4"} for camera in range(3)],
        "latent_videos": [],
        "states": [[*rows[POSE][row], rows[GRIPPER][row]] for row in range(0, 16, 3)],
        "joints": [[*rows[JOINTS][row], rows[GRIPPER][row]] for row in range(0, 16, 3)],
        **{name: rows[name] for name in RAW_COLUMNS},
    }
    assert json.dumps(annotation(out, 99)) == json.dumps(expected)


def test_other_writers_column_types_give_the_same_annotation(raw, out):
    build(droid(raw))
    kinds = {0: pa.list_(pa.float64()), 1: pa.large_list(pa.float32()), 99: pa.list_(pa.float32(), 1)}
    expected = [annotation(out, episode) for episode in kinds]
    for episode, kind in kinds.items():
        path = episode_files(raw, episode)[0]
        edit_column(path, POSE, lambda row, value: value)
        table = pq.read_table(path)
        listed = pa.array([[value] for value in table[GRIPPER].to_pylist()], kind)
        pq.write_table(table.drop_columns(GRIPPER).append_column(GRIPPER, listed), path, row_group_size=7)
    assert not build(droid(raw)).rejects
    assert [annotation(out, episode) for episode in kinds] == expected


def test_an_empty_instruction_falls_back_to_the_second_then_the_third(raw, out):
    texts = {0: ("second", "third"), 1: (" ", '第三 "é"\n  "states": '), 99: ("", None)}
    for episode, (second, third) in texts.items():
        table = trees.rows_of(episode, pq.read_metadata(episode_files(raw, episode)[0]).num_rows, texts=("", second))
        column = pa.array([third] * len(table), pa.string())
        pq.write_table(table.append_column("language_instruction_3", column), episode_files(raw, episode)[0])
        edit_entry(raw, episode, tasks=[""])
    build(droid(raw))
    assert [annotation(out, episode)["texts"] for episode in texts] == [["second"], [texts[1][1]], [""]]


def test_a_filter_hides_the_annotation_and_keeps_the_media(raw, out):
    edit_column(episode_files(raw, 0)[0], "is_episode_successful", lambda *_: False)
    edit_entry(raw, 99, tasks=[])
    build(droid(raw))
    before = trees.stamps(out)
    for setting, left_out in [
        ({"successful_only": True}, 0),
        ({"require_instruction": True}, 99),
        ({"min_frames": 6}, 1),
        ({"max_frames": 7}, 1000),
    ]:
        report = build(droid(raw, **setting))
        assert outcomes(report, "annotations") == (0, 3, 1, 0) and sum(report.splits.sizes.values()) == 3
        assert [path.rpartition("/")[2] for path in before.keys() - trees.stamps(out).keys()] == [f"{left_out}.json"]
    build(droid(raw))
    assert trees.stamps(out) == before


def test_any_lerobot_dataset_builds_by_naming_cameras_and_columns(raw, out):
    for episode, length in {0: 20, 1: 10, 99: 16, 1000: 25}.items():
        arm = np.arange(length * (3 if episode == 1 else 2)).reshape(length, -1)
        pq.write_table(pa.table({"arm": arm.tolist(), "claw": [0.5] * length}), episode_files(raw, episode)[0])
    columns = {"arm": {"dtype": "int64", "shape": [2]}, "claw": {"dtype": "float64", "shape": [1]}}
    trees.edit_info(raw, features=trees.CAMERAS | columns)
    with pytest.raises(UsageError, match="set `state_columns`"):
        build(droid(raw))
    report = build(droid(raw, cameras=[DROID_CAMERAS[2]], state_columns=["claw", "arm"]))
    assert list(trees.reasons(report)) == ["1"]
    assert "arm has the shape [3] in each row; wanted [2]" in trees.reasons(report)["1"]
    found = annotation(out, 0)
    assert found["states"][:2] == [[0.5, 0, 1], [0.5, 6, 7]]
    assert (found["success"], len(found["videos"]), len(found["arm"]), "joints" in found) == (1, 1, 20, False)
