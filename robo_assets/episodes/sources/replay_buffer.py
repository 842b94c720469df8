"""Diffusion Policy's Zarr, as a folder or a zip: arrays of all rows in `data/`, cut by `meta/episode_ends`."""

from __future__ import annotations

import math
import os
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from msgspec import Struct, structs

from robo_assets.engine.errors import BadInput, UsageError, counted
from robo_assets.engine.files import list_folder
from robo_assets.engine.remote.fetching import RawFile
from robo_assets.episodes.cameras import ImageCamera
from robo_assets.episodes.clock import clock_among
from robo_assets.episodes.depth import DepthCamera, depth_view, unit_of
from robo_assets.episodes.record import MAX_ROWS, Camera, Episode, Feature, Meaning, Schema, View, require_modest
from robo_assets.episodes.source import EPISODES_PER_PARTITION, Ref, Source, chunk_of
from robo_assets.episodes.sources.labels import (
    INSTRUCTION_NAMES,
    RATE_NAMES,
    SideFile,
    best_instruction,
    find_instruction,
    find_rate,
    instruction_names,
    is_colour_order,
    is_folder_file,
    last_word,
    own_file_names,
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
    colour_warnings,
    is_depth,
    is_picture,
    sampled_rows,
    says_bgr,
    scale_of,
)
from robo_assets.episodes.sources.videos import views_of
from robo_assets.episodes.sources.zarr_layouts import REAL_ROBOT, frames_at_rows, rate_of, umi_poses, videos_of
from robo_assets.episodes.sources.zarr_store import ENDS, Array, Frames, ZarrStore, open_store, roots_in
from robo_assets.media.images.decoding import Undecodable, read_header

_STATES = ("state", "robot_eef_pose", "agent_pos")
_LISTING_VERSION = 4
_EPISODES_ASKED = 3
# Behind a URL each costs a request.
_CHUNKS_ASKED = 32
_IMAGE_FILES = 0
"""In place of a scale, for a camera whose rows are JPEG or PNG files."""


class _Index(Struct):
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


class ReplayBuffer(Source):
    lists_all = True
    reads_urls = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        if not root.is_file():
            return (root / ENDS).is_dir()
        with RawFile(root) as file, suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            return bool(roots_in(archive.namelist()))
        return root.name.endswith(".zarr.zip")

    @cached_property
    def folder(self) -> Path:
        return self.root.parent if self._has_videos else super().folder

    def schema(self) -> Schema:
        return structs.replace(self._index.schema, cameras=self._index.schema.cameras | self._videos)

    def partitions(self) -> Sequence[str]:
        return [chunk_of(number) for number in range(0, len(self._index.ends), EPISODES_PER_PARTITION)]

    def episodes(self, partition: str) -> Iterable[Ref]:
        index, is_zip = self._index, self.root.is_file()
        first = int(partition.removeprefix("chunk-")) * EPISODES_PER_PARTITION
        cameras = index.schema.cameras if self.named.cameras is None else self.named.cameras
        depth = list(filter(self.named.wants_depth, index.schema.depth))
        videos = [name for name in self._videos if self.named.cameras is None or name in self.named.cameras]
        above = f"{self.root.name}/" if self._has_videos else ""
        arrays = [array for name, array in index.arrays.items() if name in (*index.schema.columns, *cameras, *depth)]
        state = index.schema.state if self.named.state is None else self.named.state
        action = index.schema.action if self.named.action is None else self.named.action
        misfit = next(filter(None, map(index.misfits.get, (*action, *state, *cameras, *depth))), "")
        rows = min((array.shape[0] for array in arrays), default=0)
        for number, stop in enumerate(index.ends[first : first + EPISODES_PER_PARTITION], first):
            start, fault = index.ends[number - 1] if number else 0, misfit
            if not (0 <= start < stop <= start + MAX_ROWS):
                fault = (
                    f"{self.root / ENDS} gives episode {number} the rows {start} to {stop}; wanted 1 to {MAX_ROWS:,}"
                )
            elif stop > rows:
                fault = fault or f"{self.root}: the arrays have {rows:,} rows; {ENDS} wants {stop:,}"
            if fault:
                yield Ref(str(number), (), fault=fault)
                continue
            files = [self.root.name] if is_zip else [above + key for array in arrays for key in array.keys(start, stop)]
            files += [f"videos/{number}/{name.removeprefix('camera_')}.mp4" for name in videos]
            place: list[Any] = [start, stop, index.scales]
            if index.tasks or index.task_array or depth or videos:
                place += [index.tasks[number] if index.tasks else "", index.task_array]
            if depth or videos:
                place += [{name: index.units[name] for name in depth}, index.schema.fps or self.named.fps]
            yield Ref(str(number), files, place, rows=stop - start)

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        (start, stop, scales, *told), store = ref.place, open_store(self.root)
        rows, (task, task_array) = range(start, stop), told[:2] or ("", "")
        units, fps = told[2:] or ({}, None)
        values = {name: _column(store, name, rows) for name in columns}
        cameras: dict[str, Camera] = {}
        for name, scale in scales.items():
            if self.named.cameras is None or name in self.named.cameras:
                frames, where = Frames(store, name, rows, scale), f"{self.root}: data/{name}"
                cameras[name] = ImageCamera(frames.image, len(rows), where) if scale == _IMAGE_FILES else frames
        state = _first(_STATES, columns) if self.named.state is None else self.named.state
        never_blank = [*cameras, *(name for name in state if name in values and values[name][0].size > 1)]
        notes = [
            f"chunks of {name} are not stored. Zarr omits chunks of zeros, so they are read as that"
            for name in (*columns, *cameras)
            if store.has_omissions(name, rows, name in never_blank)
        ]
        for name, unit in units.items():
            cameras[name] = DepthCamera(
                Frames(store, name, rows, 1).array, len(rows), f"{self.root}: data/{name}", unit
            )
        for video in (self.folder / file for file in ref.files if file.endswith(".mp4")):
            if not fps:
                raise BadInput(f"{self.root} has no data/timestamp by which to pair its rows with {video}; set `fps`")
            cameras[f"camera_{video.stem}"], repeats = frames_at_rows(video, len(rows), fps)
            if repeats:
                notes.append(f"camera_{video.stem} ends early. As in Diffusion Policy, its last frame is repeated")
        texts = _column(store, task_array, rows).reshape(len(rows), -1)[:, 0] if task_array else [""] * len(rows)
        yield Episode(values, [text if text.strip() else task for text in texts], cameras, notes=notes)

    def warnings(self) -> Sequence[str]:
        index = self._index
        return [
            *index.warnings,
            *colour_warnings(index.schema.cameras, index.colours if self.named.finds_colours else {}),
        ]

    @cached_property
    def _has_videos(self) -> bool:
        return self.root.name == REAL_ROBOT and (self.root.parent / "videos").is_dir()

    @cached_property
    def _videos(self) -> dict[str, View]:
        numbers = range(min(_EPISODES_ASKED, len(self._index.ends)) if self._has_videos else 0)
        return views_of((video for number in numbers for video in videos_of(self.folder, number).items()), self.cache)

    @cached_property
    def _index(self) -> _Index:
        # The arrays' folders too, since a chunk that comes or goes changes their dates.
        patterns = (".zattrs", "zarr.json", "data/.z*", "data/*", "data/*/.z*", "data/*/zarr.json", "meta/**/*")
        files = [self.root, *sorted(file for pattern in patterns for file in self.root.glob(pattern))]
        side_files = self._side_files()
        try:
            return self.cache.get(
                "index", files + side_files, _LISTING_VERSION, _Index, lambda: _read_index(self.root, side_files)
            )
        except BadInput as error:
            raise UsageError(str(error)) from None

    def _side_files(self) -> list[Path]:
        root = Path(os.path.abspath(self.root))
        stems = dict.fromkeys((root.name, root.name.removesuffix(".zip").removesuffix(".zarr")))
        own = [root.with_name(name) for stem in stems for name in own_file_names(stem)] if root.name else []
        folders = (root, root.parent)
        shared = [Path(entry) for folder in folders for entry in list_folder(folder) if is_folder_file(entry.name)]
        return [path for path in own if path.is_file()] + shared


def _read_index(root: Path, side_files: Sequence[Path]) -> _Index:
    store = open_store(root)
    index = _Index(Schema(None, {}), store.ends())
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
    state, action = _first(_STATES, columns), _first(("action",), columns)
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


def _meanings(store: ZarrStore, index: _Index) -> dict[str, Meaning]:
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
        *parts, action = (_column(store, name, rows).reshape(len(rows), -1) for name in (*schema.state, "action"))
        kinds = kinds_by_values(np.hstack(parts), action, schema.labels(schema.action), schema.fps)
        meanings["action"] = Meaning(kinds=tuple(kinds))
    return meanings


def _camera(store: ZarrStore, name: str, array: Array) -> tuple[View, float] | str | None:
    """With its scale, or why a camera's shape is not enough."""
    dtype, shape = np.dtype(array.dtype), array.shape[1:]
    size = camera_size(name, dtype, shape, small_too=dtype.kind == "f" and 3 in shape)
    scale: float | None = 1
    if size is None:
        size, scale = _image_size(store, name, array), _IMAGE_FILES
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


def _compare_lengths(root: Path, index: _Index, names: Sequence[str]) -> None:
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


def _read_labels(store: ZarrStore, index: _Index, side_files: Sequence[Path]) -> tuple[float | None, list[str]]:
    """Gives the index its tasks. Returns the rate, and the arrays in `meta` that were of use."""
    shared: dict[str, Any] = store.attributes("data") | store.attributes("meta") | store.attributes()
    by_episode, used = {}, ["episode_ends"]
    for name in store.names("meta"):
        if last_word(name) in (*INSTRUCTION_NAMES, *RATE_NAMES):
            with suppress(BadInput):
                array = store.array(name, "meta")
                if array.shape[0] in (1, len(index.ends)) and math.prod(array.shape[1:]) == 1:
                    values = _column(store, name, range(array.shape[0]), "meta").ravel().tolist()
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
        told = (file.about([str(number), f"episode_{number}"]) for file in files)
        tasks.append(best_instruction(find_instruction(own, *told), task))
    index.tasks = tasks if any(tasks) else []
    return find_rate(*for_all), used


def _column(store: ZarrStore, name: str, rows: range, group: str = "data") -> np.ndarray:
    require_modest((len(rows), *store.array(name, group).shape[1:]), f"{store.root}: {group}/{name}")
    values = store.read(name, rows.start, rows.stop, group)
    if values.dtype.kind not in "OSTU":
        return values
    texts = [text.decode(errors="replace") if isinstance(text, bytes) else str(text or "") for text in values.flat]
    return np.array(texts, object).reshape(values.shape)


def _first(names: Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name in names if name in known)[:1]
