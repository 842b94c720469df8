"""What a kind tells the engine about its last asset, which sees the whole dataset at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

from robo_assets.engine.state.receipts import Output
from robo_assets.engine.step import Column, Upstream

if TYPE_CHECKING:
    import pyarrow as pa

SPLITS_STEP = "splits"
SPLITS_PARTITION = "all"
MANIFEST_COLUMNS = (
    Column("id", "string", "The sample's id."),
    Column("split", "string", "train, val or test."),
    Column("group", "string", "Samples of one group share a split."),
)


class Match(NamedTuple):
    """Bytes that a working file and its pack have in common: where they start in each, and how many they are."""

    in_file: int
    in_pack: int
    size: int


class Packing(Protocol):
    """How some working files become one of the trainer's. Its methods run in a thread, and get each member's file."""

    @property
    def members(self) -> Sequence[Output]: ...

    def write(self, files: Mapping[Output, Path], pack: Path) -> None: ...

    def locate(self, files: Mapping[Output, Path], pack: Path) -> Iterable[tuple[Output, Sequence[Match]]]:
        """Where the bulk of each member lies in the pack, in the order of the member's bytes."""


class KeyedFile(NamedTuple):
    path: str
    key: str
    is_pack: bool


class SplitRun(Protocol):
    """The engine's side of one run of a splitter. Nothing is published unless `Splitter.write` returns."""

    @property
    def partitions(self) -> Sequence[str]:
        """Every partition in the ledger, sorted, those whose raw data is gone included."""

    @property
    def scratch(self) -> Path:
        """An empty folder on the output disk, removed afterwards."""

    def built(self, partition: str) -> list[Upstream]:
        """The items that are current and whole in every step, sorted by id. Read from the ledger at each call."""

    def skipped(self, partition: str) -> list[Upstream]:
        """The items that were not built to the end because they are `Dataset.redundant`, as far as they were."""

    def version(self, partition: str) -> str:
        """Stands for the partition's ledgers, and for all that `built` gives. It opens none that a plan has seen."""

    def add(self, rows: pa.Table) -> None:
        """Appends to the manifest. Every table has one schema, which begins with `MANIFEST_COLUMNS`."""

    def output(self, relative: str, key: str = "") -> Path:
        """Where to write a file that will stand at `<out>/<relative>`. Equal `key`s promise equal content."""

    def reuse(self, relative: str, key: str) -> bool:
        """Whether an earlier run's file with this key, under any name, will do, so that it need not be written.

        Files with keys stay in sight while items change, so only a splitter that has a marker may use them.
        """

    def pack(self, relative: str, key: str, packing: Packing) -> None:
        """Reuses or writes a file that holds working files. Once it is published, they take no disk of their own."""

    def keyed_files(self) -> list[KeyedFile]:
        """Those that this run has written or reused so far."""

    def reuse_all(self, files: Sequence[KeyedFile]) -> bool:
        """Reuses an earlier run's `keyed_files` if every one of them is in its place, and otherwise none."""

    def size(self, relative: str) -> int:
        """In bytes, of a file that this run has written or reused."""

    def note(self, text: str) -> None:
        """Tells the user something about the result, such as how many groups an imported split leaks."""

    def warn(self, text: str) -> None:
        """Like `note`, for what they would not expect and may need to act on."""


@dataclass(frozen=True, slots=True)
class SplitCheck:
    """A test of the whole published dataset."""

    name: str
    description: str
    run: Callable[[], None]
    """Raises `CheckFailed`."""


class Splitter(ABC):
    """Runs again when the ledger, a setting or a file in `reads` has changed. Equal input gives equal bytes."""

    description: ClassVar[str]
    version: ClassVar[int]
    imports: ClassVar[Mapping[str, str]] = {}
    """For a file that users may want to replace with their own, the setting that does it."""

    @abstractmethod
    def wanted(self) -> Sequence[str]:
        """The splits that the settings ask for. One that comes out empty is reported."""

    @abstractmethod
    def write(self, run: SplitRun) -> None:
        """Adds a manifest row per usable sample and writes the trainer's files. It needs no raw data."""

    def is_marker(self, relative: str) -> bool:
        """Whether the trainer opens nothing without this file. It is withdrawn first, and published last."""
        return False

    def packed_steps(self) -> Sequence[str]:
        """The steps whose files it hands to `SplitRun.pack`. With none, every output has a file of its own."""
        return ()

    def sweeps(self) -> Sequence[str]:
        """Patterns of the files in `out` that the trainer would load even if nothing listed them."""
        return ()

    def caches(self) -> Sequence[str]:
        """Patterns of the files that trainers compute into `out`."""
        return ()

    def trusted_caches(self) -> Sequence[str]:
        """Those of `caches` that a trainer would go on using for other data. They go when the dataset changes."""
        return self.caches()

    def names(self) -> Sequence[str]:
        """What shapes its files and is no setting, such as the dataset's name. A change has it run again."""
        return ()

    def checks(self) -> Sequence[SplitCheck]:
        return ()

    def follows_seed(self) -> bool:
        """False if the splits do not follow `split_seed`, so that it is no advice for an empty one."""
        return True

    def renumbering_advice(self) -> str | None:
        """If splits go by ids that a tool may renumber: how to make them go by something else."""
        return None

    def reads(self) -> Sequence[Path]:
        """Users' files that shape the splits, such as imported lists."""
        return ()

    def columns(self) -> Sequence[Column]:
        """The manifest's columns. The dataset card draws the distribution of each numeric one."""
        return MANIFEST_COLUMNS
