"""Shows the episodes that `transforms` made of one recording as if each had been recorded so.

Later steps, the splits and the pages then need to know nothing of transforms. In the ledger a recording stays one item,
and where it was split, the names of each episode's parts end in that episode's number.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from robo_assets.engine.errors import Filtered
from robo_assets.engine.state.receipts import Output
from robo_assets.engine.step import (
    WHOLE,
    Built,
    Check,
    Column,
    Item,
    Job,
    Part,
    Picture,
    Step,
    Upstream,
    numbered,
    unnumbered,
)
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.rows import Rows, read_picks
from robo_assets.episodes.transforms.step import Transforms

PIECE = "piece"
"""Among the facts of an episode that is one of several, its number."""


def pieces(upstream: Upstream, whole_only: bool = True) -> list[Upstream]:
    """With `whole_only`, not those that a step has left out."""
    if Transforms.name not in upstream:
        return [upstream]
    recording, transformed, found = upstream[Rows.name], upstream[Transforms.name], list[Upstream]()
    receipt = recording.receipts[WHOLE]
    for index, facts in enumerate(transformed.facts()["episodes"]):
        number = None if facts["id"] == recording.id else index
        own = structs.replace(
            receipt,
            values=receipt.values | {"schema": facts["schema"]},
            outputs=[Output(numbered(transformed.path(), index), *facts["file"])],
            facts=receipt.facts | facts | {PIECE: number, "recording": recording.path()},
        )
        piece = {Rows.name: Built(facts["id"], recording.out, {WHOLE: own})}
        later = {
            step: part_of(built, number, facts["id"])
            for step, built in upstream.items()
            if step not in (*piece, Transforms.name)
        }
        if not whole_only or all(built.receipts for built in later.values()):
            found.append(piece | {step: built for step, built in later.items() if built.receipts})
    return found


def source_rows(rows: Built) -> Sequence[int]:
    """For each of an episode's rows, that of its recording. Marks go by those, so that they outlast a new `rate`."""
    picks = read_picks(rows.output()) if PIECE in rows.facts() else None
    return picks or range(rows.facts()["rows"])


def rows_within(rows: Built, trim: Sequence[int]) -> tuple[int, int]:
    """From the ends of a stretch of the recording, those of the episode's own rows in it."""
    picks = source_rows(rows)
    return bisect_left(picks, trim[0]), bisect_left(picks, trim[1])


def listed_of(listed: ListedEpisode, rows: Built, with_frames: bool = True) -> ListedEpisode:
    """The recording, as one of its `pieces` sees it. `with_frames` reads which rows that has."""
    facts = rows.facts()
    if PIECE not in facts:
        return listed
    member = listed.member
    if member.schema.fps != facts["fps"]:
        member = replace(member, schema=structs.replace(member.schema, fps=facts["fps"]))
    folder = listed.folder if facts[PIECE] is None else f"{listed.folder}/{facts[PIECE]}"
    return replace(listed, member=member, folder=folder, picks=read_picks(rows.output()) if with_frames else None)


class ForEachPiece(Step[ListedEpisode]):
    """A step that follows `transforms`."""

    def __init__(self, step: Step[ListedEpisode]) -> None:
        self.step = step
        for name in Step.__annotations__:
            setattr(self, name, getattr(step, name))

    def describe(self, item: Item[ListedEpisode], upstream: Upstream) -> Mapping[str, Part]:
        parts, reason = {}, "all that `transforms` made of it is left out"
        for own, piece, number in _each(item, upstream, with_frames=False):
            try:
                described = self.step.describe(own, piece)
            except Filtered as filtered:
                reason = str(filtered)
                continue
            for name, part in described.items():
                parts[numbered(name, number)] = replace(part, uses=[unnumbered(path)[0] for path in part.uses])
        if not parts:
            raise Filtered(reason)
        return parts

    def build(self, job: Job[ListedEpisode]) -> None:
        for own, piece, number in _each(job.item, job.upstream, with_frames=True):
            names = {name: full for full in job.parts for name, its in [unnumbered(full)] if its == number}
            if not names:
                continue
            parts, paths = ({name: each[full] for name, full in names.items()} for each in (job.parts, job.paths))
            inner: Job[ListedEpisode] = Job(own, parts, piece, paths, job.scratch)  # type: ignore[arg-type]
            self.step.build(inner)
            job.facts |= {numbered(name, number): facts for name, facts in inner.facts.items()}
            job.counts |= {numbered(name, number): counts for name, counts in inner.counts.items()}

    def checks(self) -> Sequence[Check]:
        return [replace(check, run=lambda built, run=check.run: run(_first(built))) for check in self.step.checks()]  # type: ignore[misc]

    def preview(self, item: Item[ListedEpisode], built: Built) -> Picture | None:
        return self.step.preview(item, _first(built))

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        return self.step.recipes()

    def prepare(self) -> None:
        self.step.prepare()

    @property
    def costly(self) -> bool:
        return self.step.costly

    @property
    def notice(self) -> str | None:
        return self.step.notice

    def estimate_bytes(self, item: Item[ListedEpisode]) -> int:
        return self.step.estimate_bytes(item)

    def estimate_cpu_seconds(self, item: Item[ListedEpisode]) -> float:
        return self.step.estimate_cpu_seconds(item)

    def columns(self) -> Sequence[Column]:
        return self.step.columns()


def _each(
    item: Item[ListedEpisode], upstream: Upstream, with_frames: bool
) -> Iterator[tuple[Item[ListedEpisode], Upstream, int | None]]:
    for piece in pieces(upstream):
        rows = piece[Rows.name]
        yield replace(item, id=rows.id, source=listed_of(item.source, rows, with_frames)), piece, rows.facts()[PIECE]


def part_of(built: Built, number: int | None, episode_id: str) -> Built:
    receipts = {}
    for full, receipt in built.receipts.items():
        name, its = unnumbered(full)
        if its == number:
            receipts[name] = receipt
    return replace(built, id=episode_id, receipts=receipts)


def _first(built: Built) -> Built:
    return part_of(built, unnumbered(next(iter(built.receipts)))[1], built.id)
