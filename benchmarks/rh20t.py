"""RH20T: a build against RDT's script and against decoding alone, and a worker's memory against a video's length."""

import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import WORKERS, Bench, Timing, per_added_item, ratios, robo_assets, time_command
from robo_assets.datasets.rh20t import sample

CAMERAS, FRAMES = 8, 230
SMALL, LARGE = 2, 8
"""Scenes in a run. Both are multiples of the worker count, since the script hands out whole scenes."""
CLIPS = 4

# The script starts one process for each core, and has no option for that.
_RUN_SCRIPT = f"""
import multiprocessing, runpy, sys
multiprocessing.cpu_count = lambda: {WORKERS}
multiprocessing.set_start_method("fork")
runpy.run_path(sys.argv[1], run_name="__main__")
"""
_CODECS_ONLY = f"""
import glob, multiprocessing, sys, cv2
def decode(path):
    video, frames = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), 0
    buffers = [None] * (16 if "jpeg" in sys.argv else 1)  # In runs, as robo_assets has them.
    while run := [frame for buffer in buffers if (frame := video.read(buffer)[1]) is not None]:
        frames, buffers = frames + len(run), run
        if "jpeg" in sys.argv:
            for frame in run:
                cv2.imencode(".jpg", frame)
    assert frames == {FRAMES}
with multiprocessing.get_context("fork").Pool({WORKERS}) as pool:
    pool.map(decode, glob.glob("*/*/cam_*/color.mp4"), chunksize=1)
"""


def footage(frames: int, seed: int) -> Iterator[np.ndarray]:
    """640x360 textures with a photograph's spectrum, a moving object and sensor noise. Odd seeds also pan."""
    random = np.random.default_rng(seed)

    def texture() -> np.ndarray:
        octaves = (random.normal(0, 1, (480 // cell + 1, 800 // cell + 1, 3)) for cell in (2, 4, 8, 16, 32, 96))
        layers = [
            cv2.resize(0.8 * octave[..., :1] + 0.3 * octave, (800, 480), interpolation=cv2.INTER_CUBIC) * strength
            for octave, strength in zip(octaves, (3, 5, 8, 11, 16, 36), strict=True)
        ]
        return (120 + sum(layers)).astype(np.float32)

    table, arm = texture(), texture()
    noise = random.normal(0, 2.5, (720, 640, 3)).astype(np.float32)
    for number in range(frames):
        sway = np.array([np.sin(number / 23), np.cos(number / 31)])
        scene = cv2.getRectSubPix(table, (640, 360), tuple((400, 240) + 55 * sway * (seed % 2)))
        left, top = ((240, 90) + sway * (200, 80)).astype(int)
        scene[top : top + 180, left : left + 160] = arm[:180, :160]
        row = random.integers(360)
        yield (scene + noise[row : row + 360]).clip(0, 255).astype(np.uint8)


def write_clip(path: Path, frames: int, seed: int) -> Path:
    sample.write_video(path, footage(frames, seed), preset="veryfast", crf=20)
    return path


def write_tree(folder: Path, clips: list[Path], scenes: int, cameras: int, frames: int) -> Path:
    """Laid out for the script's fixed paths. Returns the raw folder."""
    raw = folder / "datasets/rh20t/raw_data"
    sample.write_instructions(folder / "run", {"task_0001": "Press the button from top to bottom"})
    shutil.copy(folder / "run/task_description.json", folder / "run/instruction.json")
    times = {
        f"{camera:012}": [1_640_000_000_000 + 100 * step + camera for step in range(frames)]
        for camera in range(cameras)
    }
    for number in range(scenes):
        configuration = (3, 5)[number % 2]
        scene = sample.scene_folder(raw, configuration, "task_0001", 1, user=number)
        sample.write_logs(scene, configuration, times, seed=number)
        for camera, serial in enumerate(times):
            os.link(clips[camera % len(clips)], scene / f"cam_{serial}/color.mp4")
    return raw


def run_script(bench: Bench, raw: Path) -> Timing:
    shutil.rmtree(raw.with_name("tfrecords"), ignore_errors=True)
    command = [sys.executable, "-c", _RUN_SCRIPT, bench.reference / "rh20t_to_tfrecords.py"]
    timing = time_command(command, cwd=raw.parents[2] / "run")
    os.sync()  # Or the next contender would wait for the script's unwritten pages.
    return timing


def run_build(raw: Path, *extra: str) -> Timing:
    out, folder = raw.with_name("ours"), raw.parents[2] / "run"
    shutil.rmtree(out, ignore_errors=True)
    options = ["--workers", str(WORKERS), "--set", "instructions=instruction.json", "--set", "val_share=0"]
    return robo_assets("build", "--kind", "rh20t", "--raw", raw, "--out", out, *options, *extra, cwd=folder)


def run_codecs(last: str, raw: Path) -> Timing:
    """Decoding, and with "jpeg" also the encoding that equal bytes require. Nothing is written."""
    return time_command([sys.executable, "-c", _CODECS_ONLY, last], cwd=raw)


def assert_agreement(raw: Path, episodes: int) -> None:
    """Field for field and byte for byte, but for the joint vector's length and the gripper's type."""
    import tensorflow as tf
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    def records(path: Path) -> Iterator:
        for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
            yield tf.train.Example.FromString(record).features.feature

    def numbers(feature) -> np.ndarray:
        return tf.make_ndarray(TensorProto.FromString(feature.bytes_list.value[0]))

    script_folder = raw.with_name("tfrecords")
    names = [path.relative_to(script_folder) for path in script_folder.rglob("*.tfrecord")]
    assert len(names) == episodes, f"the script wrote {len(names)} episodes of {episodes}"
    for name in names:
        pairs = zip(records(raw.with_name("ours") / "tfrecords" / name), records(script_folder / name), strict=True)
        for ours, theirs in pairs:
            assert set(ours) == set(theirs), name
            assert all(ours[key] == theirs[key] for key in set(ours) - {"joint", "gripper"}), name
            assert np.array_equal(numbers(ours["joint"]), numbers(theirs["joint"])[:7]), name
            assert np.array_equal(numbers(ours["gripper"]).astype(np.float32), numbers(theirs["gripper"])), name


def speed(bench: Bench) -> None:
    clips = [write_clip(bench.folder / f"clip{seed}.mp4", FRAMES, seed) for seed in range(CLIPS)]
    trees = {size: write_tree(bench.folder / f"scenes{size}", clips, size, CAMERAS, FRAMES) for size in (SMALL, LARGE)}
    jobs = {"script": partial(run_script, bench), "ours": run_build}
    jobs |= {last: partial(run_codecs, last) for last in ("decoding", "jpeg")}
    runs = bench.in_turn({f"{name} {size}": partial(job, trees[size]) for size in trees for name, job in jobs.items()})
    assert_agreement(trees[SMALL], SMALL * CAMERAS)

    added = (LARGE - SMALL) * CAMERAS
    each = {name: per_added_item(runs[f"{name} {LARGE}"], runs[f"{name} {SMALL}"], added) for name in jobs}
    whole = {name: [timing.seconds for timing in runs[f"{name} {LARGE}"]] for name in jobs}
    for name in jobs:
        bench.report(f"RH20T, {name}, {LARGE * CAMERAS} cameras of {FRAMES} frames", whole[name], "s")
        bench.report(f"RH20T, {name}, per added camera", each[name], "s")
    bench.report("RH20T, whole time against the script", ratios(whole["script"], whole["ours"]), "times as fast")
    faster, slower = ratios(each["script"], each["ours"]), ratios(each["ours"], each["decoding"])
    bench.report("RH20T, per added camera against the script", faster, "times as fast", at_least=1.7)
    bench.report("RH20T, per added camera against decoding alone", slower, "times as long", at_most=2.2)
    bench.report("floor: decoding and JPEG encoding alone", ratios(each["script"], each["jpeg"]), "times the script")
    cpu = {
        name: per_added_item(runs[f"{name} {LARGE}"], runs[f"{name} {SMALL}"], added, "cpu_seconds") for name in jobs
    }
    for measure, costs in (("time", each), ("CPU time", cpu)):
        share = ratios(costs["jpeg"], costs["ours"])
        bench.report(f"RH20T, {measure} per added camera against the floor", share, "of its speed", at_least=0.9)


def memory(bench: Bench) -> None:
    """One video is built each time. A scene's logs hold all its cameras, so their number matters too."""
    clips = {frames: write_clip(bench.folder / f"frames{frames}.mp4", frames, seed=0) for frames in (100, 3000)}
    for cameras, target in ((1, 1.1), (CAMERAS, None)):
        peaks = []
        for frames, clip in clips.items():
            raw = write_tree(bench.folder / f"frames{frames}-cameras{cameras}", [clip], 1, cameras, frames)
            peaks.append(run_build(raw, "--set", f'cameras=["{0:012}"]').worker_peak_mb)
            bench.report(f"RH20T, a worker's memory, {frames:,} frames in a {cameras}-camera scene", peaks[-1:], "MB")
        name = f"RH20T, memory at 3,000 frames against 100, in a {cameras}-camera scene"
        bench.report(name, [peaks[1] / peaks[0]], "times", at_most=target)
        if cameras == 1:
            bench.report("RH20T, the script's memory at 3,000 frames", [run_script(bench, raw).peak_mb], "MB")


def run(bench: Bench) -> None:
    speed(bench)
    memory(bench)
