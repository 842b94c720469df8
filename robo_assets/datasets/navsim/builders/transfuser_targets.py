"""TransFuser's nearest vehicles and its bird's-eye semantic map."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_assets.datasets.navsim.builders.config import TransfuserConfig
from robo_assets.datasets.navsim.maps import CityMap
from robo_assets.datasets.navsim.scene import Annotations, Floats, Frame, to_local
from robo_assets.engine.errors import BadInput

ROAD, WALKWAY, CENTRE_LINE, STATIC_OBJECT, VEHICLE, PEDESTRIAN = range(1, 7)
BOX_LABELS = {
    "czone_sign": STATIC_OBJECT,
    "barrier": STATIC_OBJECT,
    "traffic_cone": STATIC_OBJECT,
    "generic_object": STATIC_OBJECT,
    "vehicle": VEHICLE,
    "pedestrian": PEDESTRIAN,
    "bicycle": 0,
    "ego": 0,
}
MAX_BOX_METRES = 10_000

_X, _Y, _LENGTH, _WIDTH, _HEADING = 0, 1, 3, 4, 6
_ALONG, _ACROSS = np.array([[1, -1, -1, 1, 1], [1, 1, -1, -1, 1]]) / 2
_LINE_THICKNESS = 2


def nearest_vehicles(annotations: Annotations, config: TransfuserConfig) -> tuple[NDArray[Any], NDArray[Any]]:
    """Rows of x, y, heading, length and width, nearest first and padded with zeros; and which rows are real."""
    boxes = annotations.boxes[[name == "vehicle" for name in annotations.names.tolist()]]
    x, y = boxes[:, _X], boxes[:, _Y]
    inside = (
        (x >= config.lidar_min_x) & (x <= config.lidar_max_x) & (y >= config.lidar_min_y) & (y <= config.lidar_max_y)
    )
    rows = boxes[inside][:, [_X, _Y, _HEADING, _LENGTH, _WIDTH]].astype(np.float32)
    rows = rows[np.argsort(np.linalg.norm(rows[:, :2], axis=1), kind="stable")[: config.num_bounding_boxes]]
    states = np.zeros((config.num_bounding_boxes, 5), np.float32)
    states[: len(rows)] = rows
    return states, np.arange(config.num_bounding_boxes) < len(rows)


def semantic_map(frame: Frame, map_api: CityMap, config: TransfuserConfig) -> NDArray[np.float32]:
    """Labels by pixel, forward along the first axis and leftward along the second. Higher labels cover lower ones."""
    import shapely

    pose = frame.ego_status.ego_pose
    radius = max(map(abs, config.lidar_limits.values()))
    layers = ("LANE", "INTERSECTION", "WALKWAYS", "LANE_CONNECTOR")
    near = map_api.get_proximal_map_objects(SimpleNamespace(x=pose[0], y=pose[1]), radius, layers)
    shapes = {
        ROAD: [area.polygon for area in near["LANE"] + near["INTERSECTION"]],
        WALKWAY: [area.polygon for area in near["WALKWAYS"]],
        CENTRE_LINE: [lane.baseline_path.linestring for lane in near["LANE"] + near["LANE_CONNECTOR"]],
    }
    canvas = _Canvas(config)
    for label, geometries in shapes.items():
        parts = shapely.get_parts(np.array(geometries, object))
        outlines = parts if label == CENTRE_LINE else shapely.get_exterior_ring(parts)
        canvas.draw(label, to_local(shapely.get_coordinates(outlines), pose), shapely.get_num_coordinates(outlines))
    labels, corners = _box_labels(frame.annotations), _corners(frame.annotations.boxes)
    for label in (STATIC_OBJECT, VEHICLE, PEDESTRIAN):
        chosen = corners[labels == label]
        canvas.draw(label, chosen.reshape(-1, 2), np.full(len(chosen), len(_ALONG)))
    return canvas.pixels.T.astype(np.float32, order="C")


class _Canvas:
    def __init__(self, config: TransfuserConfig) -> None:
        self._config = config
        self.pixels = np.zeros((config.bev_pixel_width, config.bev_pixel_height), np.uint8)

    def draw(self, label: int, points: Floats, sizes: NDArray[Any]) -> None:
        """`points` holds one shape after another, in metres from the ego vehicle; `sizes`, how many each has."""
        import cv2

        if not len(points):
            return
        exact = points / self._config.bev_pixel_size + (0, self._config.bev_pixel_width / 2)
        pixels = exact.astype(np.int32)
        ends = np.cumsum(sizes[sizes > 0])
        starts = ends - sizes[sizes > 0]
        # Half of what is near lies behind the vehicle, out of view.
        seen = np.maximum.reduceat(pixels, starts) >= -_LINE_THICKNESS
        seen &= np.minimum.reduceat(pixels, starts) <= np.add(self.pixels.shape[::-1], _LINE_THICKNESS)
        for start, end in np.column_stack([starts, ends])[seen.all(axis=1)].tolist():
            if label == CENTRE_LINE:
                cv2.polylines(self.pixels, [pixels[start:end]], False, (label,), _LINE_THICKNESS)
            else:  # One shape a call: drawn together, they would cancel out where they overlap.
                cv2.fillPoly(self.pixels, [pixels[start:end]], (label,))


def _box_labels(annotations: Annotations) -> NDArray[Any]:
    try:
        return np.array([BOX_LABELS[name] for name in annotations.names.tolist()], int)
    except KeyError as error:
        raise BadInput(f"gt_names has the class {error}; wanted one of {', '.join(BOX_LABELS)}") from None


def _corners(boxes: Floats) -> Floats:
    """(N, 5, 2): each box's closed outline."""
    used = boxes[:, [_X, _Y, _LENGTH, _WIDTH, _HEADING]]
    sound = np.abs(used) <= MAX_BOX_METRES
    if not sound.all():
        raise BadInput(f"gt_boxes has the value {used[~sound][0]}; wanted numbers up to {MAX_BOX_METRES:,}")
    x, y, length, width, heading = used.T[:, :, None]
    along, across, left = length * _ALONG, width * _ACROSS, heading + np.pi / 2
    east = x + (across * np.cos(left) + along * np.cos(heading))
    north = y + (across * np.sin(left) + along * np.sin(heading))
    return np.stack([east, north], axis=-1)
