"""What each source knows of its numbers, and that a trip through our outputs keeps it."""

import json

import h5py
import numpy as np
import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.episodes.sample import push, write_replay_buffer
from robo_assets.episodes.sources.meanings import kinds_by_name, kinds_by_values
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes import hdf5_files
from robo_assets_tests.episodes.rlds_files import droid_episode, plain_episode, write_rlds
from robo_assets_tests.support import build, configure

POSE_DELTAS = [*["delta"] * 6, "absolute"]


def meanings(raw, **settings):
    schema = open_episodes(raw, **settings).schema
    return schema.robot_type, schema.labels(schema.action), schema.kinds(schema.action)


@pytest.mark.parametrize("output", ["lerobot", "rlds"])
def test_a_trip_through_an_output_keeps_names_kinds_and_robot(tmp_path, output):
    raw = hdf5_files.write_aloha_task(tmp_path / "raw", 1, mobile=True)
    robot, names, kinds = meanings(raw)
    assert (robot, names[6], names[-1]) == ("aloha", "left_gripper", "base_angular")
    assert kinds == ["absolute"] * 14 + ["velocity"] * 2
    build(configure(EpisodesDataset, raw, tmp_path / "out", fps=50, output=output, cameras=[]))
    assert meanings(tmp_path / "out") == (robot, names, kinds)


def test_robomimic_goes_by_its_controller(tmp_path):
    path = hdf5_files.write_robomimic(tmp_path / "lift.hdf5", images=False)
    assert meanings(path)[::2] == (None, POSE_DELTAS)
    for controller, kind in (({"type": "OSC_POSE", "control_delta": False}, "absolute"), ({"type": "IK"}, "unknown")):
        with h5py.File(path, "a") as file:
            arguments = {"robots": ["Sawyer"], "controller_configs": controller}
            file["data"].attrs["env_args"] = json.dumps({"env_kwargs": arguments})
        assert meanings(path)[::2] == ("sawyer", [kind] * 7)


def test_rlds_goes_by_its_fields_and_never_by_its_name(tmp_path):
    libero = plain_episode(0)
    libero |= {"steps/observation/wrist_image": libero["steps/observation/image"], "steps/action": np.ones((6, 7))}
    libero |= {"steps/observation/state": np.ones((6, 8)), "steps/observation/joint_state": np.ones((6, 7))}
    assert meanings(write_rlds(tmp_path, {"train": [libero]}, "liber_o10"))[::2] == ("panda", POSE_DELTAS)
    assert meanings(write_rlds(tmp_path, {"train": [plain_episode(0)]}, "libero_mine"))[2] == ["unknown"] * 3
    droid = write_rlds(tmp_path, {"train": [droid_episode(0)]})
    assert meanings(droid)[2] == ["absolute"] * 7
    assert meanings(droid, action_columns=["action_dict/joint_velocity"])[2] == ["velocity"] * 7


def test_a_replay_buffer_whose_action_leads_its_state_is_absolute(tmp_path):
    write_replay_buffer(tmp_path / "a.zarr", [push(0), push(1)])
    assert meanings(tmp_path / "a.zarr")[2] == ["absolute"] * 2


def test_values_tell_targets_from_steps_and_speeds_and_noise_tells_nothing():
    random = np.random.default_rng(0)
    path = np.sin(np.arange(201)[:, None] / [9, 11, 13, 17])
    steps = np.diff(path, axis=0)
    action = np.column_stack([path[1:, 0], steps[:, 1], 30 * steps[:, 2], random.normal(size=200)])
    assert kinds_by_values(path[:-1], action, "abcd", 30) == ["absolute", "delta", "velocity", "unknown"]
    names = ["elbow.pos", "x.vel", "delta_x", "level", "position"]
    assert kinds_by_name("action", names) == ("absolute", "velocity", "delta", "unknown", "unknown")
