"""What an input format tells the rest: how to recognise it, its schema, its episodes, and how to open one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

from robo_assets.engine.listing_cache import ListingCache
from robo_assets.episodes.record import Episode, Schema

EPISODES_PER_PARTITION = 1000
EXTRA_FRAMES_ADVICE = ". If a discarded take follows the episode, `allow_extra_frames` builds from the first frames"


class Ref(Struct, frozen=True, gc=False):
    """Where one episode lies. It is pickled to a worker, so keep it small."""

    id: str
    """Its place in the source. Adding another episode should not change it."""
    files: Sequence[str]
    """All that it is read from, relative to the source's `folder`. A change to one has it looked at again."""
    place: Any = None
    """A small JSON value, made of lists and not tuples, that `open` needs: a byte range, a key, an entry of `meta/`."""
    split: str = "train"
    """The source's own name for its split, such as `val` or `test_unseen`."""
    fault: str = ""
    """Why it cannot be read, if the listing already shows that. It names the file."""
    weight: float = 0
    """Its relative cost."""
    absent: bool = False
    """Metadata lists it, but none of its files is there."""
    rows: int = 0
    """About how many it has, if the listing tells. It serves only a plan's estimates."""


@dataclass(frozen=True)
class Named:
    """The names that the settings give, for a source that lists files by camera or knows no convention."""

    cameras: Sequence[str] | None = None
    state: Sequence[str] | None = None
    action: Sequence[str] | None = None
    instruction: str = ""
    """Given to episodes that have none, so a source need not make one from a folder's name."""
    allow_extra_frames: bool = False
    finds_colours: bool = True
    """False once `swap_colours` is set, so that a source need not decide or say what it decided."""
    depth: bool | Sequence[str] = False
    other: Sequence[str] | None = None
    fps: float | None = None
    """The rows a second, for a source whose streams have clocks of their own."""
    max_age_ms: float | None = None
    cuts_at_gaps: bool = False
    on_change_topics: Sequence[str] = ()
    marker_topic: str | None = None
    instruction_topic: str | None = None
    message_definitions: Path | None = None

    def wants_depth(self, camera: str) -> bool:
        return self.depth if isinstance(self.depth, bool) else camera in self.depth


class Source(ABC):
    """One dataset in one format. The constructor runs for every episode in a worker, so it touches no file."""

    lists_all: ClassVar[bool] = False
    """Metadata names every episode, so one that is no longer listed was removed on purpose."""
    nests: ClassVar[bool] = False
    """Its folder may hold more datasets in folders of their own."""
    has_tables: ClassVar[bool] = False
    """Whether an episode's first file is a table, of which `open` reads any named column that it has."""
    reads_urls: ClassVar[bool] = False
    """Outside `open` it reads only metadata files, or reads through `engine.remote.fetching`. See docs/remote.md."""
    caches_in_open: ClassVar[bool] = False
    """`open` gets the listing's cache too, so that what one step found out about an episode serves the next."""

    def __init__(self, root: Path, named: Named, cache: ListingCache) -> None:
        self.root, self.named, self.cache = root, named, cache

    @property
    def folder(self) -> Path:
        return self.root.parent if self.root.is_file() else self.root

    @classmethod
    @abstractmethod
    def recognises(cls, root: Path) -> bool:
        """Whether a folder or a file is meant as a dataset in this format, sound or not."""

    @abstractmethod
    def schema(self) -> Schema:
        """Raises `UsageError` if nothing says what the episodes hold, or `BadInput` if each is listed with a fault."""

    def with_clock(self, schema: Schema, clock: str) -> Schema:
        """Its schema with the clock that another dataset of the merge has, if it has that column to give."""
        return schema

    def partitions(self) -> Sequence[str]:
        """Groups of up to about 1,000 episodes. An episode stays in its own whatever else comes or goes."""
        return [chunk_of(0)]

    def splits(self) -> Sequence[str]:
        """The names that its episodes have for their splits, so that an unknown one is asked about before any work."""
        return ()

    def lists_all_of(self, partition: str) -> bool:
        return self.lists_all

    @abstractmethod
    def episodes(self, partition: str) -> Iterable[Ref]:
        """Opens no media. What is slow to find out belongs in `self.cache`."""

    @abstractmethod
    def open(self, ref: Ref, columns: Sequence[str]) -> AbstractContextManager[Episode]:
        """With at least `columns`, and with cameras that read nothing until asked. Raises `BadInput`."""

    def needs(self) -> Mapping[str, str]:
        """The settings that it must be given because its files leave something open, each with the reason."""
        return {}

    def warnings(self) -> Sequence[str]:
        return ()


def chunk_of(number: int) -> str:
    return f"chunk-{number // EPISODES_PER_PARTITION:03d}"
