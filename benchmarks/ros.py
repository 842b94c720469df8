"""An MCAP with three 640x480 JPEG cameras at 30 Hz and joints at 500 Hz to LeRobot, beside macrodata-refiner."""

import json
import shutil
import time
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from mcap.writer import Writer
from rosbags.typesys import Stores, get_typestore

from benchmarks.droid_footage import footage
from benchmarks.harness import Bench, Timing, per_added_item, ratios, robo_assets
from benchmarks.peers import run_peer
from robo_assets.episodes.cameras import ImageCamera
from robo_assets.episodes.outputs.lerobot.codecs import ENCODERS
from robo_assets.media.video.writer import write_video

FPS, JOINT_RATE, LOOP_FRAMES = 30, 500, 60
MANY = 4
SHORT, LONG, EACH = 2, 32, 10
"""In seconds."""
JOINTS = [f"joint_{number}" for number in range(7)]
SETTINGS = f"--set=fps={FPS}", '--set=action_columns=["/joint_commands.position"]', "--set=instruction=Move it."
_START = 1_700_000_000 * 10**9

Jpegs = Sequence[Sequence[bytes]]


def run(bench: Bench) -> None:
    speed(bench)
    added_bags(bench)
    memory(bench)


def speed(bench: Bench) -> None:
    """A bag is one episode, so it has one worker, and CPU time is the fairer measure."""
    cameras = _cameras((640, 480))
    contenders = {}
    for seconds in (SHORT, LONG):
        _write_bag(bench.folder / f"{seconds}.mcap", seconds, cameras)
        contenders[f"ours {seconds}"] = partial(_ours, bench, seconds)
        contenders[f"refiner {seconds}"] = partial(_refiner, bench, seconds)
    timings = bench.in_turn(contenders)
    floor = [_floor(bench.folder, cameras) for _ in range(bench.repeats)]
    bench.report("floor", floor, "CPU s per second of bag")
    for clock, unit in (("seconds", "s"), ("cpu_seconds", "CPU s")):
        cost = {}
        for name in ("ours", "refiner"):
            bench.report(f"{name}, {LONG} s of bag", [getattr(each, clock) for each in timings[f"{name} {LONG}"]], unit)
            cost[name] = per_added_item(timings[f"{name} {LONG}"], timings[f"{name} {SHORT}"], LONG - SHORT, clock)
            bench.report(name, cost[name], f"{unit} per added second of bag")
        bench.report(f"against refiner, in {unit}", ratios(cost["refiner"], cost["ours"]), "times", at_least=3)
    bench.report("a single bag, in CPU s", ratios(floor, cost["ours"]), "of the floor's speed")
    for name in ("ours", "refiner"):
        bench.report(f"{name}, largest process", [each.peak_mb for each in timings[f"{name} {LONG}"]], "MB")


def added_bags(bench: Bench) -> None:
    """A build decodes one episode in a hundred again to check it. For a single bag, that is all of them."""
    cameras, contenders = _cameras((640, 480)), {}
    for count in (1, MANY):
        (bench.folder / f"{count}-bags").mkdir()
        for number in range(count):
            # Equal frames would be encoded only once.
            own = [[*files[number:], *files[:number]] for files in cameras]
            _write_bag(bench.folder / f"{count}-bags/take{number}.mcap", EACH, own)
        contenders[str(count)] = partial(_ours, bench, EACH, count)
    timings = bench.in_turn(contenders)
    floor = [_floor(bench.folder, cameras) for _ in range(bench.repeats)]
    cost = per_added_item(timings[str(MANY)], timings["1"], (MANY - 1) * EACH, "cpu_seconds")
    bench.report("floor", floor, "CPU s per second of bag")
    bench.report("added bags", cost, "CPU s per second of bag")
    bench.report("added bags", ratios(floor, cost), "of the floor's speed", at_least=0.85)


def memory(bench: Bench, size: tuple[int, int] = (640, 480)) -> None:
    cameras, peaks = _cameras(size), []
    for seconds in (60, 600):
        _write_bag(bench.folder / f"{seconds}.mcap", seconds, cameras)
        peaks.append(_ours(bench, seconds))
        bench.report(f"{seconds} s, largest process", [peaks[-1].peak_mb], "MB")
        bench.report(f"{seconds} s, worker", [peaks[-1].worker_peak_mb], "MB")
    bench.report("10 minutes against 1", [peaks[1].peak_mb / peaks[0].peak_mb], "times the memory", at_most=1.2)
    growth = peaks[1].worker_peak_mb / peaks[0].worker_peak_mb
    bench.report("10 minutes against 1, in the worker", [growth], "times the memory", at_most=1.2)


def memory_of_small_frames(bench: Bench) -> None:
    """As many messages at a tenth of the time. Less stays the same, so the ratio is harder to meet."""
    memory(bench, (64, 48))


def _cameras(size: tuple[int, int]) -> Jpegs:
    return [
        [simplejpeg.encode_jpeg(cv2.resize(frame, size), 90, colorsubsampling="420") for frame in frames]
        for frames in (footage(LOOP_FRAMES, camera, seed=0) for camera in range(3))
    ]


def _write_bag(path: Path, seconds: int, cameras: Jpegs) -> None:
    """With zstd chunks."""
    store, channels = get_typestore(Stores.ROS2_JAZZY), {}
    beats = {f"/cam{number}/compressed": FPS for number in range(3)}
    beats |= {"/joint_states": JOINT_RATE, "/joint_commands": FPS}
    moments = [(n * 10**9 // rate, topic, n) for topic, rate in beats.items() for n in range(seconds * rate + 1)]
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        for offset, topic, number in sorted(moments):
            if topic.startswith("/cam"):
                jpeg = np.frombuffer(cameras[int(topic[4])][number % LOOP_FRAMES], np.uint8)
                name, fields = "sensor_msgs/msg/CompressedImage", ("jpeg", jpeg)
            else:
                angles = np.sin(offset / 1e9 + np.arange(len(JOINTS)))
                name, fields = "sensor_msgs/msg/JointState", (JOINTS, angles, angles, angles)
            if topic not in channels:
                schema = writer.register_schema(name, "ros2msg", store.generate_msgdef(name, ros_version=2)[0].encode())
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(_START + offset, 10**9))
            message = store.types[name](store.types["std_msgs/msg/Header"](stamp, ""), *fields)
            writer.add_message(channels[topic], _START + offset, bytes(store.serialize_cdr(message, name)), 0)
        writer.finish()


def _ours(bench: Bench, seconds: int, bags: int = 0) -> Timing:
    """Of the one bag of that length, or of a folder of `bags`."""
    shutil.rmtree(bench.folder / "ours", ignore_errors=True)
    raw = f"{bags}-bags" if bags else f"{seconds}.mcap"
    timing = robo_assets("convert", raw, "ours", "--to=lerobot", *SETTINGS, cwd=bench.folder)
    return _holding(bench.folder / "ours", (bags or 1) * (seconds * FPS + 1), timing)


def _refiner(bench: Bench, seconds: int) -> Timing:
    shutil.rmtree(bench.folder / "refiner", ignore_errors=True)
    options = json.dumps(ENCODERS["h264"][1])
    timing = run_peer("converters", "refiner_mcap.py", f"{seconds}.mcap", options, "refiner", cwd=bench.folder)
    return _holding(bench.folder / "refiner", seconds * FPS + 1, timing)


def _holding(root: Path, frames: int, timing: Timing) -> Timing:
    assert json.loads((root / "meta/info.json").read_bytes())["total_frames"] == frames, f"{root} is short"
    return timing


def _floor(folder: Path, cameras: Jpegs) -> float:
    """Decoding and encoding alone."""
    frames, started = 4 * LOOP_FRAMES, time.process_time()
    for files in cameras:
        camera = ImageCamera([*files, *files, *files, *files].__getitem__, frames, "")
        write_video(folder / "floor.mp4", camera.video_frames(range(frames)), Fraction(FPS), *ENCODERS["h264"])
    return (time.process_time() - started) / (frames / FPS)
