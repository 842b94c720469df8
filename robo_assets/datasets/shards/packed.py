"""The `packed` step: a shard's kept images in a file that readers map into memory."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from robo_assets.datasets.shards.columns import PACKED_COLUMNS
from robo_assets.datasets.shards.index import IndexStep
from robo_assets.datasets.shards.shard import KEPT, Packing, Rules, Shard, count_name
from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.step import WHOLE, Built, Check, Column, Item, Job, Part, Picture, Step, Upstream

_TYPICAL_IMAGE_BYTES = 30_000


@dataclass(frozen=True)
class PackedStep(Step[Shard]):
    raw: Path
    rules: Rules
    packing: Packing

    name = "packed"
    description = "The kept images in a memory-mapped Arrow file, for reading in any order."
    version = 1
    tools = ("arrow",)

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        return {WHOLE: asdict(self.packing)}

    def describe(self, item: Item[Shard], upstream: Upstream) -> Mapping[str, Part]:
        index = upstream[IndexStep.name].path()
        return {WHOLE: Part(reads=item.source.image_files, uses=(index,), writes=(f"packed/{item.id}.arrow",))}

    def prepare(self) -> None:
        if self.packing.size and not self.packing.square:
            import cv2

            cv2.setNumThreads(0)

    def build(self, job: Job[Shard]) -> None:
        from robo_assets.datasets.shards.packed_file import write_packed
        from robo_assets.datasets.shards.rows import read_rows

        index = job.upstream[IndexStep.name]
        rows = read_rows(self.raw, job.item.source, self.rules.captioned)
        write_packed(rows, index.output(), self.packing, index.facts()["kept_hash"], job.output())
        self._record(job)

    def adopt(self, job: Job[Shard], part: str) -> None:
        from robo_assets.datasets.shards.packed_file import confirm_packed

        index = job.upstream[IndexStep.name]
        confirm_packed(job.output(), index.output(), self.packing, index.facts()["kept_hash"])
        self._record(job)

    def estimate_bytes(self, item: Item[Shard]) -> int:
        size = item.source.estimate_bytes(self.raw)
        return size if self.packing.size is None else size * 3 * self.packing.size**2 // _TYPICAL_IMAGE_BYTES

    def columns(self) -> Sequence[Column]:
        return PACKED_COLUMNS

    def checks(self) -> Sequence[Check]:
        return (Check("packed_rows_intact", "Packed rows match the index and their own hashes.", _check_rows),)

    def preview(self, item: Item[Shard], built: Built) -> Picture | None:
        from robo_assets.datasets.shards.previews import packed_sheet

        return packed_sheet(built, Packing(**built.facts()["packing"]))

    def _record(self, job: Job[Shard]) -> None:
        index = job.upstream[IndexStep.name]
        job.record(packing=asdict(self.packing), index=index.path(), kept_hash=index.facts()["kept_hash"])
        job.count(images=index.counts()[count_name(KEPT)])


def _check_rows(built: Built) -> None:
    from robo_assets.datasets.shards.packed_file import confirm_packed

    facts = {**built.receipts[WHOLE].values, **built.facts()}  # Receipts without `uses` have the hash as a value.
    try:
        confirm_packed(
            built.output(), built.out / facts["index"], Packing(**facts["packing"]), facts["kept_hash"], batches=2
        )
    except BadInput as error:
        raise CheckFailed(str(error)) from None
