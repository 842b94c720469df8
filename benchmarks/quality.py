"""What measuring adds to a build, and finding copies and reviewing at DROID's count, which SCALE_SHARES can lower."""

import json
import shutil
import socket
import time
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import psutil

from benchmarks.droid import write_scenes, write_tree
from benchmarks.droid_footage import footage
from benchmarks.episode_scale import built_tree
from benchmarks.harness import WORKERS, Bench, robo_assets
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.settings import Compute
from robo_assets.engine.workers.manager import Workers
from robo_assets.episodes.copies import Candidate, Copies, check_manifest
from robo_assets.orchestration.cards import serving_cards
from robo_assets_tests.episodes.rlds_files import droid_episode, jpeg, write_rlds
from robo_assets_tests.support import build, configure, shared_instance

EPISODES, ROWS = 8, 288


def run(bench: Bench) -> None:
    pusht(bench)
    cost(bench)
    scale(bench)


def pusht(bench: Bench) -> None:
    _report_share(bench, "Push-T", bench.reference.parent / "data/zarr_pusht", {"fps": 10}, at_most=10)


def cost(bench: Bench) -> None:
    cameras = [list(map(jpeg, footage(ROWS, camera, seed=0))) for camera in range(3)]
    write_rlds(bench.folder / "rlds", {"train": (droid_episode(n, cameras) for n in range(EPISODES))}, "droid")
    write_tree(bench.folder / "av1", EPISODES, write_scenes(bench.folder))
    _report_share(bench, "RLDS to h264", bench.folder / "rlds", {"fps": 15}, at_most=15)
    # Video is decoded whole, to find damage in what may be copied.
    _report_share(bench, "AV1 to h264", bench.folder / "av1", {"codec": "h264"}, at_most=None)


def _report_share(bench: Bench, name: str, raw: Path, settings: dict[str, Any], at_most: float | None) -> None:
    """From builds with and without picture measures. The workers are running, so that start-up flatters nothing."""
    out = bench.folder / "out"
    with Workers(Compute(workers=WORKERS)) as workers:

        def timed_build(measure_pictures: bool) -> np.ndarray:
            shutil.rmtree(out, ignore_errors=True)
            dataset, before = (
                configure(EpisodesDataset, raw, out, measure_pictures=measure_pictures, **settings),
                _clocks(),
            )
            # Episodes that repeat their footage would without `force` be encoded once.
            report = build(dataset, workers=workers, force=True)
            assert report.steps["videos"].counts["encoded_frames"] and not report.rejects
            return np.subtract(_clocks(), before)

        timed_build(True)  # The workers start, and import what they need.
        found = bench.in_turn({"with": partial(timed_build, True), "without": partial(timed_build, False)})
    wall, cpu = (100 * (1 - np.divide(found["without"], found["with"]))).T.tolist()
    bench.report(f"{name}, picture measures", wall, "% of the build", at_most=at_most)
    bench.report(f"{name}, picture measures", cpu, "% of its CPU time")


def _clocks() -> tuple[float, float]:
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return time.perf_counter(), sum(sum(each.cpu_times()[:4]) for each in family)


def scale(bench: Bench) -> None:
    folder, count = built_tree(bench.folder)
    episodes = [Candidate(str(number), f"{number % (count - count // 100):016x}", "train") for number in range(count)]

    def search() -> None:
        assert len(Copies(episodes).original) == count // 100
        check_manifest(folder / "out")

    def splits() -> None:
        robo_assets("build", "--steps=splits", "--force", "--set=drop_duplicates=true", cwd=folder)

    found = bench.in_turn({"search": partial(_seconds, search), "splits": partial(_seconds, splits)})
    bench.report(f"{count:,} episodes, finding copies and checking the splits", found["search"], "s", at_most=10)
    bench.report("the whole command that writes the dataset without them", found["splits"], "s")
    listener = socket.create_server(("127.0.0.1", 0))
    with serving_cards(listener, lambda: folder / "robo_assets.toml", shared_instance(), ""):

        def ask(path: str, body: object = None) -> Any:
            url, data = f"http://127.0.0.1:{listener.getsockname()[1]}/review/api/{path}", json.dumps(body).encode()
            request = Request(url, data if body else None, {"Content-Type": "application/json"})
            return json.load(build_opener(ProxyHandler({})).open(request))

        bench.report("the review page's first list", [_seconds(partial(ask, "episodes"))], "s")
        name, key = ask("episodes")["order"][0]

        def mark_and_unmark() -> None:
            for value in ("exclude", None):
                ask("marks", [{"id": name, "key": key, "field": "verdict", "value": value}])

        asked = {
            "sorting": partial(ask, "episodes?sort=spike"),
            "searching": partial(ask, "episodes?text=task+47"),
            "an episode's plots": partial(ask, f"episode?id={name}"),
            "two marks": mark_and_unmark,
        }
        for what, seconds in bench.in_turn({what: partial(_seconds, each) for what, each in asked.items()}).items():
            bench.report(what, seconds, "s", at_most=1)
    (folder / "out.marks.txt").unlink()


def _seconds(work: Any) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
