"""A step's recipes as the ledger names them, and what differs between two."""

import json
import re
from collections.abc import Mapping
from typing import Any

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.settings import DatasetSettings
from robo_assets.engine.state.receipts import Recipe, make_recipe
from robo_assets.engine.step import ANY_PART, Step, unnumbered

_HASH = re.compile("[0-9a-f]{32}")
_LONGEST_VALUE = 100


class Recipes(dict[str, Recipe]):
    """A step's, by part."""

    def __init__(self, step: str = "", dataset: AnyDataset | None = None) -> None:
        super().__init__()
        self._step, self._dataset = step, dataset
        self._changes: dict[tuple[str, str], str] = {}

    def __missing__(self, part: str) -> Recipe:
        if not self.covers(part):
            raise KeyError(part)
        name = unnumbered(part)[0]
        return self[name if name in self else ANY_PART]

    def covers(self, part: str) -> bool:
        return unnumbered(part)[0] in self or ANY_PART in self

    def named(self) -> set[str]:
        """The parts that every item has."""
        return self.keys() - {ANY_PART}

    def describe_change(self, old: Recipe | None, part: str) -> str:
        """Such as "size changed from [192, 320] to [96, 160]"."""
        new = self[part]
        if old is None:
            return "settings changed"
        if old.version != new.version:
            return "step version changed"
        if (old.id, new.id) not in self._changes:
            changes = self._changed_settings(old.settings, new.settings)
            self._changes[old.id, new.id] = ", ".join(changes) or "settings changed"
        return self._changes[old.id, new.id]

    def _changed_settings(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
        if self._dataset is None:
            return setting_changes(old, new)
        old, new = (self._dataset.as_typed(self._step, recipe) for recipe in (old, new))
        settings = self._dataset.settings
        # A recipe may leave out a setting that is at its default.
        fields = type(settings).model_fields
        defaults = {key: fields[key].default for key in old.keys() ^ new.keys() if key in fields}
        old, new = {**defaults, **old}, {**defaults, **new}
        # It holds a model as a hash, which means nothing to a user.
        hashed = [key for key in differing_keys(old, new) if _is_hash(old.get(key)) or _is_hash(new.get(key))]
        # Other keys that only one of them has come and go with a setting that both have.
        shared = (old.keys() & new.keys()).difference(hashed)
        changes = setting_changes({key: old[key] for key in shared}, {key: new[key] for key in shared})
        return [*(f"{key} changed" for key in hashed), *changes] or setting_changes(old, new)


def recipes_of(step: Step[Any], dataset: AnyDataset | None = None) -> Recipes:
    """With its `dataset`, they describe a change by the names of that one's settings."""
    recipes = Recipes(step.name, dataset)
    for part, shaping in step.recipes().items():
        recipes[part] = make_recipe(step.version, shaping, step.notice)
    return recipes


def splits_recipe(dataset: AnyDataset) -> Recipe:
    settings = dataset.settings.model_dump(mode="json", exclude=set(DatasetSettings.model_fields))
    return make_recipe(dataset.splitter().version, settings)


def shaping_settings(dataset: AnyDataset) -> dict[str, Any]:
    """A kind's own settings, as they are on any machine: a path only says that it is set."""
    settings = splits_recipe(dataset).settings.items()
    return {key: _without_paths(value) for key, value in settings if key not in dataset.settings.speed_only}


def _without_paths(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_paths(each) if isinstance(each, dict) else each for each in value]
    if isinstance(value, dict):
        return {
            key: each if isinstance(each, str) and key != "use" else _without_paths(each) for key, each in value.items()
        }
    return str(value).startswith("/") or value


def setting_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Each with both its values. Within a table it names the key, as in `transfuser.latent`."""
    changes = []
    for key in differing_keys(old, new):
        before, now = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(now, dict):
            changes += [f"{key}.{change}" for change in setting_changes(before, now)]
        elif before != now:
            changes.append(f"{key} changed from {_shown(before)} to {_shown(now)}")
    return changes


def _shown(value: Any) -> str:
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _is_hash(value: Any) -> bool:
    return isinstance(value, str) and _HASH.fullmatch(value) is not None


def differing_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in {*old, *new} if (key in old, old.get(key)) != (key in new, new.get(key)))
