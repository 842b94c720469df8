"""`--set key=value`: which table each one lands in."""

import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from robo_assets.engine.errors import UsageError, unknown
from robo_assets.engine.settings import Settings

Table = dict[str, Any]
COMPUTE = "compute"


def route(assignments: Sequence[str], models: Mapping[str, type[Settings]]) -> dict[str, Table]:
    """The overrides of each table in `models`. `table.key` goes to that table, a bare key to all that have it."""
    routed: dict[str, Table] = {name: {} for name in models}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set {assignment!r}: wanted key=value")
        path = key.strip().split(".")
        owners = [name for name, model in models.items() if path[0] in model.offered()]
        # A dataset may have the name of a setting, such as `openpi`.
        if path[0] in models and len(path) > 1 and (not owners or path[1] in models[path[0]].model_fields):
            owners, path = path[:1], path[1:]
        if not owners:
            known = [
                *(field for model in models.values() for field in model.offered()),
                *(models if path[1:] else ()),
            ]
            raise UsageError(f"--set: {unknown('key', path[0], known)}")
        value = _parse(text)
        for step in reversed(path):
            value = {step: value}
        for name in owners:
            routed[name] = merged(routed[name], value)
    return routed


def merged(table: Table, overrides: Table) -> Table:
    result = dict(table)
    for key, value in overrides.items():
        is_nested = isinstance(value, dict) and isinstance(table.get(key), dict)
        result[key] = merged(table[key], value) if is_nested else value
    return result


def without(table: Table, path: Sequence[str]) -> Table:
    """`path` leads to a key, through the tables that it lies in."""
    key, *rest = path
    if rest and isinstance(table.get(key), dict):
        return table | {key: without(table[key], rest)}
    return table if rest else {name: value for name, value in table.items() if name != key}


def _parse(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
