"""The built-in transforms. Each is a function of one episode, as users' own are, and raises `Nonsense` to refuse."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput, Filtered, first_few, unknown
from robo_assets.episodes.rotations import FORMS, from_numbers, rotation_spans, to_numbers
from robo_assets.episodes.transforms.editable import EditableEpisode

Dims = int | str | Sequence[int | str] | None
"""Positions or names. None is all."""


class Nonsense(Exception):
    """The arguments do not suit what the numbers are."""


class _Numbers:
    """A copy of one column's values, names and kinds, with the places of the chosen dimensions."""

    def __init__(self, episode: EditableEpisode, column: str, dims: Dims) -> None:
        try:
            parts = episode.parts_of(column)
        except LookupError as error:
            raise Nonsense(str(error)) from None
        if not parts:
            raise Nonsense(f"these episodes have no {column}")
        self._episode, self._column = episode, column
        self.values = episode.record.joined(parts)
        self.names: list[str] = episode.schema.labels(parts)
        self.kinds: list[str] = list(episode.schema.kinds(parts))
        wanted = range(len(self.names)) if dims is None else [dims] if isinstance(dims, int | str) else dims
        self.places = [self._place(dim) for dim in wanted]
        if not self.places or len(set(self.places)) < len(self.places):
            raise Nonsense(f"`dims` is {dims}; wanted at least one, and none twice")

    def _place(self, dim: int | str) -> int:
        if isinstance(dim, str) and self.names.count(dim) == 1:
            return self.names.index(dim)
        if type(dim) is int and -len(self.names) <= dim < len(self.names):
            return dim % len(self.names)
        problem = unknown("dimension", dim, self.names) if isinstance(dim, str) else f"there is no dimension {dim}"
        raise Nonsense(f"{problem}. {self._column} has {len(self.names)}: {first_few(self.names, 40)}")

    def refuse_steps(self, action: str) -> None:
        for place in self.places:
            if self.kinds[place] not in ("absolute", "unknown"):
                raise Nonsense(f"{self.names[place]} is {self.kinds[place]} already, so it makes no sense to {action}")

    def mark(self, kind: str) -> None:
        for place in self.places:
            self.kinds[place] = kind

    def stored(self) -> EditableEpisode:
        return self._episode.with_numbers(self._column, self.values, self.names, self.kinds)


def select(episode: EditableEpisode, column: str, dims: Dims) -> EditableEpisode:
    """Keeps these dimensions, in this order."""
    numbers = _Numbers(episode, column, dims)
    places = numbers.places
    for span, _ in rotation_spans(numbers.kinds):
        whole = list(range(span.start, span.stop))
        if not any(places[start : start + len(whole)] == whole for start in range(len(places))):
            numbers.kinds[span] = ["unknown"] * len(whole)  # What is left of a rotation is none.
    numbers.values = numbers.values[:, places]
    numbers.names = [numbers.names[place] for place in places]
    numbers.kinds = [numbers.kinds[place] for place in places]
    return numbers.stored()


def scale(episode: EditableEpisode, column: str, dims: Dims = None, by: Any = 1, plus: Any = 0) -> EditableEpisode:
    """x * by + plus. Each is one number, or a list of one for each dimension."""
    numbers = _Numbers(episode, column, dims)
    by, plus = (_per_dimension(name, value, len(numbers.places)) for name, value in (("by", by), ("plus", plus)))
    for place, offset in zip(numbers.places, plus, strict=True):
        if offset and numbers.kinds[place].startswith("delta"):
            raise Nonsense(f"{numbers.names[place]} is a delta, so `plus` would be added again in every row")
    numbers.values[:, numbers.places] = numbers.values[:, numbers.places] * by + plus
    return numbers.stored()


def binarise(episode: EditableEpisode, column: str, dims: Dims, above: Any) -> EditableEpisode:
    """1 over `above`, and otherwise 0."""
    numbers = _Numbers(episode, column, dims)
    threshold = _per_dimension("above", above, len(numbers.places)).astype(np.float32)
    numbers.values[:, numbers.places] = numbers.values[:, numbers.places] > threshold
    numbers.mark("absolute")
    return numbers.stored()


def delta(episode: EditableEpisode, dims: Dims = None) -> EditableEpisode:
    """The action less the state of its row: the dimension of the same name, or else in the same place."""
    action, state = _Numbers(episode, "action", dims), _Numbers(episode, "state", None)
    action.refuse_steps("take the state from it")
    for place in action.places:
        name = action.names[place]
        if state.names.count(name) == 1:
            other = state.names.index(name)
        elif place < len(state.names) and (state.names[place] == name or state.names[place] not in action.names):
            other = place
        else:
            raise Nonsense(f"the state has nothing to match {name}. It has {first_few(state.names, 40)}")
        action.values[:, place] -= state.values[:, other]
    action.mark("relative")
    return action.stored()


def next_state(episode: EditableEpisode, rows: int = 1) -> EditableEpisode:
    """The action is the state that many rows of the output later. The last rows have none, and are dropped."""
    state = _Numbers(episode, "state", None)
    if type(rows) is not int or rows < 1:
        raise Nonsense(f"`rows` is {rows!r}; wanted a whole number from 1")
    ahead = rows * episode.frame_step
    if len(episode) <= ahead:
        raise Filtered("too few rows")
    return episode[:-ahead].with_numbers("action", state.values[ahead:], state.names, "absolute")


def rotation(episode: EditableEpisode, column: str, dims: Dims, given: str, wanted: str) -> EditableEpisode:
    """Writes a rotation in another form, where its first dimension stood."""
    numbers = _Numbers(episode, column, dims)
    places = numbers.places
    for form in (given, wanted):
        if form not in FORMS:
            raise Nonsense(f"{unknown('form', form, FORMS)}. The forms are {', '.join(FORMS)}")
    if len(places) != len(FORMS[given]):
        raise Nonsense(f"{given} has {len(FORMS[given])} numbers, and `dims` has {len(places)}")
    kind, *others = {numbers.kinds[place] for place in places}
    if others or kind not in ("absolute", "unknown", "delta", f"delta_{given}"):
        raise Nonsense(f"these dimensions are {' and '.join(sorted([kind, *others]))}, so they are no {given}")
    try:
        values = to_numbers(from_numbers(numbers.values[:, places], given), wanted)
    except ValueError as error:
        raise BadInput(f"found that in {column}, {error}") from None
    rest = [place for place in range(len(numbers.names)) if place not in places]
    start = sum(place < min(places) for place in rest)
    # `left.qx` becomes `left.roll`.
    stems = {re.sub(r"[^_./]*$", "", numbers.names[place]) for place in places}
    stem = stems.pop() if len(stems) == 1 else ""
    names, kinds = ([each[place] for place in rest] for each in (numbers.names, numbers.kinds))
    while any(stem + name in names for name in FORMS[wanted]):
        stem += "second_"
    names[start:start] = [stem + name for name in FORMS[wanted]]
    kinds[start:start] = [f"delta_{wanted}" if kind.startswith("delta") else kind] * len(FORMS[wanted])
    others_values = numbers.values[:, rest]
    values = np.hstack([others_values[:, :start], values, others_values[:, start:]])
    return episode.with_numbers(column, values, names, kinds)


def cut(episode: EditableEpisode, column: str) -> list[EditableEpisode]:
    """An episode for each run of rows in which the column is true."""
    values = _Numbers(episode, column, None).values
    if values.shape[1] != 1:
        raise Nonsense(f"{column} has {values.shape[1]} numbers in a row; wanted one, which is true or false")
    is_true = np.nan_to_num(values[:, 0]) != 0
    edges = np.flatnonzero(np.diff(is_true, prepend=False, append=False))
    return [episode[start:stop] for start, stop in edges.reshape(-1, 2)]


def _per_dimension(name: str, value: Any, width: int) -> np.ndarray:
    try:
        return np.broadcast_to(np.asarray(value, np.float64), width)
    except (TypeError, ValueError):
        raise Nonsense(f"`{name}` is {value!r}; wanted a number, or a list of {width}") from None


BUILT_IN: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (select, scale, binarise, delta, next_state, rotation, cut)
}
