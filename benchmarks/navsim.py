"""NAVSIM: what a token costs against decoding its pictures, and what Dagster adds per log."""

import gzip
import pickle
import resource
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.harness import WORKERS, Bench, Timing, per_added_item, ratios, robo_assets, time_command
from benchmarks.navsim_trees import (
    NAVTRAIN_LOGS,
    NAVTRAIN_TOKENS,
    sensor_files,
    settings_file,
    write_real_size_tree,
    write_small_logs,
)

TOKENS_PER_LOG = {"small": 2, "large": 130}
_PARTITIONED_ASSETS = 2

_PILLOW = """
import sys
from multiprocessing import get_context
import numpy as np
from PIL import Image

def decode(paths):
    pictures = [np.array(Image.open(path)) for path in paths.split("\\t")]

with get_context("fork").Pool(int(sys.argv[2])) as pool:
    pool.map(decode, open(sys.argv[1]).read().splitlines(), chunksize=4)
    pool.close()
    pool.join()
"""

_ENGINE_ALONE = """
import sys, tomllib
from robo_assets.datasets.navsim.dataset import NavsimDataset
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.planning.options import Options
from robo_assets.engine.settings import Compute
from robo_assets.engine.workers.manager import Workers

settings = NavsimDataset.settings_model(**tomllib.load(open("robo_assets.toml", "rb"))["datasets"]["navsim"])
with Workers(Compute(workers=int(sys.argv[1]))) as workers, Build(NavsimDataset("navsim", settings), workers) as build:
    logs = build.plan(Options(), None, None, Progress()).partitions_with_work()
    list(build.step("cache", logs, Options(), Progress()))
    build.splits(Options(), Progress())
"""


def run(bench: Bench) -> None:
    token_cost(bench)
    dagster_overhead(bench)


def write_scale_tree(folder: Path, share: float) -> dict:
    """navtrain's logs and tokens, times `share`, with a filter file that lists them all."""
    return write_small_logs(folder, max(1, round(NAVTRAIN_LOGS * share)), round(NAVTRAIN_TOKENS / NAVTRAIN_LOGS))


def token_cost(bench: Bench) -> None:
    """TransFuser's two builders, from an empty `out`, so that reading the logs and hashing the inputs count too."""
    contenders: dict[str, Callable[[], tuple[Timing, float]]] = {}
    frames = {}
    for size, count in TOKENS_PER_LOG.items():
        folder = bench.folder / size
        frames[size] = write_real_size_tree(folder / "raw", count)
        (folder / "robo_assets.toml").write_text(settings_file(folder / "raw", folder / "out", {"frame_interval": 1}))
        lines = ("\t".join(map(str, sensor_files(folder / "raw", frame)[:3])) for frame in frames[size])
        (folder / "pictures.txt").write_text("\n".join(lines))
        decode = [sys.executable, "-c", _PILLOW, "pictures.txt", str(WORKERS)]
        contenders[f"ours {size}"] = _with_cpu_time(_build, folder)
        contenders[f"pillow {size}"] = _with_cpu_time(time_command, decode, folder)
    results = bench.in_turn(contenders)
    _check_agreement(bench.folder / "large", frames["large"])

    added = len(frames["large"]) - len(frames["small"])
    timings = {name: [timing for timing, _ in rounds] for name, rounds in results.items()}
    wall, cpu = {}, {}
    for who in ("ours", "pillow"):
        wall[who] = per_added_item(timings[f"{who} large"], timings[f"{who} small"], added)
        pairs = zip(results[f"{who} large"], results[f"{who} small"], strict=True)
        cpu[who] = [(large[1] - small[1]) / added for large, small in pairs]
        bench.report(f"NAVSIM, CPU per added token, {who}", [1000 * seconds for seconds in cpu[who]], "ms")
    whole = [timing.seconds for timing in timings["ours large"]]
    bench.report(f"NAVSIM, whole build of {len(frames['large'])} tokens", whole, "s")
    bench.report("NAVSIM, memory per worker", [timing.worker_peak_mb for timing in timings["ours large"]], "MB")
    bench.report("NAVSIM, CPU per added token against Pillow", ratios(cpu["ours"], cpu["pillow"]), "times", at_most=1.4)
    bench.report(
        "NAVSIM, time per added token against Pillow", ratios(wall["ours"], wall["pillow"]), "times", at_most=1.4
    )


def dagster_overhead(bench: Bench, logs: int = NAVTRAIN_LOGS) -> None:
    """One round, since it is a sum over many logs already. Dagster's start-up is counted in."""
    folder = bench.folder / "logs"
    settings = write_small_logs(folder / "raw", logs, 1)
    (folder / "robo_assets.toml").write_text(settings_file(folder / "raw", folder / "out", settings))
    alone = time_command([sys.executable, "-c", _ENGINE_ALONE, str(WORKERS)], folder)
    by_engine = _cache_files(folder)
    through_dagster = _build(folder)
    assert len(by_engine) == 2 * logs and _cache_files(folder) == by_engine, "the two builds differ"
    bench.report(f"NAVSIM, {logs:,} logs, the engine alone", [alone.seconds], "s")
    bench.report(f"NAVSIM, {logs:,} logs, `robo-assets build`", [through_dagster.seconds], "s")
    added_ms = 1000 * (through_dagster.seconds - alone.seconds) / (logs * _PARTITIONED_ASSETS)
    bench.report("NAVSIM, added by Dagster per log and asset", [added_ms], "ms", at_most=60)


def _build(folder: Path) -> Timing:
    for made in ("out", ".dagster"):
        shutil.rmtree(folder / made, ignore_errors=True)
    return robo_assets("build", "--workers", str(WORKERS), cwd=folder)


def _with_cpu_time(command: Callable[..., Timing], *arguments: object) -> Callable[[], tuple[Timing, float]]:
    def children_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    def timed() -> tuple[Timing, float]:
        before = children_seconds()
        return command(*arguments), children_seconds() - before

    return timed


def _cache_files(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in (folder / "out/cache").glob("*/*/*")}


def _check_agreement(folder: Path, frames: list[dict]) -> None:
    """Every token is there, and a sample equals the plain way of doing it: Pillow, one resize, NumPy's histogram."""
    assert len(list((folder / "out/cache").glob("*/*/*.gz"))) == 2 * len(frames)
    for frame in frames[::37]:
        *pictures, cloud = sensor_files(folder / "raw", frame)
        left, front, right = (np.array(Image.open(path))[28:-28] for path in pictures)
        camera = cv2.resize(np.hstack([left[:, 416:-416], front, right[:, 416:-416]]), (1024, 256))
        points = np.frombuffer(cloud.read_bytes().partition(b"DATA binary\n")[2], "(3,)<f4,(3,)u1")["f0"]
        above = points[points[:, 2] > 0.2]
        counts = np.histogram2d(above[:, 0], above[:, 1], np.linspace(-32, 32, 257))[0]
        with gzip.open(folder / "out/cache" / frame["log_name"] / frame["token"] / "transfuser_feature.gz") as file:
            cached = pickle.load(file)
        np.testing.assert_array_equal(cached["camera_feature"], camera.transpose(2, 0, 1) / np.float32(255))
        np.testing.assert_array_equal(cached["lidar_feature"][0], (counts.clip(max=5) / 5).astype(np.float32))
