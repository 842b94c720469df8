"""`robo-assets convert` beside LeRobot's own writer and converter, and beside two other converters.

Each public function can be run alone, as `convert:NAME`. CONVERT_SHARE lowers the counts of episodes.
"""

import json
import os
import pickle
import re
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import mean

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import simplejpeg

from benchmarks.disk import write_distinct_tree
from benchmarks.droid import LENGTHS
from benchmarks.droid_footage import footage
from benchmarks.harness import WORKERS, Bench, Timing, per_added_item, ratios, robo_assets, time_command
from benchmarks.peers import run_peer, with_torchcodec
from robo_assets.datasets.droid.sample import FPS, episode_files, write_av1, write_meta
from robo_assets.datasets.episodes.sample import write_replay_buffer
from robo_assets.episodes.cameras import ImageCamera
from robo_assets.episodes.outputs.lerobot.codecs import ENCODERS
from robo_assets.media.video.writer import write_video
from robo_assets_tests.episodes.rlds_files import DROID_CAMERAS, droid_episode, jpeg, write_rlds

SHARE = float(os.environ.get("CONVERT_SHARE", 1))
ROWS, FEW, THEIR_MANY, OUR_MANY = 288, 2, 5, 12
CODECS = ("h264", "av1")
PUSHT, PUSHT_FRAMES = 206, 25_650
# A multiple of four, which makes as many short as long.
COPIED = 4 * max(1, round(75 * SHARE))
SAMPLED_FEW = max(1, round(4 * SHARE))
SAMPLED_MANY = SAMPLED_FEW * max(2, round(25 * SHARE))
UNMEASURED = "--set=measure_pictures=false"
# What x264 and the ffmpeg command do by default.
LONG_GROUPS = "libx264", {"preset": "veryfast", "g": "250"}

Jpegs = Sequence[Sequence[bytes]]


def run(bench: Bench) -> None:
    for benchmark in (rlds, sampling, pusht, pusht_peers, versions, checked_copy_back):
        benchmark(bench)


def rlds(bench: Bench) -> None:
    cameras = [list(map(jpeg, footage(ROWS, camera, seed=0))) for camera in range(3)]
    for count in (FEW, OUR_MANY):
        write_rlds(
            bench.folder / f"rlds-{count}", {"train": (droid_episode(n, cameras) for n in range(count))}, "droid"
        )
    columns = dict.fromkeys(("observation.state", "action"), droid_episode(0, cameras)["steps/action"].astype("f4"))
    keys = [f"observation.images.{name}" for name in DROID_CAMERAS]
    (bench.folder / "episode").write_bytes(pickle.dumps((columns, dict(zip(keys, cameras, strict=True)))))

    def ours(codec: str, count: int) -> Timing:
        return _convert(bench, f"rlds-{count}", codec, "lerobot", count * ROWS, "--set=fps=15", f"--set=codec={codec}")

    def writer(count: int) -> Timing:
        return _peer(
            bench, "writer", count * ROWS, "lerobot", "lerobot_writer.py", "jpegs", "episode", str(count), "15"
        )

    runners = {"writer": (writer, THEIR_MANY)} | {codec: (partial(ours, codec), OUR_MANY) for codec in CODECS}
    floors = {f"floor {codec}": partial(_floor, bench.folder, cameras, codec) for codec in CODECS}
    timings, cost = _race(bench, "RLDS", FEW, runners, floors)
    for codec, target, share in (("h264", 4, None), ("av1", 2.2, 0.85)):
        bench.report(f"RLDS to {codec}", ratios(cost["writer"], cost[codec]), "times the writer", at_least=target)
        bench.report(f"RLDS to {codec}, floor", timings[f"floor {codec}"], "s an episode")
        bench.report(f"RLDS to {codec}", ratios(timings[f"floor {codec}"], cost[codec]), "of its floor", at_least=share)
    pictures = {key: list(map(simplejpeg.decode_jpeg, files)) for key, files in zip(keys, cameras, strict=True)}
    for codec in CODECS:
        _report_quality(bench, codec, pictures, most_psnr_lost=0.5)


def sampling(bench: Bench) -> None:
    """Random samples a second in LeRobot, on one core, from datasets of the same frames and columns.

    With PyAV, LeRobot parses a video's index for each sample, so the size matters. There is a tiny and a usual one.
    """
    cameras = {name: np.stack(list(footage(ROWS, camera, seed=0))) for camera, name in enumerate(DROID_CAMERAS)}
    numbers = np.random.default_rng(0).random((ROWS, 7), np.float32)
    write_replay_buffer(bench.folder / "frames.zarr", [{"state": numbers, "action": numbers, **cameras}] * SAMPLED_FEW)
    writer = "lerobot_writer.py", "zarr", "frames.zarr", str(SAMPLED_FEW), str(FPS)
    _peer(bench, "writer", SAMPLED_FEW * ROWS, "lerobot", *writer)
    _convert(bench, "frames.zarr", "default", "lerobot", SAMPLED_FEW * ROWS, f"--set=fps={FPS}", encode_once=True)
    pictures = {f"observation.images.{name}": frames for name, frames in cameras.items()}
    _report_quality(bench, "default", pictures, most_psnr_lost=0)

    # Repeating these episodes gives the files that encoding as many would, in a fraction of the time.
    frames = SAMPLED_MANY * ROWS
    _peer(bench, "writer-many", frames, "lerobot", "lerobot_repeater.py", "writer", str(SAMPLED_MANY // SAMPLED_FEW))
    _write_repeated(bench.folder / "short-groups", cameras.values(), numbers, ENCODERS["h264"])
    _write_repeated(bench.folder / "long-groups", cameras.values(), numbers, LONG_GROUPS)

    def many(raw: str, out: str, *flags: str) -> Timing:
        return _convert(bench, raw, out, "lerobot", frames, UNMEASURED, *flags, encode_once=True)

    many("short-groups", "default-many")
    many("long-groups", "encoded", "--set=copy_video=false")
    said = many("long-groups", "copied", "--json").stdout
    warning = re.search(r'A random sample [^"]*copy_video = false', said)
    assert warning, "the report says nothing of the long groups"
    print("The report:", warning[0])

    cases = [
        (f"{SAMPLED_FEW} episodes, our default", "default", "writer", 1.2),
        (f"{SAMPLED_MANY} episodes, our default", "default-many", "writer-many", 1.2),
        (f"{SAMPLED_MANY} episodes, long groups of pictures, copied", "copied", "writer-many", None),
        (f"{SAMPLED_MANY} episodes, those with copy_video = false", "encoded", "writer-many", 1.2),
    ]
    arguments = "lerobot_sampler.py", str(bench.repeats), "writer", "writer-many", *(case[1] for case in cases)
    found = run_peer("lerobot", *arguments, cwd=bench.folder, variables=with_torchcodec(bench.folder))
    for backend, rates in json.loads(found.stdout).items():
        for count, theirs in ((SAMPLED_FEW, "writer"), (SAMPLED_MANY, "writer-many")):
            bench.report(f"{backend}, {count} episodes, LeRobot's own AV1", rates[theirs], "samples a second")
        for label, ours, theirs, target in cases:
            bench.report(f"{backend}, {label}", ratios(rates[ours], rates[theirs]), "times that", at_least=target)


def pusht(bench: Bench) -> None:
    """The real set, from `data/zarr_pusht` beside the scripts."""
    count = max(1, round(PUSHT * SHARE))
    frames, limit = (PUSHT_FRAMES, []) if count == PUSHT else (None, [f"--limit={count}"])
    writer = "lerobot_writer.py", "zarr", _pusht(bench), str(count), "10"
    contenders = {
        "ours": partial(_convert, bench, _pusht(bench), "ours", "lerobot", frames, "--set=fps=10", *limit),
        "LeRobot's writer": partial(_peer, bench, "writer", frames, "lerobot", *writer),
    }
    seconds = _whole_commands(bench, "Push-T", contenders)
    bench.report("Push-T", ratios(seconds["LeRobot's writer"], seconds["ours"]), "times the writer", at_least=6)


def pusht_peers(bench: Bench) -> None:
    raw = _pusht(bench)
    forge = "-c", "from forge.cli import app; app()", "convert", "--format=lerobot-v3", "--fps=10", f"-w{WORKERS}", raw
    refiner = "refiner_zarr.py", raw, str(WORKERS)
    contenders = {
        "ours": partial(_convert, bench, raw, "ours", "lerobot", PUSHT_FRAMES, "--set=fps=10"),
        "forge-robotics": partial(_peer, bench, "forge", PUSHT_FRAMES, "converters", *forge),
        "macrodata-refiner": partial(_peer, bench, "refiner", PUSHT_FRAMES, "converters", *refiner),
    }
    seconds = _whole_commands(bench, "Push-T", contenders)
    for name, target in (("forge-robotics", 5), ("macrodata-refiner", None)):
        bench.report(f"Push-T, against {name}", ratios(seconds[name], seconds["ours"]), "times", at_least=target)


def versions(bench: Bench) -> None:
    """On one set of inputs."""
    trusted_copy(bench)
    checked_copy(bench)


def trusted_copy(bench: Bench) -> None:
    """2.1 to 3.0 and back with `measure_pictures = false`."""
    _write_v21(bench)

    def theirs() -> Timing:
        shutil.rmtree(bench.folder / "theirs", ignore_errors=True)
        # It moves the old files aside and changes none, so links will do.
        clutter = shutil.ignore_patterns(".*")
        shutil.copytree(bench.folder / "v21", bench.folder / "theirs/d", ignore=clutter, copy_function=os.link)
        flags = "--repo-id=d", "--root=theirs", "--push-to-hub=false"
        return run_peer("lerobot", "-m", "lerobot.datasets.v30.convert_dataset_v21_to_v30", *flags, cwd=bench.folder)

    def copy() -> Timing:
        shutil.rmtree(bench.folder / "copy", ignore_errors=True)
        (bench.folder / "copy").mkdir()
        return time_command(["sh", "-c", "cp -r --reflink=never v21/* copy && sync -f copy"], bench.folder)

    ours = {
        "2.1 to 3.0": partial(_convert, bench, "v21", "v30", "lerobot", COPIED * ROWS, UNMEASURED),
        "3.0 to 2.1": partial(_convert, bench, "v30", "back", "lerobot_v21", COPIED * ROWS, UNMEASURED),
    }
    seconds = _whole_commands(bench, f"{COPIED} episodes", ours | {"LeRobot's converter": theirs, "cp": copy})
    for name in ours:
        bench.report(name, ratios(seconds["LeRobot's converter"], seconds[name]), "times the converter", at_least=1.2)
        bench.report(name, ratios(seconds[name], seconds["cp"]), "times as long as cp")


def checked_copy(bench: Bench) -> None:
    """2.1 to 3.0 by default, where every frame is proved to decode."""
    _write_v21(bench)
    _against_decoding(bench, "2.1 to 3.0", "v21", "lerobot")


def checked_copy_back(bench: Bench) -> None:
    _write_v21(bench)
    _convert(bench, "v21", "v30", "lerobot", None, UNMEASURED)
    _against_decoding(bench, "3.0 to 2.1", "v30", "lerobot_v21")


def _against_decoding(bench: Bench, job: str, raw: str, output: str) -> None:
    contenders = {
        "on trust": partial(_convert, bench, raw, "ours", output, COPIED * ROWS, UNMEASURED),
        "decoding alone": partial(_decoding, sorted(bench.folder.glob("scene-*.mp4"))),
        "by default": partial(_convert, bench, raw, "ours", output, COPIED * ROWS),
    }
    seconds = _whole_commands(bench, f"{job}, {COPIED} episodes", contenders)
    floor = np.add(seconds["on trust"], seconds["decoding alone"]).tolist()
    bench.report(f"{job} by default", ratios(floor, seconds["by default"]), "of the floor's speed", at_least=0.9)


def _whole_commands(bench: Bench, job: str, contenders: Mapping[str, Callable[[], Timing]]) -> dict[str, list[float]]:
    """Each one's seconds. The disk is brought to rest first, so that none pays for another's writing."""

    def on_a_quiet_disk(contender: Callable[[], Timing]) -> Timing:
        os.sync()
        return contender()

    timings = bench.in_turn({name: partial(on_a_quiet_disk, contender) for name, contender in contenders.items()})
    for name, found in timings.items():
        bench.report(f"{job}, {name}", _seconds(found), "s")
        bench.report(f"{job}, {name}", [each.cpu_seconds for each in found], "s of CPU")
    return {name: _seconds(found) for name, found in timings.items()}


def _pusht(bench: Bench) -> str:
    (raw,) = bench.reference.parent.glob("data/zarr_pusht/*.zarr")
    return str(raw)


def _write_v21(bench: Bench) -> None:
    """DROID-shaped, and by way of our own command, since LeRobot's converter wants the episodes' statistics."""
    if (bench.folder / "v21").exists():
        return
    scenes = {rows: [bench.folder / f"scene-{rows}-{camera}.mp4" for camera in range(3)] for rows in LENGTHS}
    with ProcessPoolExecutor(WORKERS, get_context("spawn")) as pool:
        clips = [(path, rows, camera) for rows, paths in scenes.items() for camera, path in enumerate(paths)]
        list(pool.map(_write_scene, reversed(clips)))
    write_distinct_tree(bench.folder / "droid", COPIED, scenes)
    _convert(bench, "droid", "v21", "lerobot_v21", None, UNMEASURED)
    shutil.rmtree(bench.folder / "droid")


def _write_scene(clip: tuple[Path, int, int]) -> None:
    path, rows, camera = clip
    write_av1(path, footage(rows, camera, seed=rows), preset=10)


def _write_repeated(
    folder: Path, cameras: Iterable[np.ndarray], numbers: np.ndarray, encoder: tuple[str, dict]
) -> None:
    """One episode many times, as LeRobot 2.1."""
    _, *videos = episode_files(folder, 0)
    for video, frames in zip(videos, cameras, strict=True):
        write_video(video, frames, Fraction(FPS), *encoder)
    column = pa.FixedSizeListArray.from_arrays(numbers.ravel(), numbers.shape[1])
    for number in range(SAMPLED_MANY):
        table, *copies = episode_files(folder, number)
        pq.write_table(pa.table({"observation.state": column, "action": column}), table)
        for video, copy in zip(videos, copies, strict=True):
            if copy != video:
                os.link(video, copy)
    write_meta(
        folder, ({"episode_index": number, "tasks": ["Move it."], "length": ROWS} for number in range(SAMPLED_MANY))
    )


def _decoding(scenes: Sequence[Path]) -> Timing:
    """Of each frame once, on all cores. The scenes are two episodes that all others repeat, so a share is timed."""
    pairs = min(4, COPIED // 4)
    with ProcessPoolExecutor(WORKERS, get_context("spawn")) as pool:
        seconds, cpu_seconds = np.mean(list(pool.map(_decode, [[*scenes] * pairs] * WORKERS)), axis=0)
    times = COPIED / (2 * pairs)
    return Timing(seconds * times / WORKERS, 0, 0, "", cpu_seconds * times)


def _decode(paths: Sequence[Path]) -> tuple[float, float]:
    started, cpu_started = time.perf_counter(), time.process_time()
    for path in paths:
        with av.open(path) as video:
            video.streams.video[0].thread_count = 1
            for _ in video.decode(video=0):
                pass
    return time.perf_counter() - started, time.process_time() - cpu_started


def _race(
    bench: Bench, job: str, few: int, runners: dict[str, tuple[Callable[[int], Timing], int]], others: dict
) -> tuple[dict[str, list], dict[str, list[float]]]:
    """Each runner on a few episodes and on its many. Returns all results, and the seconds per added episode."""
    contenders = {f"{name} {n}": partial(runner, n) for name, (runner, many) in runners.items() for n in (few, many)}
    timings, cost = bench.in_turn(contenders | others), {}
    for name, (_, many) in runners.items():
        cost[name] = per_added_item(timings[f"{name} {many}"], timings[f"{name} {few}"], many - few)
        bench.report(f"{job}, {name}, {many} episodes", _seconds(timings[f"{name} {many}"]), "s")
        bench.report(f"{job}, {name}, per added episode", cost[name], "s")
    return timings, cost


def _convert(
    bench: Bench, raw: str, out: str, output: str, frames: int | None, *flags: str, encode_once: bool = False
) -> Timing:
    shutil.rmtree(bench.folder / out, ignore_errors=True)
    # These episodes repeat their footage, which without --force is encoded once and then linked.
    flags = (f"--to={output}", f"--workers={WORKERS}", *([] if encode_once else ["--force"]), *flags)
    timing = robo_assets("convert", raw, out, *flags, cwd=bench.folder)
    return _holding(bench.folder / out, frames, timing)


def _peer(bench: Bench, out: str, frames: int | None, environment: str, *arguments: str) -> Timing:
    shutil.rmtree(bench.folder / out, ignore_errors=True)
    return _holding(bench.folder / out, frames, run_peer(environment, *arguments, out, cwd=bench.folder))


def _holding(root: Path, frames: int | None, timing: Timing) -> Timing:
    assert frames in (None, json.loads((root / "meta/info.json").read_bytes())["total_frames"]), f"{root} is short"
    return timing


def _seconds(timings: Sequence[Timing]) -> list[float]:
    return [each.seconds for each in timings]


def _floor(folder: Path, cameras: Jpegs, codec: str) -> float:
    """Decoding and encoding alone, per episode, with every core at work."""
    with ProcessPoolExecutor(WORKERS, get_context("spawn")) as pool:
        outputs = [folder / f"floor-{worker}.mp4" for worker in range(WORKERS)]
        return mean(pool.map(partial(_codec_seconds, cameras, codec), outputs)) / WORKERS


def _codec_seconds(cameras: Jpegs, codec: str, output: Path) -> float:
    os.environ["SVT_LOG"] = "1"
    started = time.process_time()
    for files in cameras:
        frames = ImageCamera(files.__getitem__, ROWS, "").video_frames(range(ROWS))
        write_video(output, frames, Fraction(15), *ENCODERS[codec])
    return time.process_time() - started


def _report_quality(
    bench: Bench, out: str, pictures: Mapping[str, Sequence[np.ndarray]], most_psnr_lost: float
) -> None:
    (their_psnr, their_size), (psnr, size) = (_quality(bench.folder / name, pictures) for name in ("writer", out))
    bench.report(f"{out}, PSNR over the writer's", [psnr - their_psnr], "dB", at_least=0 - most_psnr_lost)
    bench.report(f"{out}, size over the writer's", [100 * (size / their_size - 1)], "%", at_most=15)


def _quality(root: Path, pictures: Mapping[str, Sequence[np.ndarray]]) -> tuple[float, float]:
    """The PSNR in RGB against the first episode's pictures, and the bytes of video per episode."""
    errors = []
    for key, wanted in pictures.items():
        with av.open(min(root.glob(f"videos/{key}/*/*.mp4"))) as video:
            for frame, picture in zip(islice(video.decode(video=0), ROWS), wanted, strict=True):
                errors.append(np.mean((frame.to_ndarray(format="rgb24") - picture.astype(int)) ** 2))
    episodes = json.loads((root / "meta/info.json").read_bytes())["total_episodes"]
    size = sum(path.stat().st_size for path in root.glob("videos/*/*/*.mp4")) / episodes
    return float(10 * np.log10(255**2 / np.mean(errors))), size
