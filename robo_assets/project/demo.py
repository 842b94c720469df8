"""A folder of small raw data of every kind, with a settings file for it."""

import os
import shutil
from pathlib import Path

from robo_assets.engine.errors import UsageError, environment_errors
from robo_assets.project.kinds import KINDS, dataset_class
from robo_assets.project.loading import SETTINGS_FILE
from robo_assets.project.overrides import Table
from robo_assets.project.starter import write_settings

_OPENING = "# Written by `robo-assets demo`.\n"
_BAGS = "bags"
"""Beside `raw`, since no dataset of the demo reads them: docs/ros.md starts from them."""
_UNFINISHED = ".robo_assets_demo.tmp"


@environment_errors()
def write_demo(folder: Path) -> Path:
    """Returns the settings file. It writes only what is missing, so it can be run again and loses no edit."""
    from robo_assets.datasets.episodes.sample_bags import write_sample_bags

    file, staging = folder / SETTINGS_FILE, folder / _UNFINISHED
    is_ours = file.is_file() and _OPENING.strip().encode() in file.read_bytes()
    ours = [file, folder / _BAGS, *(folder / side / kind for side in ("raw", "out") for kind in KINDS)]
    taken = [path for path in ours if os.path.lexists(path)]
    if taken and not is_ours:
        raise UsageError(f"{taken[0]} is not the demo's, and is left as it is; name another folder for the demo")
    if folder.is_file():
        raise UsageError(f"{folder} is a file; wanted a folder for the demo")
    missing = [kind for kind in KINDS if not os.path.lexists(folder / "raw" / kind)]
    shutil.rmtree(staging, ignore_errors=True)
    try:
        tables = {kind: _write_sample(kind, staging / kind) for kind in missing}
        # The settings file goes first: it is what tells the next run that the rest is the demo's.
        if not is_ours:
            write_settings(file, tables, _OPENING)
        (folder / "raw").mkdir(exist_ok=True)
        for kind in missing:
            (staging / kind).rename(folder / "raw" / kind)
        if not os.path.lexists(folder / _BAGS):
            write_sample_bags(staging / _BAGS)
            (staging / _BAGS).rename(folder / _BAGS)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return file


def _write_sample(kind: str, folder: Path) -> Table:
    folder.mkdir(parents=True)
    return {
        "kind": kind,
        "raw": f"raw/{kind}",
        "out": f"out/{kind}",
        **(dataset_class(kind).write_sample(folder) or {}),
    }
