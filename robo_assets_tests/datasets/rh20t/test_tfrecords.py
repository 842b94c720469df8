import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from robo_assets.datasets.rh20t import sample
from robo_assets.datasets.rh20t.dataset import Rh20tDataset
from robo_assets.episodes.sources.rh20t import logs
from robo_assets.formats.unpickle import load_npy
from robo_assets_tests.datasets.rh20t.scenes import INSTRUCTIONS, A, B, clock, editing, examples, frame_numbers, log
from robo_assets_tests.support import SHARED, build, configure, outcomes, published


def test_rdt_loads_all_seven_configurations(tree):
    scenes = {configuration: tree.scene(configuration, "task_0002") for configuration in range(1, 8)}
    assert outcomes(build(tree.dataset()), "tfrecords") == (7, 0, 0, 0)
    for configuration, scene in scenes.items():
        steps, width = tree.steps(scene), 6 if configuration in (3, 4) else 7
        assert [step["terminate_episode"] for step in steps] == [[0], [0], [0], [1]]
        assert [step["joint"].tolist() for step in steps] == [
            row[:width].tolist() for row in log(scene, "joint")[A].values()
        ]
        assert {step["instruction"] for step in steps} == {INSTRUCTIONS["task_0002"]}
        for name in ("tcp", "tcp_base"):
            assert [step[name].tolist() for step in steps] == [row["tcp"].tolist() for row in log(scene, name)[A]]


@pytest.mark.reference
def test_records_equal_the_scripts_but_for_the_repairs(tmp_path):
    import tensorflow as tf
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    data = SHARED / "data/rh20t"
    assert outcomes(build(configure(Rh20tDataset, data / "raw", tmp_path)), "tfrecords") == (4, 0, 1, 0)
    names = sorted(published(data / "script_output"))
    assert sorted(published(tmp_path / "tfrecords")) == names
    for name in names:
        for ours, theirs in zip(
            examples(tmp_path / "tfrecords" / name), examples(data / "script_output" / name), strict=True
        ):
            assert set(ours) == set(theirs)
            for feature in set(ours) - {"joint", "gripper"}:
                assert ours[feature] == theirs[feature]
            for feature in set(ours) & {"joint", "gripper"}:
                wanted = tf.make_ndarray(TensorProto.FromString(theirs[feature].bytes_list.value[0]))[:7]
                found = tf.io.parse_tensor(ours[feature].bytes_list.value[0], tf.float64).numpy()
                assert found.astype(wanted.dtype).tolist() == wanted.tolist()


@pytest.mark.parametrize("gripper", [[95.0, 65535, 1], [95, 65535, 1], np.array([95, 65535, 1], np.float32)])
def test_any_numbers_become_float64(tree, gripper):
    scene = tree.scene()
    with editing(scene, "gripper") as grippers:
        grippers[A] = {np.int64(time): {"gripper_info": gripper} for time in clock(4)}
    build(tree.dataset())
    assert [step["gripper"].tolist() for step in tree.steps(scene)] == [[95, 65535, 1]] * 4


def test_cameras_go_by_their_own_timestamps_whatever_the_order_of_the_logs(tree):
    times = {A: clock(12), B: (clock(1)[0] + np.cumsum([70, 330] * 5 + [70])).tolist()}
    scene = tree.scene(times=times)
    with editing(scene, "joint") as joints, editing(scene, "tcp") as poses:
        for serial in times:
            joints[serial] = dict(reversed(joints[serial].items()))
            poses[serial].reverse()
    build(tree.dataset())
    for serial, each in times.items():
        steps = tree.steps(scene, serial)
        assert frame_numbers(steps) == list(range(len(each)))
        assert np.array_equal([step["joint"] for step in steps], [joints[serial][time] for time in each])
        assert np.array_equal([step["tcp"] for step in steps], [row["tcp"] for row in poses[serial][::-1]])


def test_unmatched_frames_and_states_are_dropped_up_to_the_share(tree):
    times = clock(39)
    scene = tree.scene(times={A: times})
    with editing(scene, "joint") as joints:
        joints[A][times[3] + 1] = joints[A].pop(times[-1])
    report = build(tree.dataset())
    assert report.steps["tfrecords"].counts == {"frames": 38, "frames_without_state": 1, "states_without_frame": 1}
    steps = tree.steps(scene)
    assert (frame_numbers(steps), steps[-1]["terminate_episode"]) == (list(range(38)), [1])

    written = tree.record_file(scene).stat().st_mtime_ns
    assert outcomes(build(tree.dataset(max_unmatched_share=0.5)), "tfrecords") == (0, 1, 0, 0)
    assert tree.record_file(scene).stat().st_mtime_ns == written
    (reject,) = build(tree.dataset(max_unmatched_share=0.04)).rejects
    assert "1 of 39 frames" in reject.reason and "5.0%" in reject.reason
    assert not tree.record_file(scene).exists()


def test_of_two_frames_with_one_timestamp_the_first_is_kept(tree):
    scene = tree.scene(times={A: [100, 200, 200, 300]})
    build(tree.dataset(max_unmatched_share=0.25))
    assert frame_numbers(tree.steps(scene)) == [0, 1, 3]


def test_missing_and_absurd_optional_values_are_left_out_and_counted(tree):
    scene = tree.scene(times={A: clock(5)})
    (scene / "transformed/tcp.npy").unlink()
    with editing(scene, "tcp_base") as poses, editing(scene, "gripper") as grippers:
        poses[A][0]["tcp"] = None
        poses[A][1]["tcp"][0] = 1e12
        del poses[A][2], grippers[A][clock(5)[4]]
    counts = build(tree.dataset()).steps["tfrecords"].counts
    assert counts == {
        "frames": 5,
        "missing_tcp": 5,
        "missing_tcp_base": 2,
        "implausible_tcp_base": 1,
        "missing_gripper": 1,
    }
    optional = [sorted(step.keys() & {"gripper", "tcp", "tcp_base"}) for step in tree.steps(scene)]
    assert optional == [["gripper"], ["gripper"], ["gripper"], ["gripper", "tcp_base"], ["tcp_base"]]


def test_a_camera_that_the_gripper_log_lacks_is_built(tree):
    scene = tree.scene()
    with editing(scene, "gripper") as grippers:
        grippers.clear()
    assert build(tree.dataset()).steps["tfrecords"].counts == {"frames": 4, "missing_gripper": 4}


def test_size_quality_and_quaternion_order_are_settings(tree):
    scene = tree.scene()
    build(tree.dataset())
    stored, before = tree.steps(scene)[0], tree.record_file(scene).read_bytes()
    build(tree.dataset(jpeg_quality=20))
    assert tree.record_file(scene).read_bytes() != before
    report = build(tree.dataset(width=128, height=80, quaternion_order="xyzw"))
    step = tree.steps(scene)[0]
    assert step["image"].shape == (80, 128, 3)
    assert any("4 frames were enlarged" in note for note in report.splits.notes)
    for name in ("tcp", "tcp_base"):
        x, y, z, qw, qx, qy, qz = stored[name]
        assert step[name].tolist() == [x, y, z, qx, qy, qz, qw]


def test_an_output_cut_by_100_bytes_is_rebuilt_to_the_same_bytes(tree):
    path = tree.record_file(tree.scene(times={A: clock(4), B: clock(4)}))
    build(tree.dataset())
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    assert outcomes(build(tree.dataset()), "tfrecords") == (1, 1, 0, 0)
    assert path.read_bytes() == whole


def test_a_log_is_parsed_once_for_all_cameras_and_leaves_nothing_behind(tree, tmp_path, monkeypatch):
    scene = tree.scene(times={A: clock(4), B: clock(5)})
    build(tree.dataset())
    assert not [path for path in tree.out.rglob("*") if "joint" in path.name]
    loads = []
    monkeypatch.setattr(logs, "load_npy", lambda path: loads.append(path) or load_npy(path))
    tracks = [logs.Logs(tmp_path).track(scene / "transformed/joint.npy", serial, 6) for serial in (A, B, "absent")]
    assert ([track.values.shape for track in tracks], len(loads)) == ([(4, 6), (5, 6), (0, 6)], 1)


def test_workers_that_begin_a_scene_together_share_its_logs_out(tree, tmp_path, monkeypatch):
    folder, both_are_parsing, loads = tree.scene() / "transformed", Barrier(2, timeout=30), []

    def load(path):
        loads.append(path.stem)
        both_are_parsing.wait()
        return load_npy(path)

    monkeypatch.setattr(logs, "load_npy", load)
    widths = {folder / "joint.npy": 6, folder / "tcp.npy": 7}
    with ThreadPoolExecutor(2) as workers:
        list(workers.map(lambda _: logs.Logs(tmp_path / "scratch").share_out(widths), range(2)))
    assert sorted(loads) == ["joint", "tcp"]


def test_only_what_changed_is_rebuilt(tree):
    first, second = tree.scene(times={A: clock(4), B: clock(4)}), tree.scene(task="task_0002")
    build(tree.dataset())
    sample.write_instructions(tree.raw, INSTRUCTIONS | {"task_0002": "Lift the cup"})
    assert outcomes(build(tree.dataset()), "tfrecords") == (1, 2, 0, 0)
    assert tree.steps(second)[0]["instruction"] == "Lift the cup"
    with editing(first, "joint") as joints:
        joints[A][clock(1)[0]][0] = 2.5
    assert outcomes(build(tree.dataset()), "tfrecords") == (2, 1, 0, 0)
    assert tree.steps(first)[0]["joint"][0] == 2.5
    tree.raw = shutil.move(tree.raw, tree.raw.with_name("moved"))
    assert outcomes(build(tree.dataset(min_rating=2)), "tfrecords") == (0, 3, 0, 0)
