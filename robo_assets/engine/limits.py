"""The cores and the memory that this process may use. Containers and Slurm limit both through cgroups."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """The CPU affinity, cut to the tightest quota that applies."""
    quotas = [quota for folder in _folders("cpu", cgroups, membership) for quota in _quota(folder)]
    return max(1, math.ceil(min([len(os.sched_getaffinity(0)), *quotas])))


def available_memory(cgroups: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> int:
    """The bytes that no program needs, cut to the tightest limit that applies."""
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    folders = _folders("memory", cgroups, membership)
    files = [folder / name for folder in folders for name in ("memory.max", "memory.limit_in_bytes")]
    limits = [file.read_text().strip() for file in files if file.exists()]
    return min([1024 * int(fields["MemAvailable:"]), *(int(limit) for limit in limits if limit != "max")])


def _folders(controller: str, cgroups: Path, membership: Path) -> Iterator[Path]:
    """Those of our cgroup and of the ones around it, in either version of cgroups."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                yield cgroups / controllers / folder.relative_to("/")


def _quota(folder: Path) -> list[float]:
    if (folder / "cpu.max").exists():
        quota, period = (folder / "cpu.max").read_text().split()
    elif (folder / "cpu.cfs_quota_us").exists():
        quota, period = ((folder / f"cpu.cfs_{name}_us").read_text().strip() for name in ("quota", "period"))
    else:
        return []
    return [] if quota in ("max", "-1") else [int(quota) / int(period)]
