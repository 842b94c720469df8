"""Tells an `out` whose disk is away from one that was never built, so that automation fills no empty mount point."""

import dagster as dg

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.orchestration import internals


class OutMissing(UsageError):
    pass


def remember_out(instance: dg.DagsterInstance, dataset: AnyDataset) -> None:
    """Notes where the dataset stands built, if it does."""
    if dataset.layout.ledgers.is_dir() and not _was_built_there(instance, dataset):
        internals.remember(instance, _memory(dataset), ascii(str(dataset.layout.out)))


def require_out(instance: dg.DagsterInstance, dataset: AnyDataset) -> None:
    out = dataset.layout.out
    if _was_built_there(instance, dataset) and not dataset.layout.ledgers.is_dir():
        fate = "no longer holds what was built in it" if out.is_dir() else "is missing"
        raise OutMissing(
            f"the folder {out} {fate}; is its disk mounted? "
            f"If it was deleted on purpose, launch the job {dataset.name}_backfill by hand to build it again"
        )


def _was_built_there(instance: dg.DagsterInstance, dataset: AnyDataset) -> bool:
    return internals.recall(instance, _memory(dataset)) == ascii(str(dataset.layout.out))


def _memory(dataset: AnyDataset) -> str:
    return f"robo_assets/out/{dataset.name}"
