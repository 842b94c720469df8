"""The state and the action made fit to measure, and when the robot moves. Each dimension is its own yardstick."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robo_assets.episodes.record import Episode, Schema

_REST_SECONDS = 0.5
_REST_SHARE = 0.05
_GRIPPER = re.compile(r"grip|finger|thumb|pinky|hand_?(index|middle|ring)", re.IGNORECASE)


@dataclass
class Signal:
    """Columns side by side, with angles unwrapped."""

    names: list[str]
    values: np.ndarray

    @classmethod
    def of(cls, episode: Episode, schema: Schema, columns: Sequence[str]) -> "Signal":
        return cls(dimension_names(schema, columns), _unwrapped(episode.joined(columns).astype(np.float64)))

    @cached_property
    def smooth(self) -> np.ndarray:
        """The median of each five rows, which takes out spikes and leaves ramps and steps as they are."""
        rows, last = np.arange(len(self.values)), len(self.values) - 1
        a, b, c, d, e = (self.values[np.clip(rows + shift, 0, last)] for shift in range(-2, 3))
        low, high = np.maximum(np.minimum(a, b), np.minimum(c, d)), np.minimum(np.maximum(a, b), np.maximum(c, d))
        return np.asarray(np.clip(e, np.minimum(low, high), np.maximum(low, high)))

    @cached_property
    def ranges(self) -> np.ndarray:
        return np.asarray(np.ptp(self.smooth, axis=0))

    @cached_property
    def is_gripper(self) -> np.ndarray:
        """By its name; or it jumps between the ends of its range; or it comes last, lies in [0, 1] and often stands."""
        above_lowest = self.smooth - self.smooth.min(axis=0)
        between = np.minimum(above_lowest, self.ranges - above_lowest) > 0.05 * self.ranges
        is_switch = (between.mean(axis=0) <= 0.1) & (largest_steps(self.smooth) > 0.2 * self.ranges)
        is_switch |= np.isin(self.values, (-1, 0, 1)).all(axis=0) & (np.ptp(self.values, axis=0) > 0)
        if self.names:
            last = self.values[:, -1]
            if 0 <= last.min() < last.max() <= 1:
                is_switch[-1] |= (np.diff(last) == 0).mean() > 1 / 3
        return np.asarray(is_switch | np.array([bool(_GRIPPER.search(name)) for name in self.names], bool))

    @cached_property
    def is_noise(self) -> np.ndarray:
        """Small beside the others, and aimless: a sensor's jitter, or an arm that only hangs there."""
        arms, path = ~self.is_gripper, np.abs(np.diff(self.values, axis=0)).sum(axis=0)
        large = max(self.ranges[arms].max(initial=0), np.abs(self.smooth[:, arms]).max(initial=0) / 10)
        # A gripper goes to and fro on purpose.
        return np.asarray((self.ranges <= large / 10) & (path >= np.where(arms, 3, 15) * self.ranges))


class Motion:
    def __init__(self, schema: Schema, episode: Episode) -> None:
        self.fps, self.rows, self.has_deltas = schema.fps or 1.0, len(episode), schema.delta_actions
        self.state, self.action = (Signal.of(episode, schema, names) for names in (schema.state, schema.action))
        self.pose = self.state if schema.state else self.action
        """What tells where the robot is."""
        if not schema.state and schema.delta_actions:
            values = self.action.values
            self.pose = Signal(self.action.names, np.where(self.action.is_gripper, values, values.cumsum(axis=0)))

    @cached_property
    def is_moving(self) -> np.ndarray:
        """For each step from a row to the next. With no numbers to say otherwise, it always is."""
        if not self.pose.names or self.rows == 1:
            return np.ones(self.rows - 1, bool)
        grips = self.action.is_gripper & ~self.action.is_noise
        watched = np.hstack([self.pose.smooth[:, ~self.pose.is_noise], self.action.smooth[:, grips]])
        steps = min(max(1, round(_REST_SECONDS * self.fps)), self.rows - 1)
        travel = _rolling(np.maximum, watched, steps + 1) - _rolling(np.minimum, watched, steps + 1)
        is_rest = (travel <= _REST_SHARE * travel.max(axis=0)).all(axis=1)
        return ~_rolling(np.logical_or, np.pad(is_rest, steps - 1), steps)


def dimension_names(schema: Schema, columns: Sequence[str]) -> list[str]:
    return [label for name in columns for label in _labels(schema, name)]


def largest_steps(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(np.diff(values, axis=0)).max(axis=0, initial=0))


def _labels(schema: Schema, column: str) -> list[str]:
    width = schema.columns[column].width
    return [column] if width == 1 else [f"{column}[{name}]" for name in schema.names_of(column) or range(width)]


def _unwrapped(values: np.ndarray) -> np.ndarray:
    """A jump of nearly a whole turn, in a dimension that spans nearly one, is an angle passing its seam."""
    ranges = np.ptp(values, axis=0)
    for turn in (2 * np.pi, 360):
        for dimension in np.flatnonzero((ranges > 0.9 * turn) & (ranges < 1.001 * turn)):
            values[:, dimension] = np.unwrap(values[:, dimension], discont=0.8 * turn, period=turn)
    return values


def _rolling(pick: Callable[[np.ndarray, np.ndarray], np.ndarray], values: np.ndarray, rows: int) -> np.ndarray:
    """The extreme of every `rows` consecutive rows, by doubling."""
    covered = 1
    while covered < rows:
        shift = min(covered, rows - covered)
        values, covered = pick(values[:-shift], values[shift:]), covered + shift
    return values
