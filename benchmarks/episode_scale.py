"""The `episodes` kind at DROID's count. SCALE_SHARES and SCALE_TREES work as in `scale`.

The targets are for the full size. A smaller dataset has more of each action chunk sampled, and Dagster's start-up
weighs more in it.
"""

import json
import os
import resource
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.droid import DROID_EPISODES
from benchmarks.harness import WORKERS, Bench, Timing, ratios, robo_assets
from benchmarks.scale import SHARES
from benchmarks.scale_filling import write_ledgers
from robo_assets.episodes.cameras import ArrayCamera
from robo_assets.episodes.outputs.lerobot.pack import arrow
from robo_assets.episodes.outputs.openpi import TrainPack, norm_stats
from robo_assets.episodes.outputs.output_episode import OutputEpisode, packs
from robo_assets.episodes.outputs.statistics import Summaries
from robo_assets.episodes.record import Episode, Feature, Schema, View
from robo_assets.episodes.rows import stored_rows
from robo_assets.episodes.settings import Openpi
from robo_assets.episodes.source import Ref, Source, chunk_of
from robo_assets.project import load_project
from robo_assets.project.starter import write_settings

_COLUMNS = dict.fromkeys(("state", "action"), Feature("float32", (8,)))
_ROWS, _PER_TABLE = 288, 1000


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
        rows, cameras = self._shape()
        numbers = _numbers(int(ref.id), rows)
        frames = np.random.default_rng(int(ref.id)).integers(40, 220, (len(cameras), rows, 1, 1, 3), np.uint8)
        pictures = [ArrayCamera(np.tile(own, (1, 16, 16, 1)).__getitem__, rows) for own in frames]
        yield Episode(numbers, [f"Task {int(ref.id) // 3}"] * rows, dict(zip(cameras, pictures, strict=True)))

    def _shape(self) -> tuple[int, list[str]]:
        return json.loads((self.root / "shape.json").read_bytes())


def run(bench: Bench) -> None:
    statistics(bench)
    one_more(bench)


def statistics(bench: Bench) -> None:
    """What `openpi` adds to a build's last step, from the stored rows to the numbers, with nothing remembered."""
    episodes, tables = _long_episodes(bench.folder, round(DROID_EPISODES * SHARES[-1]))
    openpi, cache = Openpi(action_horizon=10, delta_mask=(True, True)), bench.folder / "summaries"

    def compute() -> float:
        shutil.rmtree(cache, ignore_errors=True)
        started = time.perf_counter()
        norm_stats(openpi, list(map(TrainPack.of, packs(episodes))), Summaries(cache))
        return time.perf_counter() - started

    def read() -> float:
        started = time.perf_counter()
        for path in tables:
            pq.read_table(path, columns=list(_COLUMNS), use_threads=False)
        return time.perf_counter() - started

    found = bench.in_turn({"compute": compute, "read": read})
    label = f"openpi's statistics of {_ROWS * len(episodes):,} rows"
    bench.report(label, found["compute"], "s")
    bench.report(label, ratios(found["compute"], found["read"]), "times as long as reading the columns", at_most=4)
    bench.report(f"{label}, memory", [resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024], "MB", at_most=2000)


def _long_episodes(folder: Path, count: int) -> tuple[list[OutputEpisode], list[Path]]:
    """Their stored rows, and Parquet files as LeRobot's output has them. A whole build would take ten minutes."""
    schema, episodes, tables = Schema(15, _COLUMNS, {}, ("state",), ("action",)), [], []
    for first in range(0, count, _PER_TABLE):
        numbers = [_numbers(seed, _ROWS) for seed in range(first, min(first + _PER_TABLE, count))]
        chunk = folder / chunk_of(first)
        chunk.mkdir()
        for seed, columns in enumerate(numbers, first):
            file = chunk / str(seed)
            size = file.write_bytes(stored_rows(schema, Episode(columns, ["Task"] * _ROWS)))
            episodes.append(OutputEpisode(str(seed), {}, "train", "", range(_ROWS), [], str(file), size, str(seed)))
        tables.append(chunk / "rows.parquet")
        if len(numbers) == _PER_TABLE and first:  # Each takes as long to read as another.
            shutil.copyfile(tables[0], tables[-1])
            continue
        table = {name: arrow(np.vstack([each[name] for each in numbers]), _COLUMNS[name]) for name in _COLUMNS}
        pq.write_table(pa.table(table), tables[-1], row_group_size=4096)
    return episodes, tables


def _numbers(seed: int, rows: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    return {name: random.standard_normal((rows, 8), np.float32).cumsum(axis=0) for name in _COLUMNS}


def one_more(bench: Bench) -> None:
    folder, count = built_tree(bench.folder)
    build = partial(robo_assets, "build", f"--workers={WORKERS}", cwd=folder)

    def add() -> Timing:
        _touch(folder, sum(1 for _ in folder.glob("raw/chunk-*/*")))
        return build()

    found = bench.in_turn({"add": add, "none": build})
    added, idle = ([timing.seconds for timing in found[name]] for name in ("add", "none"))
    bench.report(f"{count:,} episodes, a build with nothing to do", idle, "s")
    bench.report("one episode added", added, "s")
    bench.report("one episode added", ratios(added, idle), "times that", at_most=1.5)


def prepare(bench: Bench) -> None:
    """With SCALE_TREES, makes what `one_more` needs ahead of time. The machine need not be quiet for it."""
    built_tree(bench.folder)


def built_tree(default: Path) -> tuple[Path, int]:
    """Episodes of four rows and three cameras, built to LeRobot 3.0."""
    count = round(DROID_EPISODES * SHARES[-1])
    folder = Path(os.environ.get("SCALE_TREES", default)) / f"episodes-{count}"
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    if not (folder / "ready").exists():
        shutil.rmtree(folder, ignore_errors=True)
        for number in range(count):
            _touch(folder, number)
        (folder / "raw/shape.json").write_text(json.dumps([4, ["left", "right", "wrist"]]))
        table = {"kind": "episodes", "raw": "raw", "out": "out", "source": f"{__name__}:Seeds", "settle_seconds": 0}
        write_settings(folder / "robo_assets.toml", {"seeds": table})
        write_ledgers(load_project(folder / "robo_assets.toml").datasets["seeds"])
        robo_assets("build", f"--workers={WORKERS}", cwd=folder)
        (folder / "ready").touch()
    return folder, count


def _touch(folder: Path, number: int) -> None:
    chunk = folder / "raw" / chunk_of(number)
    chunk.mkdir(parents=True, exist_ok=True)
    (chunk / str(number)).touch()
