"""NAVSIM's two torch datasets, and the scene loader and builders that go with them."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robo_assets.datasets.navsim.builders.base import compute_features
from robo_assets.datasets.navsim.builders.built_in import (
    EgoStatusFeatureBuilder,
    TrajectoryTargetBuilder,
    TransfuserFeatureBuilder,
    TransfuserTargetBuilder,
)
from robo_assets.datasets.navsim.builders.config import TransfuserConfig
from robo_assets.datasets.navsim.scene_filter import SceneFilter
from robo_assets.datasets.navsim.scene_loader import SceneLoader
from robo_assets.datasets.navsim.sensors import SensorConfig
from robo_assets.readers.navsim_cache import CacheFolder, Sample

__all__ = [
    "CacheOnlyDataset",
    "Dataset",
    "EgoStatusFeatureBuilder",
    "SceneFilter",
    "SceneLoader",
    "SensorConfig",
    "TrajectoryTargetBuilder",
    "TransfuserConfig",
    "TransfuserFeatureBuilder",
    "TransfuserTargetBuilder",
]

FeaturesAndTargets = tuple[dict[str, Any], dict[str, Any]]


class CacheOnlyDataset(torch.utils.data.Dataset[FeaturesAndTargets]):
    """Every token of a cache that has all the builders' files, by log and token. A builder only lends its name."""

    def __init__(
        self,
        cache_path: str | Path,
        feature_builders: Sequence[Any],
        target_builders: Sequence[Any],
        log_names: Sequence[str] | None = None,
        *,
        split: str | None = None,
    ) -> None:
        self._cache = CacheFolder(cache_path)
        if not self._cache.path.is_dir():
            raise FileNotFoundError(f"the cache {self._cache.path} does not exist; wanted a folder such as <out>/cache")
        self._features, self._targets = _names(feature_builders), _names(target_builders)
        logs = None if log_names is None else set(map(str, log_names))
        samples = self._cache.samples(self._features + self._targets, logs, split)
        built = set() if samples else self._cache.builders()
        absent = {*self._features, *self._targets} - built
        if built and absent:
            raise FileNotFoundError(f"{self._cache.path} has no {min(absent)}.gz; add it to `builders` and build again")
        # Arrays, because each loader worker would end up with its own copy of a list of strings.
        self._logs, self._log_of = np.unique([log for log, _ in samples], return_inverse=True)
        self._tokens = np.array([token for _, token in samples], str)

    @cached_property
    def tokens(self) -> list[str]:
        return list(self._tokens.tolist())

    def __len__(self) -> int:
        return len(self._tokens)

    def __getitem__(self, idx: int) -> FeaturesAndTargets:
        sample = str(self._logs[self._log_of[idx]]), str(self._tokens[idx])
        return self._cache.load(sample, self._features), self._cache.load(sample, self._targets)


class Dataset(torch.utils.data.Dataset[FeaturesAndTargets]):
    """A scene loader's tokens, computed on each access or, given `cache_path`, cached there first.

    A cache that robo_assets manages is only read: what it lacks is computed on each access, with a warning.
    `split` keeps just the tokens that its manifest has in that split.
    """

    def __init__(
        self,
        scene_loader: SceneLoader,
        feature_builders: Sequence[Any],
        target_builders: Sequence[Any],
        cache_path: str | Path | None = None,
        force_cache_computation: bool = False,
        *,
        split: str | None = None,
    ) -> None:
        self._scene_loader = scene_loader
        self._feature_builders, self._target_builders = list(feature_builders), list(target_builders)
        self._features, self._targets = _names(feature_builders), _names(target_builders)
        self._cache = CacheFolder(cache_path) if cache_path else None
        self._force = force_cache_computation
        self._cached: dict[str, Sample] = {}
        self.tokens = list(scene_loader.tokens)
        if split is not None:
            if self._cache is None:
                raise ValueError("split= needs cache_path, beside which the manifest lies")
            in_split = {token for _, token in self._cache.samples((), None, split)}
            self.tokens = [token for token in self.tokens if token in in_split]
        if self._cache is not None:
            self.cache_dataset()

    def cache_dataset(self) -> None:
        """Writes what the cache lacks, or with `force_cache_computation` everything, unless the cache is managed."""
        if self._cache is None:
            raise ValueError("this Dataset has no cache_path")
        found = [] if self._force else self._cache.samples(self._features + self._targets, None, None)
        self._cached = {sample[1]: sample for sample in found}
        missing = [token for token in self.tokens if token not in self._cached]
        if not self._cache.is_managed:
            for token in missing:
                scene = self._scene_loader.get_scene_from_token(token)
                sample = scene.scene_metadata.log_name, token
                features, targets = self._compute(scene)
                for name, values in zip(self._features + self._targets, features + targets, strict=True):
                    self._cache.save(sample, name, values)
                self._cached[token] = sample
        elif missing:
            warnings.warn(
                f"{len(missing):,} of {len(self.tokens):,} tokens, such as {missing[0]}, are computed on each access, "
                f"since only `robo-assets build` writes to {self._cache.path}. Any that it rejected will fail here "
                "too; split= leaves them out",
                stacklevel=2,
            )

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, idx: int) -> FeaturesAndTargets:
        token = self.tokens[idx]
        sample = self._cached.get(token)
        if self._cache is not None and sample:
            return self._cache.load(sample, self._features), self._cache.load(sample, self._targets)
        features, targets = self._compute(self._scene_loader.get_scene_from_token(token))
        return _merged(features), _merged(targets)

    def _compute(self, scene: Any) -> tuple[list[Any], list[Any]]:
        features = [compute_features(builder, scene) for builder in self._feature_builders]
        return features, [builder.compute_targets(scene) for builder in self._target_builders]


def _names(builders: Sequence[Any]) -> list[str]:
    return [builder.get_unique_name() for builder in builders]


def _merged(dicts: Sequence[Any]) -> dict[str, Any]:
    """Arrays become tensors, as they do in a cache."""
    pairs = (pair for values in dicts for pair in values.items())
    return {key: torch.tensor(value.copy()) if isinstance(value, np.ndarray) else value for key, value in pairs}
