"""Every episode that a build has met, filtered and rejected ones too, as the ledgers have it. It needs no raw data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.step import WHOLE, Upstream
from robo_assets.episodes.filters import Filters, Objection
from robo_assets.episodes.marks import mark_key
from robo_assets.episodes.measures.step import Measures, measured
from robo_assets.episodes.rows import Rows


@dataclass(slots=True)
class Met:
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

    def objection(self, filters: Filters) -> Objection | None:
        return filters.judge(self.id, self.key, self.measures)


def census(layout: Layout, partition: str, steps: Sequence[str] = (Rows.name, Measures.name)) -> list[Met]:
    """Those that the first of `steps` has met."""
    ledgers, found = {step: Ledger(layout, step, partition) for step in steps}, []
    for name, first in ledgers[steps[0]].entries.items():
        if first.outcome != "unbuilt":
            reasons = {(entry := at.entry(name)).outcome: entry.reason for at in ledgers.values()}
            built = {step: each for step in (Rows.name, Measures.name) if (each := ledgers[step].built(name))}
            found.append(_met(name, partition, built, reasons.get("rejected", ""), reasons.get("filtered", "")))
    return found


def _met(name: str, partition: str, upstream: Upstream, fault: str, filtered: str) -> Met:
    if (rows := upstream.get(Rows.name)) is None:
        return Met(name, partition, "", "", False, "train", "", {}, fault, filtered)
    facts: Mapping[str, Any] = rows.facts()
    return Met(
        name,
        partition,
        facts["fingerprint"],
        mark_key(name, facts),
        facts.get("is_still", False),
        rows.receipts[WHOLE].values["split"],
        facts["instructions"][0][1],
        measured(upstream[Measures.name]) if Measures.name in upstream else {},
        fault,
        filtered,
    )
