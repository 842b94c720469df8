"""A LeRobot dataset's schema: what `info.json` declares, set right by what its first tables hold."""

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from robo_assets.engine.errors import BadInput
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.episodes.clock import clock_among
from robo_assets.episodes.language import EVENTS, PERSISTENT
from robo_assets.episodes.record import MAX_COLUMN_VALUES, Feature, Meaning, Schema, View
from robo_assets.episodes.sources.lerobot.metadata import Info
from robo_assets.episodes.sources.pixels import NO_COLOUR, says_bgr
from robo_assets.formats.lerobot import SUBTASKS
from robo_assets.media.images.fitting import Size

SUCCESS, SUCCESS_IN_SIMULATION = "is_episode_successful", "next.success"
_DROID_STATE = ("observation.state.cartesian_position", "observation.state.gripper_position")
_DROID_ACTION = ("action.cartesian_position", "action.gripper_position")
STATES = ("observation.state", "state", "observation.states", "observation.qpos")
_NUMBERING = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_NUMBERS = {"bool", "float16", "float32", "float64", *(f"{sign}int{8 << n}" for sign in ("", "u") for n in range(4))}
_TABLES_ASKED = 3
SUBTASK = "subtask"
CLOCK, CLOCK_FEATURE = "timestamp", Feature("float64")
"""Carried where it holds real times. Outputs number their own rows, and keep this one under another name."""

Stored = dict[str, Feature | None]
"""A table's columns, with the type of those that `info.json` does not declare, or declares wrongly."""


def stored_columns(tables: Iterable[Path], info: Info, cache: ListingCache) -> list[Stored]:
    """Of the first few tables, where they can be read. One odd table must not decide for all."""
    paths = list(islice(tables, _TABLES_ASKED))

    def read() -> list[Stored]:
        found = []
        for path in paths:
            with suppress(BadInput, FileNotFoundError):
                found.append(_read_columns(path, info))
        return found

    declared = {name: [feature.dtype, feature.sides] for name, feature in info.features.items()}
    return cache.get("columns", paths, declared, list[Stored], read)


def misdeclared(info: Info, stored: list[Stored]) -> dict[str, Feature]:
    """The columns that all those tables have in one width or type, which is not the declared one."""
    first = stored[0] if stored else {}
    found = {name: feature for name, feature in first.items() if feature and name in info.features}
    return {name: feature for name, feature in found.items() if all(table.get(name) == feature for table in stored)}


def lookups_of(root: Path, info: Info) -> dict[str, str]:
    """The columns that are read as the texts that they number, each with the file that lists those."""
    tasks = "meta/tasks.parquet" if info.shares_files else "meta/tasks.jsonl"
    numbers = (name for name, feature in info.features.items() if feature.dtype == "int64" and feature.width == 1)
    files = {name: tasks for name in numbers if name.startswith("annotation.")}
    if f"{SUBTASK}_index" in info.features:
        files[SUBTASK] = SUBTASKS
    return {name: file for name, file in files.items() if (root / file).is_file()}


def schema_of(
    info: Info, stored: list[Stored], sizes: Mapping[str, Size | None], has_clock: bool, lookups: Collection[str]
) -> Schema:
    """`sizes` lacks the cameras that have no video."""
    columns, cameras, left_out, depth, meanings = {}, {}, {}, {}, {}
    forms = info.depth
    for name, declared in info.features.items():
        if name in forms and declared.size:
            depth[name] = View(*declared.size)
        elif name in info.columns:
            sides = () if declared.sides in (None, (1,)) or declared.dtype == "string" else declared.sides
            columns[name] = Feature(declared.dtype, sides or (), declared.names)
        elif name not in info.cameras:
            left_out[name] = NO_COLOUR
        elif name not in sizes:
            left_out[name] = "meta/info.json declares it, and it has no video"
        else:
            size = sizes[name]
            if size:
                cameras[name] = View(*size, swap_colours=says_bgr(name, declared.names))
            else:
                left_out[name] = "meta/info.json gives it no shape, and none of its first frames can be read"
    for name, feature in stored[0].items() if stored else ():
        if feature and name not in info.features and all(name in table for table in stored):
            columns[name] = feature
    columns |= misdeclared(info, stored)
    columns = {name: feature for name, feature in columns.items() if name not in _NUMBERING}
    for name in (name for table in stored for name in table):
        if name not in info.features and name not in (*columns, *_NUMBERING):
            left_out[name] = "meta/info.json does not declare it, and only some tables have it"
    for name, feature in columns.items():
        if name in lookups or (name in (PERSISTENT, EVENTS) and feature.dtype == "language"):
            columns[name], meanings[name] = Feature("string"), Meaning(role="task" if name in lookups else "language")
    for name, feature in columns.items():
        reason = _why_left_out(name, feature, stored)
        if reason:
            left_out[name] = reason
    columns = {name: feature for name, feature in columns.items() if name not in left_out}
    if SUBTASK in lookups and f"{SUBTASK}_index" in columns:
        del columns[f"{SUBTASK}_index"]
        columns[SUBTASK], meanings[SUBTASK] = Feature("string"), Meaning(role="subtask")
    numeric = [name for name, feature in columns.items() if feature.dtype != "string"]
    clock = CLOCK if has_clock else clock_among(columns)
    if has_clock:
        columns[CLOCK] = CLOCK_FEATURE
    return Schema(
        info.fps,
        columns,
        cameras,
        *state_and_action(numeric),
        left_out,
        robot_type=info.robot_type if isinstance(info.robot_type, str) else None,
        has_lerobot_names=True,
        clock=clock,
        meanings=meanings,
        depth=depth,
    )


def state_and_action(columns: Collection[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return _convention(columns, STATES, _DROID_STATE), _convention(columns, ("action", "actions"), _DROID_ACTION)


def _why_left_out(name: str, feature: Feature, stored: list[Stored]) -> str | None:
    if stored and not any(name in table for table in stored):
        return "meta/info.json declares it, and the tables lack it"
    if feature.dtype not in (*_NUMBERS, "string"):
        return "it holds neither numbers nor text"
    if name.startswith("annotation.") and feature.dtype == "int64":
        return "it counts in a table of tasks that is missing, or has several numbers in a row"
    if sum(side >= 16 for side in feature.shape) >= 2 and feature.width > 4096:
        return NO_COLOUR
    return "it is too wide" if feature.width > MAX_COLUMN_VALUES else None


def _convention(columns: Collection[str], wholes: tuple[str, ...], droid: tuple[str, ...]) -> tuple[str, ...]:
    """One column that holds it whole, or else DROID's pose and gripper, or else all of its parts."""
    whole = [name for name in wholes if name in columns]
    if whole:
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
        asked = []
        for field in file.schema_arrow:
            declared = info.features.get(field.name)
            if declared is None:
                found[field.name] = Feature("string" if is_text(field.type) else "other")
            is_wanted = declared is None or (declared.dtype in _NUMBERS and field.name in info.columns)
            if (
                is_wanted
                and field.name not in _NUMBERING
                and not (is_text(field.type) or pa.types.is_struct(field.type))
            ):
                asked.append(field.name)
        first = next(file.iter_batches(1, columns=asked, use_threads=False), None)
        if first is None:
            return found
        first.validate(full=True)
    for name in asked:
        with suppress(BadInput):
            row = stored_numbers(first, name, path)[0]
            own, declared = Feature(row.dtype.name, row.shape if row.size > 1 else ()), info.features.get(name)
            if declared is None or math.prod(declared.sides or ()) != row.size:
                found[name] = own
            elif row.dtype.kind == "f" and not declared.dtype.startswith("float"):
                found[name] = Feature(own.dtype, () if row.size == 1 else declared.sides or (), declared.names)
    return found
