"""Has workers read slow metadata, so that the listing that follows finds it in the cache."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, environment_errors
from robo_assets.engine.planning.inputs import require_raw
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.step import Step
from robo_assets.engine.workers.calls import Call, Shipment
from robo_assets.engine.workers.crew import Workers

# Fewer are done sooner than workers start.
_FEWEST_CHORES = 8


@environment_errors()
def warm_listings(dataset: AnyDataset, partitions: Sequence[str] | None, workers: Workers, progress: Progress) -> None:
    require_raw(dataset.settings.raw)
    dataset.cache.writable = True
    chores = dataset.listing_chores(dataset.partitions() if partitions is None else partitions)
    if len(chores) < _FEWEST_CHORES:
        return
    progress.note(f"{dataset.name}: reading the metadata of {len(chores):,} partitions; later runs will remember it")
    step = dataset.steps()[0]
    shipment = Shipment.of(step, prepare=False)
    for _, result in workers.run_all(Call(_do, shipment, chore, "listing", step.timeout_seconds) for chore in chores):
        if isinstance(result, Exception):
            raise result


def _do(_: Step[Any], chore: Callable[[], object]) -> None:
    with suppress(BadInput):  # The listing meets it again, and rejects the partition.
        chore()
