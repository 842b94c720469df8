"""What marks an episode's start and end stays in it when rows are trimmed or thinned."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robo_assets.episodes.record import Episode, Schema

# By the last word of a column's name, as LeRobot, RLDS, robomimic, ManiSkill and D4RL call them.
_START_FLAG = re.compile(r"is_first|is_init|episode_starts?")
_END_FLAG = re.compile(
    r"(is_|episode_)?(dones?|last|terminals?|terminated|terminations?|truncated|truncations?|timeouts?|success|fail)"
    r"|terminate_episode"
)
_REWARD = re.compile(r"(\w+_)?rewards?|rewards?_\w+")
_DISCOUNT = re.compile(r"discounts?")


def with_ends(schema: Schema, episode: Episode, selected: Episode, rows: Sequence[int] | np.ndarray) -> Episode:
    """`selected` is those rows of it. Its first gets the start flag, and its last the end flags and final reward."""
    if len(rows) == len(episode):
        return selected
    # The last kept row stands for all that follow the one before it.
    tail = min(rows[-2] + 1, rows[-1]) if len(rows) > 1 else rows[-1]
    columns = dict(selected.columns)
    for name, values in episode.columns.items():
        if name in (*schema.state, *schema.action) or values.dtype == object:
            continue
        word = re.split(r"[./]", name.lower())[-1]
        if _START_FLAG.fullmatch(word):
            columns[name] = _with_row(columns[name], 0, values[0])
        elif _END_FLAG.fullmatch(word):
            columns[name] = _with_row(columns[name], -1, np.fmax.reduce(values[tail:]))
        elif _REWARD.fullmatch(word):
            columns[name] = _with_row(columns[name], -1, _final_reward(values, tail))
        elif _DISCOUNT.fullmatch(word):
            columns[name] = _with_row(columns[name], -1, values[-1])
    return replace(selected, columns=columns)


def _final_reward(rewards: np.ndarray, tail: int) -> np.ndarray:
    """A sparse reward may come some rows before the end: RLDS gives the last step none."""
    earned = np.flatnonzero(rewards.reshape(len(rewards), -1).any(axis=1))
    is_sparse = len(earned) > 0 and earned[0] >= tail
    return np.asarray(rewards[earned[-1] if is_sparse else -1])


def _with_row(values: np.ndarray, row: int, value: np.ndarray) -> np.ndarray:
    changed = values.copy()
    changed[row] = value
    return changed
