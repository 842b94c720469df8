"""Scenes straight from the logs, for a training job that computes its features as it goes."""

import os
from pathlib import Path
from typing import Any, TypeVar

from robo_assets.datasets.navsim.assembly import assemble_scene
from robo_assets.datasets.navsim.logs import LogFrame, find_logs, read_log
from robo_assets.datasets.navsim.maps import MapFolder
from robo_assets.datasets.navsim.scene import AgentInput, Scene
from robo_assets.datasets.navsim.scene_filter import SceneFilter
from robo_assets.datasets.navsim.sensors import SensorConfig, SensorFiles
from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import naming_lfs_pointers

Model = TypeVar("Model", SceneFilter, SensorConfig)


class SceneLoader:
    """As NAVSIM's class of this name, with logs in name order. It holds the selected frames in memory.

    `scene_filter` and `sensor_config` may be NAVSIM's own objects. The maps are in `maps`, else in `NUPLAN_MAPS_ROOT`,
    else in the folder `maps` beside `navsim_logs`.
    """

    def __init__(
        self,
        data_path: str | Path,
        original_sensor_path: str | Path,
        scene_filter: Any,
        sensor_config: Any = None,
        *,
        maps: str | Path | None = None,
    ) -> None:
        logs = Path(os.path.abspath(data_path))
        self._filter = _ours(SceneFilter, scene_filter)
        self._sensors = _ours(SensorConfig, sensor_config or SensorConfig())
        self._sensor_folder = Path(original_sensor_path).absolute()
        self._maps = MapFolder(
            Path(maps or os.environ.get("NUPLAN_MAPS_ROOT") or logs.parent.parent / "maps").absolute()
        )
        self._windows = _select(logs, self._filter)
        self.tokens = list(self._windows)

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, idx: int) -> str:
        return self.tokens[idx]

    def get_scene_from_token(self, token: str) -> Scene:
        return self._scene(self._windows[token])

    def get_agent_input_from_token(self, token: str) -> AgentInput:
        return self._scene(self._windows[token][: self._filter.num_history_frames]).get_agent_input()

    def get_tokens_list_per_log(self) -> dict[str, list[str]]:
        tokens: dict[str, list[str]] = {}
        for token, window in self._windows.items():
            tokens.setdefault(window[0].log_name, []).append(token)
        return tokens

    def _scene(self, window: list[LogFrame]) -> Scene:
        readings, files = self._sensors.readings(len(window)), SensorFiles(self._sensor_folder)
        return assemble_scene(window, self._filter.num_history_frames, readings, files.read, self._maps)


def _ours(model: type[Model], given: Any) -> Model:
    return model.model_validate(given, from_attributes=True)


def _select(folder: Path, scene_filter: SceneFilter) -> dict[str, list[LogFrame]]:
    logs = find_logs(folder)
    if not logs:
        raise UsageError(f"found no logs (*.pkl) in {folder}; wanted a folder such as navsim_logs/trainval")
    windows: dict[str, list[LogFrame]] = {}
    for log in filter(scene_filter.wants_log, logs):
        path = folder / f"{log}.pkl"
        with naming_lfs_pointers([path]):
            frames = read_log(path)
        reasons = scene_filter.judge([frame.token for frame in frames], [bool(frame.roadblock_ids) for frame in frames])
        for current in (index for index, reason in enumerate(reasons) if reason is None):
            windows[frames[current].token] = frames[scene_filter.window(current)]
            if len(windows) == scene_filter.most_scenes:
                return windows
    return windows
