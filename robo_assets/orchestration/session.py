"""What the assets of one run share, as a Dagster resource: the workers, and a `Build` of each dataset."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import dagster as dg
from pydantic import ValidationError

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors, naming_a_full_disk
from robo_assets.engine.files import printable
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.engine.remote.mirror import with_urls
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.settings import Compute
from robo_assets.engine.workers.manager import Workers
from robo_assets.orchestration.instance import share_databases

RESOURCE = "robo_assets_compute"
_SECONDS_BETWEEN_LOG_LINES = 30


@dataclass
class Session:
    """One dataset's part in a run."""

    build: Build
    report: DatasetReport
    """Receives what is done."""
    progress: Progress = field(default_factory=Progress)
    partitions: Sequence[str] | None = None
    """From the command line: a run can declare only a range, and the partitions with work are scattered."""
    draws: bool = True
    """Whether previews and the dataset card are made."""


class Sessions(ExitStack):
    """The resource. Workers start when a step has work for them."""

    def __init__(self, workers: Workers, *lent: Session) -> None:
        super().__init__()
        self._workers, self._open = workers, {each.report.name: each for each in lent}

    @contextmanager
    def of(self, dataset: AnyDataset) -> Iterator[Session]:
        """Puts the engine's message where the UI shows a failure first. The engine's error is the `__cause__`."""
        try:
            with naming_a_full_disk(dataset.layout.out), environment_errors():
                if dataset.name not in self._open:
                    build = self.enter_context(Build(dataset, self._workers))
                    self._open[dataset.name] = Session(build, DatasetReport(dataset.name, dataset.item_noun))
                yield self._open[dataset.name]
        except (UsageError, RunFailed) as error:
            raise dg.Failure(printable(with_urls(str(error))), allow_retries=False) from error


def compute_resource(compute: Compute, *lent: Session) -> dg.ResourceDefinition:
    """A run's config may override `[compute]`. The command line lends the session in which it has planned."""
    types = {"backend": str, "address": str, "workers": dg.Noneable(int)}
    schema = {
        name: dg.Field(kind, getattr(compute, name), description=Compute.model_fields[name].description)
        for name, kind in types.items()
    }

    @dg.resource(config_schema=schema)
    def sessions(context: dg.InitResourceContext) -> Iterator[Sessions]:
        if context.instance and context.run and context.instance.is_persistent:
            share_databases(context.instance, context.run.run_id)
        with Workers(Compute(**context.resource_config)) as workers, Sessions(workers, *lent) as made:
            yield made

    return sessions.configured(_checked, schema, "Where items are built.")


def _checked(config: dict[str, Any]) -> dict[str, Any]:
    """Dagster's schema knows no ranges. This runs before a run exists, so a slip fails no partition."""
    try:
        Compute(**config)
    except ValidationError as error:
        faults = (f"{fault['loc'][0]} is {fault['input']!r}. {fault['msg']}" for fault in error.errors())
        message = f"{RESOURCE}: {'; '.join(faults)}"
        raise dg.DagsterInvalidConfigError(message, [], config) from None  # type: ignore[no-untyped-call]
    return config


class LoggedProgress(Progress):
    """Writes to the run's log now and then, and passes everything on."""

    def __init__(self, context: dg.AssetExecutionContext | dg.OpExecutionContext, session: Session) -> None:
        self._log, self._session = context.log, session
        self._started = self._logged = time.monotonic()
        self._items = 0

    def advance(self, step: str, items: int) -> None:
        self._session.progress.advance(step, items)
        self._items += items
        now = time.monotonic()
        if items and now - self._logged >= _SECONDS_BETWEEN_LOG_LINES:
            self._logged, rate = now, self._items / (now - self._started)
            self._log.info(f"{step}: {self._items:,} {self._session.report.item_noun} so far, {rate:,.2f} a second")

    def note(self, text: str) -> None:
        self._session.progress.note(text)
        self._log.info(printable(text))
