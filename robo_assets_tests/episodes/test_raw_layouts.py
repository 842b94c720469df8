"""Each layout is written as its recorder writes it, and read with no setting but a rate that it does not record."""

import json
import shutil
from fractions import Fraction

import h5py
import imagecodecs
import numpy as np
import pytest
import zarr
from PIL import Image

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.episodes.sample import write_replay_buffer
from robo_assets.engine.errors import BadInput
from robo_assets.media.video.writer import write_video
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.days import numbers_shown
from robo_assets_tests.episodes.hdf5_files import numbers, scene
from robo_assets_tests.episodes.recordings import decoded, rows_of
from robo_assets_tests.support import SHARED, build, configure, outcomes


def write_counting_video(path, frames, rate):
    """Each frame shows its number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pictures = (np.full((32, 32, 3), 20 * number, np.uint8) for number in range(frames))
    write_video(path, pictures, Fraction(rate), "libx264", {"preset": "ultrafast", "crf": "10"})


def test_diffusion_policys_rows_get_every_third_frame_of_its_videos(tmp_path):
    def episode(seed, rows):
        poses = {"robot_eef_pose": numbers(seed, rows, 6), "action": numbers(seed + 9, rows, 6)}
        return poses | {"timestamp": 1.7e9 + 100 * seed + np.arange(rows) / 10, "stage": np.ones(rows, int)}

    write_replay_buffer(
        (raw := tmp_path / "raw") / "replay_buffer.zarr", [episode(0, 4), episode(1, 4), episode(2, 15)]
    )
    for number, frames in enumerate((13, 8, 3)):
        write_counting_video(raw / f"videos/{number}/1.mp4", frames, 30)
    dataset = configure(EpisodesDataset, raw, tmp_path / "out", output="lerobot_v21")
    assert outcomes(build(dataset), "rows") == (2, 0, 0, 1) and not any(
        "Passed over" in each for each in dataset.warnings()
    )
    videos = sorted((tmp_path / "out").glob("videos/*/observation.images.camera_1/*.mp4"))
    assert [numbers_shown(decoded(path)) for path in videos] == [[0, 3, 6, 9], [0, 3, 6, 7]]
    alone = open_episodes(raw / "replay_buffer.zarr")
    assert (alone.schema.fps, alone.schema.kinds(["action"])) == (10, ["absolute"] * 6)
    assert numbers_shown(alone[0].frames("camera_1")) == [0, 3, 6, 9]


def test_umis_zip_has_its_jpeg_xl_cameras_and_its_poses_for_actions(tmp_path):
    parts = {"eef_pos": 3, "eef_rot_axis_angle": 3, "gripper_width": 1}
    poses = {f"robot0_{part}": numbers(width, 5, width, dtype="f4") for part, width in parts.items()}
    write_replay_buffer(root := tmp_path / "cups.zarr", [poses])
    frames, camera = scene(5), root / "data/camera0_rgb"
    zarr.create_array(camera, shape=frames.shape, chunks=(1, *frames.shape[1:]), dtype="u1", zarr_format=2)
    codec = {"id": "imagecodecs_jpegxl", "level": 99, "numthreads": 1, "keeporientation": None, "index": None}
    (camera / ".zarray").write_text(json.dumps(json.loads((camera / ".zarray").read_text()) | {"compressor": codec}))
    for row, frame in enumerate(frames):
        (camera / f"{row}.0.0.0").write_bytes(imagecodecs.jpegxl_encode(frame, lossless=True, effort=1))
    (episode,) = episodes = open_episodes(shutil.make_archive(tmp_path / "zipped/cups.zarr", "zip", root))
    assert np.array_equal(list(episode.frames("camera0_rgb")), frames)
    assert np.array_equal(episode.action, np.hstack([*poses.values()])) and np.array_equal(
        episode.state, episode.action
    )
    assert episodes.schema.kinds(episodes.schema.action) == ["absolute"] * 7 and episodes.schema.fps is None


def test_maniskill_drops_its_last_observation_and_goes_by_its_control_mode(tmp_path):
    depth = np.arange(5 * 80 * 80, dtype="i2").reshape(5, 80, 80, 1)
    with h5py.File(tmp_path / "trajectory.h5", "w") as file:
        for number in range(3):
            group = file.create_group(f"traj_{number}")
            group["actions"], group["obs/agent/qpos"] = numbers(0, 4, 8), numbers(1, 5, 9)
            group["terminated"] = group["truncated"] = group["success"] = np.arange(4) == 3 - number
            group["env_states/articulations/panda"] = numbers(2, 5, 31)
            group["obs/sensor_data/base/rgb"], group["obs/sensor_data/base/depth"] = scene(5), depth
    modes = ["pd_joint_delta_pos", "pd_joint_delta_pos", "pd_joint_pos"]
    listed = [{"episode_id": number, "control_mode": mode} for number, mode in enumerate(modes)]
    (tmp_path / "trajectory.json").write_text(json.dumps({"episodes": listed}))
    episodes = open_episodes(tmp_path, depth=True)
    assert episodes.schema.kinds(["actions"]) == ["delta"] * 7 + ["absolute"] and episodes.schema.robot_type == "panda"
    assert np.array_equal(episodes[0].state, numbers(1, 5, 9, dtype="f4")[:4])
    assert np.array_equal(list(episodes[0].frames("depth")), depth[:4, ..., 0])
    assert [episodes[number].metadata["success"] for number in (0, 1)] == [True, False]
    with pytest.raises(BadInput, match="traj_2 is in the control mode pd_joint_pos"):
        episodes[2].state  # noqa: B018


@pytest.mark.parametrize(("version", "first"), [(None, "qw"), (1, "qx")])
def test_isaac_lab_has_its_rate_its_state_and_its_order_of_quaternions(tmp_path, version, first):
    with h5py.File(tmp_path / "stack.hdf5", "w") as file:
        file.attrs.update({"format_version": version} if version else {})
        told = {"env_name": "Isaac-Stack-Cube-Franka-IK-Rel-v0", "type": 2, "sim_args": {"dt": 0.01, "decimation": 5}}
        file.create_group("data").attrs["env_args"] = json.dumps(told)
        widths = {"actions": 7, "obs/actions": 7, "obs/eef_pos": 3, "obs/eef_quat": 4, "obs/gripper_pos": 2}
        for name, width in widths.items():
            file[f"data/demo_0/{name}"] = numbers(width, 6, width)
        file["data/demo_0/initial_state/robot/joint_position"] = numbers(0, 1, 9)
    schema = open_episodes(tmp_path).schema
    assert (schema.fps, schema.width(schema.state), schema.labels(schema.state)[3]) == (20, 9, first)
    assert schema.kinds(schema.action) == ["delta"] * 6 + ["absolute"]


def write_raw_droid(folder, serials, seed, rows=8):
    """The last serial is the wrist's. As in the release, the videos are labelled 60 Hz and are a frame short."""
    folder.mkdir(parents=True)
    with h5py.File(folder / "trajectory.h5", "w") as file:
        file.attrs.update(user="Ada Lovelace", user_id="ada1815", success=True, current_task="Move an object")
        for group in ("action", "observation/robot_state"):
            file[f"{group}/cartesian_position"] = numbers(seed, rows, 6)
            file[f"{group}/gripper_position"] = numbers(seed, rows)
        for serial in serials:
            file[f"observation/camera_type/{serial}"] = np.full(rows, int(serial != serials[-1]))
            file[f"observation/camera_extrinsics/{serial}_left"] = np.full((rows, 6), float(serial))
            write_counting_video(folder / f"recordings/MP4/{serial}.mp4", rows - 1, 60)
    (folder / "metadata_LAB+ada1815.json").write_text('{"user": "Ada Lovelace"}')


def test_raw_droid_has_cameras_by_place_and_never_its_operator(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    write_raw_droid(raw / "A/failure/2023-11-07/Tue_Nov__7_19:29:35_2023", ["29", "21", "13"], 0)
    write_raw_droid(raw / "B/success/2023-11-08/Wed_Nov__8_09_00_00_2023", ["31", "32", "40"], 1)
    assert outcomes(build(configure(EpisodesDataset, raw, out, output="lerobot_v21")), "rows") == (2, 0, 0, 0)
    first, second = episodes = open_episodes(out)
    assert episodes.schema.fps == 15 and [first.metadata["success"], second.metadata["success"]] == [False, True]
    assert [first.columns[f"camera_extrinsics.{name}_left"][0, 0] for name in ("exterior_1", "wrist")] == [21, 13]
    assert numbers_shown(second.frames("observation.images.wrist_left")) == list(range(7))
    assert np.array_equal(first.action[:, :6], numbers(0, 8, 6, dtype="f4")[:7])
    files = [path for path in out.rglob("*") if path.is_file()]
    assert not [path for path in files if b"Lovelace" in path.read_bytes() or b"ada1815" in path.read_bytes()]


def write_agibot(raw, task=327, number=7):
    """A task that lists two episodes, of which one is there."""
    steps = [
        {"start_frame": 0, "end_frame": 2, "action_text": "Reach"},
        {"start_frame": 2, "end_frame": 6, "action_text": "Lift"},
    ]
    listed = [
        {"episode_id": each, "task_name": "Shop", "label_info": {"action_config": steps}} for each in (number, 99)
    ]
    for folder in ("task_info", f"proprio_stats/{task}/{number}", f"observations/{task}/{number}/depth"):
        (raw / folder).mkdir(parents=True, exist_ok=True)
    (raw / f"task_info/task_{task}.json").write_text(json.dumps(listed))
    with h5py.File(raw / f"proprio_stats/{task}/{number}/proprio_stats.h5", "w") as file:
        file["state/joint/position"], file["action/joint/position"] = numbers(number, 6, 14), numbers(1, 6, 14)
        file["state/effector/position"], file["state/effector/force"] = np.full((6, 2), 35.0), np.empty(0)
        file["action/effector/position"], file["action/effector/index"] = [[1.0, 1], [2, 2]], [1, 4]
    write_counting_video(raw / f"observations/{task}/{number}/videos/head_color.mp4", 6, 30)
    for row in range(6):
        Image.fromarray(np.full((20, 20), 900 + row, "u2")).save(
            raw / f"observations/{task}/{number}/depth/head_depth_{row:06}.png"
        )


def test_agibot_world_holds_sparse_commands_and_has_subtasks_and_depth(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    write_agibot(raw)
    assert outcomes(build(configure(EpisodesDataset, raw, out, depth=True)), "rows") == (1, 0, 1, 0)
    assert rows_of(out)["action"][:, -1].tolist() == [35, 1, 1, 1, 2, 2]
    (episode,) = open_episodes(out, depth=True)
    assert episode.columns["subtask"].tolist() == ["Reach"] * 2 + ["Lift"] * 4 and episode.instructions[0] == "Shop"
    assert [frame[0, 0] for frame in episode.frames("observation.images.head_depth")] == list(range(900, 906))


@pytest.mark.reference
@pytest.mark.skipif(not (SHARED / "data/droid_raw").exists(), reason="needs the reference data")
def test_the_real_maniskill_and_raw_droid_files():
    episode = open_episodes(SHARED / "data/hdf5_maniskill")[0]
    assert (episode.state.shape, episode.action.shape, episode.metadata["success"]) == ((50, 42), (50, 8), False)
    (episode,) = open_episodes(SHARED / "data/droid_raw")
    assert episode.action.shape == (435, 7) and episode.metadata["success"] and "Operator" not in str(episode.metadata)
