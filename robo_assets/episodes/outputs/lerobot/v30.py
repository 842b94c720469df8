"""LeRobot 3.0: episodes packed into shared Parquet and MP4 files."""

import gc
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from robo_assets.engine.hashing import hash_value
from robo_assets.engine.state.receipts import Receipt
from robo_assets.episodes.outputs.catalog import write_json
from robo_assets.episodes.outputs.kept import ROW_BYTES_PER_PACK, Kept, packs
from robo_assets.episodes.outputs.lerobot.pack import Pack, nested
from robo_assets.episodes.outputs.lerobot.videos import Videos
from robo_assets.episodes.outputs.lerobot.writer import FILES_PER_CHUNK, MOST_SECONDS, Writer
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


class Version30(Writer):
    @cached_property
    def _video_files(self) -> Counter[str]:
        return Counter()

    def add(self, batch: Sequence[Kept]) -> None:
        places = {key: self._join_clips(batch, key, name) for key, name in self.features.cameras.items()}
        for pack, summary in self.numbered(batch):
            number = len(self.summary_files) - 1
            if path := self.wanted(_DATA.format(**_file(number)), hash_value(pack.keys)):
                pq.write_table(pack.table, path, row_group_size=_ROWS_PER_GROUP)
            own = [
                [episode.id, episode.tasks, *(at[episode.id] for at in places.values())] for episode in pack.episodes
            ]
            if path := self.wanted(_EPISODES.format(**_file(number)), hash_value([pack.summary_key, number, own])):
                pq.write_table(self._episode_table(pack, summary, number, places), path)

    def finish(self, statistics: Mapping[str, Arrays]) -> None:
        if path := self.wanted("meta/tasks.parquet", hash_value(["tasks", *self.tasks])):
            import pandas as pd

            # LeRobot takes the text from pandas' index, and a plain column would silently give it row numbers.
            tasks = pd.Index(list(self.tasks), name="task", dtype=object)
            pd.DataFrame({"task_index": range(len(tasks))}, tasks).to_parquet(path)
        write_json(self.output("meta/stats.json"), {key: as_lists(found) for key, found in statistics.items()})
        sizes = {"data_files_size_in_mb": ROW_BYTES_PER_PACK >> 20, "video_files_size_in_mb": _VIDEO_MIB}
        self.write_info("v3.0", _DATA, _VIDEO, **sizes)

    def _join_clips(self, batch: Sequence[Kept], key: str, name: str) -> _Places:
        alike: dict[str, list[Kept]] = {}
        for episode in batch:
            alike.setdefault(_clip(episode, name).facts["parameters"], []).append(episode)
        places: _Places = {}
        for episodes in (pack for group in alike.values() for pack in packs(group, partial(self._load, name))):
            number, frames, clips = self._video_files[key], 0, [_clip(episode, name) for episode in episodes]
            self._video_files[key] += 1
            for episode in episodes:
                places[episode.id], frames = (number, frames), frames + len(episode.rows)
            content = hash_value([clip.outputs[0].hash for clip in clips])
            if path := self.wanted(_VIDEO.format(video_key=key, **_file(number)), content):
                from robo_assets.media.video.copying import join_videos

                files = [episode.upstream[Videos.name].output(name) for episode in episodes]
                join_videos(files, path, self.features.rate, max(clip.facts["delay"] for clip in clips))
                gc.collect(0)  # PyAV's containers are cycles, and the collector is off.
        return places

    def _load(self, name: str, episode: Kept) -> float:
        size = _clip(episode, name).outputs[0].size
        return max(size / (_VIDEO_MIB << 20), len(episode.rows) / self.features.fps / MOST_SECONDS)

    def _episode_table(self, pack: Pack, summary: Path, number: int, places: Mapping[str, _Places]) -> pa.Table:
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
        for key, arrays in self.episode_statistics(summary).items():
            columns |= {f"stats/{key}/{label}": nested(values) for label, values in arrays.items()}
        return pa.table(columns)


def _file(number: int) -> dict[str, int]:
    return {"chunk_index": number // FILES_PER_CHUNK, "file_index": number % FILES_PER_CHUNK}


def _clip(episode: Kept, name: str) -> Receipt:
    return episode.upstream[Videos.name].receipts[name]
