"""Cuts a build from a URL into runs whose raw data fits the cache, so that later steps find what the first fetched."""

from collections.abc import Callable, Sequence

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import environment_errors
from robo_assets.engine.planning.inputs import stat_input
from robo_assets.engine.planning.listing import files_read
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import items_of
from robo_assets.engine.remote.fetching import SHARE_KEPT
from robo_assets.engine.remote.mirror import url_of


@environment_errors()
def waves(
    dataset: AnyDataset, partitions: Sequence[str], options: Options, note: Callable[[str], None]
) -> list[list[str]]:
    """At least one. A local `raw` needs no more."""
    raw, room = str(dataset.settings.raw), SHARE_KEPT * dataset.settings.raw_cache_gb * 1e9
    if not url_of(raw):
        return [list(partitions)]
    found: list[list[str]] = [[]]
    held, largest, steps = dict[str, int](), 0, dataset.steps()
    for partition in partitions:
        items = [item for item in items_of(dataset, partition)[0] if options.covers(item.id)]
        sizes = {path: max(0, stat_input(raw, path).size) for path in files_read(steps[0], items)}
        if found[-1] and not sizes.keys() <= held.keys() and sum((held | sizes).values()) > room:
            found.append([])
            held = {}
        found[-1].append(partition)
        held |= sizes
        largest = max(largest, sum(sizes.values()) if len(sizes) > 1 else 0)
    if largest > room:
        note(
            f"{dataset.source_name}: a partition has more than the cache holds, so each step fetches it again; "
            f"`raw_cache_gb = {largest / SHARE_KEPT / 1e9 * 1.01:.3g}` would spare that"
        )
    return found
