import os
import time
from itertools import combinations

import psutil
import pytest

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.limits import available_memory, usable_cores
from robo_assets.engine.running.inspection import inspect_step
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.workers.cores import CoreShare
from robo_assets.engine.workers.devices import Device
from robo_assets_tests.engine import drive
from robo_assets_tests.engine.conftest import Site
from robo_assets_tests.engine.notes_kind import ImpatientDataset
from robo_assets_tests.support import build, outcomes, published, shared_workers


@pytest.fixture(autouse=True)
def private_node_locks(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBO_ASSETS_LOCK_DIR", str(tmp_path / "locks"))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def recorded_rejects(site):
    ledgers = [Ledger(site.dataset().layout, "styled", partition) for partition in "ab"]
    return [key for ledger in ledgers for key, entry in ledger.entries.items() if entry.outcome == "rejected"]


@pytest.mark.parametrize("mishap", ["kill", "segfault"])
def test_an_item_whose_worker_dies_once_is_built(site, mishap):
    site.note("a4").write_text(f"once {site.folder}/flag {mishap}")
    assert outcomes(site.build(), "styled") == (14, 0, 0, 0)
    assert (site.folder / "flag").exists()


def test_an_item_that_crashes_twice_is_rejected_and_not_tried_again(site):
    site.note("a0").write_text("segfault")
    report = site.build()
    assert outcomes(report, "styled") == (13, 0, 0, 1)
    assert "SIGSEGV twice on a/a0.txt" in report.rejects[0].reason
    assert site.build().partitions_with_work() == []


def test_an_item_that_hangs_twice_is_rejected(site):
    site.note("b1").write_text("sleep 600")
    assert [(each.item, "hung" in each.reason) for each in build(site.dataset(ImpatientDataset)).rejects] == [
        ("b1", True)
    ]


def test_crashes_on_every_item_blame_none(site):
    for file in site.raw.rglob("*.txt"):
        file.write_text("segfault")
    with pytest.raises(RunFailed, match="fails on every item"):
        site.build()
    assert recorded_rejects(site) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kill", "item a4: a worker died of SIGKILL"),
        ("full", "No space left on device"),
        ("bug", "KeyError: 'a bug'"),
        ("grow", r"a4\.txt changed while it was being read"),
        ("unmount", "cannot see the raw folder"),
    ],
)
def test_a_broken_environment_fails_the_run_and_rejects_nothing(site, text, message):
    site.note("a4").write_text(text)
    with pytest.raises(RunFailed, match=message):
        site.build()
    assert recorded_rejects(site) == []
    if text == "unmount":
        (site.folder / "unmounted").rename(site.raw)
    site.note("a4").write_text("mended")
    assert site.build().steps["index"].built == 14
    assert not list((site.out / ".robo_assets/staging").iterdir())


def test_a_git_lfs_pointer_is_named_as_such(site):
    (site.raw / "shared.txt").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    site.note("b0").write_text("bad")
    assert "shared.txt is a Git LFS pointer" in site.build().rejects[0].reason


def test_checks_see_what_is_published_and_pictures_are_rationed(built):
    for name in ("b0", "b1"):
        (built.out / f"styled/{name}/upper.txt").write_text("small!!")
    found = inspect_step(built.dataset(), "styled", ["a", "b"], shared_workers(), pictures=1)
    good, bad = (found[partition].checks["upper_case"] for partition in "ab")
    assert (good.checked, good.failures) == (1, []) and good.measurements["letters"] in (7, 8)
    assert "has small letters" in bad.failures[0]
    assert found["a"].picture.data.startswith(b"NOTE A") and found["b"].picture is None


def test_two_builds_of_one_dataset_share_the_work(site, tmp_path):
    for process in [drive.start(site), drive.start(site)]:
        assert process.wait() == 0
    assert len(site.work_done()) == len(set(site.work_done())) == 14 * 4
    clean = Site(tmp_path / "clean")
    clean.build()
    assert published(site.out) == published(clean.out)


def test_a_locked_partition_is_waited_for_while_the_others_are_built(site):
    with PartitionLock(site.dataset().layout, "a"):
        process = drive.start(site)
        assert "waiting for another build to finish with a" in process.stdout.readline()
        assert [path.name for path in sorted((site.out / "styled").iterdir())] == ["b0", "b1"]
    assert process.wait() == 0


def test_workers_die_with_a_killed_parent(site):
    site.note("a0").write_text("sleep 600")
    process = drive.start(site)
    wait_until(lambda: (site.out / "styled/b1").exists())
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.wait()
    assert workers
    wait_until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in workers))


def device_uses(site):
    ledgers = [Ledger(site.dataset().layout, "repeated", partition) for partition in "ab"]
    return [entry.receipts[0].facts for ledger in ledgers for entry in ledger.entries.values()]


def test_one_build_uses_every_device_with_a_process_each(site):
    site.settings["on_gpu"] = True
    assert drive.start(site, "gpu-a", "gpu-b").wait() == 0
    uses = {(use["device"], use["process"]) for use in device_uses(site)}
    assert sorted(device for device, _ in uses) == ["gpu-a", "gpu-b"]


def test_concurrent_builds_never_hold_one_device_twice(tmp_path):
    sites = [Site(tmp_path / name) for name in "xy"]
    locks = [Device(name, name).lock() for name in ("gpu-a", "gpu-b")]
    assert all(lock.try_acquire() for lock in locks)
    processes = []
    for site in sites:
        site.settings["on_gpu"] = True
        processes.append(drive.start(site, "gpu-a", "gpu-b"))
    # Both are now at the starting line, and neither keeps its partition locked while it waits.
    assert all("waiting for a free GPU" in process.stdout.readline() for process in processes)
    with PartitionLock(sites[0].dataset().layout, "a"):
        pass
    for lock in locks:
        lock.release()
    assert [process.wait() for process in processes] == [0, 0]
    tenures = {}
    for use in (use for site in sites for use in device_uses(site)):
        tenures.setdefault((use["device"], use["process"]), []).extend(use["span"])
    assert len(tenures) >= 2
    for (one, times), (other, other_times) in combinations(tenures.items(), 2):
        assert one[0] != other[0] or max(times) < min(other_times) or max(other_times) < min(times)


def test_concurrent_builds_share_the_cores():
    first, second = CoreShare(), CoreShare()
    first.cores = second.cores = 16
    first.join()
    assert first.current() == 16
    second.join()
    assert second.current() == 8
    first.leave()
    wait_until(lambda: second.current() == 16)
    second.leave()


@pytest.mark.parametrize(
    ("membership", "files", "wanted"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        (
            "5:memory:/x\n4:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "8", "cpu,cpuacct/cpu.cfs_period_us": "2"},
            4,
        ),
    ],
)
def test_cgroup_quotas_limit_the_cores(tmp_path, monkeypatch, membership, files, wanted):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path, tmp_path / "membership") == wanted


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": "4096", "job/step/memory.max": "max"}),
        ("3:memory:/job\n2:cpu:/", {"memory/job/memory.limit_in_bytes": "4096", "cpu/memory.limit_in_bytes": "1"}),
    ],
)
def test_cgroups_limit_the_memory(tmp_path, membership, files):
    assert 2**20 < available_memory(tmp_path, tmp_path / "membership") < os.sysconf("SC_PHYS_PAGES") * 4096
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_memory(tmp_path, tmp_path / "membership") == 4096
