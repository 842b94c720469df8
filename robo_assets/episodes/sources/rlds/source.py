"""A TFDS folder whose records are episodes. Shards are opened only in `_records` and `_open_record`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from msgspec import Struct, structs

from robo_assets.engine.errors import BadInput, UsageError, first_few
from robo_assets.engine.files import broken_link, lfs_complaint, list_folder
from robo_assets.engine.remote.fetching import RawFile
from robo_assets.engine.remote.mirror import Mirror
from robo_assets.episodes.record import Episode, Schema, View
from robo_assets.episodes.source import Ref, Source
from robo_assets.episodes.sources.labels import (
    RATE_NAMES,
    SideFile,
    find_instruction,
    find_rate,
    instruction_names,
    last_word,
)
from robo_assets.episodes.sources.pixels import camera_size, colour_warnings, says_bgr, size_warning
from robo_assets.episodes.sources.rlds.colours import is_in_doubt, judge_colours
from robo_assets.episodes.sources.rlds.conventions import SourceFields
from robo_assets.episodes.sources.rlds.episode import EpisodeRecord
from robo_assets.episodes.sources.rlds.shards import RldsShard, Shards, find_shards
from robo_assets.formats import tfds
from robo_assets.formats.large_example import LargeExample
from robo_assets.formats.tfds import FEATURES, INFO, METADATA, STEPS
from robo_assets.formats.tfrecord import RecordPlace, list_records

# A fixed number, so that no episode changes partition. Published shards hold about 50 episodes.
_SHARDS_PER_PARTITION = 16
_JPEG_BYTES_PER_VALUE = 0.1
_EPISODES_ASKED = 5


class _CameraFacts(Struct):
    view: View
    evidence: str
    """For its colour order, if that was in doubt."""
    warning: str
    is_undecided: bool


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
            views = {name: facts.view for name, facts in self._camera_facts.items()}
            schema = self._fields.schema(views, self.named)
            return structs.replace(schema, fps=schema.fps or find_rate(self._labels, self._first_metadata))
        except BadInput as error:
            raise UsageError(str(error)) from None

    def partitions(self) -> Sequence[str]:
        return list(self._partitions)

    def splits(self) -> Sequence[str]:
        return list(self._shards.by_split)

    def episodes(self, partition: str) -> Iterable[Ref]:
        split, shards = self._partitions[partition]
        for shard in shards:
            name, prefix, records = shard.file, f"{split}-{shard.number}", self._records(shard.file)
            if records is None:
                link = broken_link(str(self.root / name))
                fault = f"{link} is a link that leads nowhere" if link else ""
                for number in range(shard.listed):
                    yield Ref(f"{prefix}-{number}", [name], None, split, fault, absent=not fault)
                continue
            damage = next((record.fault for record in reversed(records) if record.fault), None)
            found = damage or f"the file has {len(records):,}"
            missing = RecordPlace(fault=f"{INFO} lists {shard.listed:,} records, and {found}")
            lost = [missing] * (shard.listed - len(records))
            for number, (start, size, fault) in enumerate([*records, *lost]):
                fault = fault and f"{self.root / name}, record {number}: {fault}"
                rows = round(size / self._step_bytes) if self._step_bytes else 0
                place = [number, start, size, *self._unusual_task]
                yield Ref(f"{prefix}-{number}", [name], place, split, fault, size, rows=rows)

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        with self._open_record(ref) as record:
            shared_task = ref.place[3] if len(ref.place) > 3 else ""
            yield record.episode(columns, self.named, shared_task)

    def needs(self) -> Mapping[str, str]:
        for name, facts in self._camera_facts.items():
            if (
                facts.is_undecided
                and self.named.finds_colours
                and (self.named.cameras is None or name in self.named.cameras)
            ):
                doubt = f"red and blue may be exchanged in {name} ({facts.evidence})"
                return {"swap_colours": f"{doubt}, which `inspect`'s contact sheet lets you see"}
        return {}

    def warnings(self) -> Sequence[str]:
        info, warnings = self._info, list(self._shards.warnings)
        shards = [shard for each in self._shards.by_split.values() for shard in each]
        longer = [shard.file for shard in shards if 0 < shard.listed < len(self._listed.get(shard.file, ()))]
        if longer:
            warnings.append(f"{INFO} lists fewer records than there are in {first_few(longer)}. All are read")
        warnings += [facts.warning for facts in self._camera_facts.values() if facts.warning]
        views = {name: facts.view for name, facts in self._camera_facts.items()}
        evidence = {
            name: facts.evidence
            for name, facts in self._camera_facts.items()
            if facts.evidence and not facts.is_undecided
        }
        warnings += colour_warnings(views, evidence if self.named.finds_colours else {})
        beside = list_folder(self.root.parent) if self.root.name == info.version else ()
        newer = [entry.name for entry in beside if entry.name > info.version and Path(entry, FEATURES).exists()]
        if newer:
            warnings.append(f"Version {first_few(newer)} lies beside it. All versions that are in `raw` are merged")
        return warnings

    @cached_property
    def _info(self) -> tfds.TfdsInfo:
        try:
            info = tfds.read_info(self.root)
        except BadInput as error:
            raise UsageError(str(error)) from None
        if info.file_format != "tfrecord":
            raise UsageError(f"{self.root / INFO} has the fileFormat {info.file_format!r}; wanted 'tfrecord'")
        return info

    @cached_property
    def _fields(self) -> SourceFields:
        return SourceFields(tfds.read_features(self.root), tfds.read_legend(self.root))

    @cached_property
    def _shards(self) -> Shards:
        shards = find_shards(self.root, self._info)
        if not shards.by_split:
            raise UsageError(f"{self.root / INFO} lists no shards; was the dataset generated to its end?")
        return shards

    @cached_property
    def _partitions(self) -> dict[str, tuple[str, list[RldsShard]]]:
        partitions: dict[str, tuple[str, list[RldsShard]]] = {}
        for split, shards in self._shards.by_split.items():
            for shard in shards:
                name = f"{split}-{shard.number // _SHARDS_PER_PARTITION:03d}"
                partitions.setdefault(name, (split, []))[1].append(shard)
        return partitions

    @cached_property
    def _labels(self) -> Mapping[str, Any]:
        """What a builder's own `metadata.json` says."""
        return SideFile(self.root / METADATA).shared if (self.root / METADATA).exists() else {}

    @cached_property
    def _unusual_task(self) -> list[str]:
        """For an episode's place, where steps lack the usual field: the task of all, or else where each has its own."""
        fields = self._fields
        if fields.instruction or fields.legend:
            return []
        task = find_instruction(self._labels)
        names = [*fields.spares, *instruction_names(fields.metadata)]
        return [task, *names] if task or names else []

    @property
    def _first_metadata(self) -> dict[str, Any]:
        """Read only if it has a rate."""

        def read() -> dict[str, Any]:
            for ref in self._first_episodes():
                with suppress(BadInput), self._open_record(ref) as record:
                    return record.metadata()
            return {}

        has_rate = any(last_word(name) in RATE_NAMES for name in self._fields.metadata)
        return self.cache.get("metadata", self._first_files, 1, dict[str, Any], read) if has_rate else {}

    @cached_property
    def _listed(self) -> dict[str, list[RecordPlace]]:
        """The records of the shards that have been looked at so far."""
        return {}

    def _records(self, name: str) -> list[RecordPlace] | None:
        """None for a shard that is not there."""

        def read() -> list[RecordPlace]:
            complaint = lfs_complaint(path)
            if complaint:
                return [RecordPlace(fault=complaint)]
            with RawFile(path) as file:
                return list_records(file)

        path = self.root / name
        if name not in self._listed and path.exists():
            self._listed[name] = self.cache.get(name, [path], 1, list[RecordPlace], read)
        return self._listed.get(name)

    @contextmanager
    def _open_record(self, ref: Ref, is_checked: bool = True) -> Iterator[EpisodeRecord]:
        path = self.root / ref.files[0]
        if ref.absent or ref.fault:
            raise BadInput(ref.fault or f"{path} is missing")
        number, start, size = ref.place[:3]
        with RawFile(path) as file:
            example = LargeExample(file, RecordPlace(start, size), f"{path}, record {number}", is_checked)
            yield EpisodeRecord(example, self._fields)

    @cached_property
    def _step_bytes(self) -> float:
        """Roughly, since only a record's bytes are known before it is read. 0 if an image's size is left open."""
        leaves = self._fields.steps.values()
        if any(leaf.is_image and min(leaf.shape, default=0) < 1 for leaf in leaves):
            return 0
        return sum(abs(math.prod(leaf.shape)) * (_JPEG_BYTES_PER_VALUE if leaf.is_image else 4) for leaf in leaves)

    def _first_episodes(self) -> Iterator[Ref]:
        refs = (ref for partition in self._partitions for ref in self.episodes(partition))
        return islice((ref for ref in refs if not (ref.absent or ref.fault)), _EPISODES_ASKED)

    @cached_property
    def _first_files(self) -> list[Path]:
        return [self.root / FEATURES, *dict.fromkeys(self.root / ref.files[0] for ref in self._first_episodes())]

    @cached_property
    def _camera_facts(self) -> dict[str, _CameraFacts]:
        def read() -> dict[str, _CameraFacts]:
            return {camera: self._examine_camera(camera, path) for camera, path in self._fields.cameras.items()}

        return self.cache.get("cameras", self._first_files, [1, self._info.name], dict[str, _CameraFacts], read)

    def _examine_camera(self, camera: str, path: str) -> _CameraFacts:
        """Its size and colour order: as they are declared, unless the first episodes' frames show otherwise."""
        leaf, legend = self._fields.steps[path], self._fields.legend
        declared = leaf.shape[:2] if leaf.is_image else camera_size(path, np.dtype(leaf.dtype), leaf.shape) or (0, 0)
        in_doubt, frames = not legend and is_in_doubt(self._info.name, camera), []
        # Behind a URL a frame costs much of its record, which a mere check is not worth.
        checks_size = leaf.is_image and (min(declared) < 1 or not Mirror.around(self.root))
        for ref in self._first_episodes() if checks_size or in_doubt else ():
            with suppress(BadInput, IndexError), self._open_record(ref, is_checked=False) as record:
                frames.append(next(record.camera(path).frames([0])))
            if frames and frames[-1].shape[:2] == declared and not in_doubt:
                break
        sizes = [frame.shape[:2] for frame in frames]
        if min(declared) < 1 and not sizes:
            raise BadInput(f"{self.root / FEATURES} leaves the size of {camera} open, and no episode has a frame of it")
        size = mode(sizes) if sizes and declared not in sizes else declared
        warning = size_warning(FEATURES, camera, declared, size) if min(declared) > 0 and size != declared else ""
        is_bgr, evidence = judge_colours(frames) if in_doubt else (False, "")
        if says_bgr(camera) and not legend:
            is_bgr, evidence = True, "its name says BGR"
        return _CameraFacts(View(size[0], size[1], bool(is_bgr)), evidence, warning, is_bgr is None)
