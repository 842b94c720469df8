"""A LeRobot dataset as a source of episodes."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
from msgspec import structs

from robo_assets.engine.files import list_folder, printable
from robo_assets.episodes.record import Episode, Schema
from robo_assets.episodes.source import Ref, Source
from robo_assets.episodes.sources.lerobot.features import (
    CLOCK,
    CLOCK_FEATURE,
    Stored,
    lookups_of,
    misdeclared,
    schema_of,
    stored_columns,
)
from robo_assets.episodes.sources.lerobot.meanings import with_meanings
from robo_assets.episodes.sources.lerobot.metadata import Info, read_info
from robo_assets.episodes.sources.lerobot.place import Place
from robo_assets.episodes.sources.lerobot.reconciled import ReconciledListing
from robo_assets.episodes.sources.lerobot.sizes import real_size
from robo_assets.episodes.sources.lerobot.splits import declared_splits
from robo_assets.episodes.sources.pixels import camera_size, colour_warnings, size_warning
from robo_assets.media.images.fitting import Size

_CUT_LISTS = "meta"
"""The partition in which each episode list that was cut short is a reject."""
_KNOWN_FILES = re.compile(r"meta/(info|episodes|tasks|modality|action_kinds|\w*stats\w*)(\.\w+)?")


class LeRobot(Source):
    lists_all = True
    reads_urls = True
    has_tables = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / "meta" / "info.json").is_file()

    def schema(self) -> Schema:
        return self._schema

    def with_clock(self, schema: Schema, clock: str) -> Schema:
        if clock != CLOCK or not all(CLOCK in table for table in self._stored):
            return schema
        return structs.replace(schema, columns=schema.columns | {CLOCK: CLOCK_FEATURE}, clock=CLOCK)

    def partitions(self) -> Sequence[str]:
        return [*self._listing.partitions, *([_CUT_LISTS] if self._listing.cut_lists else [])]

    def lists_all_of(self, partition: str) -> bool:
        """What a damaged list no longer shows was not removed on purpose."""
        return partition == _CUT_LISTS or not self._listing.cut_lists

    def splits(self) -> Sequence[str]:
        return list(self._splits)

    def episodes(self, partition: str) -> Iterable[Ref]:
        depth = self._info.depth
        unusable = [camera for camera in self._listing.cameras if not self._sizes.get(camera) and camera not in depth]
        for file, cause in self._listing.cut_lists.items() if partition == _CUT_LISTS else ():
            name = Path(file).relative_to(self.root).as_posix()
            yield Ref(name, [], fault=f"{cause}. The episodes that only it lists are not built")
        for place in map(self._listing.place, self._listing.partitions.get(partition, ())):
            for camera in unusable:
                place.videos.pop(camera, None)
            split = next((split for split, numbers in self._splits.items() if place.number in numbers), "train")
            place = structs.replace(place, lookups=self._lookups) if self._lookups else place
            yield place.ref(split, self._listing.is_absent(place))

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        from robo_assets.episodes.sources.lerobot.episode import read_episode

        yield read_episode(self.root, msgspec.convert(ref.place, Place), columns, self.named)

    def warnings(self) -> Sequence[str]:
        info, warnings = self._info, self._listing.warnings()
        for name, size in self._sizes.items():
            declared = info.features[name].size
            if size and declared and size != declared:
                warnings.append(size_warning("meta/info.json", name, declared, size))
        for name, feature in misdeclared(info, self._stored).items():
            declared_as = f"{info.features[name].dtype} {info.features[name].shape}"
            warnings.append(
                f"meta/info.json gives {name} as {declared_as}. It is built as the tables have it, "
                f"{feature.dtype} {list(feature.shape or (1,))}"
            )
        cameras = self.schema().cameras if self.named.finds_colours else {}
        evidence = {name: "meta/info.json says BGR" for name, view in cameras.items() if view.swap_colours}
        return [*warnings, *colour_warnings(cameras, evidence)]

    @cached_property
    def _info(self) -> Info:
        return read_info(self.root)

    @cached_property
    def _schema(self) -> Schema:
        schema = schema_of(self._info, self._stored, self._sizes, self._listing.has_clock, self._lookups)
        schema = structs.replace(schema, left_out=schema.left_out | self._unknown_files())
        return with_meanings(schema, self.root, self._listing.tables(), self.cache)

    @cached_property
    def _splits(self) -> dict[str, Container[int]]:
        return declared_splits(self._info.splits, self.root)

    @cached_property
    def _listing(self) -> ReconciledListing:
        info, named = self._info, self.named.cameras
        cameras = [name for name in info.cameras if named is None or name in named]
        depth = list(filter(self.named.wants_depth, info.depth))
        return ReconciledListing(self.root, info, cameras, self.cache, self.named.allow_extra_frames, depth)

    @cached_property
    def _lookups(self) -> dict[str, str]:
        return lookups_of(self.root, self._info)

    def _unknown_files(self) -> dict[str, str]:
        names = (f"meta/{entry.name}" for entry in list_folder(self.root / "meta"))
        unknown = (name for name in names if not _KNOWN_FILES.fullmatch(name) and name not in self._lookups.values())
        return dict.fromkeys(map(printable, unknown), "no output has a place for it")

    @cached_property
    def _stored(self) -> list[Stored]:
        return stored_columns(self._listing.tables(), self._info, self.cache)

    @cached_property
    def _sizes(self) -> dict[str, Size | None]:
        sizes, named = {}, self.named.cameras
        for name in self._info.cameras:
            feature = self._info.features[name]
            if feature.is_pixel_array(name):
                sizes[name] = camera_size(name, np.dtype(feature.dtype), feature.sides or ())
            elif named is not None and name not in named:
                sizes[name] = feature.size
            elif name not in self._missing_cameras:
                sizes[name] = real_size(name, feature.size, self._listing.files_of(name), self.cache)
        return sizes

    @cached_property
    def _missing_cameras(self) -> list[str]:
        """Declared, and never recorded or downloaded. With no video at all it is the data that is missing."""
        cameras = self._listing.cameras
        missing = [camera for camera in cameras if not self._listing.has_videos(camera)]
        return missing if len(missing) < len(cameras) else []
