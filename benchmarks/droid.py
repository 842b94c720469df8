"""DROID videos and annotations: `robo-assets build` against the script with `--skip_latent`, on two cores."""

import json
import os
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import mean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.droid_footage import footage
from benchmarks.harness import WORKERS, Bench, Timing, per_added_item, ratios, robo_assets, time_command
from robo_assets.datasets.droid.sample import FPS, droid_rows, episode_files, write_av1, write_meta
from robo_assets.datasets.droid.sample_scene import pick_and_place
from robo_assets.media.video.reader import Clip, read_frames
from robo_assets.media.video.resize import resized
from robo_assets.media.video.writer import write_video

DROID_EPISODES = 95_600
LENGTHS = (144, 432)
"""A short and a long episode, whose mean is about DROID's."""
SIZE, STEP = (192, 320), 3
# The episodes added to FEW are as many short as long.
FEW, SCRIPT_MANY, OUR_MANY = 2, 6, 18
SCRIPT_WORKER_COUNTS = (0, 2, 4)

Scenes = Mapping[int, Sequence[Path]]
"""By length, a video for each camera."""


def write_scenes(folder: Path) -> Scenes:
    scenes = {rows: [folder / f"scene-{rows}-{camera}.mp4" for camera in range(3)] for rows in LENGTHS}
    for rows, videos in scenes.items():
        for camera, path in enumerate(videos):
            write_av1(path, footage(rows, camera, seed=rows), preset=10)
    return scenes


def write_tree(folder: Path, episodes: int, scenes: Scenes) -> None:
    """Scenes take turns in pairs, so that the script, which deals episodes out in turn, loads two workers evenly."""
    lengths = [list(scenes)[number // 2 % len(scenes)] for number in range(episodes)]
    tables = {rows: droid_rows(0, pick_and_place(rows, np.random.default_rng(0))) for rows in scenes}
    for number, rows in enumerate(lengths):
        path, *copies = episode_files(folder, number)
        table = tables[rows].drop_columns("episode_index").append_column("episode_index", pa.repeat(number, rows))
        pq.write_table(table, path, write_statistics=False)
        for video, copy in zip(scenes[rows], copies, strict=True):
            shutil.copyfile(video, copy)
    write_meta(folder, ({"episode_index": n, "tasks": [f"Task {n}"], "length": rows} for n, rows in enumerate(lengths)))


def write_scale_tree(folder: Path, share: float) -> dict:
    """DROID's count of episodes times `share`, each of four tiny frames."""
    video = folder / ".tiny.mp4"
    folder.mkdir(parents=True, exist_ok=True)
    write_video(video, [np.zeros((16, 16, 3), np.uint8)] * 4, Fraction(FPS), "libx264", {"preset": "ultrafast"})
    write_tree(folder, round(DROID_EPISODES * share), {4: [video] * 3})
    video.unlink()
    return {"latents": False, "size": [16, 16], "x264_preset": "ultrafast"}


def run_script(bench: Bench, workers: int, episodes: int) -> Timing:
    out = _emptied(bench.folder / "script")
    paths = ["--droid_hf_path", bench.folder / f"raw-{episodes}", "--droid_output_path", out]
    command = [sys.executable, bench.reference / "droid_extract_latent.py", *paths, "--skip_latent"]
    search_path = f"{bench.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    timing = time_command([*command, "--num_workers", str(workers)], bench.folder, {"PATH": search_path})
    # It exits 0 whatever happens.
    assert len(list(out.glob("annotation/*/*.json"))) == episodes, timing.stdout[-2000:]
    return timing


def run_ours(bench: Bench, preset: str, episodes: int) -> Timing:
    paths = ["--raw", bench.folder / f"raw-{episodes}", "--out", _emptied(bench.folder / preset)]
    settings = ["--set", "latents=false", "--set", f"x264_preset={preset}", "--workers", str(WORKERS)]
    # The tree repeats its scenes, which would be linked without --force.
    return robo_assets("build", "--force", "--kind", "droid", *paths, *settings, cwd=bench.folder)


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def real_frames(bench: Bench) -> None:
    """The same comparison on two episodes of DROID's own frames, from `data/droid/raw_v21` beside the scripts."""
    videos = bench.reference.parent / "data/droid/raw_v21/videos"
    episodes = {97: 199, 214: 18599}
    run(bench, {rows: sorted(videos.glob(f"*/*/episode_{number:06d}.mp4")) for rows, number in episodes.items()})


def run(bench: Bench, scenes: Scenes | None = None) -> None:
    cores = os.sched_getaffinity(0)
    # The script's ffmpeg and torch take every core that they see, whatever its worker count.
    os.sched_setaffinity(0, sorted(cores)[:WORKERS])
    try:
        scenes = scenes or write_scenes(bench.folder)
        _write_inputs(bench.folder, scenes)
        _compare_speed(bench, scenes)
        _compare_outputs(bench, scenes)
    finally:
        os.sched_setaffinity(0, cores)


def _write_inputs(folder: Path, scenes: Scenes) -> None:
    import imageio_ffmpeg  # Only the script needs it.

    (folder / "bin").mkdir()
    # The script's speed depends on its ffmpeg. IMAGEIO_FFMPEG_EXE names another, such as the system's.
    (folder / "bin/ffmpeg").symlink_to(ffmpeg := imageio_ffmpeg.get_ffmpeg_exe())
    print("the script's ffmpeg is", ffmpeg)
    for episodes in (FEW, SCRIPT_MANY, OUR_MANY):
        write_tree(folder / f"raw-{episodes}", episodes, scenes)


def _compare_speed(bench: Bench, scenes: Scenes) -> None:
    trial = {workers: run_script(bench, workers, SCRIPT_MANY).seconds for workers in SCRIPT_WORKER_COUNTS}
    best = min(trial, key=trial.get)
    print(f"the script's best worker count is {best}:", ", ".join(f"{n}: {s:.1f} s" for n, s in trial.items()))
    runners = {"script": partial(run_script, bench, best)}
    runners |= {preset: partial(run_ours, bench, preset) for preset in ("medium", "turbo")}
    many = {name: SCRIPT_MANY if name == "script" else OUR_MANY for name in runners}
    contenders = {f"{name} {n}": partial(runner, n) for name, runner in runners.items() for n in (FEW, many[name])}
    timings = bench.in_turn(contenders | {"floor": partial(_floor_seconds, bench.folder, scenes)})
    large = {name: timings[f"{name} {many[name]}"] for name in runners}
    cost = {name: per_added_item(large[name], timings[f"{name} {FEW}"], many[name] - FEW) for name in runners}
    for name in runners:
        for episodes in (FEW, many[name]):
            bench.report(f"{name}, {episodes} episodes", [each.seconds for each in timings[f"{name} {episodes}"]], "s")
        bench.report(f"{name}, per added episode", cost[name], "s")
    bench.report("DROID, same x264 settings", ratios(cost["script"], cost["medium"]), "times the script", at_least=4.5)
    bench.report("DROID, turbo", ratios(cost["script"], cost["turbo"]), "times the script", at_least=8)
    floor = ratios(cost["script"], timings["floor"])
    bench.report("floor: codecs and colour conversion alone", floor, "times the script")
    ours, theirs = [each.worker_peak_mb for each in large["medium"]], [each.peak_mb for each in large["script"]]
    bench.report("script, largest process", theirs, "MB")
    bench.report("DROID, largest worker", ours, "MB", at_most=300)
    bench.report("DROID, memory per worker", ratios(ours, theirs), "of the script's", at_most=0.1)


def _floor_seconds(folder: Path, scenes: Scenes) -> float:
    """Per episode, with every core at work, since cores slow each other down."""
    with ProcessPoolExecutor(WORKERS, get_context("spawn")) as pool:
        outputs = [folder / f"floor-{worker}.mp4" for worker in range(WORKERS)]
        return mean(pool.map(partial(_codec_seconds, scenes), outputs)) / WORKERS


def _codec_seconds(scenes: Scenes, output: Path) -> float:
    """One core's time for the mean episode's three videos: no table, resizing, hashing, ledger or Dagster."""
    spent = 0.0
    for clip in (Clip(path, rows) for rows, videos in scenes.items() for path in videos):
        frames = _frames_to_encode(clip)
        started = time.process_time()
        assert sum(1 for _ in read_frames(clip, STEP)) == len(frames)
        write_video(output, frames, Fraction(FPS, STEP), "libx264", {"qp": "20", "preset": "medium"})
        spent += time.process_time() - started
    return spent / len(scenes)


def _compare_outputs(bench: Bench, scenes: Scenes) -> None:
    errors: dict[str, list[float]] = {"script": [], "medium": [], "turbo": []}
    sizes = dict.fromkeys(errors, 0)
    for turn, (rows, cameras) in enumerate(scenes.items()):
        notes = {
            name: json.loads((bench.folder / name / f"annotation/train/{2 * turn}.json").read_text()) for name in errors
        }
        assert all(notes["script"].items() <= each.items() for each in notes.values()), "the annotations differ"
        for source, video in zip(cameras, notes["script"]["videos"], strict=True):
            ideal = _frames_to_encode(Clip(source, rows)).astype(np.float32)
            paths = {name: bench.folder / name / video["video_path"] for name in errors}
            found = {name: np.stack(list(read_frames(Clip(path, len(ideal))))) for name, path in paths.items()}
            assert _psnr(np.mean((found["medium"].astype(np.float32) - found["script"]) ** 2)) >= 38, (
                "the videos differ"
            )
            for name in errors:
                errors[name].append(np.mean((found[name] - ideal) ** 2))
                sizes[name] += paths[name].stat().st_size
    for preset in ("medium", "turbo"):
        loss = _psnr(np.mean(errors["script"])) - _psnr(np.mean(errors[preset]))
        bench.report(f"{preset}, PSNR below the script's", [loss], "dB", at_most=0.5)
        excess = 100 * (sizes[preset] / sizes["script"] - 1)
        bench.report(f"{preset}, size over the script's", [excess], "%", at_least=-5, at_most=5)


def _frames_to_encode(clip: Clip) -> np.ndarray:
    return np.stack([frame.copy() for frame in resized(read_frames(clip, STEP), SIZE)])


def _psnr(mean_square_error: float) -> float:
    return float(10 * np.log10(255**2 / mean_square_error))
