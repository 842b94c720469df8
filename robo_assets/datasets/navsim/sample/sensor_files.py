"""Draws what the cameras and the lidar would see of the sample's world."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from robo_assets.datasets.navsim.sample.world import BLOCK_METRES, LANE_METRES, LANE_OFFSETS, City
from robo_assets.datasets.navsim.scene import Floats, to_local

CAMERA_DEGREES = {"F0": 0, "L0": 50, "L1": 111, "L2": 141, "R0": -50, "R1": -111, "R2": -141, "B0": 180}
INTRINSICS = np.array([[1545.0, 0, 960], [0, 1545, 560], [0, 0, 1]])
CAMERA_POSITION = np.array([1.0, 0, 1.9])

_COLOURS = {
    "pedestrian": (170, 70, 150),
    "bicycle": (40, 150, 110),
    "traffic_cone": (245, 130, 30),
    "barrier": (235, 200, 60),
}
_PAINTS = ((200, 50, 45), (50, 100, 190), (235, 235, 238), (45, 48, 56), (30, 140, 150))
_WALLS = ((205, 180, 150), (170, 120, 100), (160, 172, 185), (220, 210, 190))
_FOOTPRINT = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) / 2
_RECORD = np.dtype([(name, "<f4") for name in "xyz"] + [(name, "u1") for name in ("intensity", "lidar_info", "ring")])

Colour = tuple[float, ...]
Face = tuple[Floats, Colour]


def camera_rotation(degrees: float) -> Floats:
    """From the camera's axes (right, down, forward) to the vehicle's (forward, left, up)."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[sin, 0, cos], [-cos, 0, sin], [0, -1, 0]])


class Street:
    """The surfaces around the ego vehicle at one moment, in its own frame."""

    def __init__(self, city: City, distance: float, boxes: Floats, names: Sequence[str]) -> None:
        self._city, self._ego = city, city.poses(distance)
        first = int(distance // BLOCK_METRES - 1) * BLOCK_METRES
        blocks = range(first, first + 4 * BLOCK_METRES, BLOCK_METRES)
        colours = [_COLOURS.get(name, _PAINTS[number % len(_PAINTS)]) for number, name in enumerate(names)]
        solids = [*zip(boxes, colours, strict=True), *(house for start in blocks for house in self._houses(start))]
        solids.sort(key=lambda solid: -np.hypot(*solid[0][:2]))
        self._ground = [face for start in blocks for face in self._paving(start)]
        self._solids = [face for box, colour in solids for face in _faces(box, colour)]

    def photograph(self, degrees: float) -> NDArray[np.uint8]:
        rows = np.array(
            [
                np.interp(range(1080), (0, 559, 560), shades)
                for shades in ((95, 215, 125), (150, 228, 155), (225, 240, 105))
            ]
        )
        image = cv2.repeat(rows.T[:, None].astype(np.uint8), 1, 1920)
        rotation = camera_rotation(degrees)
        for corners, colour in self._ground + self._solids:
            seen = _in_front((corners - CAMERA_POSITION) @ rotation) @ INTRINSICS.T
            if len(seen):
                cv2.fillPoly(image, [(seen[:, :2] / seen[:, 2:]).astype(np.int32)], colour)
        return np.asarray(image)

    def scan(self, count: int, rng: np.random.Generator) -> Floats:
        """Half of the points lie on the ground, and half on the sides and tops of things."""
        faces = np.array([corners for corners, _ in self._solids])
        nearness = 1 / (5 + np.hypot(*faces[:, 0, :2].T))
        hit = faces[rng.choice(len(faces), count // 2, p=nearness / nearness.sum())]
        along, up = rng.random((2, len(hit), 1))
        solid = hit[:, 0] + along * (hit[:, 1] - hit[:, 0]) + up * (hit[:, 3] - hit[:, 0])
        ground = rng.normal(0, (15, 15, 0.05), (count - len(hit), 3))
        return rng.permutation(np.concatenate([solid + rng.normal(0, 0.04, solid.shape), ground]))

    def _paving(self, start: int) -> Iterator[Face]:
        asphalt, junction = (88, 90, 96), start + LANE_METRES
        strips = [(start, junction, -8.5, 12.5, (190, 186, 176)), (start, junction, -5.4, 9.0, asphalt)]
        strips.append((junction, start + BLOCK_METRES, -11.0, 14.0, asphalt))
        for offset in LANE_OFFSETS[1:]:
            strips += [
                (along, along + 3, offset + 1.72, offset + 1.88, (240, 240, 235)) for along in range(start, junction, 7)
            ]
        for begin, end, right, left, colour in strips:
            outline = to_local(self._city.strip(begin, end, right, left), self._ego)
            yield np.pad(outline, ((0, 0), (0, 1))), colour

    def _houses(self, start: int) -> Iterator[tuple[Floats, Colour]]:
        for along in range(start + 5, start + LANE_METRES, 12):
            for offset in (-18, 22):
                pose, height = self._city.poses([along], offset), 4 + (along + offset) * 7 % 9
                box = [*to_local(pose, self._ego)[0], height / 2, 9, 8, height, pose[0, 2] - self._ego[2]]
                yield np.array(box), _WALLS[(along // 12 + offset // 4) % len(_WALLS)]


def _faces(box: Floats, colour: Colour) -> Iterator[Face]:
    """Those that the vehicle can see."""
    cos, sin = np.cos(box[6]), np.sin(box[6])
    floor = box[:2] + _FOOTPRINT * box[3:5] @ [[cos, sin], [-sin, cos]]
    for side, (one, other) in enumerate(zip(floor, np.roll(floor, -1, axis=0), strict=True)):
        middle = (one + other) / 2
        if (middle - box[:2]) @ (CAMERA_POSITION[:2] - middle) > 0:
            corners = np.array([[*one, 0], [*other, 0], [*other, box[5]], [*one, box[5]]])
            yield corners, tuple(value * (0.88, 0.7)[side % 2] for value in colour)
    if box[5] < CAMERA_POSITION[2]:
        yield np.column_stack([floor, [box[5]] * 4]), colour


def _in_front(corners: Floats, near: float = 1.0) -> Floats:
    """The part of a polygon that lies at least `near` metres before the camera."""
    ahead = corners[:, 2] >= near
    if ahead.all() or not ahead.any():
        return corners[ahead]
    visible = []
    for one, other in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        if one[2] >= near:
            visible.append(one)
        if (one[2] >= near) != (other[2] >= near):
            visible.append(one + (other - one) * (near - one[2]) / (other[2] - one[2]))
    return np.array(visible)


def write_pcd(path: Path, points: Floats) -> None:
    records = np.zeros(len(points), _RECORD)
    records["x"], records["y"], records["z"] = points.T
    records["intensity"], records["lidar_info"], records["ring"] = np.arange(len(points)) % [[256], [5], [40]]
    header = (
        f"# .PCD v0.7\nVERSION 0.7\nFIELDS {' '.join(_RECORD.names or ())}\nSIZE 4 4 4 1 1 1\nTYPE F F F U U U\n"
        f"COUNT 1 1 1 1 1 1\nWIDTH {len(points)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\n"
        f"POINTS {len(points)}\nDATA binary\n"
    )
    path.write_bytes(header.encode() + records.tobytes())
