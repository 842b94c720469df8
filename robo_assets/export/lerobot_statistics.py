"""A held-out LeRobot split's statistics, from its own files. In `out` it has the train split's, to normalise by."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from robo_assets.episodes.outputs.catalog import write_json
from robo_assets.episodes.outputs.lerobot.colours import colour_statistics, count_colours, decode_colours
from robo_assets.episodes.outputs.statistics import Arrays, Summaries, as_lists, statistics, summarise

STATS, EPISODE_STATS = "meta/stats.json", "meta/episodes_stats.jsonl"
_LINGBOT = "meta/lingbot_va.json"
_PICTURES, _TEXT = ("video", "image"), ("string", "language")


def compute_own_statistics(root: Path, info: dict[str, Any], scratch: Path) -> None:
    """Replaces every number in the files that `root` has, and keeps their form."""
    shapes = {key: each["shape"] for key, each in info["features"].items() if each["dtype"] not in _PICTURES + _TEXT}
    summaries = Summaries(scratch / "summaries")
    tables = sorted(root.glob("data/*/*.parquet"))
    packs = [summaries.get(str(table), partial(_summary, table, list(shapes))) for table in tables]
    if (root / EPISODE_STATS).exists():
        lines = []
        for line, pack in zip(list(read_lines(root / EPISODE_STATS)), packs, strict=True):
            found = _of_rows([pack], shapes) | _of_videos(root, info, line["episode_index"])
            lines.append(line | {"stats": _refilled(line["stats"], found)})
        write_lines(root / EPISODE_STATS, lines)
    whole = _of_rows(packs, shapes)
    if (root / STATS).exists():
        old = json.loads((root / STATS).read_bytes())
        cameras = {key: _pooled(root, key) for key in old if key in info["features"] and key not in shapes}
        write_json(root / STATS, _refilled(old, whole | cameras))
    if (root / _LINGBOT).exists() and "action" in whole:
        limits = {label: whole["action"][label].ravel().tolist() for label in ("q01", "q99")}
        write_json(root / _LINGBOT, json.loads((root / _LINGBOT).read_bytes()) | limits)


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    with open(path, "rb") as lines:
        yield from map(msgspec.json.decode, lines)


def write_lines(path: Path, values: Iterable[object]) -> None:
    path.write_bytes(msgspec.json.Encoder().encode_lines(values))


def _refilled(old: dict[str, Any], found: dict[str, Arrays]) -> dict[str, Any]:
    return {key: as_lists(found[key], list(labels)) if key in found else labels for key, labels in old.items()}


def _summary(table: Path, keys: Sequence[str]) -> dict[str, Arrays]:
    rows = pq.read_table(table, columns=keys)
    return {key: summarise(_flat(rows[key]).reshape(len(rows), -1), any_width=True) for key in keys}


def _flat(column: pa.ChunkedArray) -> np.ndarray:
    while pa.types.is_nested(column.type):
        column = pc.list_flatten(column)
    return np.asarray(column)


def _of_rows(packs: Sequence[Path], shapes: dict[str, list[int]]) -> dict[str, Arrays]:
    found = {key: statistics(packs, key) for key in shapes}
    for key, arrays in found.items():
        arrays |= {label: values.reshape(shapes[key]) for label, values in arrays.items() if label != "count"}
    return found


def _of_videos(root: Path, info: dict[str, Any], episode: int) -> dict[str, Arrays]:
    found = {}
    for key, feature in info["features"].items():
        if feature["dtype"] == "video":
            place = {"episode_chunk": episode // info["chunks_size"], "episode_index": episode, "video_key": key}
            found[key] = colour_statistics(decode_colours(count_colours(root / info["video_path"].format(**place))))
    return found


def _pooled(root: Path, camera: str) -> Arrays:
    """From those that LeRobot 3.0 lists for each episode. As in LeRobot, quantiles are averaged."""
    prefix, files = f"stats/{camera}/", sorted(root.glob("meta/episodes/*/*.parquet"))
    columns = [name for name in pq.read_schema(files[0]).names if name.startswith(prefix)]
    table = pa.concat_tables(pq.read_table(file, columns=columns) for file in files)
    each = {name.removeprefix(prefix): np.array(table[name].to_pylist()) for name in columns}
    counts = each.pop("count")[:, 0]
    found = {label: np.average(values, axis=0, weights=counts) for label, values in each.items()}
    variance = np.average(each["std"] ** 2 + (each["mean"] - found["mean"]) ** 2, axis=0, weights=counts)
    extremes = {"min": each["min"].min(axis=0), "max": each["max"].max(axis=0)}
    return found | extremes | {"std": np.sqrt(variance), "count": np.array([counts.sum()])}
