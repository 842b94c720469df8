"""NAVSIM's own four builders. The cache takes their arrays; `compute_features` and `compute_targets` give tensors."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_assets.datasets.navsim.builders.base import Builder, Needs, Schema
from robo_assets.datasets.navsim.builders.config import TransfuserConfig
from robo_assets.datasets.navsim.builders.transfuser_features import CAMERA_SHAPE, STITCHED, lidar_histogram, panorama
from robo_assets.datasets.navsim.builders.transfuser_targets import nearest_vehicles, semantic_map
from robo_assets.datasets.navsim.logs import LIDAR
from robo_assets.datasets.navsim.scene import AgentInput, Scene
from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.formats.tensor_writer import to_torch

Arrays = dict[str, NDArray[Any]]


class _FeatureBuilder(Builder):
    @abstractmethod
    def _arrays(self, agent_input: AgentInput) -> Arrays: ...

    def compute(self, scene: Scene) -> Arrays:
        return self._arrays(scene.get_agent_input())

    def compute_features(self, agent_input: AgentInput) -> dict[str, Any]:
        return {key: to_torch(array) for key, array in self._arrays(agent_input).items()}


class EgoStatusFeatureBuilder(_FeatureBuilder):
    def get_unique_name(self) -> str:
        return "ego_status_feature"

    def recipe(self) -> dict[str, Any]:
        return {}

    def needs(self, history: int, future: int) -> Needs:
        return Needs(frames=range(history - 1, history))

    def schema(self) -> Schema:
        return {"ego_status": ("float32", (8,))}

    def _arrays(self, agent_input: AgentInput) -> Arrays:
        ego = agent_input.ego_statuses[-1]
        return {"ego_status": _status(ego.ego_velocity, ego.ego_acceleration, ego.driving_command)}


class TransfuserFeatureBuilder(_FeatureBuilder):
    def __init__(self, config: TransfuserConfig | None = None) -> None:
        self._config = config or TransfuserConfig()

    def get_unique_name(self) -> str:
        return "transfuser_feature"

    def recipe(self) -> dict[str, Any]:
        config = self._config
        if config.latent:
            return {"latent": True}
        counting = {"hist_max_per_pixel", "max_height_lidar", "lidar_split_height", "use_ground_plane"}
        values = {name: value for name, value in config if name in counting}
        values |= {name: float(values[name]) for name in ("max_height_lidar", "lidar_split_height")}
        return {"latent": False, "pixels_per_meter": int(config.pixels_per_meter), **config.lidar_limits, **values}

    def needs(self, history: int, future: int) -> Needs:
        sensors = STITCHED if self._config.latent else (*STITCHED, LIDAR)
        return Needs(frames=range(history - 1, history), readings=tuple((sensor, history - 1) for sensor in sensors))

    def schema(self) -> Schema:
        grid = (1 + self._config.use_ground_plane, *self._config.lidar_cells)
        lidar = {} if self._config.latent else {"lidar_feature": ("float32", grid)}
        return {"camera_feature": ("float32", CAMERA_SHAPE), **lidar, "status_feature": ("float32", (8,))}

    def _arrays(self, agent_input: AgentInput) -> Arrays:
        ego = agent_input.ego_statuses[-1]
        arrays = {"camera_feature": panorama(agent_input.cameras[-1])}
        if not self._config.latent:
            arrays["lidar_feature"] = lidar_histogram(agent_input.lidars[-1], self._config)
        return arrays | {"status_feature": _status(ego.driving_command, ego.ego_velocity, ego.ego_acceleration)}


class TrajectoryTargetBuilder(Builder):
    def __init__(self, num_poses: int = 8) -> None:
        self._num_poses = num_poses

    def get_unique_name(self) -> str:
        return "trajectory_target"

    def recipe(self) -> dict[str, Any]:
        return {"num_poses": self._num_poses}

    def needs(self, history: int, future: int) -> Needs:
        if self._num_poses > future:
            raise UsageError(
                f"{self.get_unique_name()} needs num_poses = {self._num_poses} future frames, "
                f"but num_future_frames is {future}; lower the one or raise the other"
            )
        return Needs(frames=range(history - 1, history + self._num_poses))

    def schema(self) -> Schema:
        return {"trajectory": ("float64", (self._num_poses, 3))}

    def compute(self, scene: Scene) -> Arrays:
        return {"trajectory": _finite(scene.get_future_trajectory(self._num_poses).poses, "the ego poses")}

    def compute_targets(self, scene: Scene) -> dict[str, Any]:
        return {key: to_torch(array) for key, array in self.compute(scene).items()}


class TransfuserTargetBuilder(TrajectoryTargetBuilder):
    def __init__(self, config: TransfuserConfig | None = None, num_poses: int = 8) -> None:
        super().__init__(num_poses)
        self._config = config or TransfuserConfig()

    def get_unique_name(self) -> str:
        return "transfuser_target"

    def recipe(self) -> dict[str, Any]:
        drawing = {"num_bounding_boxes", "bev_pixel_width", "bev_pixel_height", "bev_pixel_size"}
        return super().recipe() | self._config.lidar_limits | self._config.model_dump(include=drawing)

    def needs(self, history: int, future: int) -> Needs:
        return Needs(super().needs(history, future).frames, annotated=range(history - 1, history), map=True)

    def schema(self) -> Schema:
        config = self._config
        return {
            **super().schema(),
            "agent_states": ("float32", (config.num_bounding_boxes, 5)),
            "agent_labels": ("bool", (config.num_bounding_boxes,)),
            "bev_semantic_map": ("float32", (config.bev_pixel_height, config.bev_pixel_width)),
        }

    def compute(self, scene: Scene) -> Arrays:
        trajectory = super().compute(scene)
        frame = scene.frames[scene.scene_metadata.num_history_frames - 1]
        bev = semantic_map(frame, scene.map_api, self._config)
        states, labels = nearest_vehicles(frame.annotations, self._config)
        return trajectory | {"agent_states": states, "agent_labels": labels, "bev_semantic_map": bev}


def _status(*parts: NDArray[Any]) -> NDArray[Any]:
    return _finite(np.concatenate(parts, dtype=np.float32), "ego_dynamic_state and driving_command")


def _finite(array: NDArray[Any], what: str) -> NDArray[Any]:
    if not np.isfinite(array).all():
        raise BadInput(f"{what} give {array[~np.isfinite(array)][0]}; wanted finite numbers")
    return array
