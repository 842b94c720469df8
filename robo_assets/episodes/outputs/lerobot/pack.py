"""A run of numbered episodes: their rows as a table, and their statistics. Rows are read only if one is asked for."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from robo_assets.engine.hashing import hash_value
from robo_assets.engine.state.packs import unpacked
from robo_assets.episodes.language import PERSISTENT, with_times
from robo_assets.episodes.outputs.depth import COUNTS, Depth, depth_counts, depth_statistics
from robo_assets.episodes.outputs.lerobot.colours import ROUGH, colour_statistics, read_colours
from robo_assets.episodes.outputs.lerobot.features import Features
from robo_assets.episodes.outputs.lerobot.videos import Videos
from robo_assets.episodes.outputs.output_episode import OutputEpisode
from robo_assets.episodes.outputs.statistics import MAX_QUANTILE_WIDTH, QUANTILES, Arrays, summarise
from robo_assets.episodes.record import Episode, Feature

EACH = "each "
"""In a summary, marks a statistic that has a row per episode."""


@dataclass
class Pack:
    episodes: Sequence[OutputEpisode]
    features: Sequence[Features]
    """Each episode's. They differ only in the source's names."""
    first_row: int
    tasks: Mapping[str, int]
    subtasks: Mapping[str, int]

    @cached_property
    def starts(self) -> list[int]:
        """Each episode's first `index`, and the one after the last."""
        return list(accumulate((len(episode.rows) for episode in self.episodes), initial=self.first_row))

    @cached_property
    def keys(self) -> list[str]:
        """For each episode's rows as they are numbered here."""
        features = self.features[0]
        names = hash_value([features.fps, features.joins, features.carried, *features.for_groot])
        looked_up = "".join(f" {hash_value(self._columns[key].tolist())}" for key in features.lookups)
        return [
            f"{names} {episode.key} {episode.index} {start} {[self.tasks[task] for task in episode.tasks]}{looked_up}"
            for episode, start in zip(self.episodes, self.starts, strict=False)
        ]

    @cached_property
    def summary_key(self) -> str:
        cameras = self.features[0].cameras
        videos = (episode.upstream[Videos.name] for episode in self.episodes)
        receipts = (built.receipts[name] for built in videos for name in cameras.values())
        clips = [receipt.outputs[0].hash + receipt.facts.get(ROUGH, "") for receipt in receipts]
        return hash_value(["lerobot", self.keys, list(cameras), clips, *self.depth_keys])

    @property
    def depth_keys(self) -> list[object]:
        depth = self.features[0].depth
        return [[depth, episode.upstream[Depth.name].hashes()] for episode in self.episodes if depth]

    def texts(self, key: str) -> list[str]:
        """Of each row, for a column in `Features.lookups`."""
        pairs = zip(self.features, self._read, strict=True)
        return [text for features, episode in pairs for text in episode.columns[features.carried[key]].ravel()]

    @cached_property
    def table(self) -> pa.Table:
        features, columns = self.features[0], {}
        for key, feature in features.columns.items():
            columns[key] = self._messages(key) if key in features.messages else arrow(self._columns[key], feature)
        return pa.table(columns)

    def _messages(self, key: str) -> pa.Array:
        fields = [(name, pa.string()) for name in ("role", "content", "style")]
        fields += [("timestamp", pa.float32())] if key == PERSISTENT else []
        kind = pa.list_(pa.struct([*fields, ("camera", pa.string()), ("tool_calls", pa.list_(pa.string()))]))
        if key != PERSISTENT:
            return pa.array(map(json.loads, self._columns[key]), kind)
        each = [with_times(episode.columns[key].tolist(), self.features[0].fps) for episode in self._read]
        return pa.array(each, kind).take(np.repeat(np.arange(len(each)), np.diff(self.starts)))

    def summary(self) -> dict[str, Arrays]:
        summary, bounds = {}, list(pairwise(start - self.first_row for start in self.starts))
        for key, feature in self.features[0].numeric.items():
            values = self._columns[key].reshape(-1, feature.width)
            each = _per_episode(values, bounds)
            whole = summarise(values, any_width=key in self.features[0].for_groot)
            summary[key] = whole | {EACH + label: shaped(rows, label, feature) for label, rows in each.items()}
        for key, name in self.features[0].cameras.items():
            colours = np.array([read_colours(episode.upstream[Videos.name], name) for episode in self.episodes])
            each = colour_statistics(colours)
            summary[key] = {"colours": colours.sum(axis=0)} | {EACH + label: rows for label, rows in each.items()}
        for key, name in self.features[0].depth.items():
            total, each_one = np.zeros(COUNTS, np.int64), []
            for episode in self.episodes:
                with unpacked(episode.upstream[Depth.name]) as files:
                    counts = depth_counts(files.output(name))
                total += counts
                each_one.append(depth_statistics(counts))
            stacked = {EACH + label: np.stack([found[label] for found in each_one]) for label in each_one[0]}
            summary[key] = {"counts": total} | stacked
        metadata = json.dumps([json.dumps(episode.metadata) for episode in self._read]).encode()
        return summary | {"": {"metadata": np.frombuffer(metadata, np.uint8)}}

    @cached_property
    def _read(self) -> list[Episode]:
        return [episode.read()[1] for episode in self.episodes]

    @cached_property
    def _columns(self) -> Arrays:
        parts = [features.values(episode) for features, episode in zip(self.features, self._read, strict=True)]
        index, lengths = np.arange(self.starts[0], self.starts[-1]), np.diff(self.starts)
        frame_index = index - np.repeat(self.starts[:-1], lengths)
        columns = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        for key, role in self.features[0].lookups.items():
            table = self.tasks if role == "task" else self.subtasks
            columns[key] = np.array([table[text] for text in columns[key]])
        return columns | {
            "timestamp": (frame_index / self.features[0].fps).astype(np.float32),
            "frame_index": frame_index,
            "episode_index": np.repeat([episode.index for episode in self.episodes], lengths),
            "index": index,
            "task_index": np.array([self.tasks[text] for episode in self._read for text in episode.instructions]),
        }


def shaped(values: np.ndarray, label: str, feature: Feature) -> np.ndarray:
    """A statistic's last axis in its feature's shape."""
    return values if label == "count" else values.reshape(*values.shape[:-1], *(feature.shape or (1,)))


def arrow(values: np.ndarray, feature: Feature) -> pa.Array:
    if feature.dtype == "string":
        return pa.array(values, pa.string())
    if len(feature.shape) > 1:
        return nested(values.reshape(-1, *feature.shape))
    flat = pa.array(values.ravel())
    return flat if feature.width == 1 else pa.FixedSizeListArray.from_arrays(flat, feature.width)


def nested(values: np.ndarray) -> pa.Array:
    array: Any = pa.array(values.ravel())
    for width in values.shape[:0:-1]:
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, width, dtype=np.int32), array)
    return array


def _per_episode(values: np.ndarray, bounds: Sequence[tuple[int, int]]) -> Arrays:
    """NaN and infinity are left out. A dimension that has nothing else gets zeros."""
    lengths = np.array([[stop - start] for start, stop in bounds])
    starts, ordered = np.array([start for start, _ in bounds]), values.T.astype(np.float64, order="C")
    is_finite = np.isfinite(ordered)
    ordered[~is_finite] = np.nan  # Which sorts last.
    counts = np.maximum(np.add.reduceat(is_finite, starts, axis=1, dtype=int), 1)
    mean = np.add.reduceat(np.where(is_finite, ordered, 0), starts, axis=1) / counts
    gaps = np.where(is_finite, ordered - np.repeat(mean, lengths[:, 0], axis=1), 0)
    std = np.sqrt(np.add.reduceat(np.square(gaps, out=gaps), starts, axis=1) / counts)
    for start, stop in bounds:
        ordered[:, start:stop].sort(axis=1)

    def quantile(share: float) -> np.ndarray:
        place = (counts - 1) * share
        below, above = (
            np.take_along_axis(ordered, starts + rounded(place).astype(int), axis=1) for rounded in (np.floor, np.ceil)
        )
        return np.asarray(np.nan_to_num(below + (above - below) * (place % 1))).T

    quantiles = QUANTILES.items() if len(ordered) <= MAX_QUANTILE_WIDTH else ()
    found = {"min": quantile(0), "max": quantile(1), "mean": mean.T, "std": std.T, "count": lengths}
    return found | {label: quantile(share) for label, share in quantiles}
