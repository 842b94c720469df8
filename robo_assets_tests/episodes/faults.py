"""Recordings of a smooth reach, and the faults that real ones have."""

from fractions import Fraction

import numpy as np

from robo_assets.media.video.writer import write_video
from robo_assets_tests.episodes.recordings import CAMERAS, FPS, H264, SIZE, record


def reach(seed, rows=45, rest=(0, 0)):
    """Three joints that never all stand still, between so many rows of rest."""
    random, time = np.random.default_rng(seed), np.arange(rows)[:, None] / FPS
    joints = random.uniform(0.5, 1, 3) * np.sin(2 * time + np.arange(3) + random.uniform(0, 6))
    return np.pad(joints, (rest, (0, 0)), "edge")


def film(rows):
    """A bar whose place tells the row."""
    frames = np.full((rows, *SIZE, 3), 90, np.uint8)
    for row, frame in enumerate(frames):
        frame[:, row : row + 6] = 250
    return frames


def rows_shown(frames):
    return (frames[:, SIZE[0] // 2].mean(axis=-1) > 170).argmax(axis=1).tolist()


def record_reach(raw, number, joints=None, wrist=None, task="reach"):
    joints = reach(number) if joints is None else joints
    rows = len(joints)
    columns = {"grip": np.zeros(rows), "pose": np.zeros((rows, 2, 3)), "contact": np.zeros(rows, bool)}
    texts = {"phase": np.array(["on"] * rows), "task": np.array([task] * rows)}
    record(raw, number, joints=joints, command=np.column_stack([joints, np.zeros(rows)]), **columns, **texts)
    for name, frames in zip(CAMERAS, (film(rows), film(rows) if wrist is None else wrist), strict=True):
        write_video(raw / f"{number}/{name}.mp4", frames, Fraction(FPS), *H264)
