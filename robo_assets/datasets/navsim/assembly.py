"""Makes the scene that one builder sees out of a window of log frames."""

import math
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np
from numpy.typing import NDArray

from robo_assets.datasets.navsim.logs import CALIBRATION, CAMERAS, LIDAR, LogFrame
from robo_assets.datasets.navsim.maps import MapFolder
from robo_assets.datasets.navsim.scene import (
    Annotations,
    Camera,
    Cameras,
    EgoStatus,
    Floats,
    Frame,
    Lidar,
    Scene,
    SceneMetadata,
)
from robo_assets.datasets.navsim.sensors import Reading
from robo_assets.engine.errors import BadInput

ReadSensor = Callable[[str, str], NDArray[Any]]
"""From a sensor's name and its file's relative path to its data."""


def assemble_scene(
    window: Sequence[LogFrame], history: int, readings: Collection[Reading], read: ReadSensor, maps: MapFolder
) -> Scene:
    """Everything in it is new, except what `read` returns and the map."""
    current = window[history - 1]
    metadata = SceneMetadata(
        current.log_name, current.scene_token, current.city, current.token, history, len(window) - history
    )
    frames = [
        _frame(frame, {sensor for sensor, wanted in readings if wanted == index}, read)
        for index, frame in enumerate(window)
    ]
    return Scene(metadata, maps.city(current.city), frames)


def _frame(frame: LogFrame, sensors: set[str], read: ReadSensor) -> Frame:
    absent = sensors - frame.paths.keys()
    if absent:
        raise BadInput(
            f"{frame.log_name}.pkl, frame {frame.token}, names no file for {min(absent)}, which a builder needs"
        )
    lidar = Lidar(read(LIDAR, frame.paths[LIDAR]), Path(frame.paths[LIDAR])) if LIDAR in sensors else Lidar()
    cameras = Cameras(*(_camera(frame, name, read) if name in sensors else Camera() for name in CAMERAS))
    route, lights = list(frame.roadblock_ids), list(frame.traffic_lights)
    return Frame(frame.token, frame.timestamp, route, lights, _annotations(frame), _ego_status(frame), lidar, cameras)


def _camera(frame: LogFrame, name: str, read: ReadSensor) -> Camera:
    rotation, translation, intrinsics, distortion = map(_floats, frame.calibration[name], CALIBRATION.values())
    return Camera(read(name, frame.paths[name]), rotation, translation, intrinsics, distortion, frame.paths[name])


def _ego_status(frame: LogFrame) -> EgoStatus:
    norm = math.hypot(*frame.rotation) or math.nan
    w, x, y, z = (value / norm for value in frame.rotation)
    # The textbook has wz + xy. NAVSIM takes its yaw from pyquaternion, which has the minus.
    yaw = math.atan2(2 * (w * z - x * y), 1 - 2 * (y * y + z * z))
    state = np.array(frame.dynamic_state, np.float32)
    pose = np.array([*frame.translation[:2], yaw])
    return EgoStatus(pose, state[:2], state[2:], np.array(frame.driving_command), in_global_frame=True)


def _annotations(frame: LogFrame) -> Annotations:
    stored = frame.annotations
    if stored is None:
        return cast(Annotations, _NoAnnotations(frame.token))
    boxes, velocities = _floats(stored.boxes, (-1, 7)), _floats(stored.velocity_3d, (-1, 3))
    return Annotations(
        boxes, np.array(stored.names), velocities, list(stored.instance_tokens), list(stored.track_tokens)
    )


class _NoAnnotations:
    """Rejects the token only if a builder looks inside."""

    def __init__(self, token: str) -> None:
        self._token = token

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise BadInput(f"frame {self._token} has no annotations; wanted the key `anns`")


def _floats(data: bytes, shape: tuple[int, ...]) -> Floats:
    return np.frombuffer(bytearray(data), "<f8").reshape(shape)
