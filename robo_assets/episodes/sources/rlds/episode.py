"""One record of a shard, read as an episode."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.cameras import ArrayCamera, ImageCamera
from robo_assets.episodes.depth import DepthCamera, decode_depth, unit_of
from robo_assets.episodes.record import Camera, Episode, require_modest
from robo_assets.episodes.source import Named
from robo_assets.episodes.sources.labels import (
    best_instruction,
    find_instruction,
)
from robo_assets.episodes.sources.pixels import RgbReader
from robo_assets.episodes.sources.rlds.conventions import SourceFields, with_success
from robo_assets.formats import tfds
from robo_assets.formats.large_example import LargeExample
from robo_assets.formats.tfds import STEPS


@dataclass(frozen=True)
class EpisodeRecord:
    """Names are paths from `steps`. Cameras read from `example`, so its file must stay open."""

    example: LargeExample
    fields: SourceFields

    def episode(self, columns: Sequence[str], named: Named, shared_task: str) -> Episode:
        fields = self.fields
        cameras = {
            name: self.camera(path)
            for name, path in fields.cameras.items()
            if named.cameras is None or name in named.cameras
        }
        counter = next((name for name in ("is_first", *fields.columns) if name in fields.steps), None)
        rows = len(self._column(counter)) if counter else max(map(len, cameras.values()), default=0)
        for name in filter(named.wants_depth, fields.depth):
            cameras[name] = self._depth_camera(fields.depth[name])
        values = {name: self._column(name, rows) for name in columns}
        metadata = self.metadata()
        task = "" if fields.legend else best_instruction(find_instruction(metadata), shared_task)
        return Episode(values, self._instructions(rows) or [task] * rows, cameras, metadata)

    def camera(self, name: str) -> Camera:
        read, length = self._frames(name)
        if self.fields.steps[name].is_image:
            return ImageCamera(read, length, self._where(name))
        return ArrayCamera(RgbReader(read, length, self._where(name)), length)

    def metadata(self) -> dict[str, Any]:
        found = {}
        for path, leaf in self.fields.metadata.items():
            if path + leaf.suffix in self.example:
                values = leaf.read(self.example, path, 1)
                # A path need not be UTF-8, and is no reason to lose an episode.
                values = _text(values, path, "backslashreplace") if leaf.dtype == "string" else values
                found[path] = values.tolist()[0]
        original = found.get(tfds.EPISODE_METADATA + tfds.SOURCE_METADATA)
        if self.fields.legend and original:
            return dict(json.loads(original))
        return with_success(found)

    def _frames(self, name: str) -> tuple[Callable[[int], Any], int]:
        """What gives a row's array, or its JPEG or PNG file; and the number of rows."""
        leaf = self.fields.steps[name]
        if leaf.encoding == "none":
            rows = self.example.rows(STEPS + name, math.prod(leaf.shape))
            return lambda row: rows[row].astype(leaf.dtype).reshape(leaf.shape), len(rows)
        entries = self.example.entries(STEPS + name)
        if leaf.is_image:
            return entries.__getitem__, len(entries)
        return lambda row: leaf.unpack(entries[row], self._where(name)), len(entries)

    def _depth_camera(self, name: str) -> Camera:
        leaf, where = self.fields.steps[name], self._where(name)
        stored, length = self._frames(name)

        def decoded(row: int) -> np.ndarray:
            try:
                frame = decode_depth(stored(row))
                # TFDS keeps a float in the four bytes of an RGBA pixel.
                return frame.view("<f4") if leaf.dtype == "float32" else frame
            except ValueError as error:
                raise BadInput(f"{where}, frame {row}: {error}") from None

        read = decoded if leaf.is_image else stored
        return DepthCamera(read, length, where, unit_of({}, read(0)) if length else None)

    def _column(self, name: str, rows: int | None = None) -> np.ndarray:
        leaf = self.fields.steps[name]
        require_modest((rows or 1, *leaf.shape), self._where(name))
        values = leaf.read(self.example, STEPS + name, rows)
        return _text(values, self._where(name)) if leaf.dtype == "string" else values

    def _instructions(self, rows: int) -> list[str]:
        """From the first field that has text, if any has."""
        for name in dict.fromkeys(filter(None, [self.fields.instruction, *self.fields.spares])):
            values = self._column(name, rows)
            if values.dtype != object:
                spelled = [row.astype(np.uint8).tobytes().partition(b"\0")[0] for row in values]
                values = _text(np.array(spelled, object), self._where(name))
            if any(map(str.strip, values.flat)):
                return list(values.flat)
        return []

    def _where(self, name: str) -> str:
        return f"{self.example.where}: {name}"


def _text(values: np.ndarray, where: str, errors: str = "strict") -> np.ndarray:
    try:
        return np.array([value.decode(errors=errors) for value in values.flat], object).reshape(values.shape)
    except UnicodeDecodeError as error:
        raise BadInput(f"{where} holds {error.object[:20]!r}; wanted UTF-8 text") from None
