"""A small LeRobot v2.1 dataset with DROID's columns, cameras and codec: a drawn arm that moves a block."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robo_assets.datasets.droid.sample_scene import BLOCKS, ArmMotion, draw, pick_and_place
from robo_assets.datasets.droid.settings import DROID_CAMERAS
from robo_assets.episodes.sources.lerobot.listing import V2_TABLES, V2_VIDEOS
from robo_assets.media.encoders.vae_source import STAND_IN
from robo_assets.media.images.pictures import Pixels
from robo_assets.media.video.writer import write_video

FPS = 15
_LENGTHS = {0: 36, 1: 31, 2: 28, 99: 33, 1000: 30, 1099: 26}
_FAILED, _SECOND_INSTRUCTION_ONLY = 2, 1000


def write_sample(folder: Path) -> dict[str, Any]:
    entries = []
    for order, (number, length) in enumerate(_LENGTHS.items()):
        colour = list(BLOCKS)[order % len(BLOCKS)]
        motion = pick_and_place(length, np.random.default_rng(number), succeeds=number != _FAILED)
        text = f"Put the {colour} block on the plate"
        texts = ("", text) if number == _SECOND_INSTRUCTION_ONLY else (text, "")
        table, *videos = episode_files(folder, number)
        pq.write_table(droid_rows(number, motion, texts, success=number != _FAILED), table)
        for camera, video in enumerate(videos):
            write_av1(video, (draw(motion, frame, camera, colour) for frame in range(length)))
        entries.append({"episode_index": number, "tasks": [texts[0]], "length": length})
    write_meta(folder, entries)
    return {"vae": STAND_IN}


def episode_files(folder: Path, number: int) -> list[Path]:
    """Where an episode's table and videos go. Their folders are made."""
    place = {"episode_chunk": number // 1000, "episode_index": number}
    names = [V2_TABLES.format(**place), *(V2_VIDEOS.format(video_key=key, **place) for key in DROID_CAMERAS)]
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return [folder / name for name in names]


def droid_rows(number: int, motion: ArmMotion, texts: Sequence[str] = ("", ""), success: bool = True) -> pa.Table:
    x, y, z = motion.hand.T
    pose = np.stack([x, y, z, 3.1 - 0.2 * z, 0.3 * (x - 0.5), np.arctan2(y, x)], axis=1)
    joints = np.stack([np.arctan2(y, x), x - z, 0.2 * y, 2 * x - 3, 0.1 * y, 2 + x - z, y], axis=1)
    rows = len(pose)
    following = np.minimum(np.arange(rows) + 1, rows - 1)
    arrays = {
        "observation.state.cartesian_position": pose,
        "observation.state.joint_position": joints,
        "observation.state.gripper_position": motion.grip,
        "action.cartesian_position": pose[following],
        "action.joint_position": joints[following],
        "action.gripper_position": motion.grip[following],
        "action.joint_velocity": (joints[following] - joints) * FPS,
    }
    constants = {
        "is_episode_successful": success,
        "language_instruction": texts[0],
        "language_instruction_2": texts[1],
        "building": f"building {number % 3}",
        "episode_index": number,
    }
    columns = {name: _float32_column(values) for name, values in arrays.items()}
    return pa.table(
        columns | {name: [value] * rows for name, value in constants.items()} | {"frame_index": range(rows)}
    )


def _float32_column(values: np.ndarray) -> pa.Array:
    flat = pa.array(values.astype(np.float32).ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def write_av1(path: Path, frames: Iterable[Pixels], preset: int = 12) -> None:
    """As LeRobot encodes by default: SVT-AV1 at CRF 30, with a keyframe every 2 frames."""
    os.environ.setdefault("SVT_LOG", "1")  # The only way to silence its banner.
    options = {"crf": "30", "g": "2", "preset": str(preset), "svtav1-params": "lp=1"}
    write_video(path, frames, Fraction(FPS), "libsvtav1", options)


def write_meta(folder: Path, entries: Iterable[Mapping[str, Any]]) -> None:
    features = {key: {"dtype": "video", "shape": [180, 320, 3]} for key in DROID_CAMERAS}
    info = {
        "codebase_version": "v2.1",
        "fps": FPS,
        "data_path": V2_TABLES,
        "video_path": V2_VIDEOS,
        "features": features,
    }
    (folder / "meta").mkdir(parents=True, exist_ok=True)
    (folder / "meta" / "info.json").write_text(json.dumps(info, indent=4), encoding="utf-8")
    lines = "".join(json.dumps(entry) + "\n" for entry in entries)
    (folder / "meta" / "episodes.jsonl").write_text(lines, encoding="utf-8")
