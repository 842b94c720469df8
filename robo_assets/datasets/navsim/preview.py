"""A token's camera, lidar, map and trajectory in one picture, drawn from its cache files. Forward is up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from robo_assets.datasets.navsim.builders.config import TransfuserConfig
from robo_assets.engine.step import Picture
from robo_assets.media.images.pictures import WIDTH, Pixels, still, tile

_HEIGHT = 256
_GAP = 4
_PATH = (220, 40, 40)
# Nothing, road, walkway, centre line, static object, vehicle, pedestrian.
_PALETTE = np.array(
    [
        (244, 244, 240),
        (190, 194, 200),
        (226, 210, 170),
        (120, 126, 136),
        (240, 140, 30),
        (60, 110, 200),
        (150, 60, 170),
    ],
    np.uint8,
)


def draw_token(token: str, values: Mapping[str, Any], config: TransfuserConfig) -> Picture | None:
    """None unless some tensor has a name and a form that TransFuser's builders use."""
    camera, lidar = _tensor(values, "camera_feature", 3), _tensor(values, "lidar_feature", 3)
    labels, trajectory = _tensor(values, "bev_semantic_map", 2), _tensor(values, "trajectory", 2)
    panels = {}
    if camera is not None and len(camera) == 3:
        panels["cameras"] = _bytes(camera.transpose(1, 2, 0))
    if lidar is not None:
        panels["lidar"] = _bytes(np.dstack([np.sqrt(lidar[-1, ::-1, ::-1].clip(0, 1))] * 3))
    if labels is not None or trajectory is not None:
        panels["trajectory" if labels is None else "map with trajectory"] = _from_above(labels, trajectory, config)
    if not panels:
        return None
    images, first = list(panels.values()), int("cameras" in panels)
    rows = [_row(each) for each in (images[:first], images[first:]) if each]
    gap = np.full((_GAP, WIDTH, 3), 255, np.uint8)
    return still(np.vstack([part for row in rows for part in (gap, row)][1:]), f"{token}: {', '.join(panels)}")


def _row(images: list[Pixels]) -> Pixels:
    row = Image.fromarray(tile(images, len(images), _HEIGHT))
    height = min(_HEIGHT, max(1, WIDTH * row.height // row.width))
    return np.asarray(ImageOps.pad(row, (WIDTH, height), color="white"))


def _from_above(labels: Any, trajectory: Any, config: TransfuserConfig) -> Pixels:
    if labels is None:
        labels = np.zeros((config.bev_pixel_height, config.bev_pixel_width))
    rows, columns = labels.shape
    zoom = _HEIGHT / rows
    colours = _PALETTE[labels[::-1, ::-1].clip(0, len(_PALETTE) - 1).astype(int)]
    image = Image.fromarray(colours).resize((max(1, round(columns * zoom)), _HEIGHT), Image.Resampling.NEAREST)
    if trajectory is not None and trajectory.shape[1] >= 2:
        scale, pen = zoom / config.bev_pixel_size, ImageDraw.Draw(image)
        points = [
            (image.width / 2 - y * scale, _HEIGHT - x * scale) for x, y in [(0, 0), *trajectory[:, :2].clip(-500, 500)]
        ]
        pen.line(points, _PATH, 2)
        for point in points:
            pen.circle(point, 4, _PATH)
    return np.asarray(image)


def _tensor(values: Mapping[str, Any], key: str, dimensions: int) -> Any:
    value: Any = values.get(key)
    usable = isinstance(value, np.ndarray) and value.ndim == dimensions and value.size and value.dtype.kind in "iuf"
    return np.nan_to_num(value) if usable else None


def _bytes(image: Any) -> Pixels:
    pixels: Pixels = image if image.dtype == np.uint8 else (image.clip(0, 1) * 255).round().astype(np.uint8)
    return pixels
