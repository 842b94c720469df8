"""openpi's `norm_stats.json`: the state, and the action as it stands in every chunk that training cuts."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from robo_assets.engine.errors import UsageError
from robo_assets.engine.hashing import hash_value
from robo_assets.episodes.outputs.output_episode import OutputEpisode
from robo_assets.episodes.outputs.statistics import Arrays, Summaries, as_lists, statistics, summarise_dimensions
from robo_assets.episodes.record import Episode, Schema
from robo_assets.episodes.resampling import resampled
from robo_assets.episodes.rows import read_rows
from robo_assets.episodes.settings import Openpi

NORM_STATS = "norm_stats.json"
_MOST_CHUNK_ROWS = 1 << 24


class _Rows(msgspec.Struct, array_like=True, gc=False):
    """What it takes to read an episode of the output."""

    file: bytes
    start: int
    stop: int
    step: int


class TrainPack(msgspec.Struct):
    """Episodes of the train split that share a summary. They stay encoded unless that must be computed."""

    key: str
    rows: int
    episodes: msgspec.Raw

    @classmethod
    def of(cls, pack: Sequence[OutputEpisode]) -> Self:
        episodes = [_Rows(os.fsencode(each.file), each.rows.start, each.rows.stop, each.rows.step) for each in pack]
        key, rows = hash_value([each.key for each in pack]), sum(len(each.rows) for each in pack)
        return cls(key, rows, msgspec.Raw(msgspec.msgpack.encode(episodes)))

    def read(self) -> Iterator[tuple[Schema, Episode]]:
        """Only the numbers count: instructions and end flags are as they were recorded."""
        for each in msgspec.msgpack.decode(self.episodes, type=list[_Rows]):
            schema, episode = read_rows(os.fsdecode(each.file))
            yield schema, resampled(schema, episode, range(each.start, each.stop, each.step), each.stop)


def require_fit(openpi: Openpi, schema: Schema) -> None:
    state, action = schema.width(schema.state), schema.width(schema.action)
    if not state or not action:
        raise UsageError("`openpi` needs a state and an action; set `state_columns` and `action_columns`")
    if len(openpi.delta_mask) > action or any(openpi.delta_mask[state:]):
        raise UsageError(
            f"`openpi.delta_mask` has {len(openpi.delta_mask)} entries; the state has {state} and the action {action}"
        )


def norm_stats(openpi: Openpi, packs: Sequence[TrainPack], summaries: Summaries) -> dict[str, Any]:
    rows = sum(pack.rows for pack in packs)
    # A power of two, so that a growing dataset seldom sorts its old packs again.
    per_row = min(openpi.action_horizon, 1 << max(0, (_MOST_CHUNK_ROWS // rows).bit_length() - 1))
    paths: list[Path] = [
        summaries.get(["openpi", openpi.model_dump(), per_row, pack.key], partial(_summary, openpi, pack, per_row))
        for pack in packs
    ]
    wanted = ("mean", "std", "q01", "q99")
    return {"norm_stats": {name: as_lists(statistics(paths, name), wanted) for name in ("state", "actions")}}


def _summary(openpi: Openpi, pack: TrainPack, per_row: int) -> dict[str, Arrays]:
    """Of each chunk, `per_row` actions, evenly spaced from a start that moves on with each row."""
    episodes = list(pack.read())
    state = _by_dimension([[episode.columns[name] for name in schema.state] for schema, episode in episodes])
    action = _by_dimension([[episode.columns[name] for name in schema.action] for schema, episode in episodes])
    lengths, horizon = [len(episode) for _, episode in episodes], openpi.action_horizon
    rows, last = np.arange(sum(lengths))[:, None], np.repeat(np.cumsum(lengths) - 1, lengths)[:, None]
    ahead = (rows + np.arange(per_row) * horizon // per_row) % horizon
    chunks = action.take(np.minimum(rows + ahead, last), axis=1)
    for dimension in np.flatnonzero(openpi.delta_mask):
        chunks[dimension] -= state[dimension, :, None]
    return {"state": summarise_dimensions(state), "actions": summarise_dimensions(chunks.reshape(len(action), -1))}


def _by_dimension(episodes: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """As float32 [dimensions, rows], from each episode's columns."""
    width = sum(column[0].size for column in episodes[0])
    across = np.empty((width, sum(len(columns[0]) for columns in episodes)), np.float32)
    start = 0
    for columns in episodes:
        rows, top = len(columns[0]), 0
        for column in columns:
            bottom = top + column.size // rows
            across[top:bottom, start : start + rows] = column.reshape(rows, -1).T
            top = bottom
        start += rows
    return across
