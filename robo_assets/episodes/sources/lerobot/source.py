"""A LeRobot dataset as a source of episodes."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.record import Episode, Schema
from robo_assets.episodes.source import Ref, Source
from robo_assets.episodes.sources.lerobot.features import schema_of, stored_columns
from robo_assets.episodes.sources.lerobot.listing import Listing
from robo_assets.episodes.sources.lerobot.metadata import Info, read_info
from robo_assets.episodes.sources.lerobot.place import Place
from robo_assets.episodes.sources.lerobot.splits import declared_splits

if TYPE_CHECKING:
    import pyarrow as pa

SUCCESS = "is_episode_successful"
_SUCCESS_IN_SIMULATION = "next.success"


class LeRobot(Source):
    lists_all = True
    reads_urls = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / "meta" / "info.json").is_file()

    def schema(self) -> Schema:
        stored = stored_columns(self._listing.tables(), self._info, self.cache)
        return schema_of(self._info, stored, self._missing_cameras)

    def partitions(self) -> Sequence[str]:
        return list(self._listing.partitions)

    def splits(self) -> Sequence[str]:
        return list(self._splits)

    def episodes(self, partition: str) -> Iterable[Ref]:
        for place in map(self._listing.place, self._listing.partitions.get(partition, ())):
            for camera in self._missing_cameras:
                place.videos.pop(camera, None)
            split = next((split for split, numbers in self._splits.items() if place.number in numbers), "train")
            yield place.ref(split, self._listing.is_absent(place))

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        from robo_assets.episodes.sources.lerobot.columns import integers, is_text, stored_numbers, texts
        from robo_assets.episodes.sources.lerobot.tables import read_rows
        from robo_assets.episodes.sources.lerobot.tasks import INSTRUCTIONS, TASK, spare_instruction, task_texts

        place = msgspec.convert(ref.place, Place)
        table = read_rows(self.root, place, [*columns, TASK, *INSTRUCTIONS, SUCCESS, _SUCCESS_IN_SIMULATION])
        path, present = self.root / place.table, table.column_names
        values = {
            name: texts(table, name) if is_text(table.column(name).type) else stored_numbers(table, name, path)
            for name in columns
            if name in present
        }
        tasks: Iterable[str] = [place.task] * place.length
        if place.task_table and TASK in present:
            tasks = task_texts(self.root / place.task_table, integers(table, TASK, path).tolist())
        spare = spare_instruction(table)
        cameras = {name: place.camera(self.root, name) for name in (*place.videos, *place.images)}
        yield Episode(
            values, [task if task.strip() else spare for task in tasks], cameras, self._metadata(place, table)
        )

    def warnings(self) -> Sequence[str]:
        return self._listing.warnings()

    def _metadata(self, place: Place, table: pa.Table) -> dict[str, Any]:
        from robo_assets.episodes.sources.lerobot.columns import numbers

        try:
            metadata = msgspec.json.decode(place.metadata or "{}", type=dict[str, Any])
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadInput(f"{self.root / 'meta'}, source_metadata of episode {place.number}: {error}") from None
        for name in (SUCCESS, _SUCCESS_IN_SIMULATION):
            if name in table.column_names:
                metadata.setdefault("success", bool(numbers(table, name, self.root / place.table).any()))
        return metadata

    @cached_property
    def _info(self) -> Info:
        return read_info(self.root)

    @cached_property
    def _splits(self) -> dict[str, Container[int]]:
        return declared_splits(self._info.splits, self.root)

    @cached_property
    def _listing(self) -> Listing:
        info, named = self._info, self.named.cameras
        cameras = [name for name in info.cameras if info.features[name].size and (named is None or name in named)]
        return Listing(self.root, info, cameras, self.cache, self.named.allow_extra_frames)

    @cached_property
    def _missing_cameras(self) -> list[str]:
        """Declared, and never recorded or downloaded. With no video at all it is the data that is missing."""
        cameras = self._listing.cameras
        missing = [camera for camera in cameras if not self._listing.has_videos(camera)]
        return missing if len(missing) < len(cameras) else []
