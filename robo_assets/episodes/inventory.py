"""Every episode that a build has met, filtered and rejected ones too, as the ledgers have it. It needs no raw data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.step import WHOLE, Upstream
from robo_assets.episodes.filters import Filters, Objection
from robo_assets.episodes.marks import mark_key
from robo_assets.episodes.measures.step import Measures, measured
from robo_assets.episodes.rows import Rows
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.transforms.pieces import PIECE, pieces
from robo_assets.episodes.transforms.step import Transforms

NUMBER_STEPS = (Rows.name, Transforms.name, Measures.name)


@dataclass(slots=True)
class EpisodeStatus:
    id: str
    partition: str
    fingerprint: str
    """Empty, like `key`, if it was never read."""
    key: str
    """What its marks go by."""
    is_still: bool
    own_split: str
    instruction: str
    measures: Mapping[str, float]
    fault: str
    """Why a step rejected it."""
    filtered: str
    """Why a step left it out, when it last ran."""
    piece: int | None = None
    """Its number, if transforms cut its recording into several episodes."""
    rows: int = 0
    """Before trimming and thinning."""
    instructions: Sequence[str] = ()
    """Before corrections."""

    @property
    def item(self) -> str:
        """The id of its recording."""
        return self.id if self.piece is None else self.id.rpartition("/")[0]

    def objection(self, filters: Filters) -> Objection | None:
        return filters.judge(self.id, self.key, self.measures)


def inventory(layout: Layout, partition: str, steps: Sequence[str]) -> list[EpisodeStatus]:
    """Those that the first of `steps` has met."""
    ledgers, found = {step: Ledger(layout, step, partition) for step in steps}, []
    for name, first in ledgers[steps[0]].entries.items():
        if first.outcome != "unbuilt":
            reasons = {entry.outcome: entry.reason for entry in (ledger.entry(name) for ledger in ledgers.values())}
            for episode in built_episodes(ledgers, name):
                found.append(
                    _status(name, partition, episode, reasons.get("rejected", ""), reasons.get("filtered", ""))
                )
    return found


def recorded_episodes(layout: Layout) -> Iterator[EpisodeStatus]:
    """Of a snapshot, or of `out` after a build, where the steps that are switched off have nothing built."""
    for partition in recorded_partitions(layout, Rows.name):
        yield from inventory(layout, partition, NUMBER_STEPS)


def number_steps(settings: EpisodeSettings) -> list[str]:
    """Those that these settings switch on."""
    return [step for step in NUMBER_STEPS if step != Transforms.name or settings.has_transforms]


def built_episodes(ledgers: Mapping[str, Ledger], item: str) -> list[Upstream]:
    """One recording's episodes, each with as many of its numbers' steps as are built."""
    found = {step: ledgers[step].built(item) for step in NUMBER_STEPS if step in ledgers}
    return pieces({step: built for step, built in found.items() if built}, whole_only=False)


def _status(name: str, partition: str, upstream: Upstream, fault: str, filtered: str) -> EpisodeStatus:
    rows = upstream.get(Rows.name)
    if rows is None:
        return EpisodeStatus(name, partition, "", "", False, "train", "", {}, fault, filtered)
    facts: Mapping[str, Any] = rows.facts()
    return EpisodeStatus(
        rows.id,
        partition,
        facts["fingerprint"],
        mark_key(rows.id, facts),
        facts.get("is_still", False),
        rows.receipts[WHOLE].values["split"],
        facts["instructions"][0][1],
        measured(upstream[Measures.name]) if Measures.name in upstream else {},
        fault,
        filtered,
        facts.get(PIECE),
        facts["rows"],
        [text for _, text in facts["instructions"]],
    )
