"""Kills real builds at random moments. `make soak` sets SOAK_KILLS, which the kinds share; SOAK_SEED varies it."""

import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from robo_assets.project.kinds import KINDS
from robo_assets_tests.packed import unpack_into
from robo_assets_tests.support import published
from robo_assets_tests.system.commands import assert_same_tree, is_alive, run, same_file, start, wait_until, workers_of

pytestmark = pytest.mark.soak

KILLS_PER_KIND = -(-int(os.environ.get("SOAK_KILLS", 20)) // len(KINDS))
KILLS_PER_ROUND = 4


def ledger_bytes(out):
    total = 0
    for file in out.glob(".robo_assets/ledger/*/*.jsonl"):
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def kill_once(folder, kind, flags, full_ledger_bytes, chance):
    """Returns the victim, or None if the build ended first."""
    out, victim = folder / "out" / kind, chance.choice(["command", "worker", "group"])
    before = ledger_bytes(out)
    build = start("build", kind, "--workers=2", *flags, cwd=folder, start_new_session=True)
    if victim != "worker" and chance.random() < 0.2:
        time.sleep(chance.uniform(0.5, 4))  # While it starts up, and makes its Dagster instance.
    else:
        # Timed by progress, so that kills land among the writes however fast the machine is.
        goal = before + chance.uniform(0, 0.45) * full_ledger_bytes
        wait_until(lambda: ledger_bytes(out) > goal or build.poll() is not None, 600)
        time.sleep(chance.choice([0, 0.005, 0.1]) * chance.random())
    workers = workers_of(build)
    if build.poll() is not None or (victim == "worker" and not workers):
        victim = None
    with suppress(ProcessLookupError, psutil.NoSuchProcess):
        if victim == "group":
            os.killpg(build.pid, signal.SIGKILL)
        elif victim is not None:
            (build if victim == "command" else chance.choice(workers)).kill()
    output = build.communicate()[0]
    assert build.returncode in ((0, -signal.SIGKILL) if victim in ("command", "group") else (0,)), output
    wait_until(lambda: not any(map(is_alive, workers)), 60)
    return victim


@pytest.mark.parametrize("kind", KINDS)
def test_kills_leave_whole_files_and_the_next_run_finishes(kind, demo, tmp_path):
    out, clean = tmp_path / "out" / kind, demo[0] / "out" / kind
    chance, kills = random.Random(kind + os.environ.get("SOAK_SEED", "")), Counter()
    shutil.copytree(demo[0] / "raw" / kind, tmp_path / "raw" / kind)
    shutil.copy(demo[0] / "robo_assets.toml", tmp_path)
    full_ledger_bytes = ledger_bytes(clean)
    unpacked = unpack_into(clean, shutil.copytree(clean, tmp_path / "unpacked"))
    while kills.total() < KILLS_PER_KIND:
        # A round builds from nothing, or replaces a finished tree.
        flags = ["--force"] if kills and chance.random() < 0.4 else []
        if out.exists() and not flags:
            shutil.rmtree(out)
            shutil.rmtree(tmp_path / ".dagster")
        for _ in range(min(KILLS_PER_ROUND, KILLS_PER_KIND - kills.total())):
            victim = kill_once(tmp_path, kind, flags, full_ledger_bytes, chance)
            if victim is None:
                break
            kills[victim] += 1
            assert [path for path in published(out) if not same_file(out / path, unpacked / path)] == []
        run("build", kind, "--workers=1", cwd=tmp_path)
        assert_same_tree(out, clean)
        assert not list(out.glob(".robo_assets/staging/*")) and not list(out.rglob("*.tmp"))
    run("verify", kind, cwd=tmp_path)
    print(kind, dict(kills))
