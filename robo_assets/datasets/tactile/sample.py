"""Small shards in FoTa's layout: shapes pressed into a gel that is lit in red, green and blue from three sides."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from robo_assets.media.images.pictures import Pixels

OBJECTS = ("ball", "ring", "screw", "key", "coin", "comb")
_POSES, _FRAMES = 4, 3
_LIGHTS = np.array([[0.0, 0.87, -0.87], [-1.0, 0.5, 0.5]], np.float32)
_MEASURES = "x_mm y_mm z_mm quat_x quat_y quat_z quat_w f_x f_y f_z grid_z_max grid_z_mean"
_SCHEMA = pa.schema(
    [
        ("image", pa.binary()),
        *((name, pa.string()) for name in ("image_format", "source", "capture", "split", "obj_name", "side")),
        *((name, pa.int32()) for name in ("height", "width", "init_pose")),
        ("markered", pa.bool_()),
        *((name, pa.float32()) for name in _MEASURES.split()),
    ]
)


def write_sample(folder: Path) -> dict[str, Any]:
    rows = [
        frame_row(press(name, pose, side, (frame + 1) / _FRAMES, 160, 120), name, pose, side)
        for pose in range(_POSES)
        for side in ("left", "right")
        for name in OBJECTS
        for frame in range(_FRAMES)
    ]
    # The cut falls inside a group, as it does in the real data.
    write_frames(folder / "train-00000-of-00002.parquet", rows[:88])
    write_frames(folder / "train-00001-of-00002.parquet", rows[88:])
    return {"val_share": 0.2, "test_share": 0.2}


def write_frames(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """As the publisher does: one row group, whatever the size."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(list(rows), _SCHEMA), path)


def frame_row(pixels: Pixels, name: str, pose: int, side: str) -> dict[str, Any]:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=92)
    return {
        "image": file.getvalue(),
        "image_format": "jpeg",
        "source": "fota_unlabeled",
        "markered": False,
        "capture": f"{name}_Mini_Mini_init_pose_{pose}_unlabeled_{side}",
        "split": "train",
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "obj_name": name,
        "init_pose": pose,
        "side": side,
    }


def press(name: str, pose: int, side: str, force: float, width: int, height: int) -> Pixels:
    random = np.random.default_rng([OBJECTS.index(name), pose])
    x, y = np.meshgrid(*((np.arange(length) - length / 2) / height for length in (width, height)))
    angle, dx, dy = random.uniform(0, np.pi), *random.uniform(-0.15, 0.15, 2)
    across, down = (x if side == "left" else -x) - dx, y - dy
    u, v = across * np.cos(angle) + down * np.sin(angle), down * np.cos(angle) - across * np.sin(angle)
    radius = np.hypot(u, v)
    gaps = {
        "ball": 9 * radius**2,
        "ring": 90 * (radius - 0.24) ** 2,
        "screw": 30 * v**2 + 0.2 * (1 + np.sin(55 * u + 12 * v)),
        "key": (np.abs(v) / (0.1 + 0.03 * np.sin(30 * u) * (v > 0))) ** 4 + (u / 0.45) ** 8,
        "coin": (radius / 0.3) ** 10 + 0.08 * (1 + np.cos(60 * radius)),
        "comb": 0.5 * (1 + np.cos(40 * u)) + (v / 0.3) ** 6,
    }
    depth = np.logaddexp(0, 8 * (0.3 + 0.7 * force - gaps[name])) / 8
    slopes = np.stack(np.gradient(depth)[::-1], axis=-1) * height / 14
    glow = np.stack([x, y], axis=-1) @ _LIGHTS
    pixels = np.array([105, 130, 140]) + 45 * glow + 85 * np.tanh(slopes @ _LIGHTS)
    return np.asarray(pixels.clip(0, 255), np.uint8)
