"""Joins a camera's frames to the robot's state by timestamp."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robo_assets.datasets.rh20t.loader_rules import MIN_STEPS, OPTIONAL_WIDTHS
from robo_assets.engine.errors import BadInput
from robo_assets.episodes.sources.rh20t.logs import MAX_POSE_VALUE, Logs, read_frame_times
from robo_assets.episodes.sources.rh20t.tree import DEGREES_OF_FREEDOM, SceneCamera

# Trainers cast to float32, where anything larger is infinite.
_MAX_VALUE = float(np.finfo(np.float32).max)
_W_LAST = [0, 1, 2, 4, 5, 6, 3]


@dataclass(frozen=True)
class Alignment:
    """Which frames become steps."""

    is_step: NDArray[np.bool_]
    """One for each frame of the video."""
    times: NDArray[np.int64]
    joints: NDArray[np.float64]
    frames_without_state: int
    states_without_frame: int


def align(raw: Path, camera: SceneCamera, logs: Logs, max_unmatched_share: float) -> Alignment:
    joint_file, timestamps_file = raw / camera.scene.log_file("joint"), raw / camera.timestamps_file
    track = logs.track(joint_file, str(camera.serial), DEGREES_OF_FREEDOM[camera.scene.configuration])
    if not len(track.times):
        raise BadInput(f"{joint_file} has no joints for camera {camera.serial}")
    frame_times = read_frame_times(timestamps_file)
    rows = track.rows_at(frame_times)
    is_step = np.zeros(len(frame_times), bool)
    is_step[np.unique(frame_times, return_index=True)[1]] = True  # Of frames that share a timestamp, the first.
    is_step &= rows >= 0
    steps = int(is_step.sum())
    lone_frames, lone_states = len(frame_times) - steps, len(track.times) - steps
    share = (lone_frames + lone_states) / (lone_frames + lone_states + steps)
    if share > max_unmatched_share:
        raise BadInput(
            f"{lone_frames} of {len(frame_times)} frames in {timestamps_file} have no joints, and {lone_states} of "
            f"{len(track.times)} joint rows have no frame: {share:.1%} of the episode; "
            f"wanted at most {max_unmatched_share:.1%} (max_unmatched_share)"
        )
    if steps < MIN_STEPS:
        raise BadInput(f"{timestamps_file} and the joints have {steps} in common; wanted at least {MIN_STEPS} steps")
    times, joints = frame_times[is_step], track.values[rows[is_step]]
    unusable = ~(np.abs(joints) < _MAX_VALUE).all(axis=1)
    if unusable.any():
        raise BadInput(
            f"{joint_file}: the joints of camera {camera.serial} are NaN, infinite or too few at {unusable.sum()} of "
            f"{steps} steps, first at {times[unusable][0]} ms; wanted {joints.shape[1]} finite numbers"
        )
    return Alignment(is_step, times, joints, lone_frames, lone_states)


@dataclass(frozen=True)
class CameraRecording:
    video: Path
    instruction: str
    alignment: Alignment
    vectors: dict[str, NDArray[np.float64]]
    """By feature, a row for each step. A row of NaN is a feature that the step goes without."""
    counts: dict[str, int]
    logged_cameras: list[str]
    """Every camera of the scene that has joints, whether or not it has a folder."""


def read_episode(
    raw: Path, camera: SceneCamera, logs: Logs, alignment: Alignment, quaternion_order: str
) -> CameraRecording:
    vectors = {"joint": alignment.joints}
    counts = {
        "frames": len(alignment.times),
        "frames_without_state": alignment.frames_without_state,
        "states_without_frame": alignment.states_without_frame,
    }
    for name, width in OPTIONAL_WIDTHS.items():
        values = np.full((len(alignment.times), width), np.nan)
        logged = np.zeros(len(alignment.times), bool)
        with suppress(FileNotFoundError):
            track = logs.track(raw / camera.scene.log_file(name), str(camera.serial), width)
            rows = track.rows_at(alignment.times)
            logged = rows >= 0
            values[logged] = track.values[rows[logged]]
        is_pose = name != "gripper"
        usable = (np.abs(values) < (MAX_POSE_VALUE if is_pose else _MAX_VALUE)).all(axis=1)
        values[~usable] = np.nan
        vectors[name] = values[:, _W_LAST] if is_pose and quaternion_order == "xyzw" else values
        counts[f"missing_{name}"] = int((~logged).sum())
        counts[f"implausible_{name}"] = int((logged & ~usable).sum())
    counts = {name: count for name, count in counts.items() if count}
    serials = logs.serials(raw / camera.scene.log_file("joint"), alignment.joints.shape[1])
    return CameraRecording(raw / camera.video_file, camera.instruction or "", alignment, vectors, counts, serials)
