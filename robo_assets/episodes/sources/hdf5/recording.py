"""One episode in an open file: which of its arrays are columns and which are cameras, and reading those."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mode
from typing import Any

import h5py
import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.cameras import ArrayCamera, ImageCamera
from robo_assets.episodes.record import MAX_COLUMN_VALUES, MAX_ROWS, Camera, Episode, Feature, View
from robo_assets.episodes.source import Named
from robo_assets.episodes.sources.hdf5 import file, layouts
from robo_assets.episodes.sources.hdf5.outline import Outline, leaf, needed
from robo_assets.media.images.decoding import Undecodable, read_header
from robo_assets.media.images.pictures import Pixels

_NEXT = "next_obs"
_ALOHA_JOINTS = 14
_MAX_WIDTH = 1 << 16
_SMALLEST_PICTURE = 16
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")


class Recording:
    def __init__(self, group: h5py.Group, named: Named, has_rdt_texts: bool) -> None:
        self.group, self.arrays = group, file.arrays_in(group, but=_NEXT)
        self.pictures = {path: array for path, array in self.arrays.items() if _holds_pictures(path, array)}
        self.cameras = {path: array for path, array in self.pictures.items() if _is_colour(path, array)}
        self.layout = layouts.layout_of(group, self.arrays, bool(self.cameras), has_rdt_texts)
        self.needed = [path for path in needed(self.layout, named) if path in self.arrays]
        telling = [self.arrays[path] for path in (*self.needed, *self.cameras)] or self.arrays.values()
        self.rows: int = mode([array.shape[0] for array in telling if array.shape] or [0])
        if not 0 < self.rows <= MAX_ROWS:
            raise BadInput(f"{file.where_is(group)} declares {self.rows:,} rows; wanted 1 to {MAX_ROWS:,}")

    def outline(self) -> Outline:
        outline = Outline(self.layout)
        if _NEXT in list(self.group):
            outline.left_out[_NEXT] = "it is `obs`, one step later"
        for path, array in self.arrays.items():
            if problem := self._why_no_column(path, array):
                if path in self.needed:
                    declared = f"{array.dtype} {list(array.shape or ())}"
                    raise BadInput(f"{file.where_is(array)} declares {declared}, so it is no column: {problem}")
                if path in self.cameras:
                    outline.cameras[path] = self._view(array)
                elif path not in layouts.INSTRUCTIONS:
                    outline.left_out[path] = problem
                continue
            outline.columns[path] = Feature("string" if file.is_text(array) else array.dtype.name, array.shape[1:])
            if len(array) != self.rows and path not in (*self.needed, *layouts.PER_STEP):
                outline.uneven.append(path)
        return outline

    def episode(self, columns: Sequence[str], path: Path, task: str) -> Episode:
        """`task` is the instruction if the file has none. Each camera goes by its path and by the end of that."""
        values = {name: file.read(self.arrays[name]) for name in columns if name in self.arrays}
        if self.layout.is_aloha:
            self._require_recorded(values)
        cameras = {name: self._camera(array) for name, array in self.cameras.items()}
        texts = self._instructions() or [layouts.instruction_of(self.group, self.layout, path) or task] * self.rows
        by_leaf = {leaf(name): camera for name, camera in cameras.items()}
        return Episode(values, texts, by_leaf | cameras, layouts.metadata_of(self.group))

    def _why_no_column(self, path: str, array: h5py.Dataset) -> str:
        if path in self.pictures:
            return "depth and other pictures that are not 8-bit RGB do not survive video or JPEG"
        if not array.shape or path == "compress_len" or (path in layouts.INSTRUCTIONS and file.is_text(array)):
            return "it does not have a row per step"
        if not array.size or not (array.dtype.kind in "biuf" or file.is_text(array)):
            return "it holds neither numbers nor text"
        if math.prod(array.shape[1:]) > _MAX_WIDTH or array.size > MAX_COLUMN_VALUES:
            return f"it has over {_MAX_WIDTH:,} values in a row, or {MAX_COLUMN_VALUES:,} in all"
        return ""

    def _view(self, array: h5py.Dataset) -> View:
        if array.ndim == 4:
            height, width = array.shape[1:3] if array.shape[3] == 3 else array.shape[2:]
            return View(height, width, flip=self.layout.flip)
        try:
            header = read_header(_as_file(file.first_row(array)))
        except Undecodable as error:
            raise BadInput(f"{file.where_is(array)}, frame 0, was never filled or is damaged: it {error}") from None
        # ALOHA's recorder hands RGB to OpenCV's encoder, which takes it for BGR.
        return View(header.height, header.width, self.layout.is_aloha, self.layout.flip)

    def _camera(self, array: h5py.Dataset) -> Camera:
        rows, where = file.RowReader(array), file.where_is(array)
        if array.ndim == 4:
            return ArrayCamera(partial(_pixels, rows, self.layout.is_aloha), len(array))
        return ImageCamera(partial(_image, rows), len(array), where)

    def _instructions(self) -> list[str]:
        for array in (self.arrays[name] for name in layouts.INSTRUCTIONS if name in self.arrays):
            if file.is_text(array) and array.size and any(texts := file.read(array).ravel().tolist()):
                return list(texts if len(texts) == self.rows else texts[:1] * self.rows)
        return []

    def _require_recorded(self, values: dict[str, np.ndarray]) -> None:
        """The recorder creates its arrays and then fills them. A simulated arm may start at zero.

        Other robots borrow the layout for actions that are changes, which may well be zero.
        """
        for path in (layouts.QPOS, "action"):
            if path in values and values[path].ndim == 2:
                is_set = np.asarray(values[path].any(axis=1))
                is_position = path == layouts.QPOS or values[path].shape[1] == _ALOHA_JOINTS
                if not (is_set[is_set.argmax() :].all() if is_position else is_set.any()):
                    row = is_set.argmax() + is_set[is_set.argmax() :].argmin()
                    raise BadInput(f"{file.where_is(self.arrays[path])} is all zeros in row {row}: it was never filled")


def _holds_pictures(path: str, array: h5py.Dataset) -> bool:
    if not array.shape or not array.size:
        return False
    if array.ndim > 2:
        sides = [side for side in array.shape[1:] if side >= _SMALLEST_PICTURE]
        is_large = len(sides) == 2 and math.prod(array.shape[1:]) > 4096
        return is_large or "depth" in path.lower() or _is_rgb(array)
    is_bytes = array.dtype == np.uint8 if array.ndim == 2 else array.dtype.kind in "SOV" and not array.dtype.names
    return is_bytes and ("images/" in path or _as_file(file.first_row(array)).startswith(_SIGNATURES))


def _is_colour(path: str, array: h5py.Dataset) -> bool:
    return "depth" not in path.lower() and (array.ndim <= 2 or _is_rgb(array))


def _is_rgb(array: h5py.Dataset) -> bool:
    return array.ndim == 4 and array.dtype == np.uint8 and 3 in (array.shape[1], array.shape[3])


def _as_file(row: Any) -> bytes:
    """Rows are padded with zeros, in which neither a JPEG nor a PNG ends."""
    return row.rstrip(b"\0") if isinstance(row, bytes) else np.asarray(row).tobytes().rstrip(b"\0")


def _image(rows: file.RowReader, row: int) -> bytes:
    if not (data := _as_file(rows(row))):
        raise BadInput(f"{file.where_is(rows.array)} is all zeros in frame {row}: it was never filled")
    return data


def _pixels(rows: file.RowReader, is_never_black: bool, row: int) -> Pixels:
    frame: Pixels = rows(row)
    if is_never_black and not (frame[0].any() or frame.any()):
        raise BadInput(f"{file.where_is(rows.array)} is all zeros in frame {row}: it was never filled")
    return frame if frame.shape[2] == 3 else np.ascontiguousarray(frame.transpose(1, 2, 0))
