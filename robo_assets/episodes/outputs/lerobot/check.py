"""Tests a published LeRobot dataset for what its reader relies on and does not verify. Files are sampled evenly."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.episodes.outputs.lerobot.features import FOLDERS, INFO, NUMBERING
from robo_assets.media.video.container import open_video

_SAMPLES = 8
_TOLERANCE_SECONDS = 1e-4


def check_datasets(out: Path) -> None:
    roots = [out / folder for folder in FOLDERS if (out / folder / INFO).exists()]
    if not roots:
        raise CheckFailed(f"{out / INFO} is missing")
    for root in roots:
        try:
            _check(root, json.loads((root / INFO).read_bytes()))
        except (BadInput, KeyError, ValueError, pa.ArrowException) as error:
            raise CheckFailed(f"{root} cannot be read: {error}") from None


def _check(root: Path, info: dict[str, Any]) -> None:
    is_packed = info["codebase_version"] == "v3.0"
    episodes = _episodes(root, is_packed)
    lengths, count = episodes["length"].to_numpy(), info["total_episodes"]
    ends = lengths.cumsum()
    _require(np.array_equal(episodes["episode_index"], np.arange(count)), root / "meta", "has a gap in episode_index")
    _require(ends[-1] == info["total_frames"], root / INFO, f"should count {ends[-1]:,} frames")
    if is_packed:
        _require(np.array_equal(episodes["dataset_to_index"], ends), root / "meta/episodes", "has a gap in its offsets")
    files = len(episodes.group_by(["data/chunk_index", "data/file_index"]).aggregate([])) if is_packed else count
    found = len(list(root.glob("data/*/*.parquet")))
    _require(found == files, root / "data", f"has {found:,} files, which LeRobot would all load; wanted {files:,}")
    for number in np.unique(np.linspace(0, count - 1, _SAMPLES).astype(int)).tolist():
        (entry,) = episodes.slice(number, 1).to_pylist()
        path = root / info["data_path"].format(**_place(entry, "data", info))
        rows = pq.read_table(path, columns=list(NUMBERING), filters=[("episode_index", "=", number)])
        frames = np.arange(entry["length"])
        wanted = {"frame_index": frames, "index": frames + ends[number] - len(frames)}
        for name, values in wanted.items():
            _require(np.array_equal(rows[name], values), path, f"has a gap in the {name} of episode {number}")
        lag = np.abs(rows["timestamp"].to_numpy() - frames / info["fps"]).max()
        _require(lag <= _TOLERANCE_SECONDS, path, f"has a timestamp of episode {number} that is {lag:.5f} s off")
        _require(rows["task_index"].to_numpy().max() < info["total_tasks"], path, "names a task that is not listed")
        for key in (key for key, feature in info["features"].items() if feature["dtype"] == "video"):
            path = root / info["video_path"].format(video_key=key, **_place(entry, f"videos/{key}", info))
            last = round(entry.get(f"videos/{key}/from_timestamp", 0) * info["fps"]) + len(frames)
            with open_video(path) as video:
                is_steady = not video.start_time and abs(float(video.average_rate or 0) - info["fps"]) < 1e-6
                _require(is_steady and video.frames >= last, path, f"lacks frames of episode {number}")


def _episodes(root: Path, is_packed: bool) -> pa.Table:
    if not is_packed:
        lines = map(json.loads, (root / "meta/episodes.jsonl").read_bytes().splitlines())
        return pa.Table.from_pylist([{key: line[key] for key in ("episode_index", "length")} for line in lines])
    files = map(pq.ParquetFile, sorted(root.glob("meta/episodes/*/*.parquet")))
    skipped = ("stats/", "source_", "tasks")
    return pa.concat_tables(
        file.read([key for key in file.schema_arrow.names if not key.startswith(skipped)]) for file in files
    )


def _place(entry: dict[str, Any], folder: str, info: dict[str, Any]) -> dict[str, Any]:
    number = entry["episode_index"]
    place = {label: entry.get(f"{folder}/{label}") for label in ("chunk_index", "file_index")}
    return place | {"episode_index": number, "episode_chunk": number // info["chunks_size"]}


def _require(holds: object, path: Path, problem: str) -> None:
    if not holds:
        raise CheckFailed(f"{path} {problem}")
