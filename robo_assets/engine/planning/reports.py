"""What a plan found or a build did, per partition and summed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.state.publisher import foreign_files_message

_ADD_NOTHING = ("step", "partition", "data_version", "foreign_example")


@dataclass(frozen=True)
class Reject:
    step: str
    partition: str
    item: str
    reason: str


@dataclass
class StepReport:
    """One step in one partition, or in all if `partition` is None.

    Each item that reaches the step is in one of `built`, `current`, `filtered`, `rejected`, `pending` and `held`.
    """

    step: str
    partition: str | None = None
    built: int = 0
    current: int = 0
    filtered: int = 0
    rejected: int = 0
    pending: int = 0
    """In a plan, to be built. After a build, left unbuilt."""
    held: int = 0
    """Outputs that stay although their raw data has vanished."""
    adopted: int = 0
    linked: int = 0
    """Given the files of equal items. They are among the pending ones in a plan, and the current after a build."""
    restored: int = 0
    retired: int = 0
    new_content: int = 0
    """Items that were built before, from other raw data."""
    why_pending: Counter[str] = field(default_factory=Counter)
    why_filtered: Counter[str] = field(default_factory=Counter)
    rejects: list[Reject] = field(default_factory=list)
    needs_replace: Counter[str] = field(default_factory=Counter)
    """Pending items that only `--replace` would redo, by what changed."""
    foreign: int = 0
    """Files in the way that only `--adopt` would touch."""
    foreign_example: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    """The step's own numbers, such as frames, over all that is published."""
    bytes: int = 0
    retired_bytes: int = 0
    estimated_bytes: int = 0
    estimated_cpu_seconds: float = 0
    changes: int = 0
    """In a plan, the items that a build could act on. After a build, those it did."""
    seconds: float = 0
    data_version: str = ""
    """After a build of one partition, a hash of what is published."""
    withdrawn: Counter[str] = field(default_factory=Counter)
    """After a build, for each later asset, `splits` included, the items whose files it left out of sight."""
    displaced: list[str] = field(default_factory=list)
    """After a build, a warning for each of the user's files that it retired."""

    def add(self, other: "StepReport") -> None:
        for each in fields(self):
            if each.name not in _ADD_NOTHING:
                total: Any = getattr(self, each.name)
                total += getattr(other, each.name)
                setattr(self, each.name, total)
        self.foreign_example = self.foreign_example or other.foreign_example

    def obstacles(self, item_noun: str) -> list[str]:
        """Why a plain build cannot finish this step, each with the flag that lets it."""
        messages = [
            f"{self.step}: {reason}, so {counted(count, f'costly or adopted {item_noun}')} would be redone. "
            "`build --replace` does that, and sets the old files aside"
            for reason, count in self.needs_replace.items()
        ]
        if self.foreign:
            messages.append(f"{self.step}: {foreign_files_message(self.foreign, self.foreign_example)}")
        return messages


@dataclass
class SplitsReport:
    sizes: dict[str, int]
    """Samples per split."""
    empty: list[str]
    """Wanted splits with no sample."""
    notes: list[str]
    unbuilt_partitions: list[str]
    data_version: str
    rebuilt: bool = False
    left_out: dict[str, int] = field(default_factory=dict)
    """How many items the manifest leaves out, by the reason and its remedy."""
    item_noun: str = "items"
    seed_can_fill: list[str] = field(default_factory=list)
    displaced: list[str] = field(default_factory=list)
    """After a build, a warning for each of the user's files that it retired."""
    moved: dict[str, int] = field(default_factory=dict)
    """After a build, by partition, the held items that it retired because they stand built under another name."""
    cautions: list[str] = field(default_factory=list)
    """Warnings about the result, which hold for as long as it stands."""

    def warnings(self) -> list[str]:
        messages = [f"the {split} split is empty; {self._advice(split)}" for split in self.empty]
        if self.unbuilt_partitions:
            count, example = counted(len(self.unbuilt_partitions), "partitions"), self.unbuilt_partitions[0]
            messages.append(f"the manifest leaves out {count} not built yet, such as {example}")
        messages += [
            f"the manifest leaves out {counted(count, self.item_noun)}. {why}" for why, count in self.left_out.items()
        ]
        return [*messages, *self.cautions, *self.displaced]

    def _advice(self, split: str) -> str:
        if self.left_out or self.unbuilt_partitions:
            return "its samples may be among those that the manifest leaves out"
        if not any(self.sizes.values()):
            return f"all {self.item_noun} were rejected or filtered out, and `robo-assets status` says why"
        return f"{'try another `split_seed`, or ' * (split in self.seed_can_fill)}list its groups in `{split}_groups`"


@dataclass
class DatasetReport:
    """A plan or a build of one dataset."""

    name: str
    item_noun: str
    partitions: dict[str, dict[str, StepReport]] = field(default_factory=dict)
    """By partition, then by step. A build replaces its plan's reports as it goes."""
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What would fail a build, such as a missing model."""
    failed_checks: list[str] = field(default_factory=list)
    """After a build, the checks that found its files unfit for their trainer, each with the cause."""
    splits: SplitsReport | None = None
    renumbering_advice: str | None = None
    refusals: list[str] = field(default_factory=list)
    """What a build would destroy or leave wrong in `out`."""

    def put(self, report: StepReport) -> None:
        self.partitions.setdefault(report.partition or "", {})[report.step] = report

    @property
    def steps(self) -> dict[str, StepReport]:
        totals: dict[str, StepReport] = {}
        for reports in self.partitions.values():
            for name, report in reports.items():
                if name not in totals:
                    totals[name] = StepReport(name)
                totals[name].add(report)
                moved = min(report.held, self.splits.moved.get(report.partition or "", 0)) if self.splits else 0
                totals[name].held -= moved
                totals[name].retired += moved
                size = report.bytes * moved // max(1, report.held + report.current + report.built)  # About that.
                totals[name].bytes -= size
                totals[name].retired_bytes += size
        return totals

    @property
    def rejects(self) -> list[Reject]:
        return [reject for step in self.steps.values() for reject in step.rejects]

    @property
    def obstacles(self) -> list[str]:
        messages = [message for step in self.steps.values() for message in step.obstacles(self.item_noun)]
        return [*messages, *(f"splits: {refusal}" for refusal in self.refusals)]

    @property
    def all_warnings(self) -> list[str]:
        """With those that follow from the counts, as they stand now."""
        return list(
            dict.fromkeys(
                [
                    *self.warnings,
                    *(text for step in self.steps.values() for text in step.displaced),
                    *self._held_warning(),
                    *self._renumbering_warning(),
                ]
            )
        )

    def _held_warning(self) -> Iterator[str]:
        moved = self.splits.moved if self.splits else {}
        held = {key: max((step.held for step in steps.values()), default=0) for key, steps in self.partitions.items()}
        held = {key: count - moved.get(key, 0) for key, count in held.items() if count > moved.get(key, 0)}
        if held:
            lost = counted(sum(held.values()), self.item_noun)
            yield (
                f"the raw data of {lost} has vanished from {first_few(list(held))}. What was built stays in the "
                "dataset while it is up to date; `build --retire-missing` takes it out"
            )

    def _renumbering_warning(self) -> Iterator[str]:
        first = next(iter(self.steps.values()), StepReport(""))
        many = min(10, max(2, (first.built + first.current + first.pending) / 10))
        if self.renumbering_advice and first.new_content >= many:
            yield (
                f"{first.new_content:,} {self.item_noun} have new content under their old ids, and the splits "
                f"go by id. If they were renumbered, some have changed splits; {self.renumbering_advice}"
            )

    def partitions_with_work(self) -> list[str]:
        """In a plan: the partitions in which a build would change something."""
        return [key for key, reports in self.partitions.items() if any(each.changes for each in reports.values())]
