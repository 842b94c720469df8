"""The settings on the manual's page of transforms, and real readers on a merged, edited dataset."""

import json
import re

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robo_assets.datasets.episodes.sample import write_replay_buffer
from robo_assets.project import load_project
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.days import MERGED, SOURCE, numbers_shown, write_day, write_week
from robo_assets_tests.episodes.hdf5_files import write_libero
from robo_assets_tests.episodes.recordings import manifest_of, recordings, rows_of
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.judges.tfds import read_with_tfds
from robo_assets_tests.support import ROOT, build

PAGE = (ROOT / "docs/transforms.md").read_text(encoding="utf-8")


def follow(name, folder, extra=""):
    (table,) = re.findall(rf"```toml\n(\[datasets\.{name}\]\n.*?)```", PAGE, re.DOTALL)
    (folder / "robo_assets.toml").write_text(table.replace("\n", f"\n{extra}\n", 1))
    for code, file in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", PAGE, re.DOTALL):
        (folder / file).write_text(code)
    assert not build(load_project(folder / "robo_assets.toml").datasets[name]).rejects
    return folder / "out" / name


def test_days_that_differ(tmp_path):
    write_week(tmp_path / "raw/week")
    out = follow("week", tmp_path, f'source = "{SOURCE}"')
    assert manifest_of(out).groupby("split").frames.agg(list).to_dict() == {"train": [4, 4], "val": [6, 6]}
    assert np.abs(rows_of(out)["action"]).max() < 4


def test_libero_for_openvla(tmp_path):
    with h5py.File(write_libero(tmp_path / "raw/libero/drawer_demo.hdf5", demos=[0])) as file:
        actions, poses = file["data/demo_0/actions"][()], file["data/demo_0/obs/ee_states"][()]
    assert "one step after" in "".join(open_episodes(tmp_path / "raw/libero").collection.warnings())
    (episode,) = open_episodes(follow("libero", tmp_path))
    assert np.allclose(episode.action, np.c_[actions[1:, :6], actions[1:, 6] < 0])
    assert np.allclose(episode.state[:, :6], poses[:-1])


def test_an_so101_for_openpi(tmp_path):
    joints = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
    state, action = np.random.default_rng(0).uniform(0, 100, (2, 12, 6)).astype("f4")
    write_day(tmp_path / "recorded", 0, 1, order=[0, 1, 2] * 2)
    np.savez(tmp_path / "recorded/0/rows.npz", joints=state, command=action, seed=0)
    names = [f"{joint}.pos" for joint in joints]
    told = {"state_names": names, "action_names": names, "action_kinds": "absolute"}
    build(recordings(tmp_path / "recorded", tmp_path / "raw/so101", source=SOURCE, **told))
    out = follow("so101", tmp_path)
    wanted = np.c_[np.radians(action - state)[:, :5], action[:, 5] / 100]
    assert np.allclose(rows_of(out)["action"], wanted, atol=1e-5)
    assert json.loads((out / "meta/info.json").read_text())["features"]["action"]["names"] == names


def test_a_umi_pose_as_rot6d(tmp_path):
    position, turn, width = np.hsplit(np.random.default_rng(0).normal(size=(13, 7)).astype("f4"), [3, 6])
    columns = {"robot0_eef_pos": position, "robot0_eef_rot_axis_angle": turn, "robot0_gripper_width": width}
    write_replay_buffer(tmp_path / "raw/umi.zarr", [columns])
    rows = rows_of(follow("umi", tmp_path))
    poses = np.c_[position, Rotation.from_rotvec(turn).as_matrix()[:, :2].reshape(-1, 6), width][::3]
    assert np.allclose(rows["observation.state"], poses[:-1], atol=1e-6)
    assert np.allclose(rows["action"], poses[1:], atol=1e-6)


@pytest.mark.readers
def test_lerobot_reads_a_merged_transformed_resampled_dataset(tmp_path):
    wanted = write_week(tmp_path / "raw")
    build(recordings(tmp_path / "raw", out := tmp_path / "out", source=SOURCE, **MERGED))
    rows, stats = read_with_lerobot(out).rows, json.loads((out / "meta/stats.json").read_text())["action"]
    assert numbers_shown(rows["observation.images.top"]) == wanted.source_rows
    assert np.allclose(rows["action"], wanted.action, atol=1e-6)
    assert np.allclose([stats["mean"], stats["std"]], [wanted.action.mean(0), wanted.action.std(0)], atol=1e-6)


@pytest.mark.readers
def test_tfds_reads_a_merged_transformed_resampled_dataset(tmp_path):
    wanted = write_week(tmp_path / "raw")
    build(recordings(tmp_path / "raw", out := tmp_path / "out", source=SOURCE, output="rlds", **MERGED))
    episodes = read_with_tfds(out, "episodes")["splits"]["train"]
    action, frames = (
        np.concatenate([each[f"steps/{key}"] for each in episodes]) for key in ("action", "observation/top")
    )
    stats = json.loads(next(out.glob("*/*/dataset_statistics.json")).read_text())["action"]
    assert numbers_shown(frames) == wanted.source_rows and np.allclose(action, wanted.action, atol=1e-6)
    assert np.allclose([stats["mean"], stats["std"]], [wanted.action.mean(0), wanted.action.std(0)], atol=1e-6)
