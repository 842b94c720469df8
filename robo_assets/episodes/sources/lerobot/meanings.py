"""What a LeRobot dataset's numbers mean: by our own record of it, GR00T's `modality.json`, names, or the rows."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import structs

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import read_text
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.episodes.record import ActionKind, Meaning, Schema
from robo_assets.episodes.sources.lerobot.metadata import MAX_INFO_MIB
from robo_assets.episodes.sources.meanings import (
    SAMPLED_ROWS,
    WIDEST,
    commands_among,
    fitting,
    has_steps,
    kinds_by_name,
    kinds_by_values,
    numbered,
)
from robo_assets.formats.lerobot import KINDS, MODALITY, USUAL_COLUMNS

_TABLES_ASKED = 3


def with_meanings(schema: Schema, root: Path, tables: Iterable[Path], cache: ListingCache) -> Schema:
    """A file or a group that makes no sense is named among what is left out."""
    left_out = dict(schema.left_out)
    modality = _read(root, MODALITY, dict[str, dict[str, dict[str, Any]]], left_out)
    schema = _with_groups(schema, modality, left_out)
    commands = commands_among(schema.columns)
    kinds = {name: list(kinds_by_name(name, schema.labels([name]))) for name in commands}
    for group in schema.modality.get("action", {}).values():
        if isinstance(group.get("absolute"), bool) and group["original_key"] in kinds:
            kind = "absolute" if group["absolute"] else "unknown" if group.get("rotation_type") else "delta"
            kinds[group["original_key"]][group["start"] : group["end"]] = [kind] * (group["end"] - group["start"])  # type: ignore[list-item]
    recorded = _read(root, KINDS, dict[str, list[ActionKind]], left_out)
    is_open = kinds.keys() >= {*schema.action} and any("unknown" in kinds[name] for name in schema.action)
    if is_open and schema.state and not recorded:
        found = iter(_kinds_in_tables(schema, list(islice(tables, _TABLES_ASKED)), cache))
        for name in schema.action:
            kinds[name] = [seen if told == "unknown" else told for told, seen in zip(kinds[name], found, strict=False)]
    meanings = dict(schema.meanings)
    for name, own in (kinds | recorded).items():
        meanings[name] = structs.replace(meanings.get(name, Meaning()), kinds=tuple(own))
    return structs.replace(
        schema,
        meanings=fitting(meanings, schema.columns),
        left_out=left_out,
        delta_actions=any(has_steps(recorded.get(name, ())) for name in schema.action),
    )


def _read(root: Path, name: str, shape: Any, left_out: dict[str, str]) -> dict[str, Any]:
    try:
        return dict(msgspec.json.decode(read_text(root / name, MAX_INFO_MIB), type=shape))
    except FileNotFoundError:
        return {}
    except (BadInput, msgspec.DecodeError, RecursionError) as error:
        if (root / name).exists():
            left_out[name] = f"it cannot be read: {error}"
        return {}


def _with_groups(schema: Schema, modality: Mapping[str, dict[str, Any]], left_out: dict[str, str]) -> Schema:
    """Dimensions that have no names of their own are called after their groups."""
    groups = list(_sound_groups(schema, modality, left_out))
    names: dict[str, list[str]] = {}
    for _, name, group in groups:
        column, start, end = group["original_key"], group["start"], group["end"]
        labels = names.setdefault(column, schema.labels([column]))
        labels[start:end] = numbered(name, end - start) if end - start > 1 else [name]
    meanings = schema.meanings | {column: Meaning(tuple(labels)) for column, labels in names.items()}
    schema = structs.replace(schema, meanings=meanings)
    carried = {noun: entries for noun, entries in modality.items() if noun not in USUAL_COLUMNS}
    for noun, name, group in groups:
        carried.setdefault(noun, {})[name] = group | {"names": schema.labels([group["original_key"]])}
    return structs.replace(schema, modality=carried)


def _sound_groups(
    schema: Schema, modality: Mapping[str, dict[str, Any]], left_out: dict[str, str]
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for noun, usual in USUAL_COLUMNS.items():
        for name, group in modality.get(noun, {}).items():
            column, start, end = str(group.get("original_key") or usual), group.get("start"), group.get("end")
            width = schema.columns[column].width if column in schema.columns else 0
            if type(start) is int and type(end) is int and 0 <= start < end <= width <= WIDEST:
                yield noun, name, group | {"original_key": column}
            else:
                left_out[f"{noun}.{name} of {MODALITY}"] = "it is no range within a column"


def _kinds_in_tables(schema: Schema, paths: list[Path], cache: ListingCache) -> list[ActionKind]:
    names = schema.labels(schema.action)

    def read() -> list[ActionKind]:
        from robo_assets.episodes.sources.lerobot.columns import stored_numbers
        from robo_assets.episodes.sources.lerobot.parquet import open_parquet

        states, actions = [], []
        for path in paths:
            with suppress(BadInput, FileNotFoundError, KeyError, StopIteration), open_parquet(path) as file:
                rows = next(file.iter_batches(SAMPLED_ROWS, columns=[*schema.state, *schema.action], use_threads=False))
                rows.validate(full=True)
                state, action = (
                    np.hstack([stored_numbers(rows, name, path, schema.columns[name].width) for name in columns])
                    for columns in (schema.state, schema.action)
                )
                states.append(state)
                actions.append(action)
        if not states:
            return ["unknown"] * len(names)
        return kinds_by_values(np.vstack(states), np.vstack(actions), names, schema.fps)

    return cache.get("kinds", paths, [1, schema.state, schema.action, names, schema.fps], list[ActionKind], read)
