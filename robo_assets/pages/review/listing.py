"""A dataset's episodes as the page lists them. Ledgers and marks are read again only when they have changed."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf, nan
from typing import Any, Literal, Self

from msgspec import structs

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.files import printable
from robo_assets.engine.planning.freshness import NOT_DOWNLOADED
from robo_assets.engine.remote.mirror import with_urls
from robo_assets.engine.state.ledger import no_collections, recorded_partitions, stamp_of
from robo_assets.episodes.copies import DUPLICATE, LEAK, Candidate, Copies
from robo_assets.episodes.filters import Filters, Objection, is_objection
from robo_assets.episodes.inventory import EpisodeStatus, inventory
from robo_assets.episodes.marks import NO_MARK, Field
from robo_assets.episodes.measures.step import Measures
from robo_assets.episodes.outputs.output_episode import natural
from robo_assets.episodes.quality import MEASURES
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.transforms.pieces import ForEachPiece
from robo_assets.pages.review.marking import Change, Trim
from robo_assets.pages.review.playback import Playback

View = Literal["all", "flagged", "left out", "marked", "not marked", "copies", "rejected"]
_COPIES_NAMED = 3


@dataclass(frozen=True)
class Query:
    view: View = "all"
    text: str = ""
    sort: str = ""
    """A measure. By default they are in the output's order."""
    ascending: bool = False
    min: float = -inf
    max: float = inf


class ReviewListing:
    """Ask it inside `with`, which brings it up to date and keeps other threads out."""

    def __init__(self, dataset: AnyDataset) -> None:
        self.dataset, self._lock = dataset, threading.Lock()
        self.episodes: dict[str, EpisodeStatus] = {}
        self.alike: dict[str, list[EpisodeStatus]] = {}
        """By fingerprint."""
        self.filters = Filters(next(measuring(dataset)))
        self.playback = Playback(dataset, self.episodes)
        self._partitions: dict[str, tuple[object, list[EpisodeStatus]]] = {}
        self._marks_seen: object = None
        self._flags: dict[str, list[str]] = {}
        self._repeated: list[EpisodeStatus] = []
        self._measures: set[str] = set()
        self._objections: dict[str, Objection] = {}
        self._originals: dict[str, str] = {}
        self._views: dict[View, Sequence[EpisodeStatus]] = {}

    def __enter__(self) -> Self:
        self._lock.acquire()
        try:
            self.refresh()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @no_collections()
    def refresh(self) -> None:
        seen = [file.read_bytes() for file in self.filters.settings.marks_home.files() if file.exists()]
        if self._read_ledgers() or seen != self._marks_seen:
            self._marks_seen, self.filters = None, Filters(self.filters.settings)
            self._judge()
            self._marks_seen = seen

    def about(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset.name,
            "marks": printable(str(self.filters.settings.marks_file)),
            "cameras": self.playback.cameras(),
            "views": self.sizes(),
            "measures": {name: measure.description for name, measure in MEASURES.items() if name in self._measures},
        }

    def sizes(self) -> dict[View, int]:
        return {view: len(episodes) for view, episodes in self._views.items()}

    def find(self, query: Query) -> list[tuple[str, str]]:
        """Each episode's id and key."""
        found = list(self._views.get(query.view, ()))
        if query.sort:
            found = _ranked(found, query)
        text = query.text.strip().casefold()
        if text:
            found = [each for each in found if text in self._searched(each)]
            found.sort(key=lambda each: each.id.rpartition("/")[2].casefold() != text)
        return [(each.id, each.key) for each in found]

    def row(self, episode: EpisodeStatus) -> dict[str, Any]:
        mark, objection = self.filters.mark(episode.id, episode.key), self._objections.get(episode.id)
        copies = self._copies(episode)
        return {
            "id": episode.id,
            "key": episode.key,
            "instruction": episode.instruction,
            "corrected": mark.instruction,
            "verdict": mark.verdict,
            "trim": self.marked(episode, "trim"),
            "measures": episode.measures,
            "flags": self._flags.get(episode.id, []),
            "split": self._own_split(episode),
            "copy_of": self._originals.get(episode.id),
            "copies": [each.id for each in copies[:_COPIES_NAMED]],
            "copy_count": len(copies),
            "left_out": objection and objection.reason,
            "fault": with_urls(episode.fault),
        }

    def marked(self, episode: EpisodeStatus, field: Field) -> Any:
        """As the page shows it."""
        value = getattr(self.filters.mark(episode.id, episode.key), field)
        return self.playback.own_trim(episode, value) if field == "trim" and value and episode.key else value

    def as_marked(self, change: Change) -> Change:
        """As the file of marks has it."""
        if not (isinstance(change, Trim) and change.value):
            return change
        return structs.replace(change, value=self.playback.recorded_trim(self.episodes[change.id], change.value))

    def for_copies(self, changes: Sequence[Change]) -> list[Change]:
        """The same changes to those of the episodes' copies that lack them."""
        one_of_each = {(change.key, change.field): change for change in changes if change.value is not None}
        return [
            structs.replace(change, id=copy.id)
            for change in one_of_each.values()
            for copy in self._copies(self.episodes[change.id])
            if self.marked(copy, change.field) != change.value
        ]

    def _own_split(self, episode: EpisodeStatus) -> str:
        return self.filters.settings.split_by_name(episode.id) or episode.own_split

    def _copies(self, episode: EpisodeStatus) -> list[EpisodeStatus]:
        alike = [] if episode.is_still else self.alike.get(episode.fingerprint, [])
        return [each for each in alike if each is not episode and each.piece == episode.piece and not each.fault]

    def _read_ledgers(self) -> bool:
        layout, steps, before = self.dataset.layout, [step.name for step in self.dataset.steps()], self._partitions
        now = {}
        for partition in sorted(recorded_partitions(layout, steps[0]), key=natural):
            stamps = [stamp_of(layout.ledger(step, partition)) for step in steps]
            if partition in before and before[partition][0] == stamps:
                now[partition] = before[partition]
            else:
                present = (each for each in inventory(layout, partition, steps) if each.filtered != NOT_DOWNLOADED)
                now[partition] = stamps, sorted(present, key=lambda each: natural(each.id))
        if now.keys() == before.keys() and all(now[key] is before[key] for key in now):
            return False
        self._partitions, self.episodes = now, {each.id: each for _, episodes in now.values() for each in episodes}
        self.playback = Playback(self.dataset, self.episodes)
        self._flags = {name: _flags(episode) for name, episode in self.episodes.items()}
        self._measures = set().union(*(each.measures for each in self.episodes.values()))
        self.alike = {}
        for episode in self.episodes.values():
            if episode.key:
                self.alike.setdefault(episode.fingerprint, []).append(episode)
        self._repeated = []
        for alike in self.alike.values():
            sound = [each for each in alike if not (each.is_still or each.fault)]
            self._repeated += sound if len(sound) > 1 else []
        return True

    def _judge(self) -> None:
        episodes = list(self.episodes.values())
        objections = {episode.id: self._objection(episode) for episode in episodes}
        self._objections = {name: objection for name, objection in objections.items() if objection}
        wanted = (each for each in self._repeated if each.id not in self._objections)
        copies = Copies(Candidate(each.id, each.fingerprint, self._own_split(each), "", each.piece) for each in wanted)
        self._originals = copies.original
        self._objections |= copies.left_out(self.filters.settings.drop_duplicates)
        marked = {each.id for each in episodes if self.filters.mark(each.id, each.key) is not NO_MARK}
        self._views = {
            "all": episodes,
            "flagged": [each for each in episodes if self._flags[each.id]],
            "left out": [each for each in episodes if each.id in self._objections],
            "marked": [each for each in episodes if each.id in marked],
            "not marked": [each for each in episodes if each.id not in marked],
            "copies": self._repeated,
            "rejected": [each for each in episodes if each.fault],
        }

    def _objection(self, episode: EpisodeStatus) -> Objection | None:
        """By today's filters, which may be newer than the last build. A kind's own are known only from that."""
        is_judged_here = is_objection(episode.filtered) or episode.filtered in (DUPLICATE, LEAK)
        is_kinds_own = episode.filtered and not (episode.key and is_judged_here)
        return episode.objection(self.filters) or (Objection(episode.filtered) if is_kinds_own else None)

    def _searched(self, episode: EpisodeStatus) -> str:
        corrected = self.marked(episode, "instruction") or ""
        return f"{episode.id}\n{episode.instruction}\n{corrected}".casefold()


def measuring(dataset: AnyDataset) -> Iterator[EpisodeSettings]:
    """The settings of its `measures` step, if it has one."""
    steps = (step.step if isinstance(step, ForEachPiece) else step for step in dataset.steps())
    return (step.settings for step in steps if isinstance(step, Measures))


def _ranked(episodes: list[EpisodeStatus], query: Query) -> list[EpisodeStatus]:
    """Those that the measure does not apply to come last, and lie in no range."""
    name = query.sort
    ranked = [each for each in episodes if query.min <= each.measures.get(name, nan) <= query.max]
    ranked.sort(key=lambda each: each.measures[name], reverse=not query.ascending)
    is_open = (query.min, query.max) == (-inf, inf)
    return ranked + [each for each in episodes if is_open and name not in each.measures]


def _flags(episode: EpisodeStatus) -> list[str]:
    return [MEASURES[name].flag for name, value in episode.measures.items() if value >= MEASURES[name].notable]
