"""What a kind of dataset tells the engine about one step. Looping, skipping and publishing are not its concern."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from robo_assets.engine.errors import BadInput
from robo_assets.engine.state.receipts import Receipt

T = TypeVar("T")

WHOLE = ""
"""The name of the only part of a step that has no named parts."""
ANY_PART = "*"
"""In `Step.recipes`, for parts that the data names, such as cameras."""

_NUMBERED = re.compile(r"(.*) #(\d+)", re.DOTALL)


def numbered(part: str, number: int | None) -> str:
    """For one of several parts of an item that share the recipe of `part`."""
    return part if number is None else f"{part} #{number}"


def unnumbered(name: str) -> tuple[str, int | None]:
    found = _NUMBERED.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, None)


# Item, Part and Built are made for every item of every plan, and frozen ones take three times as long.
@dataclass(unsafe_hash=True, slots=True)
class Item(Generic[T]):
    """One unit of work in a partition: an episode, a camera, a token or a shard."""

    id: str
    source: T
    """Whatever the steps need to find the item's data. It is pickled to a worker, so keep it small."""
    weight: float = 0
    """Relative cost. Heavy items start first, so that no worker is left alone with one at the end."""
    absent: bool = False
    """Metadata lists it, but none of its files is there: filtered if never built, otherwise lost."""


@dataclass(slots=True)
class Part:
    """What one part of one item is made from, and what it makes. A change to any of this rebuilds it."""

    reads: Sequence[str] = ()
    """Files, relative to `raw` (absolute if they lie elsewhere), in a stable order. They need not exist."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """Small JSON values that the output depends on, such as a metadata row or a time range."""
    writes: Sequence[str] = ()
    """Files, relative to `out`. A part that writes none is a gate: it validates input and records facts."""
    uses: Sequence[str] = ()
    """Files that earlier steps wrote for this item, as `Built.path` names them."""
    facts: Mapping[str, Any] | None = None
    """What the step must record of its files. Unlike a new key in `values`, it spares old files that are already so."""
    judged_by: Any = None
    """A JSON value that only its checks go by. A change has a reject tried again, and rebuilds nothing."""


@dataclass(slots=True)
class Built:
    """An item as one step left it."""

    id: str
    out: Path
    receipts: Mapping[str, Receipt]
    essence: str | None = None

    def facts(self, part: str = WHOLE) -> Mapping[str, Any]:
        return self.receipts[part].facts

    def counts(self, part: str = WHOLE) -> Mapping[str, int]:
        return self.receipts[part].counts

    def path(self, part: str = WHOLE, index: int = 0) -> str:
        """Relative to `out`."""
        return self.receipts[part].outputs[index].path

    def input_hashes(self) -> set[str]:
        return {state.hash for receipt in self.receipts.values() for state in receipt.inputs if state.hash}

    def hashes(self) -> dict[str, str]:
        """Of each file, by its `path`."""
        receipts, essence = self.receipts.values(), self.essence or ""
        return {output.path: each.facts.get(essence, output.hash) for each in receipts for output in each.outputs}

    def output(self, part: str = WHOLE, index: int = 0) -> Path:
        return self.out / self.path(part, index)


Upstream = Mapping[str, Built]
"""The same item in every earlier step, by step name."""


@dataclass(slots=True)
class Job(Generic[T]):
    """One item in a worker's hands, with the parts that are wanted of it."""

    item: Item[T]
    parts: Mapping[str, Part]
    upstream: Upstream
    paths: Mapping[str, Sequence[Path]]
    scratch: Path
    """A folder that all workers on this partition share, removed when it is finished."""
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)

    def output(self, part: str = WHOLE, index: int = 0) -> Path:
        """Where to write `parts[part].writes[index]`. In `Step.adopt`, where that file already is."""
        return self.paths[part][index]

    def record(self, part: str = WHOLE, /, **facts: Any) -> None:
        """Keeps small JSON values in the receipt, for later steps and for `splits`."""
        self.facts.setdefault(part, {}).update(facts)

    def count(self, part: str = WHOLE, /, **counts: int) -> None:
        """Adds to numbers, such as `frames`, that reports sum over parts and items."""
        totals = self.counts.setdefault(part, {})
        for name, number in counts.items():
            totals[name] = totals.get(name, 0) + int(number)


@dataclass(frozen=True, slots=True)
class Check:
    """A test of published files, run in a worker on a sample of each partition."""

    name: str
    description: str
    run: Callable[[Built], Mapping[str, float] | None]
    """Raises `CheckFailed`. May return measurements to show; the largest of each is kept."""
    is_slow: bool = False
    """It runs on one item of each partition, however large that is."""


@dataclass(frozen=True, slots=True)
class Picture:
    caption: str
    media_type: str
    data: bytes


@dataclass(frozen=True, slots=True)
class Column:
    """One field of an output, for the schema shown in the UI."""

    name: str
    type: str
    description: str


class Step(ABC, Generic[T]):
    """Turns one item into files.

    A step is pickled once to each worker, where it lives for the whole run: it holds settings, and loads
    anything heavy in `prepare` or on first use. An item reaches it only when every earlier step has built it.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    version: ClassVar[int]
    """Raise it when the same input and settings would give another output."""
    tools: ClassVar[Sequence[str]] = ()
    """Up to two labels for the lineage graph, such as "pytorch"."""
    gpu: ClassVar[bool] = False
    """Runs in one process per device, where several threads call `build` at once to keep the device fed."""
    withdrawn_first: ClassVar[bool] = False
    """Its files make an item visible, so they are out of sight while an earlier step replaces that item's."""
    may_mix: ClassVar[Set[str]] = frozenset()
    """Keys of its recipes that change only compression. Items made with an earlier value stay in the manifest."""
    shares_files: ClassVar[bool] = False
    """A part's name, recipe and `values` decide its files, whatever the item. So equal parts are built only once."""
    essence: ClassVar[str | None] = None
    """A fact that stands for its files in later steps' `uses`, if those depend on less than every byte."""
    timeout_seconds: ClassVar[float | None] = 3600
    """An item that takes longer has hung."""

    @abstractmethod
    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        """For each part, the settings that shape its output, as JSON values. Never a path or a batch size."""

    @abstractmethod
    def describe(self, item: Item[T], upstream: Upstream) -> Mapping[str, Part]:
        """Each part of an item. Runs for every item of every plan, so it opens no file.

        Raises `Filtered` or `BadInput` for what the listing and earlier steps' facts already show.
        """

    @abstractmethod
    def build(self, job: Job[T]) -> None:
        """Writes every file of `job.parts` to `job.output(...)`.

        `BadInput` rejects the whole item, as does `FileNotFoundError` for a file in `reads`. `Filtered` leaves
        it out. Any other exception fails the run and records nothing.
        """

    def adopt(self, job: Job[T], part: str) -> None:
        """Checks a part's files that something else wrote, and records what `build` would have.

        Raises `BadInput` if they are unsound; they are then retired and the part is built.
        """
        raise BadInput(f"{self.name} cannot check files that it did not write")

    def places(self, partition: str, item: str) -> Sequence[str]:
        """Where something else may have left files of this item, so that they are found even if it is filtered."""
        return ()

    def prepare(self) -> None:
        """Runs once in a worker before its first item: heavy imports, loading a model."""

    @property
    def costly(self) -> bool:
        """Whether redoing its outputs after a recipe change needs `--replace`."""
        return False

    @property
    def notice(self) -> str | None:
        """A warning that goes wherever its outputs are reported, such as "not for training"."""
        return None

    def estimate_bytes(self, item: Item[T]) -> int:
        """Roughly how much disk an item's outputs take. It may stat, but opens no file."""
        return 0

    def estimate_cpu_seconds(self, item: Item[T]) -> float:
        """For a GPU step, roughly how long an item takes on this machine's CPU."""
        return 0

    def columns(self) -> Sequence[Column]:
        return ()

    def checks(self) -> Sequence[Check]:
        return ()

    def preview(self, item: Item[T], built: Built) -> Picture | None:
        """A picture of a built item. Runs in a worker."""
        return None
