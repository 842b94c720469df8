"""Which episodes go into the output, and which of their rows. It goes by recorded facts, and opens no episode."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from robo_assets.engine.errors import Filtered, RunFailed, UsageError
from robo_assets.engine.step import Upstream
from robo_assets.episodes.marks import NO_MARK, Mark, mark_key, own_key
from robo_assets.episodes.measures.step import NUMBERS, Measures, measured
from robo_assets.episodes.quality import MEASURES
from robo_assets.episodes.rows import EXCLUDED, Rows
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.transforms.pieces import rows_within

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

    def __init__(self, settings: EpisodeSettings, judged_marks: dict[str, Mark] | None = None) -> None:
        self.settings, self._excluded, self._judged_marks = settings, frozenset(settings.exclude), judged_marks

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker gets only what was let in, and cuts it as was planned. By a later mark it would belie the ledger.
        return Filters, (self.settings, self.marks)

    @cached_property
    def marks(self) -> dict[str, Mark]:
        return self.settings.marks_home.read() if self._judged_marks is None else self._judged_marks

    @cached_property
    def _marked_singly(self) -> set[str]:
        return {key.partition("@")[0] for key in self.marks if "@" in key}

    @property
    def are_set(self) -> bool:
        return bool(self._excluded or self.marks or self.settings.limits)

    def kept_rows(self, upstream: Upstream) -> range:
        """Of the source's rows. Raises `Filtered`."""
        objection = self.objection(upstream) if self._judged_marks is None else None
        if objection:
            raise Filtered(objection.reason)
        return self.wanted_rows(upstream)

    def instruction(self, upstream: Upstream) -> str | None:
        """The corrected one, for all of the episode's rows. A step puts it in its part's `values`, for its worker."""
        return self._mark_of(upstream).instruction

    def instructions(self, upstream: Upstream) -> list[tuple[int, str]]:
        """Each with the number of rows that it lasts, as a mark or the setting `instructions` corrects it."""
        facts = upstream[Rows.name].facts()
        marked = self.instruction(upstream)
        if marked is not None:
            return [(facts["rows"], marked)]
        return [(rows, self.corrected(text)) for rows, text in facts["instructions"]]

    def corrected(self, text: str) -> str:
        corrections = self.settings.instructions
        return corrections.get(text, corrections.get(text.strip(), text))

    @cached_property
    def corrects_any(self) -> bool:
        return bool(self.settings.instructions) or any(mark.instruction is not None for mark in self.marks.values())

    def why_unfit(self, held: Upstream) -> str | None:
        """For an episode whose raw data is gone."""
        objection = self.objection(held)
        if objection:
            return objection.reason
        rows = self.wanted_rows(held)
        return None if _built_ends(held) <= {(rows.start, rows.stop)} else "`trim_idle` or a mark now keeps other rows"

    def objection(self, upstream: Upstream) -> Objection | None:
        objection = None
        if self.are_set:
            rows, has_limits = upstream[Rows.name], self.settings.limits and Measures.name in upstream
            values = measured(upstream[Measures.name]) if has_limits else {}
            objection = self.judge(rows.id, mark_key(rows.id, rows.facts()), values)
        return objection or self._unmet_requirement(upstream)

    def _unmet_requirement(self, upstream: Upstream) -> Objection | None:
        """Unlike a limit, no mark overrules these."""
        settings = self.settings
        if settings.successful_only and not is_successful(upstream):
            return Objection("not successful")
        if settings.require_instruction and not any(text.strip() for _, text in self.instructions(upstream)):
            return Objection("no instruction")
        if settings.min_frames > 1 and len(self.wanted_rows(upstream)) < settings.min_frames:
            return Objection(f"fewer than {settings.min_frames} frames")
        if settings.max_frames and len(self.wanted_rows(upstream)) > settings.max_frames:
            return Objection(f"more than {settings.max_frames} frames")
        return None

    def judge(self, episode_id: str, key: str, values: Mapping[str, float]) -> Objection | None:
        if self.settings.excludes(episode_id) or key.partition("@")[0] in self._excluded:
            return Objection(EXCLUDED)
        verdict = self.mark(episode_id, key).verdict
        if verdict:
            return Objection(MARKED) if verdict == "exclude" else None
        for name, limit in self.settings.limits.items():
            value = values.get(name)
            if value is None:
                continue
            if limit.min is not None and value < limit.min:
                return Objection(f"{name} is under {limit.min:g}", value)
            if limit.max is not None and value > limit.max:
                return Objection(f"{name} is over {limit.max:g}", value)
        return None

    def mark(self, episode_id: str, key: str) -> Mark:
        """A mark on a fingerprint covers all its copies, and one that has the id too covers that episode."""
        fingerprint = key.partition("@")[0]
        shared = self.marks.get(fingerprint, NO_MARK)
        own = self.marks.get(own_key(fingerprint, episode_id)) if fingerprint in self._marked_singly else None
        return own.over(shared) if own else shared

    def trimmed(self, upstream: Upstream) -> range:
        """The rows of a built episode. They are those of its frames, whatever has been marked since."""
        ends = _built_ends(upstream)
        if len(ends) > 1:
            raise RunFailed(f"episode {upstream[Rows.name].id} was trimmed anew during the build; build again")
        return range(*ends.pop(), self.settings.frame_step) if ends else self.wanted_rows(upstream)

    def wanted_rows(self, upstream: Upstream) -> range:
        """By its mark, or else by `trim_idle`, under which an episode that never moves stays whole."""
        settings, rows = self.settings, upstream[Rows.name].facts()["rows"]
        trim = self._mark_of(upstream).trim
        if trim:
            start, stop = rows_within(upstream[Rows.name], trim)
            if start == stop:
                name = upstream[Rows.name].id
                raise UsageError(
                    f"{settings.marks_file}: episode {name} has {rows} rows, so `trim {trim[0]} {trim[1]}` keeps none"
                )
            return range(start, stop, settings.frame_step)
        facts = upstream[Measures.name].facts(NUMBERS) if settings.trim_idle else {"measures": {}}
        start = end = 0
        if facts["measures"].get("idle_share", 1) < 1:
            rests = (facts["measures"][f"idle_{side}_seconds"] for side in ("start", "end"))
            start, end = (max(0, round((rest - settings.trim_margin_seconds) * facts["fps"])) for rest in rests)
        return range(start, rows - end, settings.frame_step)

    def _mark_of(self, upstream: Upstream) -> Mark:
        rows = upstream[Rows.name]
        return self.mark(rows.id, rows.facts()["fingerprint"])


class TrimsOnly(Filters):
    """For steps that build the episodes that a later one filters."""

    def kept_rows(self, upstream: Upstream) -> range:
        return self.wanted_rows(upstream)


def is_successful(upstream: Upstream) -> bool:
    """Receipts of release 0.2.0 have it only among the measures."""
    has_failed = Measures.name in upstream and measured(upstream[Measures.name]).get("failed")
    return bool(upstream[Rows.name].facts().get("success", True)) and not has_failed


def _built_ends(upstream: Upstream) -> set[tuple[int, int]]:
    """A part that holds frames has the ends of their rows in `values["rows"]`."""
    ends = (receipt.values.get("rows") for built in upstream.values() for receipt in built.receipts.values())
    return {(each[0], each[1]) for each in ends if isinstance(each, list)}
