"""The `splits` asset: the manifest, a file list for each split, and statistics for each configuration."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from robo_assets.datasets.rh20t.parts import RECORD, SUMMARISED_FEATURES
from robo_assets.datasets.rh20t.settings import Rh20tSettings
from robo_assets.datasets.rh20t.texts import Texts, write_embeddings
from robo_assets.datasets.rh20t.tfrecords import TfrecordsStep
from robo_assets.engine.errors import counted
from robo_assets.engine.files import link_or_copy
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.splitter import MANIFEST_COLUMNS, SplitRun, Splitter
from robo_assets.engine.step import Built, Column
from robo_assets.episodes.sources.rh20t.tree import list_videos, parse_scene

STATISTICS_FILE = "statistics.json"
_RDT_FEWEST_STEPS = 32

_COLUMNS = (
    *MANIFEST_COLUMNS,
    Column("path", "string", "The episode's TFRecord, relative to `out`."),
    Column("configuration", "string", "The robot configuration's folder, such as RH20T_cfg3."),
    Column("task", "string", "The task's id."),
    Column("scene", "string", "The scene's folder name."),
    Column("camera", "string", "The camera's serial."),
    Column("instruction", "string", "The task, in English."),
    Column("licence", "string", "CC BY-SA 4.0, or CC BY-NC 4.0 for scenes 6 to 10."),
    Column("steps", "int64", "The episode's length in steps."),
    Column("seconds", "double", "The time from its first step to its last."),
)

Summaries = dict[tuple[str, str, str], list[dict[str, Any]]]
"""Moments as JSON, by configuration, split and feature."""


def file_list(split: str) -> str:
    """Where a split's list of files stands under `out`."""
    return f"splits/{split}.txt"


class Rh20tSplitter(Splitter):
    description = "Assigns whole scenes or tasks to splits, lists each split's files and sums up the robot's state."
    version = 2

    def __init__(self, settings: Rh20tSettings) -> None:
        self.settings = settings

    def wanted(self) -> Sequence[str]:
        return self.settings.wanted_splits()

    def sweeps(self) -> Sequence[str]:
        return ["train/*/*/*.tfrecord"]

    def columns(self) -> Sequence[Column]:
        return _COLUMNS

    def write(self, run: SplitRun) -> None:
        import pyarrow as pa

        schema = pa.schema([(column.name, column.type) for column in _COLUMNS])
        paths: dict[str, list[str]] = {split: [] for split in SPLITS}
        summaries: Summaries = defaultdict(list)
        counts: Counter[str] = Counter()
        groups = set()
        folderless: list[str] = []
        embedded: dict[str, Built] = {}
        holds_out = any(split != "train" for split in self.wanted())
        for partition in run.partitions:
            built = run.built(partition)
            episodes = [upstream[TfrecordsStep.name] for upstream in built]
            rows = [self._row(episode) for episode in episodes]
            if self.settings.text_encoder:
                embedded |= {row["instruction"]: each[Texts.name] for row, each in zip(rows, built, strict=True)}
            run.add(pa.Table.from_pylist(rows, schema))
            for episode, row in zip(episodes, rows, strict=True):
                paths[row["split"]].append(row["path"])
                counts.update(episode.counts(RECORD))
                counts["short_episodes"] += row["steps"] < _RDT_FEWEST_STEPS
                groups.add(row["group"])
                if holds_out and row["split"] == "train":
                    _link_into_train(run, episode)
            _summarise(episodes, rows, summaries)
            folderless += self._cameras_without_folder(episodes)
        for split, listed in paths.items():
            run.output(file_list(split)).write_text("".join(f"{path}\n" for path in listed), "utf-8")
        run.output(STATISTICS_FILE).write_text(json.dumps(_statistics(summaries), indent=1) + "\n", "utf-8")
        if self.settings.text_encoder:
            write_embeddings(run, embedded)
        self._add_notes(run, counts, groups, folderless)

    def _row(self, episode: Built) -> dict[str, Any]:
        folder, _, serial = episode.id.rpartition("/cam_")
        scene, receipt = parse_scene(folder), episode.receipts[RECORD]
        assert scene is not None
        group = scene.task if self.settings.split_by == "task" else scene.name
        return {
            "id": episode.id,
            "split": self.settings.split_of(group),
            "group": group,
            "path": receipt.outputs[0].path,
            "configuration": folder.partition("/")[0],
            "task": scene.task,
            "scene": scene.name,
            "camera": serial,
            "instruction": receipt.values["instruction"],
            "licence": scene.licence,
            "steps": receipt.counts["frames"],
            "seconds": receipt.facts["seconds"],
        }

    def _cameras_without_folder(self, episodes: list[Built]) -> Iterator[str]:
        """Only `joint.npy` knows of them. It is too slow to read for a listing, so they are never items."""
        logged: dict[str, set[str]] = defaultdict(set)
        for episode in episodes:
            logged[episode.id.rpartition("/cam_")[0]].update(episode.facts(RECORD).get("logged_cameras", ()))
        built, raw, chosen = {episode.id for episode in episodes}, self.settings.raw, self.settings.cameras
        for folder, serials in logged.items():
            unbuilt = {
                each for each in serials if f"{folder}/cam_{each}" not in built and (not chosen or each in chosen)
            }
            # A scene with no camera folder left was deleted after its build, and tells nothing about the others.
            scene = parse_scene(folder)
            videos = list_videos(raw, scene) if unbuilt and scene else []
            if videos:
                yield from sorted(f"{folder}/cam_{each}" for each in unbuilt - {serial for serial, _, _ in videos})

    def _add_notes(self, run: SplitRun, counts: Counter[str], groups: set[str], folderless: list[str]) -> None:
        settings = self.settings
        if folderless:
            run.note(
                f"{len(folderless):,} of the cameras in the scenes' joint.npy have no folder, such as {folderless[0]}; "
                "they are not built. Unpack their videos too, or choose the others with `cameras`"
            )
        short = counts["short_episodes"]
        if short:
            run.note(
                f"RDT skips episodes of under {_RDT_FEWEST_STEPS} steps (its epsd_len_thresh_low), "
                f"and the manifest has {counted(short, 'such episodes')}"
            )
        enlarged = counts["enlarged_frames"]
        if enlarged:
            run.note(
                f"{enlarged:,} frames were enlarged to {settings.width}x{settings.height}, which takes disk and adds "
                "no detail; set width and height to keep their size"
            )
        unknown = sorted(settings.listed_groups.keys() - groups)
        if unknown:
            run.note(f"{len(unknown)} of the listed groups name no built {settings.split_by}, such as {unknown[0]!r}")


def _link_into_train(run: SplitRun, episode: Built) -> None:
    """RDT takes every record under its folder, so the train split gets a folder of its own."""
    file = episode.receipts[RECORD].outputs[0]
    relative = f"train/{file.path.removeprefix('tfrecords/')}"
    if not run.reuse(relative, file.hash):
        link_or_copy(episode.out / file.path, run.output(relative, file.hash))


def _summarise(episodes: list[Built], rows: list[dict[str, Any]], summaries: Summaries) -> None:
    """Merges one partition's moments at once, so that memory does not grow with the number of episodes."""
    from robo_assets.datasets.rh20t.moments import Moments

    found: Summaries = defaultdict(list)
    for episode, row in zip(episodes, rows, strict=True):
        for feature in SUMMARISED_FEATURES:
            moments = episode.facts(RECORD).get(feature)
            if moments:
                found[row["configuration"], row["split"], feature].append(moments)
    for (configuration, split, feature), parts in found.items():
        merged = Moments.merged(parts).as_json()
        summaries[configuration, split, feature].append(merged)
        summaries[configuration, "all", feature].append(merged)


def _statistics(summaries: Summaries) -> dict[str, Any]:
    from robo_assets.datasets.rh20t.moments import Moments

    statistics: dict[str, Any] = {}
    for (configuration, split, feature), parts in sorted(summaries.items()):
        statistics.setdefault(configuration, {}).setdefault(split, {})[feature] = Moments.merged(parts).as_json()
    return statistics
