"""AgiBot World, unpacked: `task_info/` lists the episodes, whose numbers and pictures lie in two other trees."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.files import list_folder, read_text
from robo_assets.engine.remote.fetching import fetched
from robo_assets.episodes.cameras import VideoCamera
from robo_assets.episodes.depth import DepthCamera, decode_depth, depth_view
from robo_assets.episodes.record import MAX_ROWS, Camera, Episode, Feature, Meaning, Schema, View
from robo_assets.episodes.source import Ref, Source
from robo_assets.episodes.sources.meanings import all_of, fitting, numbered
from robo_assets.episodes.sources.videos import views_of

_FPS = 30.0
_MAX_MIB = 64
_EPISODES_ASKED = 3
_STATE = ("state/joint/position", "state/effector/position")
_ACTION = ("action/joint/position", "action/effector/position")
_JOINTS, _GRIPPERS = (*numbered("left_arm", 7), *numbered("right_arm", 7)), ("left_gripper", "right_gripper")
_SUBTASK, _DEPTH, _VIDEO = "subtask", "head_depth", "_color.mp4"
_MEANINGS = {
    _STATE[0]: Meaning(_JOINTS),
    _STATE[1]: Meaning(_GRIPPERS),
    _ACTION[0]: all_of("absolute", _JOINTS),
    _ACTION[1]: all_of("absolute", _GRIPPERS),
    "action/robot/velocity": all_of("velocity", ("base_linear", "base_angular")),
    _SUBTASK: Meaning(role="subtask"),
}


class _Step(Struct):
    start_frame: int
    end_frame: int
    action_text: str = ""
    skill: str = ""


class _Labels(Struct):
    action_config: list[_Step] = []


class _Listed(Struct):
    episode_id: int
    task_name: str = ""
    init_scene_text: str = ""
    label_info: _Labels = msgspec.field(default_factory=_Labels)


class AgiBot(Source):
    """A partition is a task."""

    lists_all = True
    reads_urls = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / "task_info").is_dir() and any(
            (root / name).is_dir() for name in ("proprio_stats", "observations")
        )

    def schema(self) -> Schema:
        columns: dict[str, Feature] = {}
        for folder in self._first_episodes:
            with suppress(BadInput):
                path = self.root / _numbers_file(folder)
                found = self.cache.get(f"columns-{folder}", [path], 1, dict[str, Feature], partial(_features, path))
                columns = found | columns
        if not columns.keys() >= {*_STATE, *_ACTION}:
            raise UsageError(
                f"{self.root}: no first episode has a proprio_stats.h5 with {', '.join((*_STATE, *_ACTION))}"
            )
        columns[_SUBTASK], depth = Feature("string"), {}
        for file in (file for folder in self._first_episodes for file in self._depth_files(folder)[:1]):
            with suppress(ValueError), fetched(self.root, [self.root / file]):
                depth[_DEPTH] = depth_view(decode_depth((self.root / file).read_bytes()).shape[:2])
        clock, meanings = "timestamp" if "timestamp" in columns else None, fitting(_MEANINGS, columns)
        return Schema(
            _FPS, columns, self._views, _STATE, _ACTION, robot_type="a2d", clock=clock, meanings=meanings, depth=depth
        )

    def partitions(self) -> Sequence[str]:
        """The tasks that have been downloaded. `task_info` comes whole."""
        tasks = {entry.name for tree in ("proprio_stats", "observations") for entry in list_folder(self.root / tree)}
        return sorted(task for task in tasks if (self.root / f"task_info/task_{task}.json").exists())

    def lists_all_of(self, partition: str) -> bool:
        return not isinstance(self._listed(partition), str)

    def episodes(self, partition: str) -> Iterable[Ref]:
        listed = self._listed(partition)
        if isinstance(listed, str):
            yield Ref(partition, [], fault=listed)
            return
        cameras = list(self._views if self.named.cameras is None else self.named.cameras)
        for entry in listed:
            folder = f"{partition}/{entry.episode_id}"
            files = [_numbers_file(folder), *(f"observations/{folder}/videos/{camera}{_VIDEO}" for camera in cameras)]
            is_absent = not any((self.root / file).exists() for file in files)
            files += self._depth_files(folder) if self.named.wants_depth(_DEPTH) else []
            yield Ref(folder, files, msgspec.json.encode(entry).decode(), absent=is_absent)

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        from robo_assets.episodes.sources.hdf5.file import arrays_in, open_file, reading
        from robo_assets.media.video.reader import Clip

        entry = msgspec.json.decode(ref.place, type=_Listed)
        path, *pictures = (self.root / file for file in ref.files)
        notes: list[str] = []
        with open_file(path) as file, reading(path):
            arrays = arrays_in(file, but="")
            rows = len(arrays.get(_STATE[0], ()))
            if not 0 < rows <= MAX_ROWS:
                raise BadInput(f"{path} has {rows:,} rows of {_STATE[0]}; wanted 1 to {MAX_ROWS:,}")
            values = {name: _column(arrays, name, rows, notes) for name in columns if name in arrays}
        values[_SUBTASK] = np.full(rows, "", object)
        for step in entry.label_info.action_config:
            values[_SUBTASK][step.start_frame : step.end_frame] = step.action_text
        videos = [file for file in pictures if file.name.endswith(_VIDEO)]
        cameras: dict[str, Camera] = {file.name.removesuffix(_VIDEO): VideoCamera(Clip(file, rows)) for file in videos}
        frames = pictures[len(videos) :]
        if frames:
            cameras[_DEPTH] = DepthCamera(lambda row: frames[row].read_bytes(), len(frames), str(frames[0].parent))
        metadata = {"task_id": ref.id.partition("/")[0], "init_scene_text": entry.init_scene_text}
        yield Episode(
            values, [entry.task_name] * rows, cameras, metadata | msgspec.to_builtins(entry.label_info), notes
        )

    def _listed(self, task: str) -> list[_Listed] | str:
        """Or why they cannot be."""
        path = self.root / f"task_info/task_{task}.json"
        try:
            return msgspec.json.decode(read_text(path, _MAX_MIB), type=list[_Listed], strict=False)
        except BadInput as error:
            return str(error)
        except (msgspec.DecodeError, RecursionError) as error:
            return f"{path} is no list of episodes: {error}"

    def _depth_files(self, folder: str) -> list[str]:
        names = [entry.name for entry in list_folder(self.root / f"observations/{folder}/depth")]
        frames = sorted((name for name in names if name.startswith(_DEPTH)), key=lambda name: (len(name), name))
        return [f"observations/{folder}/depth/{name}" for name in frames]

    @cached_property
    def _first_episodes(self) -> list[str]:
        tree = self.root / "proprio_stats"
        folders = (f"{task}/{entry.name}" for task in self.partitions() for entry in list_folder(tree / task))
        return list(islice((each for each in folders if (self.root / _numbers_file(each)).exists()), _EPISODES_ASKED))

    @cached_property
    def _views(self) -> dict[str, View]:
        files = (
            file for each in self._first_episodes for file in list_folder(self.root / f"observations/{each}/videos")
        )
        return views_of(
            ((file.name.removesuffix(_VIDEO), Path(file)) for file in files if file.name.endswith(_VIDEO)), self.cache
        )


def _numbers_file(folder: str) -> str:
    return f"proprio_stats/{folder}/proprio_stats.h5"


def _features(path: Path) -> dict[str, Feature]:
    """Sensors that the robot lacks have empty arrays."""
    from robo_assets.episodes.sources.hdf5.file import arrays_in, open_file, reading

    with open_file(path) as file, reading(path):
        arrays = {name: array for name, array in arrays_in(file, but="").items() if not name.endswith("/index")}
        filled = {
            name: array for name, array in arrays.items() if array.shape and array.size and array.dtype.kind in "biuf"
        }
        return {name: Feature(array.dtype.name, array.shape[1:]) for name, array in filled.items()}


def _column(arrays: dict[str, Any], name: str, rows: int, notes: list[str]) -> np.ndarray:
    """A command may be stored only for the rows in its `index`. A target holds until the next, and all else is NaN."""
    from robo_assets.episodes.sources.hdf5.file import read

    values, index = read(arrays[name]), arrays.get(f"{name.rpartition('/')[0]}/index")
    state = arrays.get(name.replace("action/", "state/", 1))
    if len(values) == rows or not name.startswith("action/"):
        return values
    sent = np.empty(0, int) if index is None or not len(values) else read(index).ravel().astype(int)
    if len(sent) != len(values) or (np.diff(sent) < 0).any() or not np.isin(sent, range(rows)).all():
        return values  # It is rejected for its length.
    shape = (
        values.shape[1:]
        or (state.shape[1:] if state is not None else ())
        or (len(_MEANINGS.get(name, Meaning()).names) or 1,)
    )
    filled = np.full((rows, *shape), np.nan)
    if not len(sent):
        return values if name in _ACTION else filled
    filled[sent] = values.reshape(-1, *shape)
    if name.endswith(("position", "orientation")) and state is not None and state.shape == filled.shape:
        latest = np.searchsorted(sent, np.arange(rows), side="right") - 1
        filled = filled[sent[latest]]
        filled[latest < 0] = read(state)[latest < 0]
        notes.append(
            f"{name} is stored for some rows only. Each holds until the next, and the state stands before the first"
        )
    return filled
