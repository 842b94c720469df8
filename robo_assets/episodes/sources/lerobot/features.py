"""A LeRobot dataset's schema: what `info.json` declares, set right by what its first tables hold."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from robo_assets.engine.errors import BadInput
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.episodes.record import MAX_COLUMN_VALUES, Feature, Schema, View
from robo_assets.episodes.sources.lerobot.metadata import Info

_DROID_STATE = ("observation.state.cartesian_position", "observation.state.gripper_position")
_DROID_ACTION = ("action.cartesian_position", "action.gripper_position")
STATES = ("observation.state", "state", "observation.states", "observation.qpos")
_NUMBERING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_NUMBERS = {"bool", "float16", "float32", "float64", *(f"{sign}int{8 << n}" for sign in ("", "u") for n in range(4))}
_TABLES_ASKED = 3
_DEPTH = "depth and other pictures that are not RGB do not survive video or JPEG"

Stored = dict[str, Feature | None]
"""A table's columns, with the type of those that `info.json` does not declare."""


def stored_columns(tables: Iterable[Path], info: Info, cache: ListingCache) -> list[Stored]:
    """Of the first few tables, where they can be read. One odd table must not decide for all."""
    paths = list(islice(tables, _TABLES_ASKED))

    def read() -> list[Stored]:
        found = []
        for path in paths:
            with suppress(BadInput, FileNotFoundError):
                found.append(_read_columns(path, info))
        return found

    return cache.get("columns", paths, list(info.features), list[Stored], read)


def schema_of(info: Info, stored: list[Stored], missing_cameras: Collection[str]) -> Schema:
    columns, cameras, left_out = {}, {}, {}
    for name, declared in info.features.items():
        if name in info.columns:
            sides = () if declared.sides in (None, (1,)) or declared.dtype == "string" else declared.sides
            columns[name] = Feature(declared.dtype, sides or (), declared.names)
        elif name not in info.cameras:
            left_out[name] = _DEPTH
        elif name in missing_cameras:
            left_out[name] = "meta/info.json declares it, and it has no video"
        elif declared.size is None:
            left_out[name] = "meta/info.json gives it no shape"
        else:
            cameras[name] = View(*declared.size)
    for name, feature in stored[0].items() if stored else ():
        if feature and all(name in table for table in stored):
            columns[name] = feature
    columns = {name: feature for name, feature in columns.items() if name not in _NUMBERING}
    for name in (name for table in stored for name in table):
        if name not in info.features and name not in (*columns, *_NUMBERING):
            left_out[name] = "meta/info.json does not declare it, and only some tables have it"
    left_out |= {name: why for name, feature in columns.items() if (why := _why_left_out(name, feature, stored))}
    columns = {name: feature for name, feature in columns.items() if name not in left_out}
    numeric = [name for name, feature in columns.items() if feature.dtype != "string"]
    return Schema(
        info.fps,
        columns,
        cameras,
        _convention(numeric, STATES, _DROID_STATE),
        _convention(numeric, ("action", "actions"), _DROID_ACTION),
        left_out,
        robot_type=info.robot_type if isinstance(info.robot_type, str) else None,
        has_lerobot_names=True,
    )


def _why_left_out(name: str, feature: Feature, stored: list[Stored]) -> str | None:
    if stored and not any(name in table for table in stored):
        return "meta/info.json declares it, and the tables lack it"
    if feature.dtype not in (*_NUMBERS, "string"):
        return "it holds neither numbers nor text"
    if name.startswith("annotation.") and feature.dtype == "int64":
        return "it counts in the source's table of tasks, which the output numbers anew"
    is_picture = sum(side >= 16 for side in feature.shape) >= 2 and feature.width > 4096
    return _DEPTH if is_picture else "it is too wide" if feature.width > MAX_COLUMN_VALUES else None


def _convention(columns: list[str], wholes: tuple[str, ...], droid: tuple[str, ...]) -> tuple[str, ...]:
    """One column that holds it whole, or else DROID's pose and gripper, or else all of its parts."""
    if whole := [name for name in wholes if name in columns]:
        return (whole[0],)
    if set(droid) <= set(columns):
        return droid
    return tuple(name for name in columns if name.startswith(tuple(f"{each}." for each in wholes)))


def _read_columns(path: Path, info: Info) -> Stored:
    import pyarrow as pa

    from robo_assets.episodes.sources.lerobot.columns import is_text, stored_numbers
    from robo_assets.episodes.sources.lerobot.parquet import open_parquet

    with open_parquet(path) as file:
        found: Stored = dict.fromkeys(file.schema_arrow.names)
        for field in (field for field in file.schema_arrow if field.name not in info.features):
            found[field.name] = Feature("string" if is_text(field.type) else "other")
            if found[field.name] == Feature("other") and not pa.types.is_struct(field.type):
                with suppress(BadInput, StopIteration):
                    first = next(file.iter_batches(1, columns=[field.name], use_threads=False))
                    first.validate(full=True)
                    row = stored_numbers(first, field.name, path)[0]
                    found[field.name] = Feature(row.dtype.name, row.shape if row.size > 1 else ())
    return found
