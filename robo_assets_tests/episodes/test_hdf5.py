import json
import re
import tracemalloc
from functools import partial

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.episodes.sources.hdf5 import contents
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes import hdf5_files as files
from robo_assets_tests.episodes.hdf5_files import scene, write_aloha, write_aloha_task, write_libero, write_robomimic
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.support import build, configure, outcomes

QPOS, HIGH = "observations/qpos", "observations/images/cam_high"
ARM = ["obs/robot0_eef_pos", "obs/robot0_eef_quat", "obs/robot0_gripper_qpos"]


def frames(episode, camera):
    return np.stack(list(episode.frames(camera)))


def difference(found, wanted):
    return np.abs(found.astype(int) - wanted).mean()


def assert_numbers_equal(episode, group, state, action):
    assert episode.columns
    for name, values in episode.columns.items():
        stored = group[name].asstr()[()] if values.dtype == object else group[name][()]
        assert values.dtype == stored.dtype and np.array_equal(values, stored), name
    for found, names in ((episode.state, state), (episode.action, action)):
        assert np.array_equal(found, np.column_stack([group[name] for name in names]).astype("f4"))


def faults(raw, **settings):
    """By episode, as the `rows` step would meet them."""
    found = {}
    for episode in open_episodes(raw, **settings):
        try:
            with episode.listed.open() as opened:
                for camera in opened.cameras.values():
                    camera.digest()
        except BadInput as error:
            found[episode.id] = str(error)
    return found


def replace(file, name, **options):
    del file[name]
    return file.create_dataset(name, **options)


@pytest.mark.parametrize("jpeg", [None, "padded", "strings", "vlen"])
def test_aloha_comes_out_in_true_colours_however_its_frames_are_kept(tmp_path, jpeg):
    raw = write_aloha_task(tmp_path / "fold_towel", jpeg=jpeg)
    episodes = open_episodes(raw)
    assert (episodes.ids, episodes.schema.fps) == (["episode_0", "episode_1", "episode_2"], None)
    assert set(episodes.schema.columns) == {QPOS, "observations/qvel", "observations/effort", "action"}
    with h5py.File(raw / "episode_1.hdf5") as file:
        assert_numbers_equal(episodes[1], file, [QPOS], ["action"])
    assert episodes[1].instructions == ["fold towel"] * 9
    assert difference(frames(episodes[1], "cam_left_wrist"), scene(9, 2)) <= (12 if jpeg else 0)
    other_way = open_episodes(raw, swap_colours=not jpeg)[1]
    assert difference(frames(other_way, "cam_left_wrist"), scene(9, 2)[..., ::-1]) <= (12 if jpeg else 0)


def test_mobile_aloha_acts_with_its_base_too(tmp_path):
    episodes = open_episodes(path := write_aloha(tmp_path / "episode_7.hdf5", mobile=True))
    assert episodes.ids == ["episode_7"] and episodes.schema.delta_actions
    with h5py.File(path) as file:
        assert_numbers_equal(episodes[0], file, [QPOS], ["action", "base_action"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_rdt_takes_its_instruction_from_the_file_and_else_from_the_json(tmp_path, encoding):
    raw = files.write_rdt_task(tmp_path / "pour")
    (raw / files.RDT_TEXTS).write_text((raw / files.RDT_TEXTS).read_text(), encoding)
    with h5py.File(raw / "episode_1.hdf5", "a") as file:
        del file["instruction"]
    episodes = open_episodes(raw)
    assert (episodes.schema.fps, episodes.schema.action) == (None, ("action",))
    assert [episode.instructions[0] for episode in episodes] == ["Pour water into the mug.", "Pour water."]
    assert episodes[0].metadata["simplified_instruction"] == ["Pour."]
    assert difference(frames(episodes[0], "cam_high"), scene(8)) < 12
    (raw / files.RDT_TEXTS).write_text("{")
    assert f"{files.RDT_TEXTS} is not valid JSON" in faults(raw)["episode_1"]


@pytest.mark.parametrize("images", [True, False])
def test_robomimic_keeps_its_masks_as_splits(tmp_path, images):
    episodes = open_episodes(path := write_robomimic(tmp_path / "lift.hdf5", images=images, control_freq=10))
    table = episodes.table()
    assert table["split"].to_dict() == {"demo_0": "train", "demo_1": "train", "demo_2": "val", "demo_10": "train"}
    assert table["masks"]["demo_0"] == ["better", "train"]
    assert (episodes.schema.fps, episodes.schema.delta_actions) == (10, True)
    assert list(episodes.schema.left_out) == ["next_obs"]
    state = ARM + ["obs/object"] * (not images)
    with h5py.File(path) as file:
        assert_numbers_equal(episodes["demo_10"], file["data/demo_10"], state, ["actions"])
    assert not images or np.array_equal(frames(episodes["demo_2"], "agentview_image"), scene(8, 2, (84, 84)))


def test_libero_is_turned_upright_or_as_openvla_turns_it(tmp_path):
    path = write_libero(tmp_path / "drawer_demo.hdf5")
    write_libero(tmp_path / "KITCHEN_SCENE10_close_the_top_drawer_demo.hdf5", (3, 7), None, seed=1)
    episodes = open_episodes(tmp_path)
    assert set(episodes.table()["instruction"]) == {"open the top drawer", "close the top drawer"}
    assert (len(episodes), episodes.schema.fps, episodes.schema.delta_actions) == (5, 20, True)
    assert "another shape" in episodes.schema.left_out["states"]
    episode, upright = episodes["drawer_demo/demo_1"], scene(7, 1, (64, 64))
    with h5py.File(path) as file:
        assert_numbers_equal(episode, file["data/demo_1"], ["obs/ee_states", "obs/gripper_states"], ["actions"])
    assert np.array_equal(frames(episode, "agentview_rgb"), upright)
    assert np.array_equal(frames(open_episodes(path, flip="rotate")["demo_1"], "agentview_rgb"), upright[:, :, ::-1])


def test_another_layout_is_asked_about_and_then_read(tmp_path):
    path = files.write_other(tmp_path / "run.h5")
    assert set(open_episodes(tmp_path).collection.needs()) == {"fps", "state_columns", "action_columns"}
    episodes = open_episodes(tmp_path, **files.OTHER_SETTINGS)
    assert not episodes.collection.needs()
    assert set(episodes.schema.left_out) == {"depth", "intrinsics"}
    with h5py.File(path) as file:
        assert_numbers_equal(episodes["run"], file, ["arm/joints", "arm/grip"], ["command"])
    assert np.array_equal(frames(episodes[0], "wrist/rgb"), scene(8, 1))
    assert episodes[0].instructions[0] == "Stack the cups" and episodes[0].metadata["success"] is True
    with pytest.raises(UsageError, match="nearest is 'arm/joints'"):
        open_episodes(tmp_path, state_columns=["arm/joint"])


def test_robomimic_without_a_rate_is_asked_for_one(tmp_path):
    path = write_robomimic(tmp_path / "lift.hdf5", images=False, control_freq=None)
    assert list(open_episodes(path).collection.needs()) == ["fps"]


def test_two_forms_of_one_robomimic_dataset_are_not_merged(tmp_path):
    write_robomimic(tmp_path / "image.hdf5")
    write_robomimic(tmp_path / "low_dim.hdf5", images=False)
    with pytest.raises(UsageError, match=r"agentview_image.* in image.hdf5 but .*cameras: none.* in low_dim.hdf5"):
        open_episodes(tmp_path)


def _virtual(file):
    layout = h5py.VirtualLayout((8, 14), "f4")
    layout[:] = h5py.VirtualSource("episode_1.hdf5", "action", (9, 14))[:8]
    del file["action"]
    file.create_virtual_dataset("action", layout)


def _linked(file, name="action"):
    file.pop(name, None)
    file[name] = h5py.ExternalLink("episode_1.hdf5", "action")


def _linked_by_way_of_a_soft_link(file):
    _linked(file, "next_obs/hidden")
    del file["action"]
    file["action"] = h5py.SoftLink("/next_obs/hidden")


def _half_filled(file):
    replace(file, HIGH, shape=(8, 48, 64, 3), dtype="u1", chunks=(1, 48, 64, 3))[:4] = 9


DAMAGE = {
    "never filled": lambda file: replace(file, "observations/qvel", shape=(8, 14), dtype="f4"),
    "only in part": _half_filled,
    "qpos is all zeros in row 5": lambda file: file[QPOS].__setitem__(slice(5, None), 0),
    "action is all zeros in row 6": lambda file: file["action"].__setitem__(slice(6, None), 0),
    "cam_high is all zeros in frame 3": lambda file: file[HIGH].__setitem__(3, 0),
    "qvel has 7 rows; wanted 8": lambda file: replace(file, "observations/qvel", data=np.ones((7, 14))),
    "cam_high has 5 rows; wanted 8": lambda file: replace(file, HIGH, data=scene(5)),
    "action is NaN in row 2": lambda file: file["action"].__setitem__((2, 1), np.nan),
    "has no 'action'": lambda file: file.pop("action"),
    "has no 'cam_high'": lambda file: file.pop(HIGH),
    "wanted [14]": lambda file: replace(file, "action", data=np.ones((8, 7))),
    "'action' as an external link": _linked,
    "'hidden' as an external link": _linked_by_way_of_a_soft_link,
    "virtual storage": _virtual,
    "external storage": lambda file: replace(file, "action", shape=(8, 14), dtype="f4", external="episode_1.hdf5"),
    "[8, 1000000000000]": lambda file: replace(file, QPOS, shape=(8, 10**12), dtype="f4", chunks=(1, 9)),
    "[1000000000000, 14]": lambda file: replace(file, QPOS, shape=(10**12, 14), dtype="f4", chunks=(1, 9)),
    "too large to read": lambda file: replace(file, HIGH, shape=(8, 10**5, 10**5, 3), dtype="u1", chunks=True),
    "over 2,000 groups": lambda file: [file.create_group(f"observations/{number}") for number in range(2001)],
    "over 16 deep": lambda file: file.__setitem__("observations/loop", file["observations"]),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_costs_its_own_episode_even_if_it_is_the_first(tmp_path, cause):
    with h5py.File(write_aloha_task(tmp_path) / "episode_0.hdf5", "a") as file:
        DAMAGE[cause](file)
    ((episode, message),) = faults(tmp_path).items()
    assert episode == "episode_0" and cause in message and "episode_0.hdf5" in message


@pytest.mark.parametrize("place", ["episode_0.hdf5", "alone/episode_0.hdf5"])
def test_a_truncated_file_costs_one_episode(tmp_path, place):
    write_aloha_task(tmp_path)
    (path := write_aloha(tmp_path / place)).write_bytes(path.read_bytes()[:9000])
    (message,) = faults(tmp_path).values()
    assert str(path) in message and "truncated" in message
    with pytest.raises(UsageError, match="truncated"):
        open_episodes(path)


@pytest.mark.timeout(60, method="thread")  # No signal gets through to a library that loops.
@pytest.mark.parametrize("heap", [0, 1])
def test_a_hole_among_texts_or_frames_of_varying_length_costs_one_episode(tmp_path, heap):
    raw = files.write_rdt_task(tmp_path / "Würfel 100%41", jpeg="vlen")
    stored = bytearray((path := raw / "episode_0.hdf5").read_bytes())
    at = [found.start() for found in re.finditer(b"GCOL", stored)][heap] + 16
    stored[at : at + 512] = bytes(512)
    path.write_bytes(stored)
    ((episode, message),) = faults(raw).items()
    assert episode == "episode_0" and str(path) in message and f"damaged at byte {at:,}" in message


def test_a_damaged_demo_leaves_the_rest_of_its_file(tmp_path):
    with h5py.File(path := write_robomimic(tmp_path / "lift.hdf5"), "a") as file:
        _linked(file, "data/demo_1")
        replace(file, "data/demo_2/rewards", data=[0.0])
        chunk = file["data/demo_10/obs/agentview_image"].id.get_chunk_info(0)
    with open(path, "r+b") as raw:
        raw.seek(chunk.byte_offset)
        raw.write(bytes(chunk.size))
    found = faults(path)
    assert list(found) == ["demo_1", "demo_2", "demo_10"]
    assert "agentview_image, row 0, cannot be read" in found["demo_10"]


def test_raw_frames_among_swapped_jpegs_are_not_given_their_colour_order(tmp_path):
    write_aloha_task(tmp_path, jpeg="padded")
    write_aloha(tmp_path / "episode_3.hdf5")
    with h5py.File(tmp_path / "episode_1.hdf5", "a") as file:
        file[HIGH][4] = 0
    with h5py.File(tmp_path / "resnet18_features0.hdf5", "w") as file:
        file["features"] = np.ones((8, 512))
    found = faults(tmp_path)
    assert list(found) == ["episode_1", "episode_3"]
    assert "frame 4: it was never filled" in found["episode_1"] and "colour order" in found["episode_3"]
    assert any("resnet18_features0.hdf5" in text for text in open_episodes(tmp_path).collection.warnings())


LAYOUTS = {
    "aloha": (partial(write_aloha, jpeg="padded"), "/", [QPOS], ["action"], "cam_high", {"fps": 50}),
    "mobile": (partial(write_aloha, mobile=True), "/", [QPOS], ["action", "base_action"], "cam_high", {"fps": 50}),
    "rdt": (lambda path: files.write_rdt_task(path.parent, 1), "/", [QPOS], ["action"], "cam_high", {"fps": 25}),
    "robomimic": (partial(write_robomimic, demos=(0, 2)), "data/demo_0", ARM, ["actions"], "agentview_image", {}),
    "libero": (
        partial(write_libero, demos=[0]),
        *("data/demo_0", ["obs/ee_states", "obs/gripper_states"], ["actions"], "agentview_rgb", {}),
    ),
    "other": (files.write_other, "/", ["arm/joints", "arm/grip"], ["command"], "front.rgb", files.OTHER_SETTINGS),
}


@pytest.mark.readers
@pytest.mark.parametrize("layout", LAYOUTS)
def test_lerobot_gets_h5pys_numbers_and_upright_frames_in_true_colours(tmp_path, layout):
    write, group, state, action, camera, settings = LAYOUTS[layout]
    write(path := tmp_path / "raw/episode_0.hdf5")
    build(configure(EpisodesDataset, path.parent, tmp_path / "out", **settings))
    rows = read_with_lerobot(tmp_path / "out").rows
    with h5py.File(path) as file:
        for key, names in (("observation.state", state), ("action", action)):
            assert np.array_equal(rows[key], np.column_stack([file[group][name] for name in names]).astype("f4"))
    seen = rows[f"observation.images.{camera}"]
    assert difference(seen, scene(len(rows["action"]), 0, seen.shape[1:3])) < 12
    assert layout != "robomimic" or read_with_lerobot(tmp_path / "out/val").episodes == 1


def test_memory_does_not_grow_with_the_frames(tmp_path):
    episode = open_episodes(write_aloha(tmp_path / "episode_0.hdf5", 200, cameras=["top"], size=(120, 160)))[0]
    tracemalloc.start()
    count = sum(1 for _ in episode.frames("top"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200 and peak < 20 * 120 * 160 * 3


def test_a_build_opens_only_changed_files_to_list_them(tmp_path, monkeypatch):
    raw, out, listed = write_aloha_task(tmp_path / "fold"), tmp_path / "out", []
    read_contents = contents.read_contents
    monkeypatch.setattr(contents, "read_contents", lambda *at: listed.append(at[0].name) or read_contents(*at))
    assert outcomes(build(configure(EpisodesDataset, raw, out, fps=50, instruction="Fold it")), "rows") == (3, 0, 0, 0)
    assert "Fold it" in str(pq.read_table(out / "meta/tasks.parquet").to_pylist())
    listed.clear()
    write_aloha(raw / "episode_1000.hdf5", seed=9)
    assert outcomes(build(configure(EpisodesDataset, raw, out, fps=50, instruction="Fold it")), "rows") == (1, 3, 0, 0)
    assert listed == ["episode_1000.hdf5"]


def test_changing_a_shared_file_encodes_only_the_changed_demo(tmp_path):
    path, out = write_robomimic(tmp_path / "lift.hdf5"), tmp_path / "out"
    assert outcomes(build(configure(EpisodesDataset, path, out)), "videos") == (4, 0, 0, 0)
    with h5py.File(path, "a") as file:
        file["data/demo_1/obs/agentview_image"][2] = 7
        del file["data/demo_10"]
    assert outcomes(build(configure(EpisodesDataset, path, out)), "videos")[:2] == (1, 2)
    totals = [json.loads((at / "meta/info.json").read_text())["total_episodes"] for at in (out, out / "val")]
    assert totals == [2, 1]
