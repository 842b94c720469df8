"""Two recorders that write a replay buffer: Diffusion Policy's for real robots, with `videos/` beside it, and UMI."""

import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import list_folder
from robo_assets.episodes.cameras import Picked
from robo_assets.episodes.record import Camera, Meaning
from robo_assets.episodes.rotations import FORMS
from robo_assets.episodes.sources.meanings import XYZ, all_of
from robo_assets.episodes.sources.videos import whole_video

REAL_ROBOT = "replay_buffer.zarr"
_MOST_REPEATS = 10
_ALLOWANCE = 1e-5
_UMI_PARTS = {"eef_pos": XYZ, "eef_rot_axis_angle": FORMS["rotvec"], "gripper_width": ("gripper_width",)}


def videos_of(folder: Path, episode: int) -> dict[str, Path]:
    """Under the names that its trainer gives them."""
    files = (Path(entry) for entry in list_folder(folder / "videos" / str(episode)))
    videos = [file for file in files if re.fullmatch(r"[0-9]+\.mp4", file.name)]
    return {f"camera_{file.stem}": file for file in sorted(videos, key=lambda file: int(file.stem))}


def rate_of(timestamps: np.ndarray) -> float | None:
    """Rows lie on an exact grid. Seconds since 1970 are only good to a microsecond, so the rate is rounded."""
    step = float(np.diff(timestamps.ravel()[:2])[0]) if timestamps.size > 1 else 0
    return round(1 / step, 3) if 1e-4 <= step <= 100 else None


def frames_at_rows(path: Path, rows: int, fps: float) -> tuple[Camera, int]:
    """As in its trainer, a row gets the first frame at or after its time. Then how many rows repeat the last frame."""
    video, rate = whole_video(path)
    picks = np.ceil((np.arange(rows) - _ALLOWANCE) * rate / fps).astype(int)
    repeats = int((picks >= len(video)).sum())
    if repeats > _MOST_REPEATS or not rate or not len(video):
        raise BadInput(f"{path} has {len(video):,} frames at {rate:g} a second, too few for {rows:,} rows at {fps:g}")
    return Picked(video, picks.clip(0, len(video) - 1).tolist()), repeats


def umi_poses(columns: Collection[str]) -> dict[str, Meaning]:
    """Each gripper's position, rotation and width. With no `action` stored, its trainer takes these for that too."""
    poses = {}
    for robot in (name.removesuffix("eef_pos") for name in columns if re.fullmatch(r"robot\d_eef_pos", name)):
        if all(robot + part in columns for part in _UMI_PARTS):
            for part, names in _UMI_PARTS.items():
                poses[robot + part] = all_of("absolute", [robot + name for name in names])
    return poses
