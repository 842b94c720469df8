"""Tiny LeRobot trees. Every frame is a flat grey that says which one it is."""

import json
from fractions import Fraction
from itertools import chain

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.droid.sample import FPS, droid_rows, episode_files, write_meta
from robo_assets.datasets.droid.sample_scene import pick_and_place
from robo_assets.datasets.droid.settings import DROID_CAMERAS
from robo_assets.episodes.sources.lerobot.listing import V3_TABLES, V3_VIDEOS
from robo_assets.media.video.copying import join_videos
from robo_assets.media.video.writer import write_video
from robo_assets_tests.support import configure

POSE, GRIPPER = "observation.state.cartesian_position", "observation.state.gripper_position"
SIZE = (32, 48)
CAMERAS = {key: {"dtype": "video", "shape": [30, 48, 3]} for key in DROID_CAMERAS}


def droid(raw, **settings):
    return configure(DroidDataset, raw, raw.parent / "out", **{"latents": False, "size": SIZE, **settings})


def grey(episode, camera, frame):
    return 16 + (episode * 37 + camera * 71 + frame * 11) % 220


def write_greys(path, levels, fps=FPS):
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = (np.full((30, 48, 3), level, np.uint8) for level in levels)
    write_video(path, frames, Fraction(fps), "libx264", {"qp": "4", "g": "4", "preset": "superfast"})


def assert_shows(out, episode, camera, frames):
    (path,) = out.glob(f"videos/*/{episode}/{camera}.mp4")
    with av.open(path) as video:
        levels = [frame.to_ndarray(format="rgb24").mean() for frame in video.decode(video=0)]
    np.testing.assert_allclose(levels, [grey(episode, camera, frame) for frame in frames], atol=5)


def pixels(path):
    with av.open(path) as video:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]).astype(np.float32)


def psnr(ours, theirs):
    return 10 * np.log10(255**2 / np.mean((pixels(ours) - pixels(theirs)) ** 2))


def rows_of(episode, length, **options):
    return droid_rows(episode, pick_and_place(length, np.random.default_rng(episode)), **options)


def write_v2(raw, lengths):
    for episode, length in lengths.items():
        table, *videos = episode_files(raw, episode)
        pq.write_table(rows_of(episode, length), table)
        for camera, video in enumerate(videos):
            write_greys(video, [grey(episode, camera, frame) for frame in range(length)])
    write_meta(raw, ({"episode_index": n, "tasks": [f"task {n}"], "length": length} for n, length in lengths.items()))
    edit_info(raw, features=CAMERAS)
    return raw


def write_v3(raw, lengths, per_file=(99, 99, 99, 99), edit=None, extra=None):
    """`per_file`: episodes in one data file, then in each camera's files. `edit` may change the metadata rows.

    `extra`: by episode, how many frames of a discarded take follow it.
    """
    entries = [{"episode_index": n, "tasks": [f"task {n}"], "length": length} for n, length in enumerate(lengths)]
    groups = [[entries[start : start + count] for start in range(0, len(entries), count)] for count in per_file]
    row = 0
    for file, group in enumerate(groups[0]):
        tables = []
        for entry in group:
            index = range(row, row := row + entry["length"])
            tables.append(rows_of(entry["episode_index"], len(index)).append_column("index", pa.array(index)))
            entry |= {"data/chunk_index": 0, "data/file_index": file}
            entry |= {"dataset_from_index": index.start, "dataset_to_index": index.stop}
        write_parquet(raw / V3_TABLES.format(chunk_index=0, file_index=file), pa.concat_tables(tables))
    for camera, key in enumerate(DROID_CAMERAS):
        for file, group in enumerate(groups[1 + camera]):
            seconds, levels = 0.0, []
            for entry in group:
                frames = entry["length"] + (extra or {}).get(entry["episode_index"], 0)
                span = {"from_timestamp": seconds, "to_timestamp": (seconds := seconds + frames / FPS)}
                entry |= {f"videos/{key}/{k}": v for k, v in {"chunk_index": 0, "file_index": file, **span}.items()}
                levels += [grey(entry["episode_index"], camera, frame) for frame in range(frames)]
            write_greys(raw / V3_VIDEOS.format(video_key=key, chunk_index=0, file_index=file), levels)
    if edit:
        edit(entries)
    for file, part in enumerate((entries[:2], entries[2:])):
        if part:
            write_parquet(raw / f"meta/episodes/chunk-000/file-{file:03d}.parquet", pa.Table.from_pylist(part))
    write_meta(raw, [])
    (raw / "meta/episodes.jsonl").unlink()
    edit_info(raw, features=CAMERAS, codebase_version="v3.0", data_path=V3_TABLES, video_path=V3_VIDEOS)
    return raw


def regroup_as_v3(raw):
    """Joins a v2.1 folder's tables, and each camera's packets, into one file, as LeRobot's converter does."""
    entries = [json.loads(line) for line in (raw / "meta/episodes.jsonl").read_text().splitlines()]
    entries.sort(key=lambda entry: entry["episode_index"])
    files = [episode_files(raw, entry["episode_index"]) for entry in entries]
    table = pa.concat_tables(pq.read_table(own[0]) for own in files)
    write_parquet(
        raw / V3_TABLES.format(chunk_index=0, file_index=0), table.append_column("index", [range(len(table))])
    )
    row = 0
    for entry in entries:
        start, row = row, row + entry["length"]
        entry |= {"data/chunk_index": 0, "data/file_index": 0, "dataset_from_index": start, "dataset_to_index": row}
        span = {"chunk_index": 0, "file_index": 0, "from_timestamp": start / FPS, "to_timestamp": row / FPS}
        entry |= {f"videos/{key}/{name}": value for key in DROID_CAMERAS for name, value in span.items()}
    for camera, key in enumerate(DROID_CAMERAS, 1):
        joined = raw / V3_VIDEOS.format(video_key=key, chunk_index=0, file_index=0)
        joined.parent.mkdir(parents=True)
        join_videos([own[camera] for own in files], joined, Fraction(FPS))
    for path in (raw / "meta/episodes.jsonl", *chain.from_iterable(files)):
        path.unlink()
    write_parquet(raw / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(entries))
    edit_info(raw, codebase_version="v3.0", data_path=V3_TABLES, video_path=V3_VIDEOS)


def write_parquet(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def edit_info(raw, **changes):
    path = raw / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_entry(raw, episode, **changes):
    path = raw / "meta/episodes.jsonl"
    entries = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    lines = (json.dumps(e | changes if e["episode_index"] == episode else e, ensure_ascii=False) for e in entries)
    path.write_text("\n".join(lines), encoding="utf-8")


def edit_column(path, name, change):
    """Replaces each value with `change(row, value)`."""
    table = pq.read_table(path)
    values = pa.array([change(row, value) for row, value in enumerate(table[name].to_pylist())])
    pq.write_table(table.set_column(table.column_names.index(name), name, values), path)


def annotation(out, episode):
    (path,) = out.glob(f"annotation/*/{episode}.json")
    return json.loads(path.read_text(encoding="ascii"))


def reasons(report):
    return {reject.item: reject.reason for reject in report.rejects}


def stamps(out):
    """Which file stands at each media and annotation path."""
    files = (path for folder in ("videos", "latent_videos", "annotation") for path in (out / folder).rglob("*.*"))
    return {str(path.relative_to(out)): (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def rewritten(out, before):
    return sorted(path for path, stamp in stamps(out).items() if before.get(path) != stamp)
