"""`robo-assets convert` beside LeRobot's own writer and converter, and beside two other converters."""

import json
import os
import pickle
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from statistics import mean

import av
import numpy as np
import simplejpeg

from benchmarks.droid import write_scenes, write_tree
from benchmarks.droid_footage import footage
from benchmarks.harness import WORKERS, Bench, Timing, per_added_item, ratios, robo_assets, time_command
from benchmarks.peers import run_peer
from robo_assets.episodes.cameras import ImageCamera
from robo_assets.episodes.outputs.lerobot.codecs import ENCODERS
from robo_assets.media.video.writer import write_video
from robo_assets_tests.episodes.rlds_files import DROID_CAMERAS, droid_episode, jpeg, write_rlds

ROWS, FEW, THEIR_MANY, OUR_MANY = 288, 2, 5, 12
CODECS = ("h264", "av1")
PUSHT, PUSHT_FEW, PUSHT_FRAMES = 206, 6, 25_650
VERSIONS_FEW, VERSIONS_MANY = 4, 204

Jpegs = Sequence[Sequence[bytes]]


def run(bench: Bench) -> None:
    for benchmark in (rlds, pusht, versions):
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
        return _peer(bench, "writer", count * ROWS, "lerobot", "lerobot_writer.py", "jpegs", "episode", str(count))

    runners = {"writer": (writer, THEIR_MANY)} | {codec: (partial(ours, codec), OUR_MANY) for codec in CODECS}
    floors = {f"floor {codec}": partial(_floor, bench.folder, cameras, codec) for codec in CODECS}
    timings, cost = _race(bench, "RLDS", FEW, runners, floors)
    for codec, target, share in (("h264", 4, None), ("av1", 2.2, 0.85)):
        bench.report(f"RLDS to {codec}", ratios(cost["writer"], cost[codec]), "times the writer", at_least=target)
        bench.report(f"RLDS to {codec}, floor", timings[f"floor {codec}"], "s an episode")
        bench.report(f"RLDS to {codec}", ratios(timings[f"floor {codec}"], cost[codec]), "of its floor", at_least=share)
    psnr, size = zip(*(_quality(bench.folder / name, keys, cameras) for name in runners), strict=True)
    samplers = {name: partial(run_peer, "lerobot", "lerobot_sampler.py", name, cwd=bench.folder) for name in runners}
    rates = {name: [float(each.stdout) for each in found] for name, found in bench.in_turn(samplers).items()}
    bench.report("the writer's, at random through LeRobotDataset", rates["writer"], "samples a second")
    for place, codec in enumerate(CODECS, 1):
        bench.report(f"{codec}, PSNR below the writer's", [psnr[0] - psnr[place]], "dB", at_most=0.5)
        bench.report(f"{codec}, size over the writer's", [100 * (size[place] / size[0] - 1)], "%", at_most=15)
        bench.report(f"{codec}, at random", ratios(rates[codec], rates["writer"]), "times the writer's", at_least=0.95)


def pusht(bench: Bench) -> None:
    """The real set, from `data/zarr_pusht` beside the scripts."""
    (raw,) = map(str, bench.reference.parent.glob("data/zarr_pusht/*.zarr"))

    def ours(count: int) -> Timing:
        return _convert(bench, raw, "ours", "lerobot", frames(count), "--set=fps=10", f"--limit={count}")

    def writer(count: int) -> Timing:
        return _peer(bench, "writer", frames(count), "lerobot", "lerobot_writer.py", "zarr", raw, str(count))

    def frames(count: int) -> int | None:
        return PUSHT_FRAMES if count == PUSHT else None

    forge = "-c", "from forge.cli import app; app()", "convert", "--format=lerobot-v3", "--fps=10", f"-w{WORKERS}", raw
    others = {
        "forge-robotics": partial(_peer, bench, "forge", PUSHT_FRAMES, "converters", *forge),
        "macrodata-refiner": partial(
            _peer, bench, "refiner", PUSHT_FRAMES, "converters", "refiner_zarr.py", raw, str(WORKERS)
        ),
    }
    timings, _ = _race(bench, "Push-T", PUSHT_FEW, {"ours": (ours, PUSHT), "writer": (writer, PUSHT)}, others)
    ours_whole = _seconds(timings[f"ours {PUSHT}"])
    for name in (f"writer {PUSHT}", *others):
        bench.report(f"Push-T, {name}", _seconds(timings[name]), "s")
        target = None if name == "macrodata-refiner" else 5
        bench.report(f"Push-T, against {name}", ratios(_seconds(timings[name]), ours_whole), "times", at_least=target)


def versions(bench: Bench) -> None:
    scenes, unmeasured = write_scenes(bench.folder), "--set=measure_pictures=false"
    for count in (VERSIONS_FEW, VERSIONS_MANY):
        write_tree(bench.folder / f"droid-{count}", count, scenes)
        # LeRobot's converter wants the episodes' statistics, which our own 2.1 has.
        _convert(bench, f"droid-{count}", f"v21-{count}", "lerobot_v21", None, unmeasured)
        _convert(bench, f"v21-{count}", f"v30-{count}", "lerobot", None, unmeasured)

    def ours(source: str, output: str, count: int) -> Timing:
        return _convert(bench, f"{source}-{count}", "ours", output, count * ROWS, unmeasured)

    def theirs(count: int) -> Timing:
        shutil.rmtree(bench.folder / "theirs", ignore_errors=True)
        shutil.copytree(bench.folder / f"v21-{count}", bench.folder / "theirs/d", ignore=shutil.ignore_patterns(".*"))
        flags = "--repo-id=d", "--root=theirs", "--push-to-hub=false"
        return run_peer("lerobot", "-m", "lerobot.datasets.v30.convert_dataset_v21_to_v30", *flags, cwd=bench.folder)

    def copy(count: int) -> Timing:
        script = f"cp -r --reflink=never v21-{count}/* copy && sync -f copy"
        shutil.rmtree(bench.folder / "copy", ignore_errors=True)
        (bench.folder / "copy").mkdir()
        time_command(["sync", "-f", "copy"], bench.folder)
        return time_command(["sh", "-c", script], bench.folder)

    runners = {"2.1 to 3.0": partial(ours, "v21", "lerobot"), "3.0 to 2.1": partial(ours, "v30", "lerobot_v21")}
    everyone = {name: (runner, VERSIONS_MANY) for name, runner in (runners | {"LeRobot's": theirs, "cp": copy}).items()}
    timings, cost = _race(bench, "versions", VERSIONS_FEW, everyone, {})
    whole = [_seconds(timings[f"{name} {VERSIONS_MANY}"]) for name in ("LeRobot's", "2.1 to 3.0")]
    bench.report("2.1 to 3.0, whole command", ratios(*whole), "times LeRobot's converter", at_least=1)
    for name in runners:
        bench.report(name, ratios(cost["LeRobot's"], cost[name]), "times LeRobot's converter", at_least=1)
        bench.report(name, ratios(cost[name], cost["cp"]), "times as long as copying", at_most=3)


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


def _convert(bench: Bench, raw: str, out: str, output: str, frames: int | None, *flags: str) -> Timing:
    shutil.rmtree(bench.folder / out, ignore_errors=True)
    # These episodes repeat their footage, which would otherwise be encoded once and then linked.
    flags = (f"--to={output}", f"--workers={WORKERS}", "--force", *flags)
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


def _quality(root: Path, keys: Sequence[str], cameras: Jpegs) -> tuple[float, float]:
    """The PSNR in RGB against the JPEGs, and the bytes of video per episode."""
    errors = []
    for key, files in zip(keys, cameras, strict=True):
        with av.open(min(root.glob(f"videos/{key}/*/*.mp4"))) as video:
            for frame, file in zip(islice(video.decode(video=0), ROWS), files, strict=True):
                errors.append(
                    np.mean((frame.to_ndarray(format="rgb24") - simplejpeg.decode_jpeg(file).astype(int)) ** 2)
                )
    episodes = json.loads((root / "meta/info.json").read_bytes())["total_episodes"]
    size = sum(path.stat().st_size for path in root.glob("videos/*/*/*.mp4")) / episodes
    return float(10 * np.log10(255**2 / np.mean(errors))), size
