"""Imports the kind, source or encoder that a setting names: one of ours, or a team's own `module:Class`."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from robo_assets.engine.errors import UsageError, unknown


def named_class(noun: str, name: str, base: type, ours: Mapping[str, str]) -> type[Any]:
    if name not in ours and ":" not in name:
        raise UsageError(f"{unknown(noun, name, ours)}. The {noun}s are {', '.join(ours)}, or your own module:Class")
    try:
        found = resolve_name(ours.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"the {noun} {name!r} cannot be imported ({error}); install it or set PYTHONPATH") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UsageError(f"the {noun} {name!r} is not a subclass of {base.__module__}.{base.__name__}")
    return found
