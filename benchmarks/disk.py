"""The disk that LeRobot 3.0 and RLDS take against the size of the trainer's files, and what an added episode costs."""

import json
from pathlib import Path

import av
import numpy as np

from benchmarks.droid import Scenes, write_scenes, write_tree
from benchmarks.harness import WORKERS, Bench, robo_assets
from robo_assets.datasets.droid.sample import episode_files

EPISODES = {"lerobot": 100, "rlds": 16}
_PICTURE_STEPS = {"lerobot": "videos", "rlds": "images"}


def run(bench: Bench) -> None:
    scenes = write_scenes(bench.folder)
    for output, episodes in EPISODES.items():
        raw, out = bench.folder / f"raw-{output}", bench.folder / output
        for count, wanted in ((episodes, episodes), (episodes + 1, 1)):
            write_distinct_tree(raw, count, scenes)
            flags = f"--to={output}", "--set=measure_pictures=false", f"--workers={WORKERS}", "--json"
            (report,) = json.loads(robo_assets("convert", raw, out, *flags, cwd=bench.folder).stdout)[
                "datasets"
            ].values()
            assert report["steps"][_PICTURE_STEPS[output]]["built"] == wanted
            ratio = _disk_bytes(out, "**/*") / _disk_bytes(out, "[!.]*/**/*")
            bench.report(f"{output}, {count} episodes, on disk", [ratio], "times the trainer's files", at_most=1.1)


def write_distinct_tree(folder: Path, episodes: int, scenes: Scenes) -> None:
    """Equal clips would be built once. So each episode has its scene's groups of pictures in an order of its own."""
    write_tree(folder, episodes, scenes)
    for number in range(episodes):
        for path in episode_files(folder, number)[1:]:
            _shuffle(path, np.random.default_rng(number))


def _shuffle(path: Path, random: np.random.Generator) -> None:
    shuffled = path.with_name("shuffled.mp4")
    with av.open(str(path)) as source, av.open(str(shuffled), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        packets = [packet for packet in source.demux(video=0) if packet.size]
        times = [packet.pts for packet in packets]
        keyframes = [place for place, packet in enumerate(packets) if packet.is_keyframe]
        groups = np.split(np.arange(len(packets)), keyframes[1:])
        order = np.concatenate([groups[group] for group in random.permutation(len(groups))])
        for place, time in zip(order, times, strict=True):
            packet = packets[place]
            packet.stream, packet.pts, packet.dts = stream, time, time
            target.mux_one(packet)
    shuffled.replace(path)


def _disk_bytes(folder: Path, pattern: str) -> int:
    """As `du` counts them: whole blocks, folders included, and hard links once."""
    statuses = (path.stat() for path in folder.glob(pattern))
    return sum({status.st_ino: 512 * status.st_blocks for status in statuses}.values())
