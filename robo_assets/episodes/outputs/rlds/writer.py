"""Packs episodes into shards, and writes the files that describe them. Nothing is decoded."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from robo_assets.engine.errors import UsageError, first_few
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.splitter import Match, SplitRun
from robo_assets.engine.state.receipts import Output
from robo_assets.engine.step import WHOLE, Built
from robo_assets.episodes.outputs.catalog import write_json
from robo_assets.episodes.outputs.depth import Depth
from robo_assets.episodes.outputs.output_episode import OutputEpisode, packs, row_load
from robo_assets.episodes.outputs.rlds.fields import Fields, metadata_fields
from robo_assets.episodes.outputs.rlds.images import Images
from robo_assets.episodes.outputs.statistics import Arrays, Summaries, as_lists, read_summary, statistics, summarise
from robo_assets.episodes.record import Schema
from robo_assets.episodes.rows import Rows
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.formats import tfds
from robo_assets.formats.large_example import LargeExample, write_example
from robo_assets.formats.tfds import STEPS, Leaf
from robo_assets.formats.tfrecord import FRAMING_BYTES, list_records

VERSION = "1.0.0"
STATISTICS = "dataset_statistics.json"
SHARD_BYTES = 256 << 20
# Without the number of shards, so that a new one renames no other.
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"
_RECORD_VERSION = 1
_POSE_AND_GRIPPER = 7


class SavedShards(msgspec.Struct):
    """A writer between two batches."""

    splits: dict[str, tfds.Split]
    train: list[str]
    by_schema: dict[str, tuple[str, Schema]]
    metadata: list[set[tuple[str, str]]]
    with_jpegs: set[str]
    unlabelled: int
    shard_keys: list[tuple[str, str]]


class RldsWriter:
    def __init__(self, run: SplitRun, name: str, settings: EpisodeSettings, summaries: Summaries) -> None:
        self._run, self._settings, self._summaries = run, settings, summaries
        self._info, self._folder = tfds.TfdsInfo(name, VERSION), f"{name}/{VERSION}"
        self._splits: dict[str, tfds.Split] = {}
        self._train: list[Path] = []
        self._by_schema: dict[str, tuple[str, Fields]] = {}
        self._metadata: list[set[tuple[str, str]]] = []
        """For each shard, the fields that all its episodes have, with their types."""
        self._with_jpegs: set[str] = set()
        self._unlabelled = 0
        self._shard_keys: list[tuple[str, str]] = []

    def add(self, batch: Sequence[OutputEpisode]) -> None:
        split = self._splits.setdefault(batch[0].split, tfds.Split(batch[0].split, filepath_template=_TEMPLATE))
        for pack in packs(batch, _load):
            path = self._shard_path(split, len(split.shard_lengths))
            key = hash_value([_RECORD_VERSION, self._settings.rename, self._settings.size, list(map(_key, pack))])
            self._run.pack(path, key, _Shard(pack, list(map(self._fields_of, pack))))
            self._shard_keys.append((split.name, key))
            split.shard_lengths.append(len(pack))
            summary = self._summaries.get(["rlds", [episode.key for episode in pack]], partial(_summary, pack))
            self._train += [summary] if split.name == "train" else []
            self._metadata.append(set(map(tuple, json.loads(read_summary(summary, "")["metadata"].tobytes()))))
        for images in (episode.upstream[Images.name].receipts for episode in batch):
            self._with_jpegs.update(name for name, receipt in images.items() if receipt.facts.get("format") == "jpeg")
        self._unlabelled += sum(not any(episode.tasks) for episode in batch)

    def save(self) -> SavedShards:
        return SavedShards(
            splits=self._splits,
            train=[path.name for path in self._train],
            by_schema={name: (first_id, fields.schema) for name, (first_id, fields) in self._by_schema.items()},
            metadata=self._metadata,
            with_jpegs=self._with_jpegs,
            unlabelled=self._unlabelled,
            shard_keys=self._shard_keys,
        )

    def resume(self, saved: SavedShards) -> None:
        self._splits, self._shard_keys = saved.splits, saved.shard_keys
        self._train = list(map(self._summaries.path, saved.train))
        for name, (first_id, schema) in saved.by_schema.items():
            self._by_schema[name] = first_id, Fields(schema, self._settings)
        self._metadata, self._with_jpegs, self._unlabelled = saved.metadata, saved.with_jpegs, saved.unlabelled

    def finish(self) -> None:
        if not self._splits:
            return
        first, *others = (fields for _, fields in self._by_schema.values())
        leaves = {
            path: leaf for path, leaf in first.leaves.items() if all(each.leaves.get(path) == leaf for each in others)
        }
        for key in (STEPS + key for key, name in first.cameras.items() if name not in self._with_jpegs):
            leaves[key] = Leaf("uint8", leaves[key].shape, "png")
        # A record may hold more than is declared, so a new episode's metadata rewrites no other shard.
        leaves |= {path: Leaf(dtype) for path, dtype in set.intersection(*self._metadata)}
        for split in self._splits.values():
            for number, length in enumerate(split.shard_lengths):
                split.num_bytes += self._run.size(self._shard_path(split, number)) - FRAMING_BYTES * length
        self._info.splits = [self._splits[name] for name in sorted(self._splits)]
        has_deltas = any(each.schema.delta_actions for each in (first, *others))
        legend = msgspec.structs.replace(first.legend(), delta_actions=has_deltas)
        self._write(tfds.FEATURES, tfds.features_json(leaves))
        self._write(tfds.METADATA, {tfds.LEGEND_KEY: msgspec.to_builtins(legend)})
        if self._train and first.schema.action:
            found = self._statistics()
            self._write(STATISTICS, found)
            if not is_libero(first.schema):  # Of which the plan has warned.
                self._note_gripper(found["action"])
        # OpenVLA and Octo cache their statistics under a hash of this file, so it must follow the content.
        self._info.description = f"Written by robo_assets. Content: {hash_value(self._shard_keys)}"
        self._write(tfds.INFO, tfds.info_json(self._info))
        if self._unlabelled:
            self._run.note(
                f"OpenVLA skips episodes without an instruction, {self._unlabelled:,} here; set `instruction`"
            )

    def _shard_path(self, split: tfds.Split, number: int) -> str:
        return f"{self._folder}/{self._info.shard(split, number)}"

    def _note_gripper(self, action: Mapping[str, list[float]]) -> None:
        """OpenVLA takes the last of seven numbers as it is, and learns whatever it means."""
        low, high = action["min"][-1], action["max"][-1]
        if len(action["min"]) == _POSE_AND_GRIPPER and (low, high) == (-1, 1):
            self._run.note(
                "The action's last number runs from -1 to 1, as LIBERO's and robomimic's gripper does (-1 is open). "
                "OpenVLA and Octo want 1 open and 0 closed: see LIBERO in docs/trainers/openvla.md"
            )

    def _write(self, name: str, value: object) -> None:
        write_json(self._run.output(f"{self._folder}/{name}"), value)

    def _statistics(self) -> dict[str, Any]:
        found = {name: statistics(self._train, name) for name in ("action", "proprio")}
        lists = {name: as_lists(arrays, ("mean", "std", "min", "max", "q01", "q99")) for name, arrays in found.items()}
        # Octo calls the quantiles p01 and p99.
        lists = {
            name: values | {f"p{key[1:]}": values[key] for key in values if key[0] == "q"}
            for name, values in lists.items()
        }
        episodes = sum(self._splits["train"].shard_lengths)
        return lists | {"num_transitions": int(found["action"]["count"][0]), "num_trajectories": episodes}

    def _fields_of(self, episode: OutputEpisode) -> Fields:
        schema = episode.upstream[Rows.name].receipts[WHOLE].values["schema"]
        if schema not in self._by_schema:
            fields = Fields(episode.read()[0], self._settings)
            self._by_schema[schema] = episode.id, fields
            first_id, first = next(iter(self._by_schema.values()))
            odd = {path for path, _ in fields.leaves.items() ^ first.leaves.items()} - fields.spare - first.spare
            odd = odd | ({"fps"} if fields.schema.fps != first.schema.fps else set())
            if odd:
                raise UsageError(
                    f"episodes {first_id} and {episode.id} differ in {first_few(sorted(odd))}. "
                    "If the raw data of one is gone for good, build with --retire-missing"
                )
        return self._by_schema[schema][1]


def is_libero(schema: Schema) -> bool:
    return "obs/gripper_states" in schema.state and "actions" in schema.action


def _load(episode: OutputEpisode) -> float:
    receipts = (receipt for built in _pictures(episode) for receipt in built.receipts.values())
    size = sum(file.size for receipt in receipts for file in receipt.outputs)
    return max((size + episode.row_bytes) / SHARD_BYTES, row_load(episode))


def _key(episode: OutputEpisode) -> list[object]:
    return [episode.id, episode.key, *(built.hashes() for built in _pictures(episode))]


def _pictures(episode: OutputEpisode) -> list[Built]:
    return [episode.upstream[step] for step in (Images.name, Depth.name) if step in episode.upstream]


@dataclass
class _Shard:
    episodes: Sequence[OutputEpisode]
    fields: Sequence[Fields]

    @property
    def members(self) -> list[Output]:
        return [member for episode in self.episodes for member in _image_files(episode).values()]

    def write(self, files: Mapping[Output, Path], pack: Path) -> None:
        with open(pack, "wb") as file:
            for episode, fields in zip(self.episodes, self.fields, strict=True):
                images = {camera: files[member] for camera, member in _image_files(episode).items()}
                try:
                    write_example(file, fields.lists(episode.id, episode.read()[1], images))
                except OverflowError as error:
                    advice = "add it to `exclude`, or set `frame_step`"
                    raise UsageError(f"episode {episode.id}: {error}; {advice}") from None

    def locate(self, files: Mapping[Output, Path], pack: Path) -> Iterator[tuple[Output, list[Match]]]:
        with open(pack, "rb", buffering=0) as file:
            for episode, fields, record in zip(self.episodes, self.fields, list_records(file), strict=True):
                example, members = LargeExample(file, record, str(pack), is_checked=False), _image_files(episode)
                for key, camera in (fields.cameras | fields.depth).items():
                    yield members[camera], [Match(0, example.start(STEPS + key), members[camera].size)]


def _image_files(episode: OutputEpisode) -> dict[str, Output]:
    """By camera."""
    return {name: each.outputs[0] for built in _pictures(episode) for name, each in built.receipts.items() if name}


def _summary(pack: Sequence[OutputEpisode]) -> dict[str, Arrays]:
    read = [episode.read() for episode in pack]
    action = np.vstack([episode.joined(schema.action) for schema, episode in read])
    state = np.vstack([episode.joined(schema.state) for schema, episode in read])
    fields = (metadata_fields("", episode.metadata).items() for _, episode in read)
    shared = set.intersection(*({(path, leaf.dtype) for path, (leaf, _) in each} for each in fields))
    summary = {"": {"metadata": np.frombuffer(json.dumps(sorted(shared)).encode(), np.uint8)}}
    if not action.size:
        return summary
    # Where there is no state, OpenVLA puts zeros.
    return summary | {"action": summarise(action), "proprio": summarise(state if state.size else np.zeros_like(action))}
