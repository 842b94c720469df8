"""The sample's world: in each city, one circular road with junctions, and the things that stand and move on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robo_assets.datasets.navsim.scene import Floats, to_local

LANE_OFFSETS = (7.2, 3.6, 0.0, -3.6)
BLOCK_METRES, LANE_METRES = 48, 34
BLOCKS = range(-BLOCK_METRES, 6 * BLOCK_METRES, BLOCK_METRES)
LAP_METRES = 200
SIZES = {
    "vehicle": (4.7, 1.9, 1.7),
    "pedestrian": (0.7, 0.7, 1.8),
    "bicycle": (1.8, 0.6, 1.5),
    "traffic_cone": (0.35, 0.35, 0.7),
    "barrier": (2.5, 0.5, 1.0),
}


@dataclass(frozen=True)
class City:
    name: str
    version: str
    epsg: int
    east: float
    north: float
    heading: float
    curvature: float

    def poses(self, distance: Any, offset: Any = 0.0) -> Floats:
        """x, y and heading in UTM, `distance` metres along the road and `offset` metres to its left."""
        heading = self.heading + self.curvature * np.asarray(distance, float)
        x = self.east + (np.sin(heading) - np.sin(self.heading)) / self.curvature - offset * np.sin(heading)
        y = self.north - (np.cos(heading) - np.cos(self.heading)) / self.curvature + offset * np.cos(heading)
        return np.stack([x, y, heading], axis=-1)

    def line(self, start: float, stop: float, offset: float, step: float = 2.0) -> Floats:
        return self.poses(np.linspace(start, stop, max(2, int((stop - start) / step) + 1)), offset)[:, :2]

    def strip(self, start: float, stop: float, right: float, left: float) -> Floats:
        return np.concatenate([self.line(start, stop, right), self.line(start, stop, left)[::-1]])


CITIES = (
    City("us-nv-las-vegas-strip", "9.15.1915", 32611, 664430.0, 3997650.0, 2.35, 1 / 90),
    City("sg-one-north", "9.17.1964", 32648, 365200.0, 143400.0, 1.25, -1 / 85),
    City("us-ma-boston", "9.12.1817", 32619, 331200.0, 4690900.0, -0.6, 1 / 150),
    City("us-pa-pittsburgh-hazelwood", "9.17.1937", 32617, 588900.0, 4475100.0, -2.2, -1 / 70),
)


class Traffic:
    """Vehicles in the lanes beside the ego vehicle's and everything else on the kerbs, kept within sight of it."""

    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self.names = [str(name) for name in rng.choice(list(SIZES), count, p=(0.4, 0.3, 0.05, 0.15, 0.1))]
        driving = np.array([name == "vehicle" for name in self.names], bool)
        lanes = rng.choice((7.2, 3.6, -3.6), count)
        kerbs = rng.choice((-7.0, 11.0), count) + rng.uniform(-1, 1, count)
        self._offsets = np.where(driving, lanes, kerbs)
        self._starts = rng.permutation(count) * 120 / max(1, count)
        self._speeds = np.where(driving, 7 + self._offsets / 3, 0.0)
        self._sizes = np.array([SIZES[name] for name in self.names]).reshape(-1, 3) * rng.uniform(0.9, 1.1, (count, 3))

    def boxes(self, city: City, seconds: float, ego_distance: float) -> Floats:
        """As in `gt_boxes`: x, y, z, length, width, height and heading in the ego frame."""
        ahead = (self._starts + self._speeds * seconds - ego_distance) % 120 - 50
        ego, poses = city.poses(ego_distance), city.poses(ego_distance + ahead, self._offsets)
        return np.column_stack([to_local(poses, ego), self._sizes[:, 2] / 2, self._sizes, poses[:, 2] - ego[2]])

    def velocities(self) -> Floats:
        return np.pad(self._speeds[:, None], ((0, 0), (0, 2)))
