"""The `index` step: what became of every row of a shard."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robo_assets.datasets.shards.columns import INDEX_COLUMNS
from robo_assets.datasets.shards.shard import FAILED_DOWNLOAD, FILTERED, KEPT, REJECTED, Rules, Shard, count_name
from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.step import WHOLE, Built, Check, Column, Item, Job, Part, Picture, Step, Upstream

if TYPE_CHECKING:
    from robo_assets.datasets.shards.index_file import Summary


@dataclass(frozen=True)
class IndexStep(Step[Shard]):
    raw: Path
    rules: Rules
    max_reject_share: float

    name = "index"
    description = "Every row of a shard: kept, filtered or rejected, with its reason, id, size and hashes."
    version = 1
    tools = ("parquet",)
    essence = "kept_hash"

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        return {WHOLE: asdict(self.rules)}

    def describe(self, item: Item[Shard], upstream: Upstream) -> Mapping[str, Part]:
        if item.source.problem:
            raise BadInput(item.source.problem)
        return {WHOLE: Part(reads=item.source.files, writes=(f"index/{item.id}.parquet",))}

    def build(self, job: Job[Shard]) -> None:
        from robo_assets.datasets.shards.index_file import write_index

        _record(job, write_index(self.raw, job.item.source, self.rules, job.output()))

    def adopt(self, job: Job[Shard], part: str) -> None:
        from robo_assets.datasets.shards.index_file import confirm_index

        _record(job, confirm_index(self.raw, job.item.source, self.rules, job.output()))

    def estimate_bytes(self, item: Item[Shard]) -> int:
        # About 150 bytes for each image of about 30 KB.
        return 5000 + item.source.estimate_bytes(self.raw) // 200

    def columns(self) -> Sequence[Column]:
        return INDEX_COLUMNS

    def checks(self) -> Sequence[Check]:
        return (
            Check("rows_accounted_for", "The index has each row once, and none is missing.", _check_accounts),
            Check("few_rows_rejected", "Rejected rows stay within `max_reject_share`.", self._check_rejects),
        )

    def preview(self, item: Item[Shard], built: Built) -> Picture | None:
        from robo_assets.datasets.shards.previews import source_sheet

        return source_sheet(self.raw, item.source, self.rules, built)

    def _check_rejects(self, built: Built) -> Mapping[str, float]:
        rejected = {name: count for name, count in built.counts().items() if name.startswith(count_name(REJECTED))}
        share = sum(rejected.values()) / max(1, built.facts()["rows"])
        if share > self.max_reject_share:
            reasons = ", ".join(f"{count} {name}" for name, count in sorted(rejected.items()))
            raise CheckFailed(
                f"{built.output()}: {reasons}, or {share:.1%}; wanted at most {self.max_reject_share:.1%}"
            )
        return {"share of rows rejected": share}


def _record(job: Job[Shard], summary: Summary) -> None:
    shard = job.item.source
    job.record(
        path=shard.path,
        format=shard.format,
        rows=summary.rows,
        images_hash=summary.images_hash,
        kept_hash=summary.kept_hash,
    )
    job.count(**{count_name(KEPT): 0} | dict(sorted(summary.counts.items())))


def _check_accounts(built: Built) -> None:
    from robo_assets.datasets.shards.index_file import MISSING, read_index

    try:
        index = read_index(built.output(), ["id", "outcome", "reason"]).to_pydict()
    except BadInput as error:
        raise CheckFailed(str(error)) from None
    if len(set(index["id"])) != built.facts()["rows"]:
        raise CheckFailed(f"{built.output()} has {len(set(index['id']))} ids; wanted {built.facts()['rows']}")
    missing = built.counts().get(MISSING)
    if missing:
        raise CheckFailed(f"{built.facts()['path']} lacks {missing} of the images that its stats file counts")
    found, wanted = Counter(map(count_name, index["outcome"], index["reason"])), Counter(built.counts())
    # Failed downloads that only the stats file knows of have no row.
    for counts in (found, wanted):
        del counts[count_name(FILTERED, FAILED_DOWNLOAD)]
    if found != wanted:
        raise CheckFailed(f"{built.output()} holds {dict(found)}; wanted {dict(wanted)}")
