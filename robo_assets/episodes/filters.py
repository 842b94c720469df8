"""Which episodes go into the output, and which of their rows. It goes by recorded facts, and opens no episode."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from robo_assets.engine.errors import Filtered
from robo_assets.engine.step import Upstream
from robo_assets.episodes.marks import NO_MARK, Mark, mark_key, read_marks
from robo_assets.episodes.measures.step import NUMBERS, Measures, measured
from robo_assets.episodes.quality import MEASURES
from robo_assets.episodes.rows import EXCLUDED, Rows
from robo_assets.episodes.settings import EpisodeSettings

MARKED = "excluded in review"


class Objection(NamedTuple):
    reason: str
    """Many episodes can share it."""
    value: float | str | None = None


def is_objection(reason: str) -> bool:
    """Whether a reason in the ledger is one that `Filters` gave, by the settings and marks of its day."""
    return reason in (EXCLUDED, MARKED) or reason.partition(" is ")[0] in MEASURES


class Filters:
    """It reads the marks once, when it first needs them. Without the `measures` step, no limit applies."""

    def __init__(self, settings: EpisodeSettings, is_judge: bool = True) -> None:
        self.settings, self._excluded, self._is_judge = settings, frozenset(settings.exclude), is_judge

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker gets only what was let in. If it turned an episode down by a later mark, the ledger would keep that.
        return Filters, (self.settings, False)

    @cached_property
    def marks(self) -> dict[str, Mark]:
        return read_marks(self.settings.marks_file)

    @property
    def are_set(self) -> bool:
        return bool(self._excluded or self.marks or self.settings.limits)

    def kept_rows(self, upstream: Upstream) -> range:
        """Of the source's rows. Raises `Filtered`."""
        if self._is_judge and (objection := self.objection(upstream)):
            raise Filtered(objection.reason)
        return self.trimmed(upstream)

    def instruction(self, upstream: Upstream) -> str | None:
        """The corrected one, for all of the episode's rows. A step puts it in its part's `values`, for its worker."""
        rows = upstream[Rows.name]
        return self.mark(mark_key(rows.id, rows.facts())).instruction if self.marks else None

    def why_unfit(self, held: Upstream) -> str | None:
        """For an episode whose raw data is gone. A part that holds frames has its rows' ends in `values["rows"]`."""
        if objection := self.objection(held):
            return objection.reason
        rows = self.trimmed(held)
        ends = (receipt.values.get("rows") for built in held.values() for receipt in built.receipts.values())
        fits = all(each in (None, [rows.start, rows.stop]) for each in ends)
        return None if fits else "`trim_idle` now keeps other rows"

    def objection(self, upstream: Upstream) -> Objection | None:
        if not self.are_set:
            return None
        rows, has_limits = upstream[Rows.name], self.settings.limits and Measures.name in upstream
        values = measured(upstream[Measures.name]) if has_limits else {}
        return self.judge(rows.id, mark_key(rows.id, rows.facts()), values)

    def judge(self, episode_id: str, key: str, values: Mapping[str, float]) -> Objection | None:
        if episode_id in self._excluded or key.partition("@")[0] in self._excluded:
            return Objection(EXCLUDED)
        if verdict := self.mark(key).verdict:
            return Objection(MARKED) if verdict == "exclude" else None
        for name, limit in self.settings.limits.items():
            if (value := values.get(name)) is None:
                continue
            if limit.min is not None and value < limit.min:
                return Objection(f"{name} is under {limit.min:g}", value)
            if limit.max is not None and value > limit.max:
                return Objection(f"{name} is over {limit.max:g}", value)
        return None

    def mark(self, key: str) -> Mark:
        return self.marks.get(key) or self.marks.get(key.partition("@")[0], NO_MARK)

    def trimmed(self, upstream: Upstream) -> range:
        """An episode that never moves stays whole: only a limit leaves it out."""
        settings, rows = self.settings, upstream[Rows.name].facts()["rows"]
        facts = upstream[Measures.name].facts(NUMBERS) if settings.trim_idle else {"measures": {}}
        start = end = 0
        if facts["measures"].get("idle_share", 1) < 1:
            rests = (facts["measures"][f"idle_{side}_seconds"] for side in ("start", "end"))
            start, end = (max(0, round((rest - settings.trim_margin_seconds) * facts["fps"])) for rest in rests)
        return range(start, rows - end, settings.frame_step)
