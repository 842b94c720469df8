"""A snapshot of DROID's 95,600 episodes against `cp -al`. SCALE_SHARES and SCALE_TREES apply as in `scale`."""

import json
import os
import shutil
from pathlib import Path

from benchmarks.harness import Bench, Timing, ratios, robo_assets, time_command
from benchmarks.scale import SHARES, built_tree


def run(bench: Bench) -> None:
    folder = built_tree("droid", SHARES[-1], Path(os.environ.get("SCALE_TREES", bench.folder)))

    def timed(command) -> Timing:
        for made in ("linked", "out.snapshots"):
            shutil.rmtree(folder / made, ignore_errors=True)
        os.sync()
        return command()

    results = bench.in_turn(
        {
            "cp -al": lambda: timed(lambda: time_command(["cp", "-al", "out", "linked"], folder)),
            "snapshot": lambda: timed(lambda: robo_assets("snapshot", "v1", "--json", cwd=folder)),
        }
    )
    record = json.loads(results["snapshot"][-1].stdout)["datasets"]["droid"]
    assert _files(folder / "out") == _files(Path(record["path"])) and not record["lacks"]
    label = f"snapshot of {sum(record['splits'].values()):,} episodes in {record['files']:,} files"
    seconds = {name: [timing.seconds for timing in timings] for name, timings in results.items()}
    bench.report("cp -al", seconds["cp -al"], "s")
    bench.report(label, seconds["snapshot"], "s")
    bench.report(f"{label}, against cp -al", ratios(seconds["snapshot"], seconds["cp -al"]), "times", at_most=3)
    bench.report(f"{label}, memory", [timing.peak_mb for timing in results["snapshot"]], "MB")
    bench.report(f"{label}, copied", [record["copied_bytes"] / 1e6], "MB")
    compared = robo_assets("diff", "v1", cwd=folder)
    assert "0 added, 0 removed, 0 changed, 0 moved" in compared.stdout
    bench.report("diff of that against out", [compared.seconds], "s")
    shutil.rmtree(folder / "out.snapshots")


def _files(folder: Path) -> set[str]:
    found = (os.path.relpath(f"{at}/{name}", folder) for at, _, names in os.walk(folder) for name in names)
    return {path for path in found if not path.startswith(".")}
