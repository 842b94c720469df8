"""Fewer or more rows. Each kept row stands for the rows up to the next, so its action must do what theirs did."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.edits import select_rows
from robo_assets.episodes.language import EVENTS, gathered
from robo_assets.episodes.record import Episode, Meaning, Schema
from robo_assets.episodes.rotations import from_numbers, rotation_spans, to_numbers

HELD = ("absolute", "relative")
"""The kinds of action that a kept row simply keeps."""


def rows_at(rate: Fraction, fps: Fraction, rows: int) -> np.ndarray:
    """For each tick of `rate`, the latest row at or before it."""
    ratio = fps / rate
    ticks = np.arange(int((rows - 1) / ratio) + 1)
    return ticks * ratio.numerator // ratio.denominator


def resampled(schema: Schema, episode: Episode, rows: Sequence[int] | np.ndarray, stop: int) -> Episode:
    """The last of `rows` stands for those before `stop`. Deltas are added up, and velocities averaged."""
    selected = select_rows(episode, rows)
    if isinstance(rows, range) and rows.step == 1 and rows.stop == stop:
        return selected
    starts = np.asarray(rows)
    lengths = np.diff(starts, append=stop)
    if (lengths == 1).all():
        return selected
    columns = dict(selected.columns)
    for name, meaning in schema.meanings.items():
        if name in columns and name not in schema.state and set(meaning.kinds) - {*HELD, "unknown"}:
            column = episode.columns[name]
            combined = _combined(
                column.reshape(len(column), -1).astype(np.float64), meaning.kinds, starts, lengths, name
            )
            combined = combined if column.dtype.kind == "f" else combined.round()
            columns[name] = combined.astype(column.dtype).reshape(len(starts), *column.shape[1:])
    if EVENTS in columns and schema.meanings.get(EVENTS, Meaning()).role:
        columns[EVENTS] = gathered(episode.columns[EVENTS], starts, lengths)
    return replace(selected, columns=columns)


def _combined(
    values: np.ndarray, kinds: Sequence[str], starts: np.ndarray, lengths: np.ndarray, name: str
) -> np.ndarray:
    result: np.ndarray = values[starts]
    totals = np.vstack([np.zeros(values.shape[1]), np.cumsum(values, axis=0)])
    sums = totals[starts + lengths] - totals[starts]
    is_delta, is_velocity = (np.asarray(kinds) == kind for kind in ("delta", "velocity"))
    result[:, is_delta] = sums[:, is_delta]
    # At a higher rate a row may stand for no new one. Its velocity then holds.
    spanning = np.ix_(lengths > 0, is_velocity)
    result[spanning] = (sums / np.maximum(lengths, 1)[:, None])[spanning]
    for span, form in rotation_spans(kinds):
        try:
            result[:, span] = _composed(values[:, span], form, starts, lengths)
        except ValueError as error:
            raise BadInput(f"{name}, as {form}: {error}") from None
    return result


def _composed(values: np.ndarray, form: str, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each turn is about the world's axes, as robots' controllers take them."""
    from scipy.spatial.transform import Rotation

    turns, total = from_numbers(values, form), Rotation.identity(len(starts))
    for offset in range(lengths.max()):
        going = np.flatnonzero(lengths > offset)
        total[going] = turns[starts[going] + offset] * total[going]
    return to_numbers(total, form)
