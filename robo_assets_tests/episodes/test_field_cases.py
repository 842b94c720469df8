"""Files as people have them, from public reports: each is built right, asked about, or refused with its cause."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys

import cv2
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from robo_assets.datasets.droid.sample import FPS, episode_files
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.episodes.sample import push, write_replay_buffer
from robo_assets.engine.errors import UsageError
from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import POSE, edit_info, grey
from robo_assets_tests.episodes import hdf5_files, rlds_files
from robo_assets_tests.episodes.hdf5_files import scene, write_aloha, write_aloha_task, write_robomimic
from robo_assets_tests.episodes.recordings import manifest_of, pictures, rows_of
from robo_assets_tests.episodes.rlds_files import plain_episode, write_rlds
from robo_assets_tests.episodes.test_hdf5 import HIGH, difference, faults, frames, replace
from robo_assets_tests.episodes.test_lerobot_source import LENGTHS, VIDEOS, WRIST, write_images, write_videos
from robo_assets_tests.episodes.test_rlds_source import edit, step_features
from robo_assets_tests.support import build, configure, outcomes

TASK = "fold the towel"


def said(raw, **settings):
    episodes = open_episodes(raw, **settings)
    assert episodes.ids
    return "\n".join(episodes.collection.warnings())


def notes_of(episode):
    with episode.listed.open() as opened:
        return "\n".join(opened.notes)


def convert(raw, out, **settings):
    """The report, and all that it says."""
    report = build(configure(EpisodesDataset, raw, out, **settings))
    return report, "\n".join(report.all_warnings)


def edited_aloha(folder, change, **options):
    with h5py.File(write_aloha(folder / "episode_0.hdf5", **options), "a") as file:
        change(file)
    return folder


def put(name, value):
    return lambda file: file.__setitem__(name, value)


def attribute(name, value, group="/"):
    return lambda file: file.require_group(group).attrs.__setitem__(name, value)


# The rate


@pytest.mark.parametrize(
    "change",
    [
        attribute("frame_rate", 30),
        attribute("FPS", "30"),
        attribute("control_freq", np.array([30.0]), "observations"),
        attribute("dt", 1 / 30, "metadata"),
        attribute("config", '{"frequency": 30}'),
        put("fps", 30),
    ],
)
def test_a_recorded_rate_is_read(tmp_path, change):
    assert open_episodes(edited_aloha(tmp_path, change)).schema.fps == 30


def test_giving_the_rate_that_was_used_encodes_nothing_and_keeps_what_is_held(tmp_path):
    raw, out = write_aloha_task(tmp_path / "raw", 2, cameras=["cam_high"]), tmp_path / "out"
    for path in raw.iterdir():
        with h5py.File(path, "a") as file:
            file.attrs["frame_rate"], file.attrs["task"] = 30, TASK
    convert(raw, out)
    assert json.loads((out / "meta/info.json").read_text())["fps"] == 30
    (raw / "episode_0.hdf5").unlink()
    assert outcomes(convert(raw, out, fps=30)[0], "videos")[0] == 0
    assert manifest_of(out)["instruction"].to_dict() == {"episode_0": TASK, "episode_1": TASK}


def test_an_agilex_rig_is_asked_for_its_rate_and_its_still_base_is_no_fault(tmp_path):
    raw = edited_aloha(tmp_path, lambda file: file["base_action"].__setitem__(..., 0), mobile=True)
    assert list(open_episodes(raw).collection.needs()) == ["fps"] and not faults(raw)


def test_episodes_that_differ_in_their_rate_are_not_given_each_others(tmp_path):
    write_aloha_task(tmp_path, 4)
    for number, rate in enumerate((29.98, 30.01, 50)):
        with h5py.File(tmp_path / f"episode_{number}.hdf5", "a") as file:
            file.attrs["fps"] = rate
    assert "records 50 Hz" in faults(tmp_path)["episode_2"] and open_episodes(tmp_path).schema.fps is None
    assert "No rate is recorded for 1 episode (episode_3); the rest have 30 Hz" in said(tmp_path)


def test_isaac_labs_rate_is_that_of_its_control_steps(tmp_path):
    with h5py.File(path := write_robomimic(tmp_path / "lift.hdf5", images=False), "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"type": 2, "sim_args": {"dt": 0.01, "decimation": 5}})
    assert open_episodes(path).schema.fps == 20


@pytest.mark.parametrize("unit", [1, 10**9])
def test_a_real_clock_is_checked_against_the_declared_rate(tmp_path, unit):
    times = (1_700_000_000 + np.arange(8) / 18.5 + 2 * (np.arange(8) > 4)) * unit
    raw = edited_aloha(tmp_path / "raw", put("timestamps", times.astype(np.int64) if unit > 1 else times), cameras=())
    text = convert(raw, tmp_path / "out", fps=20)[1]
    assert "clock runs at 18.5 rows a second, and the declared rate is 20" in text and "stalls, for up to 2 s" in text
    assert manifest_of(tmp_path / "out")["gap_seconds"].item() == pytest.approx(2, abs=0.01)


# The instruction


@pytest.mark.parametrize(
    "change",
    [
        attribute("task", TASK),
        attribute("task_description", np.array([TASK.encode()])),
        attribute("prompt", TASK, "metadata"),
        attribute("metadata", json.dumps({"task_name": "t_07", "language": TASK})),
        put("language_raw", [TASK]),
        put("observations/task", [TASK] * 8),
        put("meta/instruction", TASK),
    ],
)
def test_an_instruction_is_found_in_the_file(tmp_path, change):
    raw = edited_aloha(tmp_path / "day_3", change)
    assert open_episodes(raw)[0].instructions == [TASK] * 8 and "folder's name" not in said(raw)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("episode_0.json", {"task": TASK, "fps": 30}),
        ("instructions.json", {"episode_1": "another", "episode_0": TASK}),
        ("metadata.json", {"task": "all of them", "episodes": [{"episode_id": 0, "instruction": TASK}]}),
        ("instruction.txt", TASK),
    ],
)
def test_an_instruction_is_found_beside_the_file(tmp_path, name, content):
    raw = edited_aloha(tmp_path, attribute("task_name", "t_07"))
    text = content if isinstance(content, str) else json.dumps(content)
    (raw / name).write_text(text + "\n", "utf-8-sig", newline="\r\n")
    assert open_episodes(raw)[0].instructions == [TASK] * 8


def test_a_task_may_change_by_row_and_by_demo(tmp_path):
    with h5py.File(path := write_robomimic(tmp_path / "lift.hdf5", (0, 1, 2), images=False), "a") as file:
        file.attrs["task"], file["data/demo_1"].attrs["task"] = "lift the cube", "lift the can"
        file["data/demo_2/prompt"] = ["go down"] * 3 + ["go up"] * 5
    found = [list(dict.fromkeys(episode.instructions)) for episode in open_episodes(path)]
    assert found == [["lift the cube"], ["lift the can"], ["go down", "go up"]]


def test_a_task_that_is_made_from_a_name_is_said_to_be(tmp_path):
    raw = write_aloha_task(tmp_path / "fold_towel/Validation", 1)
    (raw / "episode_0.json").write_text("{")
    assert "made from the folder's name: 'fold towel'" in said(raw) and "episode_0.json is not valid JSON" in said(raw)
    assert "folder's name" not in said(raw, instruction=TASK)
    path = hdf5_files.write_libero(tmp_path / "open_the_drawer_demo.hdf5", instruction=None)
    assert "made from each file's name, such as 'open the drawer'" in said(path) and "one step after" not in said(path)
    assert "one step after their actions" in said(hdf5_files.write_libero(path))


def test_zarr_has_its_task_and_rate_in_attributes_or_in_arrays(tmp_path):
    write_replay_buffer(raw := tmp_path / "a.zarr", [push(0), push(1)])
    group = zarr.open_group(raw, mode="a")
    group.attrs.update(task=TASK, fps=10)
    assert (open_episodes(raw)[1].instructions[0], open_episodes(raw).schema.fps) == (TASK, 10)
    group.create_array("meta/language", data=np.array(["push left", "push right"]))
    assert open_episodes(raw).table()["instruction"].tolist() == ["push left", "push right"]


@pytest.mark.parametrize("path", ["episode_metadata/task_description", "steps/observation/prompt"])
def test_rlds_has_its_task_under_another_name(tmp_path, path):
    episode = plain_episode(0) | {"steps/language_instruction": [""] * 6, "episode_metadata/fps": np.int64(15)}
    episode[path] = [TASK] * 6 if path.startswith("steps") else TASK
    episodes = open_episodes(write_rlds(tmp_path, {"train": [episode]}))
    assert (episodes[0].instructions, episodes.schema.fps) == ([TASK] * 6, 15)


def test_lerobot_has_its_task_in_another_field_of_the_episode_list(tmp_path):
    raw = write_videos(tmp_path / "raw", 2)
    trees.edit_entry(raw, 1, tasks=[""], task_description=TASK)
    trees.edit_entry(raw, 2, tasks=[], action_config=[{"start_frame": 0, "action_text": "put it down"}])
    assert open_episodes(raw).table()["instruction"].tolist() == ["task 0", TASK, "put it down"]


# Colours and pictures


def test_robotwin_keeps_red_red_and_has_its_sentence_in_a_folder_of_its_own(tmp_path):
    joints = hdf5_files.numbers(0, 8, 14)
    for folder in ("data", "instructions"):
        (tmp_path / folder).mkdir()
    (tmp_path / "instructions/episode0.json").write_text(json.dumps({"seen": [TASK, "other"], "unseen": ["held out"]}))
    with h5py.File(tmp_path / "data/episode0.hdf5", "w") as file:
        file["joint_action/vector"] = joints
        file["observation/head_camera/rgb"] = np.array([cv2.imencode(".jpg", each)[1].tobytes() for each in scene(8)])
    (episode,) = open_episodes(tmp_path)
    assert difference(frames(episode, "rgb"), scene(8)) < 12 and episode.instructions[0] == TASK
    assert np.array_equal(episode.action, joints[[1, 2, 3, 4, 5, 6, 7, 7]].astype("f4"))
    assert "Red and blue are swapped in rgb: these are images in RoboTwin's layout" in said(tmp_path)
    assert "Red and blue" not in said(tmp_path, swap_colours=False)


@pytest.mark.parametrize(("jpeg", "order", "is_swapped"), [("padded", "RGB", False), (None, "bgr8", True)])
def test_an_attribute_that_gives_the_colour_order_outweighs_the_layout(tmp_path, jpeg, order, is_swapped):
    raw = edited_aloha(tmp_path, attribute("color_order", order), jpeg=jpeg)
    assert open_episodes(raw).schema.cameras["cam_high"].swap_colours == is_swapped
    assert f"the attribute color_order says {order}" in said(raw)


@pytest.mark.parametrize("is_corrected", [False, True])
def test_an_open_x_dataset_is_swapped_by_its_pixels_and_not_by_its_name(tmp_path, is_corrected):
    true = rlds_files.moving_frames(0, 6)
    stored = list(map(rlds_files.jpeg, true if is_corrected else true[..., ::-1]))
    raw = write_rlds(tmp_path, {"train": [plain_episode(0) | {"steps/observation/image": stored}]}, "fmb")
    assert difference(frames(open_episodes(raw)[0], "image"), true) < 3
    assert f"Red and blue are {'not ' * is_corrected}swapped in image" in said(raw)


def test_colours_that_the_pixels_leave_open_are_asked_about(tmp_path):
    mixed = rlds_files.moving_frames(0, 6)
    mixed[:, :16] = mixed[:, :16, :, ::-1]
    raw = write_rlds(tmp_path, {"train": [plain_episode(0) | {"steps/observation/image": mixed}]}, "fmb")
    assert list(open_episodes(raw, fps=10).collection.needs()) == ["swap_colours"]
    assert not open_episodes(raw, fps=10, swap_colours=False).collection.needs()


def with_alpha(pixels):
    return np.concatenate([pixels, np.zeros_like(pixels[..., :1])], axis=-1)


STORED = {
    "floats to 1": lambda pixels: (pixels / 255).astype("f4"),
    "white is 1.0000001": lambda pixels: (pixels / 255).astype("f4") * np.float32(1.0000001),
    "floats to 255": lambda pixels: pixels.astype("f4"),
    "floats from -1": lambda pixels: (pixels / 127.5 - 1).astype("f4"),
    "RGBA": with_alpha,
    "RGBA floats, channels first": lambda pixels: (with_alpha(pixels) / 255).astype("f4").transpose(0, 3, 1, 2),
    "integers": lambda pixels: pixels.astype("i8"),
    "16 bits": lambda pixels: pixels.astype("u2") * 257,
}


def in_hdf5(raw, values):
    return edited_aloha(raw, lambda file: replace(file, HIGH, data=values), rows=len(values)), "cam_high"


def in_zarr(raw, values):
    numbers = hdf5_files.numbers(0, len(values), 2)
    write_replay_buffer(raw, [{"state": numbers, "action": numbers, "img": values}])
    return raw, "img"


def in_rlds(raw, values):
    return write_rlds(raw, {"train": [plain_episode(0, len(values)) | {"steps/observation/image": values}]}), "image"


def in_lerobot(raw, values):
    trees.write_v2(raw, {0: len(values)})
    path = episode_files(raw, 0)[0]
    flat = pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)
    pq.write_table(pq.read_table(path).append_column("obs.agentview_image", flat), path)
    edit_info(raw, features={"obs.agentview_image": {"dtype": values.dtype.name, "shape": values.shape[1:]}})
    return raw, "obs.agentview_image"


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("write", [in_hdf5, in_zarr, in_rlds, in_lerobot])
def test_a_picture_is_a_camera_however_it_is_stored(tmp_path, write, stored):
    true = scene(2, 1, (16, 20))
    raw, camera = write(tmp_path / "raw", STORED[stored](true))
    assert np.array_equal(frames(open_episodes(raw)[0], camera), true)


def test_maps_of_other_things_are_no_cameras(tmp_path):
    def add(file):
        file["normals"], file["wrist"] = np.zeros((8, 48, 64, 3), "f4"), np.full((8, 48, 64, 3), -900, "f4")
        file["touch"] = np.ones((8, 16, 16, 3), "f4")

    schema = open_episodes(edited_aloha(tmp_path, add)).schema
    assert schema.left_out.keys() == {"normals", "wrist"} and "touch" in schema.columns


def test_zarr_may_hold_jpegs(tmp_path):
    raw, camera = in_zarr(tmp_path / "raw", np.array([rlds_files.jpeg(frame) for frame in scene(3)]))
    assert difference(frames(open_episodes(raw)[0], camera), scene(3)) < 6


# Only what is bad is rejected


def test_a_last_action_of_zeros_a_black_first_frame_and_nan_in_another_column_are_built(tmp_path):
    def change(file):
        file["action"][-1], file[HIGH][0], file["observations/effort"][2, 1] = 0, 0, np.nan

    report, text = convert(edited_aloha(tmp_path / "raw", change), tmp_path / "out", fps=50)
    assert outcomes(report, "videos") == (1, 0, 0, 0)
    assert "the last action is all zeros" in text and "observations/effort has NaN" in text
    assert np.isnan(rows_of(tmp_path / "out")["source.observations.effort"]).sum() == 1


def test_a_reject_is_tried_again_once_the_checks_have_changed(tmp_path, monkeypatch):
    raw = write_aloha_task(tmp_path / "raw", 2, cameras=())
    with h5py.File(raw / "episode_1.hdf5", "a") as file:
        file["action"][2, 1] = np.nan
    dataset = configure(EpisodesDataset, raw, tmp_path / "out", fps=50)
    build(dataset)
    assert not plan_dataset(dataset.fresh(), Options()).steps["rows"].pending
    monkeypatch.setattr("robo_assets.episodes.rows._CHECKS_VERSION", None)
    assert plan_dataset(dataset.fresh(), Options()).steps["rows"].pending == 1


def test_actions_that_are_changes_may_end_at_rest(tmp_path):
    def change(file):
        file["action"][...] = file["action"][()] / 50 * (np.arange(8) < 5)[:, None]

    assert not faults(edited_aloha(tmp_path, change))


def test_a_missing_value_in_another_column_of_a_table_is_nan(tmp_path):
    raw = write_videos(tmp_path / "raw", 2)
    name = "observation.state.joint_position"
    trees.edit_column(episode_files(raw, 1)[0], name, lambda row, value: None if row == 2 else value)
    assert np.isnan(open_episodes(raw)[1].columns[name]).all(axis=1).tolist() == [row == 2 for row in range(9)]


def test_zarr_chunks_that_were_omitted_for_being_zero_are_read_as_that(tmp_path):
    episode = push(0) | {"reward": np.zeros(len(push(0)["top"])), "spare_camera": 0 * push(0)["top"]}
    episode["action"][8:16], episode["top"][3:16] = 0, 0
    group = zarr.open_group(raw := tmp_path / "a.zarr", mode="w", zarr_format=3)
    group.create_array("meta/episode_ends", data=np.array([len(episode["top"])]))
    for name, values in episode.items():
        group.create_array(f"data/{name}", data=values, chunks=(8, *values.shape[1:]))
    (found,) = open_episodes(raw)
    assert np.array_equal(found.action, episode["action"]) and np.array_equal(frames(found, "top"), episode["top"])
    assert "chunks of action are not stored" in notes_of(found)
    shutil.rmtree(raw / "data/state/c/1")
    assert "state/c/1/0 is missing" in faults(raw)["0"]


# Records that disagree


def test_observations_with_a_last_row_that_no_action_follows_lose_it(tmp_path):
    raw = edited_aloha(tmp_path, lambda file: replace(file, "action", data=file["action"][:7]))
    (episode,) = open_episodes(raw)
    assert len(episode) == 7 and np.array_equal(frames(episode, "cam_high"), scene(8)[:7])
    assert "one more row than the action" in said(raw)


def test_robomimics_own_count_of_rows_is_followed_where_the_arrays_have_them(tmp_path):
    with h5py.File(path := write_robomimic(tmp_path / "lift.hdf5", (0, 1), valid=(1,)), "a") as file:
        file["data/demo_0"].attrs["num_samples"], file["data/demo_1"].attrs["num_samples"] = 4, 99
        file.copy("data/demo_0", "data/demo_0_retake")
    assert [len(frames(episode, "agentview_image")) for episode in open_episodes(path)] == [4, 7]
    text = said(path)
    assert "more rows than num_samples" in text and "fewer rows than" in text and "data/demo_0_retake" in text


@pytest.mark.parametrize(("names", "extra", "is_built"), [(("state", "top"), 5, True), (("top",), -1, False)])
def test_zarr_arrays_of_other_lengths_are_paired_only_after_an_unfinished_episode(tmp_path, names, extra, is_built):
    write_replay_buffer(raw := tmp_path / "a.zarr", [push(0), push(1)])
    for name in (*names, "distance"):
        array = zarr.open_array(raw / "data" / name, mode="a")
        array.resize((array.shape[0] + extra, *array.shape[1:]))
    assert len(faults(raw)) == (0 if is_built else 2)
    assert ("stops 5 rows before the arrays do" if is_built else "Not carried: distance") in said(raw)
    assert not faults(raw, cameras=[])


def test_isaac_lab_mimic_acts_with_its_final_actions_and_not_those_among_its_observations(tmp_path):
    with h5py.File(path := write_robomimic(tmp_path / "lift.hdf5", [0], images=False), "a") as file:
        file["data/demo_0/obs/actions"] = np.ones((6, 8))
        wanted = file["data/demo_0/actions"][()].astype("f4")
    assert np.array_equal(open_episodes(path)[0].action, wanted)


def test_a_zarr_camera_whose_codec_is_not_installed_is_named(tmp_path):
    write_replay_buffer(raw := tmp_path / "a.zarr", [push(0)])
    edit(raw / "data/top/.zarray", lambda header: header.update(compressor={"id": "no_such_jpegxl"}))
    assert re.search("Not carried: top .*no_such_jpegxl", said(raw))


def numbered(raw, number, change=lambda columns: None):
    """Gives a 2.1 episode's table the columns that LeRobot's writer adds."""
    path = episode_files(raw, number)[0]
    columns, rows = pq.read_table(path).to_pydict(), np.arange(LENGTHS[number])
    columns |= {"timestamp": (rows / FPS).astype("f4"), "frame_index": rows, "task_index": 0 * rows + number}
    picks = change(columns)
    table = pa.table(columns)
    pq.write_table(table if picks is None else table.take(picks), path)


@pytest.fixture(scope="module")
def sound_v21(tmp_path_factory):
    raw = write_videos(tmp_path_factory.mktemp("v21"), 2)
    for number in range(3):
        numbered(raw, number)
    lines = (json.dumps({"task_index": number, "task": f"task {number}"}) + "\n" for number in range(3))
    (raw / "meta/tasks.jsonl").write_text("".join(lines))
    return raw


@pytest.fixture
def v21(sound_v21, tmp_path):
    return shutil.copytree(sound_v21, tmp_path / "raw")


def assert_is_itself(episode, rows=None):
    number = int(episode.id)
    rows = list(range(LENGTHS[number])) if rows is None else rows
    assert episode.columns[POSE].tolist() == trees.rows_of(number, LENGTHS[number]).take(rows)[POSE].to_pylist()
    levels = frames(episode, WRIST).mean(axis=(1, 2, 3))
    np.testing.assert_allclose(levels, [grey(number, 2, row) for row in rows], atol=4)


def test_a_sound_dataset_gets_no_clock_and_no_warning(v21):
    assert not said(v21) and "timestamp" not in open_episodes(v21).schema.columns


def test_mistyped_sizes_give_way_to_the_real_ones(v21):
    declared = {WRIST: {"dtype": "video", "shape": [300, 48, 3]}, POSE: {"dtype": "float32", "shape": [7]}}
    edit_info(v21, features=VIDEOS | declared)
    episodes = open_episodes(v21)
    assert (episodes.schema.cameras[WRIST].height, episodes.schema.columns[POSE].shape) == (30, (6,))
    assert "[300, 48]. It is built at its frames' own, [30, 48]" in said(v21) and "as float32 [7]" in said(v21)
    assert_is_itself(episodes[1])


def test_each_row_has_the_text_of_its_task_index(v21, tmp_path):
    settings = {"cameras": [], "state_columns": [POSE]}
    convert(v21, tmp_path / "out", **settings)
    (path := v21 / "meta/tasks.jsonl").write_text(path.read_text().replace("task 0", "corrected"))
    numbered(v21, 1, lambda columns: columns.update(task_index=[1] * 4 + [2] * 5))
    report, text = convert(v21, tmp_path / "out", **settings)
    assert outcomes(report, "rows") == (2, 1, 0, 0) and "In 2 episodes (0, 1), the episode list and" in text
    tasks = pq.read_table(tmp_path / "out/meta/tasks.parquet").to_pandas().index
    found = [tasks[index] for index in rows_of(tmp_path / "out")["task_index"]]
    assert found == ["corrected"] * 5 + ["task 1"] * 4 + ["task 2"] * 11


def test_an_edit_of_metadata_that_keeps_its_size_and_date_is_named_and_built(v21, tmp_path):
    (v21 / "meta/tasks.jsonl").unlink()
    dataset = configure(EpisodesDataset, v21, tmp_path / "out", cameras=[])
    build(dataset)

    def edit_unseen(old, new):
        before = (path := v21 / "meta/episodes.jsonl").stat()
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    edit_unseen("task 1", "grab 1")
    assert outcomes(build(dataset.fresh()), "rows") == (1, 2, 0, 0)
    assert not verify(dataset.layout, raw=v21).swapped
    edit_unseen("task 2", "grab 2")
    assert verify(dataset.layout, raw=v21).swapped == {"meta/episodes.jsonl"}
    build(dataset.fresh())
    assert manifest_of(tmp_path / "out")["instruction"].tolist() == ["task 0", "grab 1", "grab 2"]


def test_a_task_that_the_table_lacks_is_taken_from_the_episode_list(v21):
    numbered(v21, 2, lambda columns: columns.update(task_index=[7] * 6))
    assert open_episodes(v21)[2].instructions[0] == "task 2" and "lacks the rows' task_index" in said(v21)


def test_a_stall_is_kept_and_measured_even_beside_a_dataset_without_one(v21, sound_v21, tmp_path):
    times = (np.arange(6) / FPS + 2 * (np.arange(6) > 2)).astype("f4")
    numbered(v21, 2, lambda columns: columns.update(timestamp=times))
    assert_is_itself(open_episodes(v21)[2])
    shutil.copytree(sound_v21, tmp_path / "both/a")
    shutil.move(v21, tmp_path / "both/b")
    text = convert(tmp_path / "both", tmp_path / "out", cameras=[])[1]
    assert "In 1 episode (b/2), the recorded clock stalls, for up to 2 s" in text
    assert np.array_equal(rows_of(tmp_path / "out")["source.timestamp"][-6:], times)
    assert manifest_of(tmp_path / "out")["gap_seconds"].round(2).tolist() == [0] * 5 + [2]


@pytest.mark.parametrize(
    ("stored", "wanted", "cause"),
    [
        ([8, 0, 1, 2, 7, 6, 3, 4, 5], None, "not stored in the order"),
        ([0, 1, 2, 5, 6, 7, 8], [0, 1, 2, 5, 6, 7, 8], "is not the number of rows"),
    ],
)
def test_rows_that_are_shuffled_or_dropped_keep_their_own_frames(v21, stored, wanted, cause):
    numbered(v21, 1, lambda columns: stored)
    assert_is_itself(open_episodes(v21, allow_extra_frames=True)[1], wanted)
    assert cause in said(v21)


def test_a_wrong_length_is_overruled_but_two_takes_in_one_table_are_rejected(v21):
    trees.edit_entry(v21, 0, length=50)
    numbered(v21, 1, lambda columns: [0, 1, 2, 3, 0, 1, 2, 3, 4])
    assert_is_itself(open_episodes(v21)[0])
    assert list(faults(v21)) == ["1"] and "counts its frames anew from row 4" in faults(v21)["1"]


def test_a_video_at_twice_the_rate_gives_each_row_the_frame_of_its_time(v21):
    levels = [level for row in range(9) for level in (grey(1, 2, row), 0)]
    trees.write_greys(episode_files(v21, 1)[3], levels, 2 * FPS)
    assert_is_itself(open_episodes(v21)[1])


def test_a_list_whose_last_line_was_cut_costs_that_episode(v21):
    (path := v21 / "meta/episodes.jsonl").write_bytes(path.read_bytes().rstrip()[:-9])
    assert open_episodes(v21).ids[:2] == ["0", "1"] and "line 3" in faults(v21)["meta/episodes.jsonl"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda number: {"data/file_index": 5 * number}, "names a data file that lacks the rows"),
        (lambda number: {"data/file_index": 0}, "names a data file that lacks the rows"),
        (lambda number: {"dataset_from_index": 40 - number, "dataset_to_index": 3}, "are not the rows' own"),
    ],
)
def test_wrong_files_and_offsets_in_version_3_give_way_to_the_rows(tmp_path, change, cause):
    def edit_all(entries):
        for entry in entries:
            entry.update(change(entry["episode_index"]))

    edit_info(raw := trees.write_v3(tmp_path, LENGTHS, (2, 9, 9, 9), edit_all), features=VIDEOS)
    episodes = open_episodes(raw)
    assert len(episodes) == 3 and cause in said(raw)
    for episode in episodes:
        assert_is_itself(episode)


def test_a_discarded_take_under_an_episodes_number_is_not_taken_for_more_of_it(tmp_path):
    path = trees.write_v3(tmp_path, LENGTHS) / "data/chunk-000/file-000.parquet"
    stray = trees.rows_of(2, 4).append_column("index", pa.array(range(20, 24)))
    pq.write_table(pa.concat_tables([pq.read_table(path), stray]), path)
    assert_is_itself(open_episodes(tmp_path)[2])


def test_images_in_a_shuffled_shared_table_stay_with_their_rows(tmp_path):
    episode = open_episodes(write_images(tmp_path, np.random.default_rng(0).shuffle))[1]
    assert episode.state[:, 1].tolist() == [row / 2 for row in range(9)]
    assert np.array_equal(frames(episode, "image"), pictures(1, 9))


def test_a_resumed_recording_that_crashed_keeps_its_earlier_episodes(tmp_path):
    raw, settings = write_videos(tmp_path / "raw", 3), {"cameras": [], "state_columns": [POSE]}
    cut = [raw / "data/chunk-000/file-001.parquet", raw / "meta/episodes/chunk-000/file-001.parquet"]
    for path in cut:
        path.write_bytes(path.read_bytes()[:-40])
    report, text = convert(raw, tmp_path / "out", **settings)
    assert manifest_of(tmp_path / "out").index.tolist() == ["0", "1"]
    (reject,) = report.rejects
    assert str(cut[1]) in reject.reason and str(cut[0]) in text


@pytest.mark.parametrize("names", [("cups", (0, 1, 3), 4), ("renamed", (0, 1, 2), 3), ("cups", (1, 2, 3), 4)])
def test_rlds_shards_are_found_under_the_names_that_they_have(tmp_path, names):
    raw, (name, numbers, total) = write_rlds(tmp_path, {"train": map(plain_episode, range(3))}, per_shard=1), names
    wanted = open_episodes(raw).table()["fingerprint"].tolist()
    for path, number in zip(sorted(raw.glob("*.tfrecord*")), numbers, strict=True):
        path.rename(raw / f"{name}-train.tfrecord-{number:05d}-of-{total:05d}")
    (raw / "cups-val.tfrecord-00000-of-00001").touch()
    assert open_episodes(raw).table()["fingerprint"].tolist() == wanted
    assert "The 3 in the folder are read" in said(raw) and "does not list them: cups-val" in said(raw)


def test_rlds_frames_have_their_own_size_whatever_is_declared(tmp_path):
    def mistype(features):
        image = step_features(features)["observation"]["featuresDict"]["features"]["image"]["image"]
        image["shape"]["dimensions"] = ["64", "64", "3"]

    edit((raw := write_rlds(tmp_path, {"train": [plain_episode(0)]})) / "features.json", mistype)
    assert open_episodes(raw).schema.cameras["image"].height == 32 and "own, [32, 48]" in said(raw)


def test_a_file_whose_name_is_not_text_or_that_leads_nowhere_costs_only_itself(tmp_path):
    raw = write_aloha_task(tmp_path / "raw", 1, cameras=())
    shutil.copy(raw / "episode_0.hdf5", raw / "caf\udce9.hdf5")
    (raw / "episode_1.hdf5").symlink_to("gone")
    report = convert(raw, tmp_path / "out", fps=50)[0]
    assert outcomes(report, "rows") == (1, 0, 0, 2)
    assert "not UTF-8" in trees.reasons(report)["caf\\xe9"]


# Refused at once


def test_a_zarr_that_declares_billions_of_chunks_is_refused(tmp_path):
    group = zarr.open_group(raw := tmp_path / "a.zarr", mode="w", zarr_format=2)
    group.create_array("meta/episode_ends", data=np.array([1_000_000]))
    group.create_array("data/action", shape=(1_000_000, 4096), chunks=(1, 1), dtype="f4")
    with pytest.raises(UsageError, match="data/action declares 4,096,000,000 chunks, and only 0 are stored"):
        open_episodes(raw)


def test_garbled_entries_of_varying_length_are_refused_before_memory_is_filled(tmp_path):
    def add(file):
        file.attrs["task"], file["note"] = "x" * 77, ["y" * 55] * 8
        file.create_dataset("packed", data=["z" * 44] * 8, chunks=(4,))

    sound = (edited_aloha(tmp_path, add, cameras=()) / "episode_0.hdf5").read_bytes()
    heap = sound.index(b"GCOL")
    places = [(sound.index(struct.pack("<IQ", length, heap)), b"\xf0\xff\xff\x5f") for length in (77, 55, 44)]
    # An object whose size leads back to itself.
    for number, (place, garbage) in enumerate([*places, (heap + 24, struct.pack("<q", -16))], 1):
        (tmp_path / f"episode_{number}.hdf5").write_bytes(sound[:place] + garbage + sound[place + len(garbage) :])
    program = f"""
import re
from robo_assets.engine.errors import BadInput
from robo_assets.readers.episodes import open_episodes
for episode in open_episodes({str(tmp_path)!r}):
    try:
        print(len(episode))
    except BadInput as error:
        print(error)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    found = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True, timeout=120)
    rows, *causes, peak_kib = found.stdout.splitlines()
    assert (
        rows == "8"
        and [bool(re.search(r"episode_\d.hdf5.* damaged.* claims", cause)) for cause in causes] == [True] * 4
    )
    assert int(peak_kib) < 500_000
