"""Partitions in which a build left nothing to do. While all that it went by stays the same, a plan only stats files.

It is kept in the listing cache, so losing it costs one slower plan.
"""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec

from robo_assets.engine.planning.inputs import same_stat, stat_input
from robo_assets.engine.planning.reports import Reject, StepReport
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.receipts import Input


class SettledPartition(msgspec.Struct, gc=False):
    inputs: list[tuple[str, int, int]]
    """Each raw file with its size and date."""
    outputs: dict[str, int]
    digests: list[str]
    counts: list[dict[str, Any]]

    @classmethod
    def of(cls, ledgers: Iterable[Ledger], reports: Iterable[StepReport]) -> "SettledPartition":
        inputs: set[tuple[str, int, int]] = set()
        outputs: dict[str, int] = {}
        digests = []
        for ledger in ledgers:
            digests.append(ledger.digest.hexdigest())
            for receipt in (receipt for entry in ledger.entries.values() for receipt in entry.receipts):
                inputs.update((file.path, file.size, file.mtime_ns) for file in receipt.inputs)
                outputs.update((file.path, file.size) for file in receipt.outputs)
        counts = [{name: value for name, value in vars(report).items() if value} for report in reports]
        return cls(sorted(inputs), outputs, digests, counts)

    def files_are_untouched(self, raw: str, out: str) -> bool:
        if not all(same_stat(Input(*file), stat_input(raw, file[0])) for file in self.inputs):
            return False
        try:
            return all(os.stat(f"{out}/{path}").st_size == size for path, size in self.outputs.items())
        except OSError:
            return False

    def reports(self) -> list[StepReport]:
        reports = []
        for counts in self.counts:
            fields = {name: Counter(value) if isinstance(value, dict) else value for name, value in counts.items()}
            fields["rejects"] = [Reject(**reject) for reject in counts.get("rejects", ())]
            reports.append(StepReport(**fields))  # type: ignore[arg-type]
        return reports
