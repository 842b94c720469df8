"""A step's recipes as the ledger names them, and what differs between two."""

import json
from collections.abc import Mapping
from typing import Any

from robo_assets import __version__
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.settings import DatasetSettings
from robo_assets.engine.state.receipts import Recipe
from robo_assets.engine.step import ANY_PART, Step


class Recipes(dict[str, Recipe]):
    """A step's, by part."""

    def __missing__(self, part: str) -> Recipe:
        if ANY_PART not in self:
            raise KeyError(part)
        return self[ANY_PART]

    def covers(self, part: str) -> bool:
        return part in self or ANY_PART in self

    def named(self) -> set[str]:
        """The parts that every item has."""
        return self.keys() - {ANY_PART}


def make_recipe(version: int, settings: Mapping[str, Any], notice: str | None = None) -> Recipe:
    stored = json.loads(json.dumps(dict(settings)))
    return Recipe(hash_value([version, stored])[:16], version, stored, __version__, notice)


def recipes_of(step: Step[Any]) -> Recipes:
    return Recipes({part: make_recipe(step.version, shaping, step.notice) for part, shaping in step.recipes().items()})


def splits_recipe(dataset: AnyDataset) -> Recipe:
    settings = dataset.settings.model_dump(mode="json", exclude=set(DatasetSettings.model_fields))
    return make_recipe(dataset.splitter().version, settings)


def shaping_settings(dataset: AnyDataset) -> dict[str, Any]:
    """A kind's own settings, as they are on any machine: a path only says that it is set."""
    settings = splits_recipe(dataset).settings.items()
    return {
        key: str(value).startswith("/") or value for key, value in settings if key not in dataset.settings.speed_only
    }


def describe_change(old: Recipe | None, new: Recipe) -> str:
    """Such as "size changed"."""
    if old is None:
        return "recipe changed"
    return changed_keys(old.settings, new.settings) if old.version == new.version else "step version changed"


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    return f"{', '.join(differing_keys(old, new))} changed"


def differing_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in {*old, *new} if (key in old, old.get(key)) != (key in new, new.get(key)))
