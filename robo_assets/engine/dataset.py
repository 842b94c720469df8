"""What a kind of dataset is to the engine: a listing, a chain of steps and a splitter."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from robo_assets.engine.hashing import hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.settings import DatasetSettings
from robo_assets.engine.splitter import Splitter
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.receipts import Entry, Recipe
from robo_assets.engine.step import Built, Item, Part, Step, Upstream

if TYPE_CHECKING:
    import pyarrow as pa

S = TypeVar("S", bound=DatasetSettings)
T = TypeVar("T")


@dataclass(frozen=True)
class Edit:
    """Something that a person did between two builds."""

    what: str
    """Such as "mark" or "transform"."""
    text: str
    episodes: Sequence[str] = ()


class Dataset(ABC, Generic[S, T]):
    """A named dataset with settings `S`, whose items carry a `T`.

    The constructor, `steps` and `splitter` run whenever Dagster loads the definitions, so they touch no file
    and import nothing heavy. An instance serves one run and may keep what it has read of the raw metadata.
    """

    kind: ClassVar[str]
    settings_model: ClassVar[type[DatasetSettings]]
    source_name: ClassVar[str]
    """The asset that lists the raw data, such as "raw_episodes"."""
    source_description: ClassVar[str]
    item_noun: ClassVar[str]
    """What its items are called, in the plural, such as "episodes"."""
    aiding_steps: ClassVar[Set[str]] = frozenset()
    """Steps that only prepare for later ones. `--steps` brings them along, and `diff` passes over their files."""
    numbering: ClassVar[Set[str]] = frozenset()
    """Columns that only number the samples, so that `diff` passes over their statistics."""

    format_setting: ClassVar[str | None] = None
    """The setting that chooses the trainer's format. Another value replaces the dataset, so it needs `--replace`."""
    _is_listed = False

    def __init__(self, name: str, settings: S) -> None:
        self.name = name
        self.settings = settings
        self.layout = Layout(settings.out, self.kind)
        self.cache = ListingCache(self.layout.cache)

    def fresh(self) -> Self:
        """The same dataset with nothing remembered, for a long-lived process that starts another run."""
        return type(self)(self.name, self.settings)

    def list_remote(self, since: float | None = None) -> None:
        """Once, before anything looks at a `raw` that is a URL. With `since`, another's later listing will do."""
        if not self._is_listed:
            self.settings.list_remote(time.time() if since is None else since)
            self._is_listed = True

    @property
    def snapshot_folder(self) -> Path:
        """By default beside `out`, where links can be made and no trainer's `**` finds them."""
        return self.settings.snapshots or Path(f"{self.settings.out.resolve()}.snapshots")

    def recorded_partitions(self) -> list[str]:
        """Those that a build has met. An aiding step may be newer than the ledgers of the steps after it."""
        found: set[str] = set()
        for step in self.steps():
            found.update(recorded_partitions(self.layout, step.name))
            if step.name not in self.aiding_steps:
                break
        return sorted(found)

    def once_built(self, step: str, partition: str) -> list[str]:
        """The items that have files, published or retired: for a kind that would not list them otherwise."""

        def read() -> list[str]:
            entries = Ledger(self.layout, step, partition).entries.values()
            return sorted(entry.item for entry in entries if entry.outcome == "built" or entry.retired or entry.claims)

        ledger = self.layout.ledger(step, partition)
        return self.cache.get(f"built-{partition}", [ledger], None, list[str], read) if ledger.exists() else []

    @abstractmethod
    def partitions(self) -> Sequence[str]:
        """The partitions in `raw`, sorted. Raises `UsageError`, saying what it looked for, if there is no data."""

    @abstractmethod
    def items(self, partition: str) -> Sequence[Item[T]]:
        """A partition's items, filtered ones included. Opens no media file.

        Raises `BadInput` if the partition cannot be listed at all, which rejects it whole.
        """

    @abstractmethod
    def steps(self) -> Sequence[Step[T]]:
        """The steps that the settings switch on, in order."""

    @abstractmethod
    def splitter(self) -> Splitter:
        """The last asset: it writes the manifest and the files that the kind's trainer expects."""

    def origin(self) -> Path:
        """The folder that makes it this dataset and no other. Two of them never go into one `out`."""
        return self.settings.raw

    def as_typed(self, step: str, recipe: Mapping[str, Any]) -> Mapping[str, Any]:
        """A step's recipe under the names of the settings that it comes from, to say why an item is stale."""
        return recipe

    def migration(self, ledgers: Mapping[str, Ledger]) -> Mapping[str, Sequence[Entry | Recipe]]:
        """By step, the records that bring one partition's ledgers from an earlier release's form to today's.

        A plan only assumes them. A build appends them in this order, and may be killed between two steps.
        """
        return {}

    def migrated_values(self, step: str, item: Item[T], part: Part, upstream: Upstream) -> Mapping[str, Any] | None:
        """The `values` of a migrated receipt that stands for this part, since `migration` cannot know today's."""
        return None

    def listing_hash(self, partition: str) -> str | None:
        """Of all that the steps' `describe` goes by, beside the settings, the ledgers and what the splitter `reads`.

        With it, a plan does not judge the items of a partition again while none of that has changed.
        """
        return None

    def suits_waves(self) -> bool:
        """Whether later steps read the raw files again, and can start before the first has seen every partition."""
        return False

    def redundant(self) -> Mapping[str, Mapping[str, str]]:
        """By partition, the items that the splits will leave out as copies, each with the reason.

        A step that `shares_files` filters them in place of building them. It is asked again before each step.
        """
        return {}

    def before_build(self) -> None:
        """Runs once before a build first writes to `out`. Commands that only read never call it."""
        return

    def lists_all(self, partition: str) -> bool:
        """Whether metadata names every item, so that one which `items` lacks was removed on purpose, and not lost."""
        return False

    def unwanted(self, partition: str, item: str) -> str | None:
        """For a held item, which may not be listed: why today's settings would leave it out."""
        return None

    def why_unfit(self, held: Upstream) -> str | None:
        """Like `unwanted`, from what every step recorded of the item. Asked only if all else speaks for keeping it."""
        return None

    def contents(self, built: Built) -> Set[str]:
        """What an item of the first step holds. A held item whose contents all stand built in others has moved."""
        hashes = sorted(built.input_hashes())
        return {hash_value([hashes, [receipt.values for receipt in built.receipts.values()]])} if hashes else set()

    def recording(self, built: Built) -> str | None:
        """What tells an item of the first step from another under the same id, whose files are then kept.

        Empty if that was not recorded of this one.
        """
        return None

    def listing_chores(self, partitions: Sequence[str]) -> Sequence[Callable[[], object]]:
        """Picklable calls that fill `cache` for listing these partitions, if that is slow enough to need workers."""
        return ()

    def warnings(self) -> Sequence[str]:
        """What users should know about the raw data as a whole, such as listed logs that the download lacks."""
        return ()

    def reads_raw(self) -> bool:
        """Whether its readers fetch samples from `raw`, which a snapshot does not freeze."""
        return False

    def raw_pointers(self, folder: Path) -> Mapping[str, bytes]:
        """The files in `.robo_assets/` that tell its readers where `raw` is, as a snapshot in `folder` needs them."""
        return {}

    def sample_versions(self, folder: Path, rows: "pa.RecordBatch", items: Mapping[str, str]) -> Iterable[str | None]:
        """For `diff`: what stands for the content of each of these manifest rows. `items` has that of each item."""
        return map(items.get, rows["id"].to_pylist())

    def edits_between(self, before: Path, after: Path, settings: Mapping[str, tuple[Any, Any]]) -> Sequence[Edit]:
        """For `diff`: what people did between two builds, beyond changing these settings."""
        return ()

    def derived_statistics(self, folder: Path) -> Mapping[str, Any]:
        """For `diff`, by file: statistics that are not stored as a JSON file with "stat" in its name."""
        return {}

    @classmethod
    def recognise(cls, folder: Path) -> dict[str, Any] | None:
        """For `init`: None unless `folder` is raw data of this kind, else any settings that it needs.

        Raises `UsageError`, with the remedy, for a folder that is meant for this kind and can never be built.
        """
        return None

    @classmethod
    def write_sample(cls, folder: Path) -> dict[str, Any] | None:
        """For `demo`: writes small, seeded raw data into `folder` and returns the settings that suit it."""
        return None


AnyDataset = Dataset[Any, Any]
