"""One episode in an open file: which of its arrays are columns and which are cameras, and reading those."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import mode

import h5py
import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.cameras import ArrayCamera, ImageCamera
from robo_assets.episodes.depth import DepthCamera, decode_depth, depth_view, unit_of
from robo_assets.episodes.record import MAX_COLUMN_VALUES, MAX_ROWS, Camera, Episode, Feature, View
from robo_assets.episodes.source import Named
from robo_assets.episodes.sources.hdf5 import file, layouts
from robo_assets.episodes.sources.hdf5.attributes import attributes
from robo_assets.episodes.sources.hdf5.outline import ISAAC_LAB, LIBERO, MANISKILL, Outline, leaf, libero_task, needed
from robo_assets.episodes.sources.labels import INSTRUCTION_NAMES, RATE_NAMES, instruction_names, last_word
from robo_assets.episodes.sources.pixels import (
    IMAGE_SIGNATURES,
    NO_COLOUR,
    NO_LEVELS,
    RgbReader,
    as_file,
    camera_size,
    is_depth,
    is_picture,
    scale_of,
)
from robo_assets.media.images.decoding import Undecodable, read_header

_NEXT = "next_obs"
_ALOHA_JOINTS = 14
_MAX_WIDTH = 1 << 16


class Hdf5Recording:
    def __init__(self, group: h5py.Group, named: Named, has_rdt_texts: bool) -> None:
        self.group, self.arrays = group, file.arrays_in(group, but=_NEXT)
        self.pictures = {path: array for path, array in self.arrays.items() if _holds_pictures(path, array)}
        self.cameras = {path: array for path, array in self.pictures.items() if _is_colour(path, array)}
        # Only frames of bytes count here, or robomimic's state would change, and with it stored fingerprints.
        has_cameras = any(array.ndim <= 2 or _is_rgb(array) for array in self.cameras.values())
        self.layout = layouts.layout_of(group, self.arrays, has_cameras, has_rdt_texts)
        wanted = needed(self.layout, named)
        self._named = named
        self._shifted = [path for path in self.layout.action if path in wanted and path not in self.arrays]
        self.arrays |= {path: self.arrays[path.removeprefix(layouts.NEXT)] for path in self._shifted}
        self.needed = [path for path in wanted if path in self.arrays]
        self._notes: list[str] = []
        self.rows, self._stored_rows = self._count_rows(self.layout.action if named.action is None else named.action)
        if not 0 < self.rows <= MAX_ROWS:
            raise BadInput(f"{file.where_is(group)} declares {self.rows:,} rows; wanted 1 to {MAX_ROWS:,}")

    def outline(self) -> Outline:
        outline = Outline(self.layout, notes=list(self._notes))
        if self.layout.name == ISAAC_LAB and any(path.startswith("states/") for path in self.arrays):
            outline.notes.append("each row of states/ was taken after its action, and each of obs/ before")
        if _NEXT in list(self.group):
            outline.left_out[_NEXT] = "it is `obs`, one step later"
        for path, array in self.arrays.items():
            problem = self._why_no_column(path, array)
            if problem:
                if path in self.needed:
                    declared = f"{array.dtype} {list(array.shape or ())}"
                    raise BadInput(f"{file.where_is(array)} declares {declared}, so it is no column: {problem}")
                if path in self.cameras:
                    self._add_camera(outline, path, array)
                    continue
                view = self._depth_view(path, array)
                if view:
                    outline.depth[path] = view
                elif last_word(path) not in (*INSTRUCTION_NAMES, *RATE_NAMES):
                    outline.left_out[path] = problem
                continue
            outline.columns[path] = Feature("string" if file.is_text(array) else array.dtype.name, array.shape[1:])
            if self._length(array) != self.rows and path not in (*self.needed, *layouts.PER_STEP):
                outline.uneven.append(path)
        return outline

    def episode(self, columns: Sequence[str], path: Path, task: str) -> Episode:
        """`task` is the instruction if the usual places have none. Each camera goes by its path and by its end."""
        values = {name: self._column(name) for name in columns if name in self.arrays}
        notes = self._require_recorded(values) if self.layout.is_aloha else []
        cameras = {name: self._camera(array) for name, array in self.cameras.items()}
        if not task and self.layout.name == LIBERO:
            task = libero_task(path.name)
        texts = self.usual_instructions() or self._rows_that_begin(task) or [task] * self.rows
        by_leaf = {leaf(name): camera for name, camera in cameras.items()}
        for name, array in self.pictures.items() if self._named.depth else ():
            if name not in self.cameras and self._depth_view(name, array):
                cameras[name] = self._depth_camera(array)
                by_leaf.setdefault(leaf(name), cameras[name])
        metadata = layouts.metadata_of(self.group)
        if self.layout.name == MANISKILL and "success" in self.arrays:
            metadata["success"] = bool(self._column("success")[-1:].any())
        return Episode(values, texts, by_leaf | cameras, metadata, notes)

    def usual_instructions(self) -> list[str]:
        """One for each row, or none."""
        for name in layouts.INSTRUCTIONS:
            texts = self._texts(name)
            if any(texts):
                return texts if len(texts) == self.rows else [next(filter(None, texts))] * self.rows
        text = layouts.instruction_of(self.group)
        return [text] * self.rows if text else []

    def _count_rows(self, action: Sequence[str]) -> tuple[int, set[int]]:
        """The episode's rows, and the greater lengths of arrays that are cut to those."""
        lengths = {
            path: self.arrays[path].shape[:1] for path in (*self.needed, *self.cameras) if self.arrays[path].shape
        }
        usual_lengths = list(lengths.values()) or [array.shape[:1] for array in self.arrays.values() if array.shape]
        (rows,) = mode(usual_lengths or [(0,)])
        longer = set()
        actions = {length for path, (length,) in lengths.items() if path in action}
        observations = {length for path, (length,) in lengths.items() if path not in action}
        if len(actions) == 1 and observations == {min(actions) + 1}:
            rows, longer = min(actions), observations
            self._notes.append("every observation has one more row than the action. The last is left out")
        declared = self.group.attrs.get("num_samples")
        if isinstance(declared, np.integer) and declared > 0 and declared not in (rows, *longer):
            if declared < rows:
                rows, longer = int(declared), {rows, *longer}
                self._notes.append("the arrays have more rows than num_samples. As in robomimic, the rest is left out")
            else:
                self._notes.append("the arrays have fewer rows than num_samples. The arrays are followed")
        return rows, longer

    def _length(self, array: h5py.Dataset) -> int:
        return self.rows if len(array) in self._stored_rows else len(array)

    def _column(self, path: str) -> np.ndarray:
        values = file.read(self.arrays[path])
        if path in self._shifted:
            values = np.concatenate([values[1:], values[-1:]])
        return values[: self._length(self.arrays[path])] if values.shape else values

    def _why_no_column(self, path: str, array: h5py.Dataset) -> str:
        if path in self.pictures:
            return NO_COLOUR
        if not array.shape or path == "compress_len" or (path in layouts.INSTRUCTIONS and file.is_text(array)):
            return "it does not have a row per step"
        if not array.size or not (array.dtype.kind in "biuf" or file.is_text(array)):
            return "it holds neither numbers nor text"
        if math.prod(array.shape[1:]) > _MAX_WIDTH or array.size > MAX_COLUMN_VALUES:
            return f"it has over {_MAX_WIDTH:,} values in a row, or {MAX_COLUMN_VALUES:,} in all"
        return ""

    def _add_camera(self, outline: Outline, path: str, array: h5py.Dataset) -> None:
        image = as_file(file.first_row(array)) if array.ndim <= 2 else None
        if image is not None:
            try:
                header = read_header(image)
            except Undecodable as error:
                where = file.where_is(array)
                raise BadInput(f"{where}, frame 0, was never filled or is damaged: it {error}") from None
            size = header.height, header.width
        elif _is_rgb(array):
            size = array.shape[1:3] if array.shape[3] == 3 else array.shape[2:]
        elif scale_of([file.first_row(array)]):
            size = camera_size(path, array.dtype, array.shape[1:]) or (0, 0)
        else:
            outline.left_out[path] = NO_LEVELS
            return
        is_swapped, evidence = layouts.colour_order(array, self.layout, image)
        outline.cameras[path] = View(size[0], size[1], is_swapped, self.layout.flip)
        if evidence:
            outline.colours[path] = evidence

    def _camera(self, array: h5py.Dataset) -> Camera:
        rows, where, length = file.RowReader(array), file.where_is(array), self._length(array)
        if array.ndim <= 2:
            return ImageCamera(partial(_image, rows), length, where)
        return ArrayCamera(
            RgbReader(partial(_recorded_frame, rows) if self.layout.is_aloha else rows, length, where), length
        )

    def _depth_view(self, path: str, array: h5py.Dataset) -> View | None:
        """LIBERO keeps the renderer's buffer, which is no distance."""
        if path not in self.pictures or "depth" not in path.lower() or self.layout.name == LIBERO:
            return None
        dtype, shape = array.dtype, array.shape[1:]
        if array.ndim <= 2:
            with suppress(ValueError):
                frame = decode_depth(as_file(file.first_row(array)))
                dtype, shape = frame.dtype, frame.shape
        return depth_view(shape, self.layout.flip) if is_depth(path, dtype, shape) else None

    def _depth_camera(self, array: h5py.Dataset) -> Camera:
        rows, where, length = file.RowReader(array), file.where_is(array), self._length(array)
        stated = attributes(array.file) | attributes(array.parent) | attributes(array)
        # A file's `unit` may be its joints'.
        stated = {name: value for name, value in stated.items() if name.startswith("depth")} | attributes(array)
        if array.ndim <= 2:
            return DepthCamera(partial(_image, rows), length, where, unit_of(stated, np.zeros(1, np.uint16)))
        return DepthCamera(rows, length, where, unit_of(stated, rows(len(array) // 2)))

    def _texts(self, path: str) -> list[str]:
        array = self.arrays.get(path)
        if array is None or not array.size or not file.is_text(array):
            return []
        return list(self._column(path).ravel().tolist())

    def _rows_that_begin(self, task: str) -> list[str]:
        """The listing keeps only the first text of an array that has one for each row."""
        for path in instruction_names(self.arrays) if task else ():
            texts = self._texts(path) if file.is_filled(self.arrays[path]) else []
            if len(texts) == self.rows and next(filter(str.strip, texts), "") == task:
                return [text if text.strip() else task for text in texts]
        return []

    def _require_recorded(self, values: dict[str, np.ndarray]) -> list[str]:
        """The recorder creates its arrays and then fills them, so zeros may be rows that it never came to.

        But a simulated arm may start at zero, actions that are changes may well be zero, and converters that take the
        next state for the action have none for the last row. That one is returned as a note.
        """
        state, action = values.get(layouts.QPOS), values.get("action")
        if state is not None and state.ndim == 2:
            is_set = np.asarray(state.any(axis=1))
            if not is_set[is_set.argmax() :].all():
                self._refuse_zeros(layouts.QPOS, int(is_set.argmax() + is_set[is_set.argmax() :].argmin()))
        if action is None or action.ndim != 2:
            return []
        set_rows = np.flatnonzero(action.any(axis=1))
        if not len(set_rows):
            self._refuse_zeros("action", 0)
        missing = len(action) - 1 - set_rows[-1]
        if not missing or not _are_positions(action[: set_rows[-1] + 1], state):
            return []
        if missing > 1:
            self._refuse_zeros("action", set_rows[-1] + 1)
        return ["the last action is all zeros. It is kept as it is"]

    def _refuse_zeros(self, path: str, row: int) -> None:
        raise BadInput(f"{file.where_is(self.arrays[path])} is all zeros in row {row}: it was never filled")


def _are_positions(action: np.ndarray, state: np.ndarray | None) -> bool:
    """Changes are small beside the joints' positions, and are zero now and then."""
    if state is None or action.shape[1] != _ALOHA_JOINTS or not action[1:].any(axis=1).all():
        return False
    return bool(np.abs(action).mean() > np.abs(state).mean() / 4)


def _holds_pictures(path: str, array: h5py.Dataset) -> bool:
    if not array.shape or not array.size:
        return False
    if array.ndim > 2:
        return is_picture(array.shape[1:]) or "depth" in path.lower() or _is_colour(path, array)
    is_bytes = array.dtype == np.uint8 if array.ndim == 2 else array.dtype.kind in "SOV" and not array.dtype.names
    return is_bytes and ("images/" in path or as_file(file.first_row(array)).startswith(IMAGE_SIGNATURES))


def _is_colour(path: str, array: h5py.Dataset) -> bool:
    if array.ndim <= 2 or _is_rgb(array):
        return "depth" not in path.lower()
    return camera_size(path, array.dtype, array.shape[1:]) is not None


def _is_rgb(array: h5py.Dataset) -> bool:
    return array.ndim == 4 and array.dtype == np.uint8 and 3 in (array.shape[1], array.shape[3])


def _image(rows: file.RowReader, row: int) -> bytes:
    data = as_file(rows(row))
    if not data:
        raise BadInput(f"{file.where_is(rows.array)} is all zeros in frame {row}: it was never filled")
    return data


def _recorded_frame(rows: file.RowReader, row: int) -> np.ndarray:
    """A camera may be black until it has warmed up, or throughout if it is a stand-in, but it does not turn black."""
    frame: np.ndarray = rows(row)
    if row and not (frame[0].any() or frame.any()) and rows(row - 1).any():
        raise BadInput(f"{file.where_is(rows.array)} is all zeros in frame {row}: it was never filled")
    return frame
