"""Whether datasets can become one, and the columns that they then share."""

from collections.abc import Container, Mapping, Sequence
from itertools import takewhile

from msgspec import structs

from robo_assets.engine.errors import first_few
from robo_assets.episodes.record import PLACEHOLDER, Feature, Meaning, Schema
from robo_assets.episodes.settings import EpisodeSettings

_ACTION = "action (`action_kinds`, or the transform `delta`)"
_MOST_DESCRIBED = 3
_LONGEST_WHOLE_LIST = 80

_Value = str | tuple[str, ...]


def differences(schemas: Mapping[str, Schema], settings: EpisodeSettings, unforeseen: Container[str] = ()) -> str:
    """What keeps them apart, each with the setting that settles it. Of the `unforeseen`, only the pictures count."""
    values: dict[str, dict[_Value, list[str]]] = {}
    for key, schema in schemas.items():
        traits = _picture_traits(schema, settings) | ({} if key in unforeseen else _number_traits(schema))
        for trait, value in traits.items():
            values.setdefault(trait, {}).setdefault(value, []).append(key or ".")
    differing = [trait for trait, found in values.items() if len(found) > 1]
    described = [f"the {trait} is {_contrasted(values[trait])}" for trait in differing[:_MOST_DESCRIBED]]
    others = differing[_MOST_DESCRIBED:]
    if others:
        described.append(f"they also differ in the {first_few(others, 10)}")
    return "; ".join(described)


def merged(schemas: Mapping[str, Schema]) -> dict[str, Schema]:
    """Each with only the columns that all have, beside its own state and action."""
    first = next(iter(schemas.values()))
    shared = {name: feature for name, feature in first.columns.items() if _all_have(schemas, name)}
    have_one_convention = all((each.state, each.action) == (first.state, first.action) for each in schemas.values())
    result = {}
    for key, schema in schemas.items():
        needed = (*schema.state, *schema.action)
        columns = {name: schema.columns[name] for name in (*shared, *needed)} | {
            name: shared[name] for name in shared if schema.columns[name].names is None
        }
        odd = {name: "the datasets that are merged differ in it" for name in schema.columns if name not in columns}
        result[key] = structs.replace(
            schema,
            columns=columns,
            cameras={name: schema.cameras[name] for name in first.cameras},
            depth={name: schema.depth[name] for name in first.depth},
            left_out=schema.left_out | odd,
            meanings={name: meaning for name, meaning in schema.meanings.items() if name in columns},
            clock=schema.clock if schema.clock in columns else None,
            has_lerobot_names=schema.has_lerobot_names and have_one_convention and shared.keys() >= set(needed),
        )
    return result


def in_order_of(model: Schema, schema: Schema) -> tuple[Schema, dict[str, list[int]]]:
    """Columns that have the model's names in another order are put in its order. Gives their places in the source."""
    counterparts = {name: name for name in schema.columns if name in model.columns}
    for own, theirs in ((schema.state, model.state), (schema.action, model.action)):
        counterparts |= zip(own, theirs, strict=True) if len(own) == len(theirs) == 1 else ()
    columns, meanings, orders = dict(schema.columns), dict(schema.meanings), {}
    for name, other in counterparts.items():
        names, wanted = real_names(schema, [name]), real_names(model, [other])
        if not (names and wanted) or names == wanted or sorted(names) != sorted(set(wanted)):
            continue
        orders[name] = list(map(names.index, wanted))
        columns[name] = Feature(columns[name].dtype, columns[name].shape, wanted)
        kinds = meanings.get(name, Meaning()).kinds
        meanings[name] = Meaning(kinds=tuple(kinds[place] for place in orders[name] if kinds))
    return structs.replace(schema, columns=columns, meanings=meanings), orders


def real_names(schema: Schema, columns: Sequence[str]) -> list[str] | None:
    """None if a column has none, or only numbers its dimensions as converters do: motor_0, state_1."""
    for column in columns:
        names = schema.names_of(column)
        if names is None or len(schema.columns[column].shape) > 1 or all(map(PLACEHOLDER.fullmatch, names)):
            return None
    return schema.labels(columns)


def _contrasted(found: Mapping[_Value, list[str]]) -> str:
    """From each value of a trait to the datasets that have it."""
    values = list(found)[:_MOST_DESCRIBED]
    # Long lists are shown from where they part, or two robots' joints could look the same.
    agrees = (len(set(entries)) == 1 for entries in zip(*values, strict=False))
    shared = len(list(takewhile(bool, agrees)))
    text = " but ".join(f"{_shown(value, shared)} in {first_few(found[value])}" for value in values)
    return text if len(values) == len(found) else f"{text}, and so on"


def _shown(value: _Value, shared: int) -> str:
    if isinstance(value, str):
        return value
    if len(", ".join(value)) <= _LONGEST_WHOLE_LIST:
        return f"[{', '.join(value)}]"
    start = min(shared, len(value) - 1)
    return f"[{'..., ' if start else ''}{first_few(value[start:])}]"


def _all_have(schemas: Mapping[str, Schema], column: str) -> bool:
    """In one type and shape, and under the same names."""
    if not all(column in schema.columns for schema in schemas.values()):
        return False
    forms = {(schema.columns[column].dtype, schema.columns[column].shape) for schema in schemas.values()}
    names = {tuple(real_names(schema, [column]) or ()) for schema in schemas.values()} - {()}
    is_compared = any(column in (*schema.state, *schema.action) for schema in schemas.values())
    return len(forms) == 1 and (len(names) <= 1 or is_compared)


def _picture_traits(schema: Schema, settings: EpisodeSettings) -> dict[str, _Value]:
    traits: dict[str, _Value] = {
        "rate (`rate`)": f"{schema.fps:g}" if schema.fps else "none recorded",
        "list of cameras (`cameras`, or `rename` in `inputs`)": tuple(sorted(schema.cameras)) or "none",
        "list of depth cameras (`depth`)": tuple(sorted(schema.depth)) or "none",
    }
    for name, view in schema.all_cameras.items():
        traits[f"size of {name} (`size`)"] = str(list(settings.frame_size(name, view)))
    if schema.robot_type and schema.robot_type != "unknown":
        traits["robot (`robot`)"] = schema.robot_type.lower()
    return traits


def _number_traits(schema: Schema) -> dict[str, _Value]:
    """What a dataset does not say keeps it from no other."""
    traits: dict[str, _Value] = {}
    for noun, columns in (("state", schema.state), ("action", schema.action)):
        width = schema.width(columns)
        traits[f"{noun}'s width (`{noun}_columns`)"] = str(width)
        names = real_names(schema, columns)
        if names:
            traits[f"list of the {noun}'s {width} names (`{noun}_names`)"] = tuple(names)
    kinds = schema.kinds(schema.action)
    if set(kinds) == {"unknown"} and schema.delta_actions:
        traits[_ACTION] = "changes or velocities"
    elif set(kinds) == {"absolute"}:
        traits[_ACTION] = "absolute"
    elif kinds and "unknown" not in kinds:
        traits[_ACTION] = "changes or velocities"
        traits[f"list of the action's {len(kinds)} kinds (`action_kinds`)"] = tuple(kinds)
    return traits
