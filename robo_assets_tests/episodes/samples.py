"""A dataset in each source's format, with what it holds as that format's own library reads it."""

import io
import json
import shutil
from itertools import pairwise
from typing import Any, NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from PIL import Image

from robo_assets.datasets.episodes.sample import push, write_replay_buffer
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.rh20t.scenes import A, RawTree, clock
from robo_assets_tests.episodes import hdf5_files, rlds_files
from robo_assets_tests.episodes.recordings import decoded
from robo_assets_tests.episodes.test_rh20t import logged
from robo_assets_tests.judges.tfds import read_with_tfds
from robo_assets_tests.support import SHARED

TOLD = "Do as shown."
"""The setting `instruction`, for episodes that have none."""
_JOINED = {
    "state_columns": [trees.POSE, trees.GRIPPER],
    "action_columns": ["action.cartesian_position"],
    "size": (30, 48),
}


class Truth(NamedTuple):
    state: Any
    action: Any
    instruction: str
    frames: Any
    """Of the sample's `camera`, upright and in RGB."""


class Sample(NamedTuple):
    raw: Any
    camera: str
    episodes: list[Truth]
    settings: dict = {}


def assert_same_frames(found, wanted):
    """To within compression, and each closer to its own row's than to a neighbour's."""

    def error(frames, others):
        return np.abs(frames.astype(np.int16) - others).mean()

    assert error(found, wanted) < 9
    if error(wanted[1:], wanted[:-1]) > 0.5:
        assert error(found, wanted) < min(error(found[1:], wanted[:-1]), error(found[:-1], wanted[1:]))


def pixels_of(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def from_lerobot(raw, camera, numbers=None, **settings):
    info, rows = json.loads((raw / "meta/info.json").read_bytes()), sorted(raw.glob("data/*/*.parquet"))
    rows = pa.concat_tables(map(pq.read_table, rows), promote_options="permissive").to_pandas()
    rows = rows[rows.episode_index.isin(numbers or rows.episode_index)]
    if info["features"][camera]["dtype"] == "image":
        frames = np.stack([pixels_of(cell["bytes"]) for cell in rows[camera]])
    else:
        frames = np.concatenate([decoded(path) for path in sorted(raw.rglob("*.mp4")) if camera in path.parts])
    if (lines := raw / "meta/episodes.jsonl").exists():
        entries = map(json.loads, lines.read_bytes().splitlines())
    else:
        entries = pq.read_table(raw / "meta/episodes").to_pylist()
    joined = settings.get("state_columns", ["observation.state"]), settings.get("action_columns", ["action"])
    tasks = {entry["episode_index"]: entry["tasks"][0] for entry in entries}
    episodes = [
        Truth(
            *(np.column_stack([np.stack(rows[key].iloc[places]) for key in keys]) for keys in joined),
            tasks[number] or TOLD,
            frames[places],
        )
        for number, places in rows.groupby("episode_index").indices.items()
    ]
    return Sample(raw, camera, episodes, settings)


def from_tfds(folder, camera, left_out=(), **settings):
    episodes = [
        Truth(
            episode["steps/observation/state"],
            episode["steps/action"],
            episode["steps/language_instruction"][0].decode() or TOLD,
            episode[f"steps/observation/{camera}"],
        )
        for name, split in read_with_tfds(folder.parents[1], folder.parent.name)["splits"].items()
        if name not in left_out
        for episode in split
    ]
    return Sample(folder, camera, episodes, settings)


def from_zarr(root, camera, raw=None):
    group = zarr.open_group(root, mode="r")
    state, action, frames = (group[f"data/{name}"] for name in ("state", "action", camera))
    cuts = (slice(*ends) for ends in pairwise([0, *group["meta/episode_ends"][:]]))
    episodes = [Truth(state[cut], action[cut], TOLD, frames[cut].astype(np.uint8)) for cut in cuts]
    return Sample(raw or root, camera, episodes, {"fps": 10})


def from_hdf5(raw, state, action, camera, instruction=TOLD, size=(48, 64), **settings):
    """Each writer draws `scene` from the episode's number."""
    episodes = []
    for path in [raw] if raw.is_file() else sorted(raw.glob("*.hdf5")):
        with h5py.File(path) as file:
            for name, group in file["data"].items() if "data" in file else [(path.stem, file)]:
                numbers = [np.column_stack([group[key] for key in keys]) for keys in (state, action)]
                frames = hdf5_files.scene(len(numbers[0]), int(name.rpartition("_")[2]), size)
                episodes.append(Truth(*numbers, instruction, frames))
    return Sample(raw if raw.is_dir() else raw.parent, camera, episodes, settings)


def lerobot_v21(raw):
    return from_lerobot(trees.write_v2(raw, {0: 9, 3: 12}), "observation.images.wrist_left", **_JOINED)


def lerobot_v30(raw):
    return from_lerobot(trees.write_v3(raw, [9, 7, 12], (2, 99, 1, 2)), "observation.images.wrist_left", **_JOINED)


def rlds(raw):
    splits = {"train": map(rlds_files.plain_episode, range(5)), "val": [rlds_files.plain_episode(9)]}
    return from_tfds(rlds_files.write_rlds(raw, splits), "image", fps=5)


def aloha(raw):
    return from_hdf5(
        hdf5_files.write_aloha_task(raw, jpeg="padded"), ["observations/qpos"], ["action"], "cam_high", fps=50
    )


def mobile_aloha(raw):
    hdf5_files.write_aloha_task(raw, mobile=True)
    return from_hdf5(raw, ["observations/qpos"], ["action", "base_action"], "cam_high", fps=50)


def rdt(raw):
    hdf5_files.write_rdt_task(raw)
    return from_hdf5(raw, ["observations/qpos"], ["action"], "cam_high", "Pour water into the mug.", fps=25)


def robomimic(raw):
    state = [f"obs/robot0_{name}" for name in ("eef_pos", "eef_quat", "gripper_qpos")]
    return from_hdf5(
        hdf5_files.write_robomimic(raw / "lift.hdf5"), state, ["actions"], "agentview_image", size=(84, 84)
    )


def libero(raw):
    file, state = hdf5_files.write_libero(raw / "drawer_demo.hdf5"), ["obs/ee_states", "obs/gripper_states"]
    return from_hdf5(file, state, ["actions"], "agentview_rgb", "open the top drawer", (64, 64))


def other_hdf5(raw):
    for number in range(2):
        hdf5_files.write_other(raw / f"take_{number}.hdf5", seed=number)
    settings = hdf5_files.OTHER_SETTINGS
    return from_hdf5(raw, settings["state_columns"], ["command"], "front/rgb", "Stack the cups", **settings)


def zipped_zarr(raw):
    write_replay_buffer(raw / "a.zarr", [push(0), push(1)])
    return from_zarr(raw / "a.zarr", "top", shutil.make_archive(raw / "a.zarr", "zip", raw / "a.zarr"))


def rh20t(raw):
    scene = (tree := RawTree(raw)).scene(3, "task_0002", 6, {A: clock(10)})
    frames = decoded(scene / f"cam_{A}/color.mp4")
    return Sample(tree.raw, f"cam_{A}", [Truth(*logged(scene, A, clock(10))[:2], "拿起 the <b>café</b> cup", frames)])


MADE = (lerobot_v21, lerobot_v30, rlds, aloha, mobile_aloha, rdt, robomimic, libero, other_hdf5, zipped_zarr, rh20t)
_DATA = SHARED / "data"
REAL = {
    # This sample's val split holds copies of its train episodes, which are filtered as leaks.
    "rlds_bridge": lambda: from_tfds(next(_DATA.glob("rlds_bridge/*/1.0.0")), "image_0", left_out=["val"], fps=5),
    "zarr_pusht": lambda: from_zarr(next(_DATA.glob("zarr_pusht/*.zarr")), "img"),
    "lerobot_g1": lambda: from_lerobot(_DATA / "lerobot_g1", "observation.images.cam_high", [1, 2]),
    "lerobot_images": lambda: from_lerobot(_DATA / "lerobot_images", "observation.images.wrist"),
    "lerobot_v20": lambda: from_lerobot(_DATA / "lerobot_v20", "observation.images.ego_view"),
    "droid_v21": lambda: from_lerobot(_DATA / "droid/raw_v21", "observation.images.wrist_left"),
    "droid_v30": lambda: from_lerobot(_DATA / "droid/raw_v30", "observation.images.wrist_left"),
}
