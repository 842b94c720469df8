"""A user's NAVSIM builder, as the cache sees it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robo_assets.datasets.navsim.builders.base import Builder, Needs, compute_features, wants_scene
from robo_assets.datasets.navsim.builders.config import UserBuilder
from robo_assets.datasets.navsim.builders.user_code import UserCode
from robo_assets.datasets.navsim.scene import Scene
from robo_assets.engine.errors import RunFailed, UsageError


class ImportedBuilder(Builder):
    may_write = True

    def __init__(self, settings: UserBuilder, folder: Path) -> None:
        code = UserCode(folder)
        self._settings = settings
        self._builder = code.create(settings.name, settings.args)
        self._sources = code.sources
        self._makes_features = hasattr(self._builder, "compute_features")
        makes_targets = hasattr(self._builder, "compute_targets")
        if self._makes_features == makes_targets or not hasattr(self._builder, "get_unique_name"):
            raise UsageError(
                f"{settings.name} must have get_unique_name, and one of compute_features and compute_targets"
            )
        self._name = self._builder.get_unique_name()
        if not isinstance(self._name, str) or not re.fullmatch(r"\w[\w .+=-]{0,59}", self._name):
            raise UsageError(f"{settings.name} calls itself {self._name!r}; wanted a short, plain file name")

    def get_unique_name(self) -> str:
        return str(self._name)

    def recipe(self) -> dict[str, Any]:
        stated = self._settings
        sensors = stated.sensors.model_dump(mode="json", exclude_defaults=True)
        return {
            "class": stated.name,
            "args": stated.args,
            "sensors": sensors,
            "version": stated.version,
            "source": self._sources,
        }

    def needs(self, history: int, future: int) -> Needs:
        sees_scene = not self._makes_features or wants_scene(self._builder)
        count = history + future if sees_scene else history
        for sensor, frames in self._settings.sensors:
            if isinstance(frames, tuple) and max(frames, default=0) >= count:
                sees = f"it sees frames 0 to {count - 1}, and {history - 1} is the current one"
                raise UsageError(f"{self._settings.name} asks for {sensor} at frame {max(frames)}, but {sees}")
        readings = tuple(self._settings.sensors.readings(count))
        return Needs(range(count), range(count if sees_scene else 0), readings, map=sees_scene)

    def compute(self, scene: Scene) -> Mapping[str, Any]:
        values = (
            compute_features(self._builder, scene) if self._makes_features else self._builder.compute_targets(scene)
        )
        if not isinstance(values, Mapping):
            raise RunFailed(f"{self._settings.name} returned a {type(values).__name__}; wanted a dict of tensors")
        return values
