"""An input's own names for its cameras and columns, to and from those that all the merged datasets share."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from robo_assets.engine.errors import UsageError, first_few, unknown
from robo_assets.episodes.record import Schema
from robo_assets.episodes.settings import EpisodeSettings, Reading

# LeRobot's. A camera may be named with it or without.
_PREFIX = "observation.images."
_LISTS_OF_NAMES = ("cameras", "depth", "state_columns", "action_columns", "other_columns", "swap_colours")


def reading_of(settings: EpisodeSettings, key: str) -> EpisodeSettings:
    """The settings by which the dataset at `key` is read, in its own names."""
    own = settings.input_of(key)
    changes: dict[str, Any] = {}
    for name, field in Reading.model_fields.items():
        value = getattr(settings, name) if getattr(own, name) == field.default else getattr(own, name)
        is_names = name in _LISTS_OF_NAMES and isinstance(value, tuple)
        changes[name] = tuple(_own_name(each, own.rename) for each in value) if is_names else value
    return settings.model_copy(update=changes) if settings.inputs else settings


def shared_names(rename: Mapping[str, str], schema: Schema) -> dict[str, str]:
    """From the names in `schema` that `rename` changes, to their new ones."""
    known, found = [*schema.all_cameras, *schema.columns], {}
    for old, new in rename.items():
        if old not in known and _restyled(old) in known:
            old, new = _restyled(old), _like(new, _restyled(old))
        if old not in known:
            raise UsageError(f"its `rename` has an {unknown('name', old, known)}. It has {first_few(known, 40)}")
        found[old] = new
    names = [found.get(name, name) for name in known]
    twice = [name for name in names if names.count(name) > 1]
    if twice:
        raise UsageError(f"its `rename` would call two of its cameras or columns {twice[0]!r}")
    return found


def with_names(schema: Schema, names: Mapping[str, str]) -> Schema:
    def renamed(table: Mapping[str, Any]) -> dict[str, Any]:
        return {names.get(name, name): value for name, value in table.items()}

    return structs.replace(
        schema,
        columns=renamed(schema.columns),
        cameras=renamed(schema.cameras),
        depth=renamed(schema.depth),
        meanings=renamed(schema.meanings),
        state=tuple(names.get(name, name) for name in schema.state),
        action=tuple(names.get(name, name) for name in schema.action),
        clock=schema.clock and names.get(schema.clock, schema.clock),
    )


def _own_name(name: str, rename: Mapping[str, str]) -> str:
    for old, new in rename.items():
        if new == name:
            return old
        if new == _restyled(name):
            return _like(old, name)
    return name


def _restyled(name: str) -> str:
    return name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else _PREFIX + name


def _like(name: str, example: str) -> str:
    return _PREFIX * example.startswith(_PREFIX) + name.removeprefix(_PREFIX)
