"""The CPU time of commands that have little to do, beside that of importing our main libraries."""

import sys
from functools import partial

from benchmarks.droid import write_scenes, write_tree
from benchmarks.harness import Bench, ratios, robo_assets, time_command

EPISODES = 12
_IMPORTS = "import dagster, pyarrow.parquet, av, numpy"


def run(bench: Bench) -> None:
    write_tree(bench.folder / "raw", EPISODES, write_scenes(bench.folder))
    robo_assets("convert", "raw", "out", cwd=bench.folder)
    commands = {
        "convert with nothing to do": (("convert", "raw", "out"), 1),
        "status": (("status", "--config", "out"), 0.5),
        "inspect": (("inspect", "raw", "--sheet", "sheet.jpg"), 0.5),
    }
    contenders = {name: partial(robo_assets, *words, cwd=bench.folder) for name, (words, _) in commands.items()}
    contenders[_IMPORTS] = partial(time_command, [sys.executable, "-c", _IMPORTS], bench.folder)
    seconds = {name: [each.cpu_seconds for each in found] for name, found in bench.in_turn(contenders).items()}
    bench.report(_IMPORTS, seconds[_IMPORTS], "s of CPU")
    for name, (_, target) in commands.items():
        bench.report(name, seconds[name], "s of CPU")
        bench.report(name, ratios(seconds[name], seconds[_IMPORTS]), "times the imports", at_most=target)
