"""Reads an OpenScene log into checked, compact records. Nothing else knows the keys of the pickle."""

import math
import re
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import confined, list_folder
from robo_assets.formats.unpickle import load_pickle

CAMERAS = ("cam_f0", "cam_l0", "cam_l1", "cam_l2", "cam_r0", "cam_r1", "cam_r2", "cam_b0")
LIDAR = "lidar_pc"
SENSORS = (*CAMERAS, LIDAR)
CALIBRATION = {
    "sensor2lidar_rotation": (3, 3),
    "sensor2lidar_translation": (3,),
    "cam_intrinsic": (3, 3),
    "distortion": (-1,),
}

_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,63}", re.ASCII)
_PATH = re.compile(r"(?:[^\0\n/]{1,255}/){0,12}[^\0\n/]{1,255}")


class LogAnnotations(Struct, frozen=True, array_like=True, gc=False):
    """Arrays are held as the bytes of float64 values, so no builder can change what the next one sees."""

    boxes: bytes
    names: list[str]
    velocity_3d: bytes
    instance_tokens: list[str]
    track_tokens: list[str]


class LogFrame(Struct, frozen=True, array_like=True, gc=False):
    token: str
    scene_token: str
    log_name: str
    city: str
    timestamp: int
    roadblock_ids: list[str]
    traffic_lights: list[tuple[int | str, bool]]
    translation: list[float]
    rotation: list[float]
    dynamic_state: list[float]
    driving_command: list[int | float]
    paths: dict[str, str]
    """By sensor, relative to the folder of sensor blobs."""
    calibration: dict[str, list[bytes]]
    """By camera, in the order of `CALIBRATION`."""
    annotations: LogAnnotations | None = None


def find_logs(folder: Path) -> list[str]:
    return sorted(entry.name.removesuffix(".pkl") for entry in list_folder(folder) if entry.name.endswith(".pkl"))


def read_log(path: Path) -> list[LogFrame]:
    """`BadInput` unless every frame is whole. Annotations, and sensors that a frame does not name, may be absent."""
    raw = load_pickle(path)
    if not isinstance(raw, list):
        raise BadInput(f"{path} holds a {type(raw).__name__}; wanted a list of frames")
    frames: dict[str, LogFrame] = {}
    for number, fields in enumerate(raw):
        try:
            frame = _frame(fields)
        except (ValueError, BadInput) as error:
            raise BadInput(f"{path}, frame {number}: {error}") from None
        if frame.log_name != path.stem:
            # The name inside picks the cache folder, so a copy would compete with its original for the same files.
            raise BadInput(f"{path} holds frames of the log {frame.log_name[:200]!r}; wanted a file of that name")
        if frames.setdefault(frame.token, frame) is not frame:
            raise BadInput(f"{path}, frame {number}: the token {frame.token} occurs twice; wanted one frame each")
    return list(frames.values())


def _frame(raw: Any) -> LogFrame:
    named = _field(raw, "cams", dict)
    cameras = {camera: named[camera.upper()] for camera in CAMERAS if camera.upper() in named}
    paths = {camera: _path(fields, "data_path") for camera, fields in cameras.items()}
    if raw.get("lidar_path") is not None:
        paths[LIDAR] = _path(raw, "lidar_path")
    return LogFrame(
        token=_name(raw, "token"),
        scene_token=_field(raw, "scene_token", str),
        log_name=_field(raw, "log_name", str),
        city=_name(raw, "map_location"),
        timestamp=_field(raw, "timestamp", int),
        roadblock_ids=_field(raw, "roadblock_ids", list[str]),
        traffic_lights=_field(raw, "traffic_lights", list[tuple[int | str, bool]]),
        translation=_numbers(raw, "ego2global_translation", (3,)).astype(float).tolist(),
        rotation=_numbers(raw, "ego2global_rotation", (4,)).astype(float).tolist(),
        dynamic_state=_numbers(raw, "ego_dynamic_state", (4,)).astype(float).tolist(),
        driving_command=_numbers(raw, "driving_command", (4,)).tolist(),
        paths=paths,
        calibration={
            camera: [_packed(fields, key, shape) for key, shape in CALIBRATION.items()]
            for camera, fields in cameras.items()
        },
        annotations=None if raw.get("anns") is None else _annotations(raw["anns"]),
    )


def _annotations(raw: Any) -> LogAnnotations:
    names = _field(raw, "gt_names", list[str])
    return LogAnnotations(
        boxes=_packed(raw, "gt_boxes", (len(names), 7)),
        names=names,
        velocity_3d=_packed(raw, "gt_velocity_3d", (len(names), 3)),
        instance_tokens=_field(raw, "instance_tokens", list[str]),
        track_tokens=_field(raw, "track_tokens", list[str]),
    )


def _get(raw: Any, key: str) -> Any:
    if not isinstance(raw, dict):
        raise ValueError(f"found a {type(raw).__name__}; wanted a dict with {key}")
    if key not in raw:
        raise ValueError(f"{key} is missing")
    return raw[key]


def _field(raw: Any, key: str, kind: Any) -> Any:
    value = _get(raw, key)
    if kind is dict and isinstance(value, dict):
        return value
    try:
        # A round trip, since it also refuses what could not be stored: lone surrogates, integers over 64 bits.
        return msgspec.msgpack.decode(msgspec.msgpack.encode(value, enc_hook=_plain), type=kind)
    except (ValueError, OverflowError, TypeError, msgspec.MsgspecError) as error:
        raise ValueError(f"{key} is not as in an OpenScene log: {error}") from None


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic) or math.prod(filter(None, value.shape)) > 100_000:
        raise TypeError(f"found a {type(value).__name__}")
    return value.tolist()


def _name(raw: Any, key: str) -> str:
    name: str = _field(raw, key, str)
    if not _NAME.fullmatch(name):
        raise ValueError(f"{key} is {name[:80]!r}; wanted up to 64 letters, digits and hyphens")
    return name


def _path(raw: Any, key: str) -> str:
    path = confined(_field(raw, key, str), key)
    if not _PATH.fullmatch(path.encode().decode("latin-1")):  # File systems limit bytes, not characters.
        raise ValueError(f"{key} is {path[:80]!r}; wanted the name of a file")
    return path


def _numbers(raw: Any, key: str, shape: tuple[int, ...]) -> np.ndarray[Any, Any]:
    array = np.asarray(_get(raw, key))
    if array.size == 0 == shape[0]:
        return np.empty(shape)
    fits = array.ndim == 1 if shape == (-1,) else array.shape == shape
    if not fits or array.dtype.kind not in "iuf" or array.itemsize > 8:
        raise ValueError(f"{key} is {array.dtype} {array.shape}; wanted numbers of shape {shape}")
    return array


def _packed(raw: Any, key: str, shape: tuple[int, ...]) -> bytes:
    return _numbers(raw, key, shape).astype("<f8", copy=False).tobytes()
