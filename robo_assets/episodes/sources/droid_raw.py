"""DROID as its recorder leaves it: a folder per episode, with `trajectory.h5` and `recordings/MP4/<serial>.mp4`.

A dataset is one day's folder of episodes, or one episode. The files name the operator, so only listed facts are taken.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import list_folder
from robo_assets.episodes.cameras import Picked
from robo_assets.episodes.record import Camera, Episode, Feature, Meaning, Schema
from robo_assets.episodes.source import Ref, Source
from robo_assets.episodes.sources.meanings import EULER_POSE, all_of, fitting, numbered
from robo_assets.episodes.sources.videos import views_of, whole_video

TRAJECTORY = "trajectory.h5"
EPISODE_FOLDER = r"[A-Z][a-z]{2}_[A-Z][a-z]{2}_+\d+_\d+.\d+.\d+_\d{4}"
"""The time, as in Tue_Nov__7_19:29:35_2023."""

_FPS = 15.0
_ROBOT = "observation/robot_state/"
_STATE = (f"{_ROBOT}cartesian_position", f"{_ROBOT}gripper_position")
_ACTION = ("action/cartesian_position", "action/gripper_position")
_CLOCK, _MOVING = "observation/timestamp/control/step_start", "observation/controller_info/movement_enabled"
_CARRIED = re.compile(rf"{_ROBOT}\w+|action/\w+|{_CLOCK}|{_MOVING}")
_PARTS = {"cartesian": EULER_POSE, "joint": numbered("joint", 7), "gripper": ("gripper",)}
_MEANINGS = {
    _STATE[0]: Meaning(EULER_POSE),
    _STATE[1]: Meaning(_PARTS["gripper"]),
    f"{_ROBOT}joint_positions": Meaning(_PARTS["joint"]),
    **{f"action/{part}_position": all_of("absolute", names) for part, names in _PARTS.items()},
    **{f"action/{part}_velocity": all_of("velocity", names) for part, names in _PARTS.items()},
}
_FACTS = ("success", "building", "scene_id", "time", "robot_serial_number", "current_task")
# The released videos are one frame short.
_MOST_FRAMES_OFF = 2


class _Trajectory(Struct):
    rows: int = 0
    columns: dict[str, Feature] = {}
    serials: dict[str, str] = {}
    """By camera."""
    fault: str = ""


class RawDroid(Source):
    reads_urls = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return bool(_episode_folders(root))

    def schema(self) -> Schema:
        sound = {name: each for name, each in self._trajectories.items() if not each.fault}
        if not sound:
            raise BadInput(next(iter(self._trajectories.values())).fault)
        first, *others = (each.columns for each in sound.values())
        columns = {
            name: own
            for name, own in first.items()
            if name in (*_STATE, *_ACTION) or all(each.get(name) == own for each in others)
        }
        videos = ((camera, self.folder / file) for name in sound for camera, file in self._videos(name).items())
        cameras = views_of((video for video in videos if video[1].exists()), self.cache)
        left_out = dict.fromkeys(first.keys() - columns, "some episodes lack it, or have it in another shape")
        left_out["other times and flags, the stereo and SVO recordings"] = "DROID's own RLDS has none of them"
        return Schema(
            _FPS,
            columns,
            dict(sorted(cameras.items())),
            _STATE,
            _ACTION,
            left_out,
            robot_type="franka",
            clock=_CLOCK if _CLOCK in columns else None,
            meanings=fitting(_MEANINGS, columns),
        )

    def episodes(self, partition: str) -> Iterable[Ref]:
        cameras: Iterable[str] = ()
        with suppress(BadInput):
            cameras = self.schema().cameras if self.named.cameras is None else self.named.cameras
        for name, each in self._trajectories.items():
            videos = {camera: file for camera, file in self._videos(name).items() if camera in cameras}
            # Episodes are relabelled by moving their folders, so the path comes before the file.
            outcome = Path(os.path.abspath(self.folder / name)).parent.parent.name
            place = [videos, {"success": True, "failure": False}.get(outcome)]
            files = [os.path.join(name, TRAJECTORY), *videos.values()]
            yield Ref(name or "trajectory", files, place, fault=each.fault, weight=each.rows, rows=each.rows)

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        from robo_assets.episodes.sources.hdf5.attributes import attributes
        from robo_assets.episodes.sources.hdf5.file import open_file, read, reading

        (files, success), path = ref.place, self.folder / ref.files[0]
        with open_file(path) as file, reading(path):
            arrays, stated = _arrays(file)[0], attributes(file)
            values = {name: read(arrays[name]) for name in (*columns, _ACTION[0], _MOVING) if name in arrays}
        recorded, notes = len(values[_ACTION[0]]), []
        videos = {camera: whole_video(self.folder / name)[0] for camera, name in files.items()}
        for video in videos.values():
            if abs(len(video) - recorded) > _MOST_FRAMES_OFF:
                raise BadInput(
                    f"{video.stretch.path} has {len(video):,} frames; wanted one for each of {recorded:,} rows"
                )
        rows = min([recorded, *map(len, videos.values())])
        if rows < recorded:
            notes.append("the videos end a frame or two before the rows. As in DROID's RLDS, those rows are left out")
        if _MOVING in values and not values[_MOVING].all():
            notes.append(
                f"some actions were never executed. As in DROID's RLDS builder they stay, and {_MOVING} marks them"
            )
        cameras: dict[str, Camera] = {
            name: video if len(video) == rows else Picked(video, range(rows)) for name, video in videos.items()
        }
        metadata = {name: stated[name] for name in _FACTS if name in stated}
        if success is not None:
            metadata["success"] = success
        task = "" if self.named.instruction else str(stated.get("current_task", ""))
        cut = {name: column[:rows] if len(column) == recorded else column for name, column in values.items()}
        yield Episode(cut, [task] * rows, cameras, metadata, notes)

    def _videos(self, name: str) -> dict[str, str]:
        """The left eye's."""
        serials = self._trajectories[name].serials
        return {camera: os.path.join(name, f"recordings/MP4/{serial}.mp4") for camera, serial in serials.items()}

    @cached_property
    def _trajectories(self) -> dict[str, _Trajectory]:
        paths = {name: self.folder / name / TRAJECTORY for name in _episode_folders(self.root)}
        return {
            name: self.cache.get(f"trajectory-{name}", [path], 1, _Trajectory, partial(_read_trajectory, path))
            for name, path in paths.items()
        }


def _episode_folders(root: Path) -> list[str]:
    """The root itself is ""."""
    path = root if root.name == TRAJECTORY else root / TRAJECTORY
    if path.is_file():
        # ManiSkill's file has the same name.
        return [""] if (path.parent / "recordings").is_dir() or not _read_trajectory(path).fault else []
    names = [entry.name for entry in list_folder(root) if re.fullmatch(EPISODE_FOLDER, entry.name)]
    return names if any((root / name / TRAJECTORY).exists() for name in names) else []


def _read_trajectory(path: Path) -> _Trajectory:
    from robo_assets.episodes.sources.hdf5.file import find, open_file, reading

    try:
        with open_file(path) as file, reading(path):
            for name in (*_STATE, *_ACTION):
                if find(file, name) is None:
                    raise BadInput(f"{path} has no {name}, which DROID's recorder writes")
            arrays, serials = _arrays(file)
            columns = {name: Feature(array.dtype.name, array.shape[1:]) for name, array in arrays.items()}
            return _Trajectory(len(arrays[_ACTION[0]]), columns, serials)
    except FileNotFoundError:
        return _Trajectory(fault=f"{path} is missing")
    except BadInput as error:
        return _Trajectory(fault=str(error))


def _arrays(file: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """Those that are carried, and each camera's serial. Cameras go by their places, which are the same in every lab."""
    from robo_assets.episodes.sources.hdf5.file import arrays_in, first_row

    arrays = {
        name: array for name, array in arrays_in(file, but="").items() if array.shape and array.dtype.kind in "biuf"
    }
    types = {name.rpartition("/")[2]: first_row(arrays[name]) for name in sorted(arrays) if "/camera_type/" in name}
    exterior = [serial for serial, kind in types.items() if kind != 0]
    serials = {f"exterior_{number}_left": serial for number, serial in enumerate(exterior, 1)}
    for serial in sorted(types.keys() - exterior):
        serials["wrist_left"] = serial
    carried = {name: array for name, array in arrays.items() if _CARRIED.fullmatch(name)}
    for camera, serial in serials.items():
        if f"observation/camera_extrinsics/{serial}_left" in arrays:
            carried[f"camera_extrinsics/{camera}"] = arrays[f"observation/camera_extrinsics/{serial}_left"]
    return carried, serials
