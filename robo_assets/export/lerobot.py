"""A LeRobot 3.0 or 2.1 split, with what GR00T, LingBot-VA and openpi read beside it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from robo_assets.episodes.outputs.catalog import write_json
from robo_assets.episodes.outputs.lerobot.features import INFO, NUMBERING
from robo_assets.episodes.outputs.openpi import NORM_STATS
from robo_assets.episodes.record import dimension_names
from robo_assets.export.job import Contents, ExportJob
from robo_assets.export.lerobot_statistics import EPISODE_STATS, STATS, compute_own_statistics, read_lines, write_lines
from robo_assets.export.privacy import INSTRUCTIONS, Screen
from robo_assets.formats.lerobot import KINDS, MODALITY, is_own_field

_ID, _METADATA = "source_id", "source_metadata"
_EPISODE_LINES, _EPISODE_TABLES = "meta/episodes.jsonl", "meta/episodes/"
_OWN = ("meta/", "data/", "videos/", "latents/", "empty_emb.pt")
_NAMED = ("observation.state", "action")
_USAGE = """from lerobot.datasets.lerobot_dataset import LeRobotDataset

dataset = LeRobotDataset("local/dataset", root=".")  # In this folder. From the hub, give its OWNER/NAME alone."""


def export_lerobot(job: ExportJob) -> Contents:
    prefix = f"{job.split}/" if f"{job.split}/{INFO}" in job.files else ""
    paths = [path.removeprefix(prefix) for path in job.files if path.startswith(tuple(prefix + own for own in _OWN))]
    info = json.loads(job.source(prefix + INFO).read_bytes())
    _survey(job, job.snapshot.folder / prefix, paths, info["features"])
    job.screen.require_publishable()
    job.copy(paths, prefix)
    if job.split == "train" and NORM_STATS in job.files:
        job.copy([NORM_STATS])
    # Numbering, cameras and floats were never shown to the screen, but metadata may share a name with one.
    private = [key for key in _screened_columns(info["features"]) if not job.screen.allows(key)]
    info["features"] = {key: feature for key, feature in info["features"].items() if key not in private}
    _rewrite_episodes(job, private)
    if private:
        _drop_columns(job.target, private)
        write_json(job.target / INFO, info)
    if job.split != "train":
        compute_own_statistics(job.target, info, job.scratch)
    names = {key: dimension_names(info["features"].get(key, {}).get("names")) for key in _NAMED}
    return Contents(
        format=f"LeRobot {info['codebase_version'].removeprefix('v')}",
        tags=["LeRobot"],
        usage=_USAGE,
        fps=info["fps"],
        robot=info["robot_type"],
        features={key: (feature["dtype"], feature["shape"]) for key, feature in info["features"].items()},
        names={key: own for key, own in names.items() if own},
        data_files="data/*/*.parquet",
    )


def _screened_columns(features: dict[str, Any]) -> list[str]:
    """Text, and single whole numbers, which may stand for a person."""
    return [
        key
        for key, feature in features.items()
        if key not in NUMBERING and feature["shape"] == [1]
        if feature["dtype"] in ("string", "language") or "int" in feature["dtype"]
    ]


def _survey(job: ExportJob, root: Path, paths: list[str], features: dict[str, Any]) -> None:
    screen, prefix = job.screen, "" if root == job.snapshot.folder else f"{job.split}/"
    for path in paths:
        if path == _EPISODE_LINES or path.startswith(_EPISODE_TABLES):
            for entry in _entries(job.source(prefix + path)):
                job.see_metadata(json.loads(entry.get(_METADATA, "{}")))
                screen.see_metadata({name: value for name, value in entry.items() if _is_screened(name)})
        elif path in ("meta/tasks.parquet", "meta/subtasks.parquet"):
            screen.see(INSTRUCTIONS, list(pq.read_table(job.source(prefix + path)).to_pydict().values()))
        elif path == "meta/tasks.jsonl":
            screen.see(INSTRUCTIONS, [line["task"] for line in read_lines(job.source(prefix + path))])
    texts = []
    for key in _screened_columns(features):
        screen.see(key, None)
        if features[key]["dtype"] in ("string", "language"):
            texts.append(key)
    for path in paths:
        if texts and path.startswith("data/"):
            table = pq.read_table(job.source(prefix + path), columns=texts)
            for key in texts:
                screen.see(key, _distinct_texts(table[key]))


def _distinct_texts(column: pa.ChunkedArray) -> list[str]:
    if pa.types.is_list(column.type):  # LeRobot's messages.
        column = pc.struct_field(pc.list_flatten(column), "content")
    return list(pc.unique(column).to_pylist())


def _entries(path: Path) -> Iterator[dict[str, Any]]:
    if path.suffix == ".jsonl":
        yield from read_lines(path)
        return
    with pq.ParquetFile(path) as file:
        yield from file.read([name for name in file.schema_arrow.names if "/" not in name]).to_pylist()


def _is_screened(name: str) -> bool:
    return name == _ID or is_own_field(name)


def _public_metadata(text: str, screen: Screen) -> str:
    return json.dumps(screen.public(json.loads(text)))


def _rewrite_episodes(job: ExportJob, private_columns: list[str]) -> None:
    screen, their_statistics = job.screen, tuple(f"stats/{key}/" for key in private_columns)

    def stays(name: str) -> bool:
        return screen.allows(name) if _is_screened(name) else not name.startswith(their_statistics)

    for path in sorted(job.target.glob(f"{_EPISODE_TABLES}*/*.parquet")):
        table = pq.read_table(path)
        metadata = pa.array([_public_metadata(text, screen) for text in table[_METADATA].to_pylist()], pa.string())
        table = table.set_column(table.column_names.index(_METADATA), _METADATA, metadata)
        pq.write_table(table.select(list(filter(stays, table.column_names))), path)
    if (job.target / _EPISODE_LINES).exists():
        entries = []
        for entry in read_lines(job.target / _EPISODE_LINES):
            entry[_METADATA] = _public_metadata(entry[_METADATA], screen)
            entries.append({name: value for name, value in entry.items() if stays(name)})
        write_lines(job.target / _EPISODE_LINES, entries)


def _drop_columns(root: Path, private: list[str]) -> None:
    def without(table: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if key not in private}

    for path in sorted(root.glob("data/*/*.parquet")):
        smaller = path.with_suffix(".tmp")
        with pq.ParquetFile(path) as file:
            schema = pa.schema(field for field in file.schema_arrow if field.name not in private)
            with pq.ParquetWriter(smaller, schema) as writer:
                for group in range(file.num_row_groups):
                    writer.write_table(file.read_row_group(group, schema.names))
        smaller.replace(path)
    for path in (root / STATS, root / KINDS):
        if path.exists():
            write_json(path, without(json.loads(path.read_bytes())))
    if (root / EPISODE_STATS).exists():
        lines = [line | {"stats": without(line["stats"])} for line in read_lines(root / EPISODE_STATS)]
        write_lines(root / EPISODE_STATS, lines)
    if (root / MODALITY).exists():
        groups = json.loads((root / MODALITY).read_bytes())
        groups["annotation"] = {
            name: entry
            for name, entry in groups["annotation"].items()
            if (entry.get("original_key") or f"annotation.{name}") not in private
        }
        write_json(root / MODALITY, groups)
