"""A TFDS folder whose records are episodes. Shards are opened only in `_records` and `_example`."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput, UsageError, counted, first_few
from robo_assets.engine.files import lfs_complaint, list_folder
from robo_assets.engine.remote.fetching import RawFile
from robo_assets.episodes.cameras import ArrayCamera, ImageCamera
from robo_assets.episodes.record import Camera, Episode, Schema, require_modest
from robo_assets.episodes.source import Ref, Source
from robo_assets.episodes.sources.rlds.conventions import Fields, with_success
from robo_assets.formats import tfds
from robo_assets.formats.large_example import LargeExample
from robo_assets.formats.tfds import FEATURES, INFO, STEPS, Split
from robo_assets.formats.tfrecord import Record, list_records

# A fixed number, so that no episode changes partition. Published shards hold about 50 episodes.
_SHARDS_PER_PARTITION = 16
_JPEG_BYTES_PER_VALUE = 0.1


class Rlds(Source):
    lists_all = True
    reads_urls = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        if not ((root / FEATURES).exists() or (root / INFO).exists()):
            return False
        try:
            return any(path.startswith(STEPS) for path in tfds.read_features(root))
        except BadInput:
            return any(".tfrecord" in entry.name for entry in list_folder(root))

    def schema(self) -> Schema:
        try:
            fields = self._fields
            sizes = {name: self._size(name) for name in fields.cameras}
            return fields.schema(self._info.name, sizes, self.named)
        except BadInput as error:
            raise UsageError(str(error)) from None

    def partitions(self) -> Sequence[str]:
        return list(self._partitions)

    def splits(self) -> Sequence[str]:
        return [split.name for split in self._info.splits if split.shard_lengths]

    def episodes(self, partition: str) -> Iterable[Ref]:
        split, shards = self._partitions[partition]
        ours = split.name
        for shard in shards:
            name, listed = self._info.shard(split, shard), split.shard_lengths[shard]
            if (records := self._records(name)) is None:
                yield from (Ref(f"{split.name}-{shard}-{at}", [name], None, ours, absent=True) for at in range(listed))
                continue
            damage = next((record.fault for record in reversed(records) if record.fault), None)
            lost = Record(fault=f"{INFO} lists {listed:,} records, and {damage or f'the file has {len(records):,}'}")
            for at, (start, size, fault) in enumerate([*records, *[lost] * (listed - len(records))]):
                fault = fault and f"{self.root / name}, record {at}: {fault}"
                rows = round(size / self._step_bytes) if self._step_bytes else 0
                yield Ref(f"{split.name}-{shard}-{at}", [name], [at, start, size], ours, fault, size, rows=rows)

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        fields = self._fields
        with self._example(ref) as example:
            cameras = {
                name: self._camera(example, path)
                for name, path in fields.cameras.items()
                if self.named.cameras is None or name in self.named.cameras
            }
            counter = next((name for name in ("is_first", *fields.columns) if name in fields.steps), None)
            rows = len(self._column(example, counter)) if counter else max(map(len, cameras.values()), default=0)
            values = {name: self._column(example, name, rows) for name in columns}
            yield Episode(values, self._instructions(example, rows), cameras, self._metadata(example))

    def warnings(self) -> Sequence[str]:
        info, warnings = self._info, []
        shards = [info.shard(split, at) for split in info.splits for at in range(len(split.shard_lengths))]
        if missing := [name for name in shards if not (self.root / name).exists()]:
            warnings.append(f"{INFO} lists {counted(len(shards), 'shards')}; missing are {first_few(missing, 3)}")
        beside = list_folder(self.root.parent) if self.root.name == info.version else ()
        if newer := [at.name for at in beside if at.name > info.version and Path(at, FEATURES).exists()]:
            warnings.append(f"Version {first_few(newer)} lies beside it. All versions that are in `raw` are merged")
        return warnings

    @cached_property
    def _info(self) -> tfds.Info:
        try:
            info = tfds.read_info(self.root)
        except BadInput as error:
            raise UsageError(str(error)) from None
        if info.file_format != "tfrecord":
            raise UsageError(f"{self.root / INFO} has the fileFormat {info.file_format!r}; wanted 'tfrecord'")
        if not any(split.shard_lengths for split in info.splits):
            raise UsageError(f"{self.root / INFO} lists no shards; was the dataset generated to its end?")
        return info

    @cached_property
    def _fields(self) -> Fields:
        return Fields(tfds.read_features(self.root), tfds.read_legend(self.root))

    @cached_property
    def _partitions(self) -> dict[str, tuple[Split, range]]:
        return {
            f"{split.name}-{number:03d}": (split, shards[first : first + _SHARDS_PER_PARTITION])
            for split in self._info.splits
            for shards in [range(len(split.shard_lengths))]
            for number, first in enumerate(shards[::_SHARDS_PER_PARTITION])
        }

    def _records(self, name: str) -> list[Record] | None:
        """None for a shard that is not there."""

        def read() -> list[Record]:
            if complaint := lfs_complaint(path):
                return [Record(fault=complaint)]
            with RawFile(path) as file:
                return list_records(file)

        path = self.root / name
        return self.cache.get(name, [path], 1, list[Record], read) if path.exists() else None

    @contextmanager
    def _example(self, ref: Ref) -> Iterator[LargeExample]:
        path = self.root / ref.files[0]
        if ref.absent or ref.fault:
            raise BadInput(ref.fault or f"{path} is missing")
        number, start, size = ref.place
        with RawFile(path) as file:
            yield LargeExample(file, Record(start, size), f"{path}, record {number}")

    @cached_property
    def _step_bytes(self) -> float:
        """Roughly, since only a record's bytes are known before it is read. 0 if an image's size is left open."""
        leaves = self._fields.steps.values()
        if any(leaf.is_image and min(leaf.shape, default=0) < 1 for leaf in leaves):
            return 0
        return sum(abs(math.prod(leaf.shape)) * (_JPEG_BYTES_PER_VALUE if leaf.is_image else 4) for leaf in leaves)

    def _size(self, camera: str) -> Sequence[int]:
        """As it is declared, or else as the first sound episode has it."""
        path = self._fields.cameras[camera]
        if min(shape := self._fields.steps[path].shape) > 0:
            return shape
        for ref in (ref for partition in self._partitions for ref in self.episodes(partition)):
            with suppress(BadInput, IndexError), self._example(ref) as example:
                return next(self._camera(example, path).frames([0])).shape
        raise BadInput(f"{self.root / FEATURES} leaves the size of {camera} open, and no episode has a frame of it")

    def _camera(self, example: LargeExample, name: str) -> Camera:
        leaf, entries, where = self._fields.steps[name], example.entries(STEPS + name), f"{example.where}: {name}"
        if leaf.is_image:
            return ImageCamera(entries.__getitem__, len(entries), where)
        return ArrayCamera(lambda row: leaf.unpack(entries[row], where), len(entries))

    def _column(self, example: LargeExample, name: str, rows: int | None = None) -> np.ndarray:
        leaf = self._fields.steps[name]
        require_modest((rows or 1, *leaf.shape), f"{example.where}: {name}")
        values = leaf.read(example, STEPS + name, rows)
        return _text(values, f"{example.where}: {name}") if leaf.dtype == "string" else values

    def _instructions(self, example: LargeExample, rows: int) -> list[str]:
        if (name := self._fields.instruction) is None:
            return [""] * rows
        values = self._column(example, name, rows)
        if values.dtype != object:
            spelled = [row.astype(np.uint8).tobytes().partition(b"\0")[0] for row in values]
            values = _text(np.array(spelled, object), f"{example.where}: {name}")
        return list(values.ravel())

    def _metadata(self, example: LargeExample) -> dict[str, Any]:
        found = {}
        for path, leaf in self._fields.metadata.items():
            if path + leaf.suffix in example:
                values = leaf.read(example, path, 1)
                # A path need not be UTF-8, and is no reason to lose an episode.
                values = _text(values, path, "backslashreplace") if leaf.dtype == "string" else values
                found[path] = values.tolist()[0]
        if self._fields.legend and (whole := found.get(tfds.EPISODE_METADATA + tfds.SOURCE_METADATA)):
            return dict(json.loads(whole))
        return with_success(found)


def _text(values: np.ndarray, where: str, errors: str = "strict") -> np.ndarray:
    try:
        return np.array([value.decode(errors=errors) for value in values.flat], object).reshape(values.shape)
    except UnicodeDecodeError as error:
        raise BadInput(f"{where} holds {error.object[:20]!r}; wanted UTF-8 text") from None
