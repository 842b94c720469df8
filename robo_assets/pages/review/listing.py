"""A dataset's episodes as the page lists them. Ledgers and marks are read again only when they have changed."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf, nan
from typing import Any, Literal

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.planning.freshness import NOT_DOWNLOADED
from robo_assets.engine.state.ledger import no_collections, recorded_partitions, stamp_of
from robo_assets.episodes.census import Met, census
from robo_assets.episodes.copies import DUPLICATE, Candidate, Copies
from robo_assets.episodes.filters import Filters, Objection, is_objection
from robo_assets.episodes.measures.step import Measures
from robo_assets.episodes.outputs.kept import natural
from robo_assets.episodes.quality import MEASURES
from robo_assets.episodes.settings import EpisodeSettings

View = Literal["all", "flagged", "left out", "marked", "copies", "rejected"]
PAGE = 100


@dataclass(frozen=True)
class Query:
    view: View = "all"
    text: str = ""
    sort: str = ""
    """A measure. By default they are in the output's order."""
    ascending: bool = False
    min: float = -inf
    max: float = inf
    start: int = 0


class Listing:
    """Hold `lock` from `refresh` to the last question."""

    def __init__(self, dataset: AnyDataset) -> None:
        self.dataset, self.lock = dataset, threading.Lock()
        self.episodes: dict[str, Met] = {}
        self.filters = Filters(next(measuring(dataset)))
        self._partitions: dict[str, tuple[object, list[Met]]] = {}
        self._flags: dict[str, list[str]] = {}
        self._repeated: list[Met] = []
        self._measures: set[str] = set()
        self._objections: dict[str, Objection] = {}
        self._originals: dict[str, str] = {}
        self._views: dict[View, Sequence[Met]] = {}

    @no_collections()
    def refresh(self) -> None:
        filters = Filters(self.filters.settings)
        is_marked_anew = filters.marks != self.filters.marks
        if self._read_ledgers() or is_marked_anew:
            self.filters = filters
            self._judge()

    def page(self, query: Query) -> dict[str, Any]:
        found = list(self._views.get(query.view, ()))
        if name := query.sort:
            found = self._ranked(found, name, query)
        if text := query.text.strip().casefold():
            found = [each for each in found if text in self._searched(each)]
            found.sort(key=lambda each: each.id.rpartition("/")[2].casefold() != text)
        return {
            "total": len(found),
            "views": _sizes(self._views),
            "measures": {name: measure.description for name, measure in MEASURES.items() if name in self._measures},
            "episodes": list(map(self.row, found[query.start : query.start + PAGE])),
        }

    def alike(self, episode: Met) -> dict[str, Any]:
        """What a mark on this episode has changed."""
        sharing = [each for each in self._repeated if each.key == episode.key] or [episode]
        return {"episodes": list(map(self.row, sharing)), "views": _sizes(self._views)}

    def row(self, episode: Met) -> dict[str, Any]:
        mark, objection = self.filters.mark(episode.id, episode.key), self._objections.get(episode.id)
        return {
            "id": episode.id,
            "key": episode.key,
            "instruction": episode.instruction,
            "corrected": mark.instruction,
            "verdict": mark.verdict,
            "measures": episode.measures,
            "flags": self._flags.get(episode.id, []),
            "copy_of": self._originals.get(episode.id),
            "left_out": objection and objection.reason,
            "fault": episode.fault,
        }

    def _read_ledgers(self) -> bool:
        layout, steps, before = self.dataset.layout, [step.name for step in self.dataset.steps()], self._partitions
        now = {}
        for partition in sorted(recorded_partitions(layout, steps[0]), key=natural):
            stamps = [stamp_of(layout.ledger(step, partition)) for step in steps]
            if partition in before and before[partition][0] == stamps:
                now[partition] = before[partition]
            else:
                present = (each for each in census(layout, partition, steps) if each.filtered != NOT_DOWNLOADED)
                now[partition] = stamps, sorted(present, key=lambda each: natural(each.id))
        if now.keys() == before.keys() and all(now[key] is before[key] for key in now):
            return False
        self._partitions, self.episodes = now, {each.id: each for _, episodes in now.values() for each in episodes}
        self._flags = {name: flags for name, each in self.episodes.items() if (flags := _flags(each))}
        self._measures = set().union(*(each.measures for each in self.episodes.values()))
        sound = [each for each in self.episodes.values() if each.key and not (each.is_still or each.fault)]
        times = Counter(each.fingerprint for each in sound)
        self._repeated = [each for each in sound if times[each.fingerprint] > 1]
        return True

    def _judge(self) -> None:
        episodes = list(self.episodes.values())
        self._objections = {each.id: objection for each in episodes if (objection := self._objection(each))}
        wanted = (each for each in self._repeated if each.id not in self._objections)
        self._originals = Copies(Candidate(each.id, each.fingerprint, each.own_split) for each in wanted).original
        if self.filters.settings.drop_duplicates:
            self._objections |= dict.fromkeys(self._originals, Objection(DUPLICATE))
        marks = self.filters.marks
        self._views = {
            "all": episodes,
            "flagged": [each for each in episodes if each.id in self._flags],
            "left out": [each for each in episodes if each.id in self._objections],
            "marked": [each for each in episodes if each.key in marks or each.fingerprint in marks],
            "copies": sorted(self._repeated, key=lambda each: each.fingerprint),
            "rejected": [each for each in episodes if each.fault],
        }

    def _objection(self, episode: Met) -> Objection | None:
        """By today's filters, which may be newer than the last build. A kind's own are known only from that."""
        is_kinds_own = episode.filtered and not (episode.key and is_objection(episode.filtered))
        return episode.objection(self.filters) or (Objection(episode.filtered) if is_kinds_own else None)

    def _searched(self, episode: Met) -> str:
        corrected = self.filters.mark(episode.id, episode.key).instruction or ""
        return f"{episode.id}\n{episode.instruction}\n{corrected}".casefold()

    @staticmethod
    def _ranked(episodes: list[Met], name: str, query: Query) -> list[Met]:
        """Those that the measure does not apply to come last, and lie in no range."""
        ranked = [each for each in episodes if query.min <= each.measures.get(name, nan) <= query.max]
        ranked.sort(key=lambda each: each.measures[name], reverse=not query.ascending)
        is_open = (query.min, query.max) == (-inf, inf)
        return ranked + [each for each in episodes if is_open and name not in each.measures]


def measuring(dataset: AnyDataset) -> Iterator[EpisodeSettings]:
    """The settings of its `measures` step, if it has one."""
    return (step.settings for step in dataset.steps() if isinstance(step, Measures))


def _sizes(views: Mapping[View, Sequence[Met]]) -> dict[View, int]:
    return {view: len(episodes) for view, episodes in views.items()}


def _flags(episode: Met) -> list[str]:
    return [MEASURES[name].flag for name, value in episode.measures.items() if value >= MEASURES[name].notable]
