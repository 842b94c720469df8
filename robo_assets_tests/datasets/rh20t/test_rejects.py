import os
import shutil

import numpy as np
import pytest

from robo_assets.datasets.rh20t import sample
from robo_assets_tests.datasets.rh20t.scenes import A, B, clock, editing, grey_frames, reasons
from robo_assets_tests.support import build, outcomes


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def video(scene):
    return scene / f"cam_{A}/color.mp4"


def replace_joints(make):
    def spoil(scene):
        with editing(scene, "joint") as joints:
            joints[A] = make(joints[A])

    return spoil


def replace_timestamps(content):
    return lambda scene: sample.save_npy(scene / f"cam_{A}/timestamps.npy", content)


def one_step(scene):
    replace_joints(lambda joints: {clock(1)[0]: joints[clock(1)[0]]})(scene)
    replace_timestamps({"color": clock(1)})(scene)


CAMERA_FAULTS = {
    "no video": (lambda scene: video(scene).unlink(), "color.mp4"),
    "half a video": (lambda scene: video(scene).write_bytes(video(scene).read_bytes()[:700]), "truncated"),
    "empty video": (lambda scene: video(scene).write_bytes(b""), "is empty"),
    "LFS pointer": (lambda scene: video(scene).write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
    "short video": (lambda scene: sample.write_video(video(scene), grey_frames(3)), "3 frames for 4 timestamps"),
    "long video": (lambda scene: sample.write_video(video(scene), grey_frames(6)), "6 frames for 4 timestamps"),
    "no timestamps": (lambda scene: (scene / f"cam_{A}/timestamps.npy").unlink(), "timestamps.npy"),
    "no colour timestamps": (replace_timestamps({"depth": clock(4)}), "under 'color'"),
    "timestamps as text": (replace_timestamps({"color": ["1", "2"]}), "under 'color'"),
    "another clock": (replace_timestamps({"color": [1, 2, 3, 4]}), "4 of 4 frames"),
    "no joints": (replace_joints(lambda joints: {}), "no joints for camera"),
    "joints as a list": (replace_joints(list), "is not a dict of vectors"),
    "NaN joints": (replace_joints(lambda joints: joints | {clock(2)[1]: np.full(6, np.nan)}), "NaN"),
    "five joints": (replace_joints(lambda joints: dict.fromkeys(joints, np.zeros(5))), "wanted 6 finite numbers"),
    "one step": (one_step, "at least 2 steps"),
}


@pytest.mark.parametrize("fault", CAMERA_FAULTS)
def test_a_fault_costs_only_its_camera(tree, fault):
    spoil, message = CAMERA_FAULTS[fault]
    scene = tree.scene(times={A: clock(4), B: clock(4)})
    spoil(scene)
    report = build(tree.dataset())
    assert outcomes(report, "tfrecords") == (1, 0, 0, 1)
    assert message in reasons(report)[A]
    assert [path.name for path in tree.record_file(scene).parent.iterdir()] == [f"cam_{B}.tfrecord"]


@pytest.mark.parametrize("name", ["joint", "gripper", "tcp", "tcp_base"])
def test_a_log_that_would_run_code_rejects_its_scene(tree, tmp_path, name):
    scene = tree.scene(times={A: clock(4), B: clock(4)})
    tree.scene(number=2)
    with editing(scene, name) as content:
        content["extra"] = MakesAFolder(tmp_path / "ran")
    report = build(tree.dataset())
    assert outcomes(report, "tfrecords") == (1, 0, 0, 2)
    assert all(f"{name}.npy asks for 'posix.mkdir'" in reject.reason for reject in report.rejects)
    assert not (tmp_path / "ran").exists()


def test_a_scene_without_joints_is_built_once_the_patch_arrives(tree, tmp_path):
    joints = tree.scene(configuration=1) / "transformed/joint.npy"
    joints.rename(tmp_path / "patch")
    assert "joint.npy" in reasons(build(tree.dataset()))[A]
    (tmp_path / "patch").rename(joints)
    assert outcomes(build(tree.dataset()), "tfrecords") == (1, 0, 0, 0)


def test_nan_beyond_the_joint_angles_is_harmless(tree):
    with editing(tree.scene(configuration=6), "joint") as joints:
        joints[A][clock(1)[0]][7:] = np.nan
    assert outcomes(build(tree.dataset()), "tfrecords") == (1, 0, 0, 0)


def test_scenes_that_cannot_be_built_are_named(tree):
    tree.scene(task="task_0999")
    shutil.rmtree(tree.scene(number=2) / f"cam_{A}")
    misfiled = tree.scene(configuration=5, number=3)
    misfiled.rename(tree.raw / "RH20T_cfg3" / misfiled.name)
    report = build(tree.dataset())
    assert outcomes(report, "tfrecords") == (0, 0, 0, 3)
    text = "\n".join(reject.reason for reject in report.rejects)
    assert "does not describe task_0999" in text and "has no cam_* folder" in text and "move it to RH20T_cfg5" in text


def test_a_camera_with_joints_and_no_folder_is_reported_until_the_folder_arrives(tree, tmp_path):
    scene = tree.scene(times={A: clock(32), B: clock(32)})
    with editing(scene, "joint") as joints:
        joints |= {"dead": {}, "../not a serial": joints[A]}
    (scene / f"cam_{B}").rename(tmp_path / "late")
    report = build(tree.dataset())
    assert outcomes(report, "tfrecords") == (1, 0, 0, 0)
    (note,) = report.splits.notes
    assert note.startswith("1 of the cameras") and f"{scene.name}/cam_{B}" in note
    assert not build(tree.dataset(cameras=[A])).splits.notes

    (tmp_path / "late").rename(scene / f"cam_{B}")
    (scene / f"cam_{B}/color.mp4").unlink()
    report = build(tree.dataset())
    assert (outcomes(report, "tfrecords"), report.splits.notes) == ((0, 1, 0, 1), [])
    shutil.rmtree(scene / f"cam_{A}")
    shutil.rmtree(scene / f"cam_{B}")
    assert not build(tree.dataset()).splits.notes
