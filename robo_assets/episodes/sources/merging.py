"""Whether datasets can become one, and the columns that they then share."""

from collections.abc import Mapping

from msgspec import structs

from robo_assets.engine.errors import first_few
from robo_assets.episodes.record import Schema


def differences(schemas: Mapping[str, Schema], is_resized: bool) -> str:
    """What keeps them apart, each with the setting that settles it. Empty if nothing does."""
    values: dict[str, dict[str, list[str]]] = {}
    for key, schema in schemas.items():
        for trait, value in _traits(schema, is_resized).items():
            values.setdefault(trait, {}).setdefault(value, []).append(key or ".")
    return "; ".join(
        f"the {trait} is " + " but ".join(f"{value} in {first_few(keys, 3)}" for value, keys in found.items())
        for trait, found in values.items()
        if len(found) > 1
    )


def merged(schemas: Mapping[str, Schema]) -> dict[str, Schema]:
    """Each with only the columns that all have, beside its own state and action."""
    first = next(iter(schemas.values()))
    shared = {name: feature for name, feature in first.columns.items() if _all_have(schemas, name)}
    have_one_convention = all((each.state, each.action) == (first.state, first.action) for each in schemas.values())
    result = {}
    for key, schema in schemas.items():
        needed = (*schema.state, *schema.action)
        columns = shared | {name: schema.columns[name] for name in needed if name not in shared}
        odd = {name: "the datasets that are merged differ in it" for name in schema.columns if name not in columns}
        result[key] = structs.replace(
            schema,
            columns=columns,
            cameras={name: schema.cameras[name] for name in first.cameras},
            left_out=schema.left_out | odd,
            clock=schema.clock if schema.clock in columns else None,
            has_lerobot_names=schema.has_lerobot_names and have_one_convention and shared.keys() >= set(needed),
        )
    return result


def _all_have(schemas: Mapping[str, Schema], column: str) -> bool:
    features = [schema.columns.get(column) for schema in schemas.values()]
    return len({feature and (feature.dtype, feature.shape) for feature in features}) == 1


def _traits(schema: Schema, is_resized: bool) -> dict[str, str]:
    traits = {
        "rate (`fps`)": f"{schema.fps:g}" if schema.fps else "none recorded",
        "list of cameras (`cameras`)": ", ".join(sorted(schema.cameras)) or "none",
        "state's width (`state_columns`)": str(schema.width(schema.state)),
        "action's width (`action_columns`)": str(schema.width(schema.action)),
    }
    for name, view in () if is_resized else schema.cameras.items():
        traits[f"size of {name} (`size`)"] = f"[{view.height}, {view.width}]"
    return traits
