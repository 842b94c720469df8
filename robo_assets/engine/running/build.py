"""The engine's one way in. Each asset calls one method of a `Build`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, UsageError, environment_errors
from robo_assets.engine.planning.last_splits import last_splits, splits_are_current
from robo_assets.engine.planning.listing import Listing, list_surveyed
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.origin import is_same_dataset, record_origin
from robo_assets.engine.planning.plan import make_plan
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.recipes import shaping_settings
from robo_assets.engine.planning.refusals import another_format, only_copies
from robo_assets.engine.planning.reports import DatasetReport, SplitsReport, StepReport
from robo_assets.engine.running.inspection import Inspection, inspect_step
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.running.settling import adopt_packs, note_damage, rescue, settle
from robo_assets.engine.running.splits import write_splits
from robo_assets.engine.running.step_run import StepRun
from robo_assets.engine.running.tidying import settle_overwritten, tidy
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.ledger import recorded_steps
from robo_assets.engine.state.locks import Lock
from robo_assets.engine.state.packs import DamagedFile
from robo_assets.engine.state.partition_lock import sweep_staging
from robo_assets.engine.state.receipts import Output
from robo_assets.engine.state.saved_settings import save_settings
from robo_assets.engine.state.settings_lock import agree_on
from robo_assets.engine.step import Step
from robo_assets.engine.workers.calls import Call, Shipment
from robo_assets.engine.workers.manager import Workers

# Fewer are done sooner than workers start.
_FEWEST_CHORES = 8


class Build:
    """One run's work on one dataset. What it has judged it remembers, so all assets of a run share one."""

    def __init__(self, dataset: AnyDataset, workers: Workers) -> None:
        self.dataset, self.workers = dataset.fresh(), workers
        self.dataset.cache.writable = True
        self.planner = Planner(self.dataset)
        self._agreement: Lock | None = None
        self._redoes_splits = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._agreement is not None:
            self._agreement.release()
            self._agreement = None

    @environment_errors()
    def plan(
        self, options: Options, partitions: Sequence[str] | None, steps: Sequence[str] | None, progress: Progress
    ) -> DatasetReport:
        """What there is to do. Its `problems` and `obstacles` would stop a build."""
        recorded_steps(self.dataset.layout)
        if options.adopt:
            adopt_packs(self.dataset)
        if list(steps or ()) != [SPLITS_STEP]:
            self._read_metadata(partitions, progress)
        plan = make_plan(self.planner, options, partitions, steps)
        self._redoes_splits = _tidies(options)
        if self.dataset.layout.ledgers.is_dir() and self._is_same_dataset(options):
            record_origin(self.dataset)
        return plan

    def list_raw(self, partitions: Sequence[str], progress: Progress) -> Iterator[tuple[str, Listing | None]]:
        """None for a partition that has vanished."""
        with environment_errors():
            self._read_metadata(partitions, progress)
            for each in partitions:
                yield each, list_surveyed(self.planner, each) if each in self.planner.listed else None

    def step(self, name: str, partitions: Sequence[str], options: Options, progress: Progress) -> Iterator[StepReport]:
        """Yields each partition's report as it is finished, in no fixed order.

        Items that need `--replace` or `--adopt` are left pending, and named by the report's `obstacles`.
        """
        with environment_errors():
            planner = self.planner
            step = next(step for step in planner.steps if step.name == name)
            if planner.listed and planner.recipes(step) is None:
                raise planner.problems[name]
            self._enter_out(options)
            sweep_staging(self.dataset.layout, partitions)
            if step.shares_files:
                planner.update_redundant()
            yield from StepRun(planner, step, options, self.workers, progress).run(partitions)

    def inspect(self, name: str, partitions: Sequence[str], pictures: int = 0) -> dict[str, Inspection]:
        return inspect_step(self.dataset, name, partitions, self.workers, pictures)

    @environment_errors()
    def splits(self, options: Options, progress: Progress) -> SplitsReport:
        """Does nothing if no ledger, setting or imported file has changed."""
        repaired: set[Output] = set()
        while True:
            try:
                return self._splits(options)
            except DamagedFile as damage:
                if damage.output in repaired:
                    raise
                repaired.add(damage.output)
                progress.note(f"{self.dataset.layout.out / damage.output.path} is damaged, and is being built again")
                self._repair(damage.output, progress)

    def _repair(self, damaged: Output, progress: Progress) -> None:
        """Builds the items again that a damaged file has cost, and no others."""
        lost, has_raw = note_damage(self.dataset.layout, damaged), self.planner.has_raw
        self.planner = Planner(self.dataset)
        steps = [step.name for step in self.planner.steps if has_raw]
        for (name, partition), items in lost.items():
            if name in steps:
                list(self.step(name, [partition], Options(items=items), progress))

    def _splits(self, options: Options) -> SplitsReport:
        planner, displaced = self.planner, list[str]()
        planner.do_without_lost_raw()
        self._enter_out(options)
        sweep_staging(self.dataset.layout)
        planner.update_redundant()
        report = None if options.force or _tidies(options) else self.current_splits()
        if report:
            return report
        for refusal in only_copies(planner, planner.held(), options):
            raise UsageError(f"{self.dataset.name}/{SPLITS_STEP}: {refusal}")
        rescue(self.dataset.layout)
        moved = tidy(planner, displaced)
        report = write_splits(planner, options, settle_overwritten(planner, give_up=options.retire_missing))
        if self.dataset.layout.unsettled.exists():
            settle(self.dataset.layout)
        report.moved, report.displaced = moved, [*displaced, *report.displaced]
        if options.retire_missing and planner.has_raw and not planner.held():
            record_origin(self.dataset)
        return report

    def current_splits(self) -> SplitsReport | None:
        """The last splits, if running them again would change nothing."""
        return last_splits(self.dataset) if not self._redoes_splits and splits_are_current(self.planner) else None

    def _enter_out(self, options: Options) -> None:
        """Before the first write: `out` must be this dataset's, and no build with other settings at work in it."""
        if self._agreement is None:
            recorded_steps(self.dataset.layout)
            self.dataset.layout.require_reachable()
            is_same = self._is_same_dataset(options)
            for refusal in another_format(self.dataset, options):
                raise UsageError(refusal)
            self._agreement = agree_on(
                {"kind": self.dataset.kind, **shaping_settings(self.dataset)}, self.dataset.layout
            )
            if is_same:
                record_origin(self.dataset)
            save_settings(self.dataset.name, self.dataset.settings)
            self.dataset.before_build()
            if options.adopt:
                adopt_packs(self.dataset)
            if self.dataset.layout.pack_tables.exists() and not self.dataset.splitter().packed_steps():
                settle(self.dataset.layout, keeps_packs=False)

    def _is_same_dataset(self, options: Options) -> bool:
        return self.planner.has_raw and is_same_dataset(self.planner, options, may_replace=True)

    def _read_metadata(self, partitions: Sequence[str] | None, progress: Progress) -> None:
        """Has workers read slow metadata, so that the listing that follows finds it in the cache."""
        listed, step = self.planner.listed, self.planner.steps[0]
        chores = self.dataset.listing_chores(list(listed) if partitions is None else partitions)
        if len(chores) < _FEWEST_CHORES:
            return
        progress.note(
            f"{self.dataset.name}: reading the metadata of {len(chores):,} partitions; later runs remember it"
        )
        shipment = Shipment.of(step, prepare=False)
        for _, result in self.workers.run_all(
            Call(_do, shipment, each, "listing", step.timeout_seconds) for each in chores
        ):
            if isinstance(result, Exception):
                raise result


def _tidies(options: Options) -> bool:
    """These flags act on files that current splits know nothing of."""
    return options.adopt or options.retire_missing


def _do(_: Step[Any], chore: Callable[[], object]) -> None:
    with suppress(BadInput):  # The listing meets it again, and rejects the partition.
        chore()
