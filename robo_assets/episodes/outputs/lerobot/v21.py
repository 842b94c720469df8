"""LeRobot 2.1: a Parquet file per episode, and its clips as they are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pyarrow.parquet as pq

from robo_assets.engine.files import link_or_copy
from robo_assets.engine.hashing import hash_value
from robo_assets.episodes.outputs.catalog import write_json
from robo_assets.episodes.outputs.lerobot.groot import flat_statistics
from robo_assets.episodes.outputs.lerobot.videos import Videos
from robo_assets.episodes.outputs.lerobot.writer import FILES_PER_CHUNK, Writer
from robo_assets.episodes.outputs.output_episode import OutputEpisode
from robo_assets.episodes.outputs.statistics import Arrays, as_lists

_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
_LABELS = ("min", "max", "mean", "std", "count")


class Version21(Writer):
    def add(self, batch: Sequence[OutputEpisode]) -> None:
        for pack, summary in self.numbered(batch):
            for episode, key, start in zip(pack.episodes, pack.keys, pack.starts, strict=False):
                number = {"episode_chunk": episode.index // FILES_PER_CHUNK, "episode_index": episode.index}
                path = self.wanted(_DATA.format(**number), hash_value(key))
                if path:
                    pq.write_table(pack.table.slice(start - pack.first_row, len(episode.rows)), path)
                clips = episode.upstream[Videos.name]
                for camera, name in self.features.cameras.items():
                    relative = _VIDEO.format(video_key=camera, **number)
                    path = self.wanted(relative, clips.receipts[name].outputs[0].hash)
                    if path:
                        link_or_copy(clips.output(name), path)
            entries = self.episode_entries(pack, summary)
            rows = (dict(zip(entries, row, strict=True)) for row in zip(*entries.values(), strict=True))
            lines = (row | own | row for row, own in zip(rows, self.own_fields(summary), strict=True))
            _append_lines(self.output("meta/episodes.jsonl"), lines)

    def finish(self, statistics: Mapping[str, Arrays]) -> None:
        tasks = ({"task_index": number, "task": task} for task, number in self.tasks.items())
        _append_lines(self.output("meta/tasks.jsonl"), tasks)
        # The reader merges episodes' statistics, so those of a held-out split must each be the train split's.
        shared = {key: as_lists(found, _LABELS) for key, found in statistics.items()}
        each = self._each_episodes() if self.split == "train" else [shared] * self.episodes
        lines = ({"episode_index": number, "stats": found} for number, found in enumerate(each))
        _append_lines(self.output("meta/episodes_stats.jsonl"), lines)
        if self.settings.groot:
            write_json(self.output("meta/stats.json"), flat_statistics(self.features, statistics))
        totals = {"total_videos": self.episodes * len(self.features.cameras)}
        self.write_info("v2.1", _DATA, _VIDEO, **totals, total_chunks=-(-self.episodes // FILES_PER_CHUNK))

    def _each_episodes(self) -> Iterator[dict[str, Any]]:
        for summary in self.summary_files:
            lists = {key: as_lists(found, _LABELS) for key, found in self.episode_statistics(summary).items()}
            for row in range(len(lists["index"]["count"])):
                yield {key: {label: values[row] for label, values in found.items()} for key, found in lists.items()}


def _append_lines(path: Path, values: Iterable[object]) -> None:
    with open(path, "ab") as file:
        file.writelines(msgspec.json.encode(value) + b"\n" for value in values)
