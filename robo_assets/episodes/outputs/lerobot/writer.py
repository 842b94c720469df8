"""What writing one split is in both versions of LeRobot: numbering, tasks, statistics and `info.json`."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from msgspec import Struct

from robo_assets.engine.errors import UsageError, first_few
from robo_assets.engine.splitter import SplitRun
from robo_assets.engine.step import WHOLE
from robo_assets.episodes.outputs.catalog import write_json
from robo_assets.episodes.outputs.depth import Depth, depth_statistics
from robo_assets.episodes.outputs.lerobot.colours import colour_statistics
from robo_assets.episodes.outputs.lerobot.features import INFO, Features
from robo_assets.episodes.outputs.lerobot.groot import modality
from robo_assets.episodes.outputs.lerobot.pack import EACH, Pack, shaped
from robo_assets.episodes.outputs.lerobot.sampling import SamplingCost
from robo_assets.episodes.outputs.lerobot.videos import Videos
from robo_assets.episodes.outputs.output_episode import ROW_BYTES_PER_PACK, OutputEpisode, packs, row_load
from robo_assets.episodes.outputs.statistics import Arrays, Summaries, read_summary, statistics
from robo_assets.episodes.record import Schema
from robo_assets.episodes.rows import Rows
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.formats.lerobot import KINDS, MODALITY, is_own_field

FILES_PER_CHUNK = 1000
# Past 1,024 s, a step of float32 is more than the 0.0001 s that readers tolerate.
MOST_SECONDS = 1000


class SavedWriter(Struct):
    """A writer between two batches."""

    split: str
    folder: str
    first_id: str
    schema: Schema
    by_schema: dict[str, Schema]
    tasks: dict[str, int]
    subtasks: dict[str, int]
    episodes: int
    rows: int
    summaries: list[str]
    codecs: dict[str, dict[str, int]]
    too_long: list[str]


class Writer(ABC):
    def __init__(
        self,
        run: SplitRun,
        settings: EpisodeSettings,
        summaries: Summaries,
        split: str,
        folder: str,
        first_id: str,
        schema: Schema,
    ) -> None:
        """`schema` is that of the split's first episode."""
        self.run, self.settings, self._summaries = run, settings, summaries
        self.split, self.folder = split, folder
        self.features, self._first_id = Features(schema, settings), first_id
        self.tasks: dict[str, int] = {}
        self.subtasks: dict[str, int] = {}
        self.episodes = self.rows = 0
        self.summary_files: list[Path] = []
        self._by_schema: dict[str, Features] = {}
        self._codecs = {key: Counter[str]() for key in self.features.cameras}
        self._too_long: list[str] = []
        self._sampling = SamplingCost()

    @abstractmethod
    def add(self, batch: Sequence[OutputEpisode]) -> None: ...

    @abstractmethod
    def finish(self, statistics: Mapping[str, Arrays]) -> None:
        """With the statistics that training normalises by, which are the train split's."""

    def save(self) -> SavedWriter:
        return SavedWriter(
            split=self.split,
            folder=self.folder,
            first_id=self._first_id,
            schema=self.features.schema,
            by_schema={name: features.schema for name, features in self._by_schema.items()},
            tasks=self.tasks,
            subtasks=self.subtasks,
            episodes=self.episodes,
            rows=self.rows,
            summaries=[path.name for path in self.summary_files],
            codecs={key: dict(counts) for key, counts in self._codecs.items()},
            too_long=self._too_long,
        )

    @classmethod
    def resumed(cls, run: SplitRun, settings: EpisodeSettings, summaries: Summaries, saved: SavedWriter) -> Self:
        writer = cls(run, settings, summaries, saved.split, saved.folder, saved.first_id, saved.schema)
        writer._by_schema = {name: Features(schema, settings) for name, schema in saved.by_schema.items()}
        writer.tasks, writer.subtasks = saved.tasks, saved.subtasks
        writer.episodes, writer.rows = saved.episodes, saved.rows
        writer.summary_files = list(map(summaries.path, saved.summaries))
        writer._codecs = {key: Counter(counts) for key, counts in saved.codecs.items()}
        writer._too_long = saved.too_long
        return writer

    def statistics(self) -> dict[str, Arrays]:
        found = {
            key: {
                label: shaped(values, label, feature) for label, values in statistics(self.summary_files, key).items()
            }
            for key, feature in self.features.numeric.items()
        }
        for key in self.features.cameras:
            first, *others = self.summary_files
            colours = sum((read_summary(file, key)["colours"] for file in others), read_summary(first, key)["colours"])
            found[key] = colour_statistics(colours)
        for key in self.features.depth:
            counts = (read_summary(file, key)["counts"] for file in self.summary_files)
            found[key] = depth_statistics(sum(counts, next(counts)))
        return found

    def numbered(self, batch: Sequence[OutputEpisode]) -> Iterator[tuple[Pack, Path]]:
        """Each pack with its summary."""
        longest = MOST_SECONDS * self.features.fps
        self._too_long += [episode.id for episode in batch if len(episode.rows) > longest]
        for key, name in self.features.cameras.items():
            self._codecs[key].update(episode.upstream[Videos.name].facts(name)["codec"] for episode in batch)
            self._sampling.add(key, (episode.upstream[Videos.name].receipts[name] for episode in batch))
        for episodes in packs(batch, self._pack_load):
            for task in (task for episode in episodes for task in episode.tasks):
                self.tasks.setdefault(task, len(self.tasks))
            pack = Pack(episodes, list(map(self._features_of, episodes)), self.rows, self.tasks, self.subtasks)
            for key, role in self.features.lookups.items():
                table = self.tasks if role == "task" else self.subtasks
                for text in pack.texts(key):
                    table.setdefault(text, len(table))
            self.episodes, self.rows = self.episodes + len(episodes), pack.starts[-1]
            self.summary_files.append(self._summaries.get(pack.summary_key, pack.summary))
            yield pack, self.summary_files[-1]

    def wanted(self, relative: str, key: str) -> Path | None:
        """Where to write a file, unless an earlier build's will do."""
        path = self.folder + relative
        return None if self.run.reuse(path, key) else self.run.output(path, key)

    def output(self, relative: str) -> Path:
        return self.run.output(self.folder + relative)

    def episode_statistics(self, summary: Path) -> dict[str, Arrays]:
        found = {
            key: read_summary(summary, key)
            for key in (*self.features.numeric, *self.features.cameras, *self.features.depth)
        }
        return {
            key: {label.removeprefix(EACH): values.copy() for label, values in arrays.items() if label.startswith(EACH)}
            for key, arrays in found.items()
        }

    def episode_entries(self, pack: Pack, summary: Path) -> dict[str, list[Any]]:
        """The columns that both versions list episodes with."""
        return {
            "episode_index": [episode.index for episode in pack.episodes],
            "tasks": [episode.tasks for episode in pack.episodes],
            "length": [len(episode.rows) for episode in pack.episodes],
            "source_id": [episode.id for episode in pack.episodes],
            "source_metadata": json.loads(read_summary(summary, "")["metadata"].tobytes()),
        }

    def own_fields(self, summary: Path) -> list[dict[str, Any]]:
        """What a LeRobot source's entries had beside LeRobot's fields, for each episode of a pack."""
        schema, texts = self.features.schema, json.loads(read_summary(summary, "")["metadata"].tobytes())
        if not schema.has_lerobot_names:
            return [{}] * len(texts)
        in_rows = ["success"] if schema.columns.keys() & {"is_episode_successful", "next.success"} else []
        return [
            {name: value for name, value in json.loads(text).items() if is_own_field(name) and name not in in_rows}
            for text in texts
        ]

    def write_info(self, version: str, data_path: str, video_path: str, **own: Any) -> None:
        info = {
            "codebase_version": version,
            "robot_type": self.features.schema.robot_type,
            "total_episodes": self.episodes,
            "total_frames": self.rows,
            "total_tasks": len(self.tasks),
            "chunks_size": FILES_PER_CHUNK,
            **own,
            "fps": self.features.fps,
            "splits": {"train": f"0:{self.episodes}"},
            "data_path": data_path,
            "video_path": video_path if self.features.cameras else None,
            "features": self.features.declared(
                {key: codecs.most_common(1)[0][0] for key, codecs in self._codecs.items()}
            ),
        }
        write_json(self.output(INFO), info)
        features = next((each for each in self._by_schema.values() if each.schema.modality), self.features)
        if self.settings.groot or features.schema.modality:
            groups, lost = modality(features, self.settings)
            write_json(self.output(MODALITY), groups)
            if lost and self.split == "train":
                self.run.warn(f"Not carried: {', '.join(lost)} of {MODALITY} (the output has no place for it)")
        kinds = self.features.schema.known_kinds(self.features.sources)
        if kinds:
            write_json(self.output(KINDS), kinds)
        mixed = [key for key, codecs in self._codecs.items() if len(codecs) > 1]
        if mixed:
            self.run.note(f"{self.split}: {first_few(mixed)} is in another codec in episodes whose raw data is gone")
        slow_sampling = self._sampling.warning()
        if slow_sampling and self.split == "train":
            self.run.warn(slow_sampling)
        if self._too_long:
            self.run.note(
                f"{self.split}: episode {first_few(self._too_long)} lasts over {MOST_SECONDS:,} s, which LeRobot's "
                "float32 timestamps cannot tell to 0.0001 s; open the dataset with tolerance_s=0.001"
            )

    def _pack_load(self, episode: OutputEpisode) -> float:
        """Depth lies in the tables."""
        receipts = episode.upstream[Depth.name].receipts.values() if self.features.depth else ()
        return row_load(episode) + sum(receipt.outputs[0].size for receipt in receipts) / ROW_BYTES_PER_PACK

    def _features_of(self, episode: OutputEpisode) -> Features:
        schema = episode.upstream[Rows.name].receipts[WHOLE].values["schema"]
        if schema not in self._by_schema:
            self._by_schema[schema] = features = Features(episode.read()[0], self.settings)
            differences = sorted({key for key, _ in features.outline.items() ^ self.features.outline.items()})
            if differences:
                raise UsageError(
                    f"episodes {self._first_id} and {episode.id} differ in {first_few(differences)}. "
                    "If the raw data of one is gone for good, build with --retire-missing"
                )
        return self._by_schema[schema]
