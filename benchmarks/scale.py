"""Bookkeeping at the real item counts, on tiny files: at a tenth of the size and at all of it.

`python -m benchmarks --reference DIR scale:droid` runs one kind. SCALE_SHARES="0.01 0.1" gives a quicker look.
Building the trees takes most of the time; SCALE_TREES names a folder that keeps them for the next run.
"""

import importlib
import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import WORKERS, Bench, Timing, robo_assets, time_command
from benchmarks.scale_filling import fill
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.project import load_project
from robo_assets.project.starter import write_settings

SHARES = [float(share) for share in os.environ.get("SCALE_SHARES", "0.1 1").split()]
TINY = 0.0005
TREES = {"droid": "droid", "navsim": "navsim", "laion": "images"}

# A new instance and no listing cache: the worst tick there is, the first sight of the whole tree.
_TICK = """
import sys, time, dagster, robo_assets
definitions = robo_assets.build_definitions("unbuilt.toml")
context = dagster.build_sensor_context(instance=dagster.DagsterInstance.ephemeral(), definitions=definitions)
started = time.perf_counter()
tick = definitions.get_sensor_def(sys.argv[1] + "_discovery").evaluate_tick(context)
assert tick.dynamic_partitions_requests
print(time.perf_counter() - started)
"""


def run(bench: Bench) -> None:
    start_up(bench)
    for kind in TREES:
        measure(kind, bench)


def start_up(bench: Bench) -> None:
    dagster = partial(time_command, [sys.executable, "-c", "import dagster"], bench.folder)
    results = bench.in_turn({"help": partial(robo_assets, "--help", cwd=bench.folder), "dagster": dagster})
    ratios = [ours.seconds / theirs.seconds for ours, theirs in zip(*results.values(), strict=True)]
    bench.report("--help against import dagster", ratios, "times", at_most=1)


def measure(kind: str, bench: Bench) -> None:
    trees = Path(os.environ.get("SCALE_TREES", bench.folder))
    tiny = built_tree(kind, TINY, trees)
    for share in SHARES:
        folder, label = built_tree(kind, share, trees), f"{kind} x {share:g}"
        tick = time_command([sys.executable, "-c", _TICK, kind], folder)
        shutil.rmtree(folder / "unbuilt", ignore_errors=True)
        bench.report(f"{label}, first sensor tick", [float(tick.stdout)], "s", at_most=60)
        files = _files_of(folder, kind)
        commands = {
            "plan": ["plan"],
            "status": ["status"],
            "splits": ["build", "--steps=splits", "--force"],
            "build with nothing to do": ["build"],
        }
        contenders = {name: partial(robo_assets, *arguments, cwd=folder) for name, arguments in commands.items()}
        contenders |= {"start-up": partial(robo_assets, "build", cwd=tiny), "stat": partial(_bare_stat, files)}
        results = bench.in_turn(contenders)
        for name in commands:
            _report(bench, f"{label}, {name}", results[name])
        rounds = zip(results["build with nothing to do"], results["start-up"], results["stat"], strict=True)
        ratios = [(build.seconds - start.seconds) / stat for build, start, stat in rounds]
        bench.report(
            f"{label}, that less start-up, against a stat of {len(files):,} files",
            ratios,
            "times",
            at_most=4 if kind == "droid" else 10,
        )


droid, navsim, laion = (partial(measure, kind) for kind in TREES)


def built_tree(kind: str, share: float, trees: Path) -> Path:
    folder = trees / f"{kind}-{share:g}"
    if not (folder / "robo_assets.toml").exists():
        (folder / "raw").mkdir(parents=True)
        settings = importlib.import_module(f"benchmarks.{TREES[kind]}").write_scale_tree(folder / "raw", share)
        table = {"kind": kind, "raw": "raw", "settle_seconds": 0, **settings}
        write_settings(folder / "unbuilt.toml", {kind: {**table, "out": "unbuilt"}})
        write_settings(folder / "robo_assets.toml", {kind: {**table, "out": "out"}})
    if not (folder / "out/manifest").exists():
        # An index holds its shard's own ids, so it cannot be copied.
        dataset = load_project(folder / "robo_assets.toml").datasets[kind]
        fill(dataset, copied=[step.name for step in dataset.steps() if kind != "laion"])
        robo_assets("build", f"--workers={WORKERS}", cwd=folder)
    return folder


def _files_of(folder: Path, kind: str) -> list[str]:
    """Every input and output that has a receipt, once."""
    dataset = load_project(folder / "robo_assets.toml").datasets[kind]
    files: dict[str, None] = {}
    for step in dataset.steps():
        for partition in recorded_partitions(dataset.layout, step.name):
            for entry in Ledger(dataset.layout, step.name, partition).entries.values():
                for receipt in entry.receipts:
                    files.update((os.path.join(folder, "raw", at.path), None) for at in receipt.inputs if at.size >= 0)
                    files.update((os.path.join(folder, "out", at.path), None) for at in receipt.outputs)
    return list(files)


def _bare_stat(files: list[str]) -> float:
    started = time.perf_counter()
    for file in files:
        os.stat(file)
    return time.perf_counter() - started


def _report(bench: Bench, name: str, timings: list[Timing]) -> None:
    bench.report(name, [timing.seconds for timing in timings], "s")
    bench.report(f"{name}, memory", [max(timing.peak_mb for timing in timings)], "MB", at_most=1000)
