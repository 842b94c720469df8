"""What happens to one input's episodes between `rows` and `measures`: the rate, its own transforms, then everyone's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import structs

from robo_assets.engine.errors import BadInput, Filtered, UsageError, first_few
from robo_assets.episodes.ends import with_ends
from robo_assets.episodes.record import Episode, Schema, as_fraction
from robo_assets.episodes.resampling import resampled, rows_at
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.transforms.editable import EditableEpisode
from robo_assets.episodes.transforms.functions import Function

_TRIAL_ROWS = 1024


class Pipeline:
    def __init__(self, settings: EpisodeSettings, key: str) -> None:
        """`key` is the input's path under `raw`."""
        self._rate, self._frame_step = settings.rate, settings.frame_step if settings.thins_actions else 1
        self.own_functions = list(map(Function, settings.input_of(key).transforms))
        self.functions = [*self.own_functions, *map(Function, settings.transforms)]

    def recipe(self) -> dict[str, Any]:
        """Of what all inputs share."""
        shared = self.functions[len(self.own_functions) :]
        return {"rate": self._rate, "transforms": [each.recipe for each in shared], "frame_step": self._frame_step}

    def run(self, episode_id: str, schema: Schema, recording: Episode) -> list[EditableEpisode]:
        """Each has its own id. Raises `Filtered` if none is left."""
        first = self._at_rate(
            EditableEpisode(episode_id, schema, recording, np.arange(len(recording)), self._frame_step)
        )
        episodes, is_split = [first], False
        for function in self.functions:
            results, reason = [], None
            for episode in episodes:
                try:
                    result = function(episode)
                except Filtered as filtered:
                    reason = filtered
                    continue
                is_split |= isinstance(result, list)
                results += result if isinstance(result, list) else [result]
            if not results:
                raise Filtered(str(reason))
            episodes = results
        reason_to_ask = _unknown_kinds(episodes[0].schema) if self._frame_step > 1 else None
        if reason_to_ask:
            raise UsageError(f"after the transforms, {reason_to_ask}. Give `action_kinds` to the episode's `replace`")
        if is_split:
            return [replace(episode, id=f"{episode_id}/{number}") for number, episode in enumerate(episodes)]
        return [_with_ends(episodes[0], recording)]

    def outcome(self, schema: Schema) -> Schema:
        """What the episodes hold after the built-ins, up to a user's first function. It refuses nonsense."""
        schema = structs.replace(schema, fps=self._rate or schema.fps)
        for function in takewhile(attrgetter("is_built_in"), self.functions):
            with suppress(Filtered, BadInput):
                result = function(_trial(schema))
                schema = (result[0] if isinstance(result, list) else result).schema
        return schema

    @property
    def is_foreseeable(self) -> bool:
        """Whether `outcome` is the final one."""
        return all(function.is_built_in for function in self.functions)

    @property
    def has_own_function(self) -> bool:
        """Whether a user's function edits this input alone, and so may be what makes it fit the others."""
        return not all(function.is_built_in for function in self.own_functions)

    def question(self, schema: Schema) -> str | None:
        """Why `action_kinds` is needed, if it is."""
        if self._rate and self._rate != schema.fps and "next_state" not in self._names:
            return _unknown_kinds(schema)
        if self._frame_step > 1:
            return _unknown_kinds(self.outcome(schema))
        return None

    @property
    def _names(self) -> Sequence[str]:
        return [function.name for function in self.functions]

    def _at_rate(self, episode: EditableEpisode) -> EditableEpisode:
        if not self._rate or self._rate == episode.fps:
            return episode
        rows = rows_at(as_fraction(self._rate), as_fraction(episode.fps), len(episode))
        try:
            record = resampled(episode.schema, episode.record, rows, len(episode))
        except BadInput as error:
            raise BadInput(f"episode {episode.id}: {error}") from None
        return replace(episode, schema=structs.replace(episode.schema, fps=self._rate), record=record, source_rows=rows)


def _unknown_kinds(schema: Schema) -> str | None:
    pairs = zip(schema.labels(schema.action), schema.kinds(schema.action), strict=True)
    names = [name for name, kind in pairs if kind == "unknown"]
    if not names:
        return None
    return (
        f"nothing says if the action's {first_few(names, 3)} is absolute, a delta or a velocity, which a new rate needs"
    )


def _with_ends(episode: EditableEpisode, recording: Episode) -> EditableEpisode:
    """Only in the columns that no function has rewritten."""
    rows, columns = episode.source_rows, episode.record.columns
    own = {
        name: values
        for name, values in recording.columns.items()
        if np.array_equal(values[rows], columns.get(name, ()))
    }
    return replace(episode, record=with_ends(episode.schema, replace(recording, columns=own), episode.record, rows))


def _trial(schema: Schema) -> EditableEpisode:
    """Made-up numbers that are true as flags, and sound as rotations."""
    columns = {}
    for name, feature in schema.columns.items():
        row = (
            np.arange(1, feature.width + 1)
            .reshape(feature.shape)
            .astype(object if feature.dtype == "string" else feature.dtype)
        )
        columns[name] = np.broadcast_to(row, (_TRIAL_ROWS, *feature.shape))
    return EditableEpisode("", schema, Episode(columns, [""] * _TRIAL_ROWS), np.arange(_TRIAL_ROWS))
