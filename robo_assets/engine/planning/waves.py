"""Cuts a build into runs whose raw data fits a cache, so that later steps find there what the first step has read.

For a URL that is the cache of downloads, and for a folder the memory in which Linux keeps files.
"""

from collections.abc import Callable, Sequence

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import environment_errors
from robo_assets.engine.limits import available_memory
from robo_assets.engine.planning.inputs import stat_input
from robo_assets.engine.planning.listing import files_read
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import items_of
from robo_assets.engine.remote.fetching import SHARE_KEPT
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.settings import Compute
from robo_assets.engine.state.ledger import recorded_partitions

# The rest is for the files that the steps write, and for the workers.
_SHARE_OF_MEMORY = 0.25


@environment_errors()
def waves(
    dataset: AnyDataset, partitions: Sequence[str], options: Options, compute: Compute, note: Callable[[str], None]
) -> list[list[str]]:
    """At least one."""
    if url_of(dataset.settings.raw):
        return _waves_of_downloads(dataset, partitions, options, note)
    # Other nodes have their own memory, and a GPU step would load its model for each wave.
    if len(partitions) < 2 or compute.backend != "local" or any(step.gpu for step in dataset.steps()):
        return [list(partitions)]
    return _waves_in_memory(dataset, partitions, options)


def _waves_of_downloads(
    dataset: AnyDataset, partitions: Sequence[str], options: Options, note: Callable[[str], None]
) -> list[list[str]]:
    room = SHARE_KEPT * dataset.settings.raw_cache_gb * 1e9
    found, largest = _cut(dataset, partitions, options, room)
    if largest > room:
        note(
            f"{dataset.source_name}: a partition has more than the cache holds, so each step fetches it again; "
            f"`raw_cache_gb = {largest / SHARE_KEPT / 1e9 * 1.01:.3g}` would spare that"
        )
    return found


def _waves_in_memory(dataset: AnyDataset, partitions: Sequence[str], options: Options) -> list[list[str]]:
    """Partitions that were read before have little to read now, so they all join the first wave."""
    known = set(recorded_partitions(dataset.layout, dataset.steps()[0].name))
    new = [partition for partition in partitions if partition not in known]
    if len(new) < 2 or not dataset.suits_waves():
        return [list(partitions)]
    (_, *later), _ = _cut(dataset, new, options, _SHARE_OF_MEMORY * available_memory())
    waiting = {partition for wave in later for partition in wave}
    return [[partition for partition in partitions if partition not in waiting], *later]


def _cut(dataset: AnyDataset, partitions: Sequence[str], options: Options, room: float) -> tuple[list[list[str]], int]:
    """The waves, and the bytes of the largest partition that has several files."""
    raw, first_step = str(dataset.settings.raw), dataset.steps()[0]
    found: list[list[str]] = [[]]
    in_wave: set[str] = set()
    wave_bytes = largest = 0
    for partition in partitions:
        items = [item for item in items_of(dataset, partition)[0] if options.covers(item.id)]
        sizes = {path: max(0, stat_input(raw, path).size) for path in files_read(first_step, items)}
        added = sum(size for path, size in sizes.items() if path not in in_wave)
        if found[-1] and added and wave_bytes + added > room:
            found.append([])
            in_wave, wave_bytes, added = set(), 0, sum(sizes.values())
        found[-1].append(partition)
        in_wave.update(sizes)
        wave_bytes += added
        largest = max(largest, sum(sizes.values()) if len(sizes) > 1 else 0)
    return found, largest
