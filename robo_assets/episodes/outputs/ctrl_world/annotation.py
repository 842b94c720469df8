"""The JSON file that makes an episode visible to the trainer."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from robo_assets.engine.errors import BadInput, CheckFailed, RunFailed
from robo_assets.episodes.outputs.ctrl_world.layout import LATENTS, VIDEOS, media_path
from robo_assets.episodes.settings import EpisodeSettings

POSE, JOINTS, GRIPPER = (f"observation.state.{name}_position" for name in ("cartesian", "joint", "gripper"))
DROID_WIDTHS = {
    POSE: 6,
    JOINTS: 7,
    GRIPPER: 1,
    "action.cartesian_position": 6,
    "action.joint_position": 7,
    "action.gripper_position": 1,
    "action.joint_velocity": 7,
}
OWN_KEYS = (
    *("texts", "episode_id", "success", "video_length", "state_length", "raw_length"),
    *("videos", "latent_videos", "states", "joints"),
)
_STATES_KEY, _END_OF_VALUE = b'\n  "states": ', b"\n  ]"


@dataclass(frozen=True)
class AnnotatedRows:
    """Arrays are [rows, width], at the source's rate."""

    columns: Mapping[str, np.ndarray]
    states: np.ndarray
    success: bool


class _Video(msgspec.Struct):
    video_path: str


class _Latent(msgspec.Struct):
    latent_video_path: str


class Annotation(msgspec.Struct):
    """The keys of a published annotation that are read back."""

    texts: list[str]
    video_length: int
    raw_length: int
    videos: list[_Video]
    latent_videos: list[_Latent]
    states: list[list[float]]


def render(number: int, instruction: str, found: AnnotatedRows, cameras: int, settings: EpisodeSettings) -> bytes:
    step = settings.frame_step
    states = found.states[::step].tolist()
    content: dict[str, Any] = {
        # Escaped to ASCII, because the trainer opens the file in its locale's encoding.
        "texts": [msgspec.Raw(json.dumps(instruction))],
        "episode_id": number,
        "success": int(found.success),
        "video_length": len(states),
        "state_length": len(states),
        "raw_length": len(found.states),
        "videos": [{"video_path": media_path(VIDEOS, number, camera)} for camera in range(cameras)],
        "latent_videos": [
            {"latent_video_path": media_path(LATENTS, number, camera)} for camera in range(cameras) if settings.latents
        ],
        "states": states,
    }
    if JOINTS in found.columns and GRIPPER in found.columns:
        content["joints"] = np.hstack([found.columns[JOINTS], found.columns[GRIPPER]])[::step].tolist()
    for name, values in found.columns.items():
        content.setdefault(name, (values[:, 0] if values.shape[1] == 1 else values).tolist())
    return msgspec.json.format(msgspec.json.encode(content), indent=2)


def states_range(text: bytes) -> list[int]:
    """Where `states` lies in a rendered annotation, of which it is a sixteenth."""
    start = text.index(_STATES_KEY) + len(_STATES_KEY)
    return [start, text.index(_END_OF_VALUE, start) + len(_END_OF_VALUE)]


def read_states(path: Path, start: int, end: int) -> np.ndarray:
    try:
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            return np.array(msgspec.json.decode(file.read(end - start), type=list[list[float]]))
    except (FileNotFoundError, msgspec.DecodeError):
        raise RunFailed(f"{path} is missing or damaged; `robo-assets verify` and a build restore it") from None


def check_aligned(out: Path, path: Path, frame_step: int) -> Annotation:
    """`CheckFailed` unless its media are there, with a frame per state."""
    from robo_assets.media.video.reader import probe

    try:
        found = msgspec.json.decode(path.read_bytes(), type=Annotation)
        lengths = {"video_length": found.video_length, "raw_length": len(range(0, found.raw_length, frame_step))}
        lengths |= {video.video_path: probe(out / video.video_path).frames for video in found.videos}
        for latent in found.latent_videos:
            (out / latent.latent_video_path).stat()
    except (msgspec.DecodeError, BadInput, FileNotFoundError) as error:
        raise CheckFailed(f"{path}: {error}") from None
    for name, frames in lengths.items():
        if frames != len(found.states):
            raise CheckFailed(f"{path} has {len(found.states)} states, but {name} gives {frames} frames")
    return found
