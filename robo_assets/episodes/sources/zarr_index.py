"""One look through a replay buffer: which arrays are columns and cameras, and what its labels say."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from msgspec import Struct, structs

from robo_assets.engine.errors import BadInput, counted
from robo_assets.episodes.clock import clock_among
from robo_assets.episodes.depth import depth_view, unit_of
from robo_assets.episodes.record import Feature, Meaning, Schema, View, require_modest
from robo_assets.episodes.sources.labels import (
    INSTRUCTION_NAMES,
    RATE_NAMES,
    SideFile,
    best_instruction,
    find_instruction,
    find_rate,
    instruction_names,
    is_colour_order,
    last_word,
)
from robo_assets.episodes.sources.meanings import (
    ROTVEC_POSE,
    SAMPLED_ROWS,
    all_of,
    commands_among,
    fitting,
    kinds_by_values,
)
from robo_assets.episodes.sources.pixels import (
    IMAGE_SIGNATURES,
    NO_COLOUR,
    NO_LEVELS,
    as_file,
    camera_size,
    is_depth,
    is_picture,
    sampled_rows,
    says_bgr,
    scale_of,
)
from robo_assets.episodes.sources.zarr_layouts import REAL_ROBOT, rate_of, umi_poses
from robo_assets.episodes.sources.zarr_store import ENDS, Array, ZarrStore, open_store
from robo_assets.media.images.decoding import Undecodable, read_header

STATE_NAMES = ("state", "robot_eef_pose", "agent_pos")
# Behind a URL each costs a request.
_CHUNKS_ASKED = 32
IMAGE_FILES = 0
"""In place of a scale, for a camera whose rows are JPEG or PNG files."""


class BufferIndex(Struct):
    schema: Schema
    ends: list[int]
    arrays: dict[str, Array] = {}
    scales: dict[str, int | float] = {}
    """What brings each camera to 0 to 255."""
    units: dict[str, float] = {}
    """Of each depth camera, in millimetres."""
    tasks: list[str] = []
    """Each episode's instruction, or none at all."""
    task_array: str = ""
    """The array that has an instruction for each row."""
    misfits: dict[str, str] = {}
    """Why an array's rows cannot be paired with the others'."""
    colours: dict[str, str] = {}
    warnings: list[str] = []


def read_index(root: Path, side_files: Sequence[Path]) -> BufferIndex:
    store = open_store(root)
    index = BufferIndex(Schema(None, {}), store.ends())
    columns, cameras, left_out, depth = {}, {}, {}, {}
    for name in store.names():
        try:
            index.arrays[name] = store.array(name)
        except BadInput as error:
            left_out[name] = str(error)
    for name, array in index.arrays.items():
        store.require_stored(array)
        dtype, shape = np.dtype(array.dtype), array.shape[1:]
        camera = _camera(store, name, array)
        if isinstance(camera, tuple):
            cameras[name], index.scales[name] = camera
            if cameras[name].swap_colours:
                index.colours[name] = "its name or its attributes say BGR"
        elif is_picture(shape) and is_depth(name, dtype, shape):
            sample = np.array(list(_sound_rows(store, name, sampled_rows(array.shape[0]))), dtype)
            depth[name], index.units[name] = depth_view(shape), unit_of(store.attributes(f"data/{name}"), sample)
        elif camera or is_picture(shape):
            left_out[name] = camera or NO_COLOUR
        elif dtype.kind in "biufOSU" and 0 not in shape:
            columns[name] = Feature(dtype.name if dtype.kind in "biuf" else "string", shape)
        else:
            left_out[name] = "it holds neither numbers nor text"
    state, action = first_of(STATE_NAMES, columns), first_of(("action",), columns)
    poses = () if state else tuple(umi_poses(columns))
    state, action = state or poses, action or poses
    _compare_lengths(root, index, [*columns, *cameras])
    for name in (name for name in depth if index.arrays[name].shape[0] != max(index.ends)):
        if all(index.arrays[name].shape[0] != index.arrays[other].shape[0] for other in (*state, *action)):
            index.misfits[name] = (
                f"{root}: data/{name} has not as many rows as the other arrays; leave it out of `depth`"
            )
    for name in index.misfits.keys() - {*state, *action, *cameras, *depth}:
        left_out[name] = f"it has {index.arrays[name].shape[0]:,} rows, unlike the other arrays"
        del columns[name]
    texts = [name for name, feature in columns.items() if feature.dtype == "string"]
    index.task_array = next(iter(instruction_names(texts)), "")
    fps, used = _read_labels(store, index, side_files)
    left_out |= {f"meta/{name}": "it is not per row" for name in store.names("meta") if name not in used}
    clock = "timestamp" if "timestamp" in columns else clock_among(columns)
    if not fps and clock == "timestamp" and (root.name == REAL_ROBOT or "robot_eef_pose" in columns):
        fps = rate_of(np.array(list(_sound_rows(store, clock, range(min(2, index.ends[0]))))))
    left_out = dict(sorted(left_out.items()))
    index.schema = Schema(fps, columns, cameras, state, action, left_out, clock=clock, depth=depth)
    index.schema = structs.replace(index.schema, meanings=_meanings(store, index))
    return index


def _meanings(store: ZarrStore, index: BufferIndex) -> dict[str, Meaning]:
    schema = index.schema
    meanings = fitting({"robot_eef_pose": Meaning(ROTVEC_POSE)}, schema.columns)
    if meanings and {"stage", "timestamp"} <= schema.columns.keys():  # Diffusion Policy's recorder.
        meanings |= fitting({"action": all_of("absolute", ROTVEC_POSE)}, schema.columns)
    meanings |= fitting(umi_poses(schema.columns), schema.columns)
    is_open = "action" in commands_among(schema.columns) and "action" not in meanings
    if not (is_open and schema.state):
        return meanings
    rows = range(min(index.ends[-1], SAMPLED_ROWS, _CHUNKS_ASKED * index.arrays["action"].chunk[0]))
    with suppress(BadInput, ValueError):
        *parts, action = (read_column(store, name, rows).reshape(len(rows), -1) for name in (*schema.state, "action"))
        kinds = kinds_by_values(np.hstack(parts), action, schema.labels(schema.action), schema.fps)
        meanings["action"] = Meaning(kinds=tuple(kinds))
    return meanings


def _camera(store: ZarrStore, name: str, array: Array) -> tuple[View, float] | str | None:
    """With its scale, or why a camera's shape is not enough."""
    dtype, shape = np.dtype(array.dtype), array.shape[1:]
    size = camera_size(name, dtype, shape, small_too=dtype.kind == "f" and 3 in shape)
    scale: float | None = 1
    if size is None:
        size, scale = _image_size(store, name, array), IMAGE_FILES
    elif dtype != np.uint8:
        # Frames all through the array tell what white is.
        scale = scale_of(_sound_rows(store, name, sampled_rows(array.shape[0])))
    if size is None or scale is None:
        return size and NO_LEVELS
    orders = (value for key, value in store.attributes(f"data/{name}").items() if is_colour_order(key))
    return View(*size, swap_colours=says_bgr(name, *orders)), scale


def _image_size(store: ZarrStore, name: str, array: Array) -> tuple[int, int] | None:
    """If its rows are JPEG or PNG files."""
    dtype = np.dtype(array.dtype)
    if (len(array.shape) == 1 and dtype.kind in "OS") or (len(array.shape) == 2 and dtype == np.uint8):
        for row in _sound_rows(store, name, range(min(1, array.shape[0]))):
            if not isinstance(row, str) and as_file(row).startswith(IMAGE_SIGNATURES):
                with suppress(Undecodable):
                    header = read_header(as_file(row))
                    return header.height, header.width
    return None


def _sound_rows(store: ZarrStore, name: str, rows: Iterable[int]) -> Iterator[np.ndarray]:
    for row in rows:
        with suppress(BadInput):
            yield store.read(name, row, row + 1)[0]


def _compare_lengths(root: Path, index: BufferIndex, names: Sequence[str]) -> None:
    """Nothing says which rows an array lacks or has over, unless they are those of an episode that was not finished.

    An episode is appended an array at a time, and its end last, so such rows are as many in each array that has them.
    """
    lengths, total = {name: index.arrays[name].shape[0] for name in names}, max(index.ends)
    usual = total if total in lengths.values() or not lengths else mode(lengths.values())
    odd = {name: rows for name, rows in lengths.items() if rows != usual}
    longest = max(lengths.values(), default=total)
    is_unfinished = (
        usual >= total
        and set(odd.values()) == {longest}
        and longest - usual != len(index.ends)
        and longest % max(1, usual) != 0
        and not odd.keys() <= index.scales.keys()
    )
    for name, rows in {} if is_unfinished else odd.items():
        index.misfits[name] = (
            f"{root}: data/{name} has {rows:,} rows and the other arrays {usual:,}, so its rows cannot be paired with "
            "theirs. Leave it out, in `cameras`, `state_columns` or `action_columns`"
        )
    over = (longest if is_unfinished else usual) - total
    if over > 0:
        index.warnings.append(f"{ENDS} stops {counted(over, 'rows')} before the arrays do. Those rows are not built")


def _read_labels(store: ZarrStore, index: BufferIndex, side_files: Sequence[Path]) -> tuple[float | None, list[str]]:
    """Gives the index its tasks. Returns the rate, and the arrays in `meta` that were of use."""
    shared: dict[str, Any] = store.attributes("data") | store.attributes("meta") | store.attributes()
    by_episode, used = {}, ["episode_ends"]
    for name in store.names("meta"):
        if last_word(name) in (*INSTRUCTION_NAMES, *RATE_NAMES):
            with suppress(BadInput):
                array = store.array(name, "meta")
                if array.shape[0] in (1, len(index.ends)) and math.prod(array.shape[1:]) == 1:
                    values = read_column(store, name, range(array.shape[0]), "meta").ravel().tolist()
                    shared[name], by_episode[name] = values[0], values
                    used.append(name)
    by_episode |= {name: value for name, value in shared.items() if isinstance(value, list)}
    by_episode = {name: values for name, values in by_episode.items() if len(values) == len(index.ends)}
    files = []
    for path in side_files:
        try:
            files.append(SideFile(path))
        except BadInput as error:
            index.warnings.append(f"No instruction or rate is taken from a side file: {error}")
    for_all = [shared, *(file.shared for file in files)]
    task = find_instruction(*({name: record[name] for name in record.keys() - by_episode} for record in for_all))
    tasks = []
    for number in range(len(index.ends)):
        own = {name: values[number] for name, values in by_episode.items()}
        from_files = (file.about([str(number), f"episode_{number}"]) for file in files)
        tasks.append(best_instruction(find_instruction(own, *from_files), task))
    index.tasks = tasks if any(tasks) else []
    return find_rate(*for_all), used


def read_column(store: ZarrStore, name: str, rows: range, group: str = "data") -> np.ndarray:
    require_modest((len(rows), *store.array(name, group).shape[1:]), f"{store.root}: {group}/{name}")
    values = store.read(name, rows.start, rows.stop, group)
    if values.dtype.kind not in "OSTU":
        return values
    texts = [text.decode(errors="replace") if isinstance(text, bytes) else str(text or "") for text in values.flat]
    return np.array(texts, object).reshape(values.shape)


def first_of(names: Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in names if name in known)[:1]
