"""The `episodes` kind at DROID's count. SCALE_SHARES and SCALE_TREES work as in `scale`."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.droid import DROID_EPISODES
from benchmarks.harness import WORKERS, Bench, Timing, ratios, robo_assets
from benchmarks.scale import SHARES
from benchmarks.scale_filling import fill
from robo_assets.episodes.cameras import ArrayCamera
from robo_assets.episodes.record import Episode, Feature, Schema, View
from robo_assets.episodes.source import Ref, Source, chunk_of
from robo_assets.project import load_project
from robo_assets.project.starter import write_settings

_COLUMNS = dict.fromkeys(("state", "action"), Feature("float32", (8,)))


class Seeds(Source):
    """An empty file per episode, whose name seeds its numbers."""

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / "shape.json").exists()

    def schema(self) -> Schema:
        return Schema(15, _COLUMNS, dict.fromkeys(self._shape()[1], View(16, 16)), ("state",), ("action",))

    def partitions(self) -> Sequence[str]:
        return sorted(path.name for path in self.root.glob("chunk-*"))

    def episodes(self, partition: str) -> list[Ref]:
        return [Ref(name, [f"{partition}/{name}"]) for name in os.listdir(self.root / partition)]

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        (rows, cameras), random = self._shape(), np.random.default_rng(int(ref.id))
        numbers = {name: random.standard_normal((rows, 8), np.float32).cumsum(axis=0) for name in _COLUMNS}
        camera = ArrayCamera(lambda row: np.full((16, 16, 3), 40 * row, np.uint8), rows)
        yield Episode(numbers, [f"Task {int(ref.id) // 3}"] * rows, dict.fromkeys(cameras, camera))

    def _shape(self) -> tuple[int, list[str]]:
        return json.loads((self.root / "shape.json").read_bytes())


def run(bench: Bench) -> None:
    statistics(bench)
    one_more(bench)


def statistics(bench: Bench) -> None:
    """What asking for openpi's statistics adds to a built dataset's last step."""
    folder, count = built_tree(bench, "long", 288, [])
    horizons = iter(range(10, 1000))

    def splits(is_asked: bool) -> Timing:
        asked = [f"--set=openpi={{action_horizon={next(horizons)}, delta_mask=[true, true]}}"] if is_asked else []
        return robo_assets("build", "--steps=splits", "--force", *asked, cwd=folder)

    def read() -> float:
        started = time.perf_counter()
        for path in folder.glob("out/data/*/*.parquet"):
            pq.read_table(path, columns=["observation.state", "action"], use_threads=False)
        return time.perf_counter() - started

    found = bench.in_turn({"with": partial(splits, True), "without": partial(splits, False), "read": read})
    added = [ours.seconds - plain.seconds for ours, plain in zip(found["with"], found["without"], strict=True)]
    label = f"openpi's statistics of {288 * count:,} rows"
    bench.report(f"{label}, the whole command", [each.seconds for each in found["with"]], "s")
    bench.report(label, added, "s")
    bench.report(label, ratios(added, found["read"]), "times as long as reading the columns", at_most=5)
    bench.report(f"{label}, memory", [each.peak_mb for each in found["with"]], "MB", at_most=2000)


def one_more(bench: Bench) -> None:
    folder, count = built_tree(bench, "short", 4, ["left", "right", "wrist"])
    build = partial(robo_assets, "build", f"--workers={WORKERS}", cwd=folder)

    def add() -> Timing:
        _touch(folder, sum(1 for _ in folder.glob("raw/chunk-*/*")))
        return build()

    found = {name: [at.seconds for at in each] for name, each in bench.in_turn({"add": add, "none": build}).items()}
    bench.report(f"{count:,} episodes, a build with nothing to do", found["none"], "s")
    bench.report("one episode added", found["add"], "s")
    bench.report("one episode added", ratios(found["add"], found["none"]), "times that", at_most=2)


def built_tree(bench: Bench, name: str, rows: int, cameras: list[str]) -> tuple[Path, int]:
    count = round(DROID_EPISODES * SHARES[-1])
    folder = Path(os.environ.get("SCALE_TREES", bench.folder)) / f"episodes-{name}-{count}"
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    if not (folder / "out/manifest").exists():
        for number in range(count):
            _touch(folder, number)
        (folder / "raw/shape.json").write_text(json.dumps([rows, cameras]))
        table = {"kind": "episodes", "raw": "raw", "out": "out", "source": f"{__name__}:Seeds", "settle_seconds": 0}
        if not (file := folder / "robo_assets.toml").exists():
            write_settings(file, {"seeds": table})
        fill(load_project(file).datasets["seeds"], copied=("measures", "videos"))
    robo_assets("build", f"--workers={WORKERS}", cwd=folder)
    return folder, count


def _touch(folder: Path, number: int) -> None:
    (chunk := folder / "raw" / chunk_of(number)).mkdir(parents=True, exist_ok=True)
    (chunk / str(number)).touch()
