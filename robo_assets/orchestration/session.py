"""What an asset works with while it runs. A step launched from the UI makes its own; the command line lends one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import dagster as dg
from pydantic import Field

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors
from robo_assets.engine.files import printable
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.settings import Compute
from robo_assets.engine.workers.crew import Workers
from robo_assets.orchestration import internals
from robo_assets.orchestration.partitions import partition_of, partitions_def

_SECONDS_BETWEEN_LOG_LINES = 30


class SplitsConfig(dg.Config):
    force: bool = Field(False, description="Rebuild what is current too, and try rejected items again.")
    adopt: bool = Field(False, description="Check files that the ledger never claimed, and keep the sound ones.")

    def options(self) -> Options:
        return Options(force=self.force, adopt=self.adopt)


class StepConfig(SplitsConfig):
    replace: bool = Field(False, description="Redo costly or adopted outputs whose settings have changed.")
    items: list[str] = Field([], description="Build only the items with these ids. Empty means all.")

    def options(self) -> Options:
        return Options(self.force, self.replace, self.adopt, items=frozenset(self.items) or None)


@dataclass
class Session:
    dataset: AnyDataset
    workers: Workers
    options: Options
    partitions: Sequence[str]
    report: DatasetReport
    """Receives what is done."""
    progress: Progress = field(default_factory=Progress)
    is_command_line: bool = False


@dataclass(frozen=True)
class Site:
    """A dataset and the means to build it."""

    dataset: AnyDataset
    compute: Compute
    lent: Session | None = None

    @property
    def partitions_def(self) -> dg.PartitionsDefinition | None:
        """None on the command line: a run can declare only a range, and the partitions with work are scattered."""
        return partitions_def(self.dataset) if self.lent is None else None

    @contextmanager
    def session(self, context: dg.AssetExecutionContext, options: Options) -> Iterator[Session]:
        with plain_failures(), internals.lasting_connections(context.instance):
            if self.lent is not None:
                yield self.lent
                return
            dataset = self.dataset.fresh()
            with Workers(self.compute) as workers:
                report = DatasetReport(dataset.name, dataset.item_noun)
                yield Session(dataset, workers, options, _partitions(context, dataset), report)


def _partitions(context: dg.AssetExecutionContext, dataset: AnyDataset) -> Sequence[str]:
    """The run's partitions, without those that exist only in Dagster. Naming none, as checks do, means all."""
    if context.assets_def.partitions_def is None:
        return ()
    planner = Planner(dataset)
    if not (context.has_partition_key or context.has_partition_key_range):
        return planner.partitions()
    asked, first_step = [partition_of(key) for key in context.partition_keys], planner.steps[0].name
    real = [each for each in asked if each in planner.listed or dataset.layout.ledger(first_step, each).exists()]
    if unknown := sorted(set(asked).difference(real)):
        complaint = f"{dataset.settings.raw} has no partition {', '.join(map(repr, unknown[:5]))}"
        if not real:
            raise UsageError(complaint)
        context.log.warning(complaint)
    return real


@contextmanager
def plain_failures() -> Iterator[None]:
    """Puts the engine's message where the UI shows a failure first. The engine's error is the `__cause__`."""
    try:
        with environment_errors():
            yield
    except (UsageError, RunFailed) as error:
        raise dg.Failure(printable(str(error)), allow_retries=False) from error


class LoggedProgress(Progress):
    """Writes to the run's log now and then, and passes everything on."""

    def __init__(self, context: dg.AssetExecutionContext, session: Session) -> None:
        self._log, self._session = context.log, session
        self._started = self._logged = time.monotonic()
        self._items = 0

    def advance(self, step: str, items: int) -> None:
        self._session.progress.advance(step, items)
        self._items += items
        if items and (now := time.monotonic()) - self._logged >= _SECONDS_BETWEEN_LOG_LINES:
            self._logged, rate = now, self._items / (now - self._started)
            self._log.info(f"{step}: {self._items:,} {self._session.dataset.item_noun} so far, {rate:,.2f} a second")

    def note(self, text: str) -> None:
        self._session.progress.note(text)
        self._log.info(printable(text))
