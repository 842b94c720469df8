"""LeRobot 3.0: episodes packed into shared Parquet and MP4 files."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from robo_assets.engine.hashing import hash_bytes, hash_value
from robo_assets.engine.state.receipts import Receipt
from robo_assets.episodes.outputs.catalog import write_json
from robo_assets.episodes.outputs.lerobot.pack import Pack, nested
from robo_assets.episodes.outputs.lerobot.packings import JoinedClips, RowsWithDepth
from robo_assets.episodes.outputs.lerobot.videos import Videos
from robo_assets.episodes.outputs.lerobot.writer import FILES_PER_CHUNK, MOST_SECONDS, Writer
from robo_assets.episodes.outputs.output_episode import ROW_BYTES_PER_PACK, OutputEpisode, packs
from robo_assets.episodes.outputs.statistics import Arrays, as_lists

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA, _VIDEO, _EPISODES = (
    f"data/{_FILE}.parquet",
    f"videos/{{video_key}}/{_FILE}.mp4",
    f"meta/episodes/{_FILE}.parquet",
)
_VIDEO_MIB = 200
_ROWS_PER_GROUP = 4096

_Places = dict[str, tuple[int, int]]
"""By episode: the number of its video file, and the frames before it there."""


class _EpisodeList(msgspec.Struct):
    """Of one pack. Its columns stay encoded unless the file must be written."""

    key: str
    first_episode: int
    columns: msgspec.Raw


class Packed(msgspec.Struct):
    """What a writer of this version knows beside a `SavedWriter`."""

    video_files: dict[str, int] = {}
    """How many each camera has."""
    lists: list[_EpisodeList] = []


class Version30(Writer):
    @cached_property
    def packed(self) -> Packed:
        return Packed()

    def add(self, batch: Sequence[OutputEpisode]) -> None:
        places = {key: self._join_clips(batch, key, name) for key, name in self.features.cameras.items()}
        for pack, summary in self.numbered(batch):
            number = len(self.summary_files) - 1
            self._write_rows(pack, _DATA.format(**_file(number)))
            columns = msgspec.msgpack.encode(self._episode_columns(pack, summary, number, places))
            key = hash_value([pack.summary_key, hash_bytes(columns)])
            self.packed.lists.append(_EpisodeList(key, pack.episodes[0].index, msgspec.Raw(columns)))

    def finish(self, statistics: Mapping[str, Arrays]) -> None:
        self._write_lists()
        self._write_texts("task", self.tasks)
        if self.subtasks:
            self._write_texts("subtask", self.subtasks)
        write_json(self.output("meta/stats.json"), {key: as_lists(found) for key, found in statistics.items()})
        sizes = {"data_files_size_in_mb": ROW_BYTES_PER_PACK >> 20, "video_files_size_in_mb": _VIDEO_MIB}
        self.write_info("v3.0", _DATA, _VIDEO, **sizes)

    def _write_rows(self, pack: Pack, relative: str) -> None:
        if self.features.depth:
            key = hash_value(["uncompressed", *pack.keys, *pack.depth_keys])
            self.run.pack(self.folder + relative, key, RowsWithDepth(pack))
            return
        path = self.wanted(relative, hash_value(pack.keys))
        if path:
            pq.write_table(pack.table, path, row_group_size=_ROWS_PER_GROUP)

    def _write_lists(self) -> None:
        """Last, since LeRobot needs all of them to have the same columns, and any episode may bring a field."""
        fields = [own for summary in self.summary_files for own in self.own_fields(summary)]
        names = dict.fromkeys(name for own in fields for name in own)
        columns = {name: _one_column([own.get(name) for own in fields]) for name in names}
        types = [f"{name} {column.type}" for name, column in columns.items()]
        for number, listed in enumerate(self.packed.lists):
            path = self.wanted(_EPISODES.format(**_file(number)), hash_value([listed.key, *types]))
            if path:
                own = msgspec.msgpack.decode(listed.columns)
                for key, arrays in self.episode_statistics(self.summary_files[number]).items():
                    own |= {f"stats/{key}/{label}": nested(values) for label, values in arrays.items()}
                table = pa.table(own)
                for name, column in columns.items():
                    table = table.append_column(name, column.slice(listed.first_episode, len(table)))
                pq.write_table(table, path)

    def _write_texts(self, noun: str, texts: Mapping[str, int]) -> None:
        path = self.wanted(f"meta/{noun}s.parquet", hash_value([f"{noun}s", *texts]))
        if path:
            import pandas as pd

            # LeRobot takes the text from pandas' index, and a plain column would silently give it row numbers.
            index = pd.Index(list(texts), name=noun, dtype=object)
            pd.DataFrame({f"{noun}_index": range(len(index))}, index).to_parquet(path)

    def _join_clips(self, batch: Sequence[OutputEpisode], key: str, name: str) -> _Places:
        alike: dict[str, list[OutputEpisode]] = {}
        for episode in batch:
            alike.setdefault(_clip(episode, name).facts["parameters"], []).append(episode)
        places: _Places = {}
        for episodes in (pack for group in alike.values() for pack in packs(group, partial(self._load, name))):
            number, frames, clips = (
                self.packed.video_files.get(key, 0),
                0,
                [_clip(episode, name) for episode in episodes],
            )
            self.packed.video_files[key] = number + 1
            for episode in episodes:
                places[episode.id], frames = (number, frames), frames + len(episode.rows)
            members = [clip.outputs[0] for clip in clips]
            packing = JoinedClips(members, self.features.rate)
            path = self.folder + _VIDEO.format(video_key=key, **_file(number))
            self.run.pack(path, hash_value([member.hash for member in members]), packing)
        return places

    def _load(self, name: str, episode: OutputEpisode) -> float:
        size = _clip(episode, name).outputs[0].size
        return max(size / (_VIDEO_MIB << 20), len(episode.rows) / self.features.fps / MOST_SECONDS)

    def _episode_columns(self, pack: Pack, summary: Path, number: int, places: Mapping[str, _Places]) -> dict[str, Any]:
        columns: dict[str, Any] = self.episode_entries(pack, summary)
        columns |= {"dataset_from_index": pack.starts[:-1], "dataset_to_index": pack.starts[1:]}
        for folder in ("data", "meta/episodes"):
            columns |= {f"{folder}/{label}": [value] * len(pack.episodes) for label, value in _file(number).items()}
        for key, found in places.items():
            for episode in pack.episodes:
                file, before = found[episode.id]
                times = {"from_timestamp": before, "to_timestamp": before + len(episode.rows)}
                place = _file(file) | {label: frames / self.features.fps for label, frames in times.items()}
                for label, value in place.items():
                    columns.setdefault(f"videos/{key}/{label}", []).append(value)
        return columns


def _one_column(values: Sequence[Any]) -> pa.Array:
    """As JSON, if the values have no type in common that Parquet can store."""
    try:
        column = pa.array(values)
        pq.write_table(pa.table({"trial": column[:0]}), pa.BufferOutputStream())
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else json.dumps(value) for value in values], pa.string())
    return column


def _file(number: int) -> dict[str, int]:
    return {"chunk_index": number // FILES_PER_CHUNK, "file_index": number % FILES_PER_CHUNK}


def _clip(episode: OutputEpisode, name: str) -> Receipt:
    return episode.upstream[Videos.name].receipts[name]
