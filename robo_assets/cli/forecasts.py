"""What a plan will cost, where users should hear of it before the work starts."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from robo_assets.engine.errors import RunFailed, counted
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.engine.workers import devices
from robo_assets.pages.card.units import byte_size, duration
from robo_assets.project import Project


def needed_bytes(plan: DatasetReport) -> int:
    return sum(step.estimated_bytes for step in plan.steps.values())


def free_bytes(out: Path) -> int:
    return shutil.disk_usage(_nearest_existing(out)).free


def cost_warnings(project: Project, plans: Sequence[DatasetReport]) -> list[str]:
    return [*_disks_too_small(project, plans), *_gpu_steps_on_the_cpu(project, plans)]


def _disks_too_small(project: Project, plans: Sequence[DatasetReport]) -> Iterator[str]:
    outs = {plan.name: project.datasets[plan.name].layout.out for plan in plans}
    by_disk: dict[int, list[DatasetReport]] = defaultdict(list)
    for plan in filter(needed_bytes, plans):
        by_disk[_nearest_existing(outs[plan.name]).stat().st_dev].append(plan)
    for sharing in by_disk.values():
        out = outs[sharing[0].name]
        needed = sum(map(needed_bytes, sharing))
        free = free_bytes(out)
        if needed > free:
            yield (
                f"the disk of {out} is too small: building {', '.join(plan.name for plan in sharing)} "
                f"needs about {byte_size(needed)}, and {byte_size(free)} is free"
            )


def _gpu_steps_on_the_cpu(project: Project, plans: Sequence[DatasetReport]) -> Iterator[str]:
    for plan in plans:
        for step in plan.steps.values():
            try:
                on_cpu = (
                    step.estimated_cpu_seconds and project.compute.backend == "local" and not devices.visible_devices()
                )
            except RunFailed as error:
                yield f"{plan.name}/{step.step} will fail: {error}"
                continue
            if on_cpu:
                encoded = counted(step.pending - step.linked, plan.item_noun)
                yield (
                    f"{plan.name}/{step.step}: no GPU is visible. On the CPU, {encoded} "
                    f"will take about {duration(step.estimated_cpu_seconds)}"
                )


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
