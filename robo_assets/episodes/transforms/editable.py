"""An episode as a transform gets it: the numbers and the text, which it may change, and no pictures."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np
from msgspec import structs

from robo_assets.engine.errors import BadInput, first_few, unknown
from robo_assets.episodes.edits import select_rows
from robo_assets.episodes.record import ActionKind, Episode, Feature, Meaning, Schema

_LEROBOT_NAMES = {"state": "observation.state", "action": "action"}


@dataclasses.dataclass(frozen=True)
class EditableEpisode:
    """It never changes: `replace` and slices give new ones, and its arrays are read-only."""

    id: str
    schema: Schema
    record: Episode
    source_rows: np.ndarray
    """For each row, the recording's row whose frames it has."""
    frame_step: int = 1
    """How many of its rows will become one of the output."""

    def __len__(self) -> int:
        return len(self.record)

    def __repr__(self) -> str:
        return f"<episode {self.id}, {len(self):,} rows>"

    @property
    def fps(self) -> float | None:
        return self.schema.fps

    @property
    def state(self) -> np.ndarray:
        return _read_only(self.record.joined(self.schema.state))

    @property
    def action(self) -> np.ndarray:
        return _read_only(self.record.joined(self.schema.action))

    @property
    def state_names(self) -> list[str]:
        return self.schema.labels(self.schema.state)

    @property
    def action_names(self) -> list[str]:
        return self.schema.labels(self.schema.action)

    @property
    def action_kinds(self) -> list[ActionKind]:
        return self.schema.kinds(self.schema.action)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: _read_only(values) for name, values in self.record.columns.items()}

    @property
    def instructions(self) -> list[str]:
        """One for each row."""
        return list(self.record.instructions)

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(self.record.metadata)

    def __getitem__(self, rows: slice | Sequence[int] | np.ndarray) -> EditableEpisode:
        """Cuts rows and frames together, by a slice, a mask or a list of rows."""
        picked = np.arange(len(self))[rows]
        if picked.ndim != 1 or (np.diff(picked) < 0).any():
            raise TypeError("an episode takes a slice, a mask or a list of rows, and its rows stay in order")
        return dataclasses.replace(self, record=select_rows(self.record, picked), source_rows=self.source_rows[picked])

    def replace(
        self,
        *,
        state: Any = None,
        action: Any = None,
        columns: Mapping[str, Any] | None = None,
        instructions: str | Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        action_kinds: ActionKind | Sequence[ActionKind] | None = None,
    ) -> EditableEpisode:
        """`columns` and `metadata` are whole. A state or action of the same width keeps its names and kinds."""
        result = self if columns is None else self._with_columns(columns)
        if state is not None or state_names is not None:
            result = result.with_numbers("state", result.state if state is None else state, state_names)
        if action is not None or action_names is not None or action_kinds is not None:
            values = result.action if action is None else action
            result = result.with_numbers("action", values, action_names, action_kinds)
        record = result.record
        if instructions is not None:
            texts = [instructions] * len(self) if isinstance(instructions, str) else list(instructions)
            if len(texts) != len(self) or not all(isinstance(text, str) for text in texts):
                raise BadInput(
                    f"gave {len(texts):,} instructions; wanted one text, or one for each of {len(self):,} rows"
                )
            record = dataclasses.replace(record, instructions=list(map(str, texts)))
        if metadata is not None:
            plain = {
                key: np.asarray(value).tolist() if hasattr(value, "dtype") else value for key, value in metadata.items()
            }
            record = dataclasses.replace(record, metadata=plain)
        return dataclasses.replace(result, record=record)

    def parts_of(self, column: str) -> tuple[str, ...]:
        """The columns behind "state", "action" or another name."""
        if column in _LEROBOT_NAMES:
            return tuple(getattr(self.schema, column))
        numeric = [name for name, feature in self.schema.columns.items() if feature.dtype != "string"]
        if column not in numeric:
            raise LookupError(
                f"{unknown('column', column, numeric)}. There are state, action, {first_few(numeric, 40)}"
            )
        return (column,)

    def with_numbers(
        self, column: str, values: Any, names: Sequence[str] | None = None, kinds: str | Sequence[str] | None = None
    ) -> EditableEpisode:
        """New values for "state", "action" or another column. Its parts stay apart while their names fit."""
        schema, parts, values = self.schema, self.parts_of(column), np.asarray(values, np.float32)
        if values.ndim != 2 or len(values) != len(self):
            raise BadInput(f"gave {column} the shape {list(values.shape)}; wanted [{len(self)}, width]")
        width = values.shape[1]
        is_alike = width == schema.width(parts)
        if kinds is None:
            kinds = schema.kinds(parts) if is_alike else "unknown"
        kinds = [kinds] * width if isinstance(kinds, str) else kinds
        if len(kinds) != width or not set(kinds) <= set(get_args(ActionKind)) or len(names or range(width)) != width:
            raise BadInput(f"gave {column} {width} numbers, with the names {names} and the kinds {list(kinds)}")
        is_shared = column in _LEROBOT_NAMES and not set(schema.state).isdisjoint(schema.action)
        if is_alike and not is_shared and (names is None or list(names) == schema.labels(parts)):
            return self._written_back(parts, values, kinds)
        return self._as_one_column(column, values, schema.labels(parts) if is_alike and not names else names, kinds)

    def _written_back(self, parts: Sequence[str], values: np.ndarray, kinds: Sequence[Any]) -> EditableEpisode:
        schema, start = self.schema, 0
        features, meanings, columns = dict(schema.columns), dict(schema.meanings), dict(self.record.columns)
        for part in parts:
            span = slice(start, start + features[part].width)
            start = span.stop
            features[part] = structs.replace(features[part], dtype="float32")
            meanings[part] = structs.replace(meanings.get(part, Meaning()), kinds=tuple(kinds[span]))
            columns[part] = values[:, span].reshape(len(self), *features[part].shape)
        return self._with(structs.replace(schema, columns=features, meanings=meanings), columns)

    def _as_one_column(
        self, column: str, values: np.ndarray, names: Sequence[str] | None, kinds: Sequence[Any]
    ) -> EditableEpisode:
        schema, name, leaving = self.schema, column, set[str]()
        if column in _LEROBOT_NAMES:
            others = schema.action if column == "state" else schema.state
            leaving = set(self.parts_of(column)) - set(others)
            name = _LEROBOT_NAMES[column] if schema.has_lerobot_names else column
            name = next(iter(leaving)) if len(leaving) == len(self.parts_of(column)) == 1 else name
            while name in schema.columns and name not in leaving:
                name += "_"
            schema = structs.replace(schema, **{column: (name,)})
        feature = Feature("float32", (values.shape[1],), list(names) if names else None)
        features = {key: each for key, each in schema.columns.items() if key == name or key not in leaving}
        meanings = {key: each for key, each in schema.meanings.items() if key in features}
        schema = structs.replace(
            schema, columns=features | {name: feature}, meanings=meanings | {name: Meaning(kinds=tuple(kinds))}
        )
        return self._with(schema, {key: self.record.columns[key] for key in features} | {name: values})

    def _with_columns(self, given: Mapping[str, Any]) -> EditableEpisode:
        schema, columns, features = self.schema, {}, {}
        for name in (*schema.state, *schema.action):
            if name not in given:
                raise BadInput(f"left out the column {name!r}, which is part of the state or the action")
        for name, values in given.items():
            values = np.asarray(values)
            if values.shape[:1] != (len(self),) or values.dtype.kind not in "biufUO":
                raise BadInput(f"gave {name} {values.dtype} of the shape {list(values.shape)}; wanted {len(self)} rows")
            is_text = values.dtype.kind in "UO"
            columns[name] = values.astype(str).astype(object) if is_text else values
            old = schema.columns.get(name, Feature(""))
            names = old.names if old.shape == values.shape[1:] else None
            features[name] = Feature("string" if is_text else values.dtype.name, values.shape[1:], names)
        alike = (
            name for name in features if name in schema.meanings and features[name].shape == schema.columns[name].shape
        )
        meanings = {name: schema.meanings[name] for name in alike}
        clock = schema.clock if schema.clock in features else None
        return self._with(structs.replace(schema, columns=features, meanings=meanings, clock=clock), columns)

    def _with(self, schema: Schema, columns: dict[str, np.ndarray]) -> EditableEpisode:
        moves_by_steps = {"absolute", "relative"}.isdisjoint(schema.kinds(schema.action)) and schema.delta_actions
        has_steps = any(kind.startswith(("delta", "velocity")) for kind in schema.kinds(schema.action))
        schema = structs.replace(schema, delta_actions=has_steps or moves_by_steps)
        return dataclasses.replace(self, schema=schema, record=dataclasses.replace(self.record, columns=columns))


def _read_only(values: np.ndarray) -> np.ndarray:
    """An edit in place would otherwise be lost without a word."""
    view = values.view()
    view.flags.writeable = False
    return view
