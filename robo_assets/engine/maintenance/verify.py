"""Re-hashes files against their receipts, and notes in the ledger what the next build must look at."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from robo_assets.engine.errors import environment_errors
from robo_assets.engine.files import size_of
from robo_assets.engine.hashing import hash_file
from robo_assets.engine.listing_cache import forget_entries, metadata_read
from robo_assets.engine.planning.inputs import hash_input, same_stat, stat_input
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, all_recorded
from robo_assets.engine.state.packs import Packs, read_table
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import recover
from robo_assets.engine.state.receipts import Input, Output, Receipt

HASHING_THREADS = 8


@dataclass(frozen=True)
class Damage:
    path: str
    problem: str


@dataclass
class Verification:
    is_noted: bool
    """False for a read-only `out`, whose ledger stays as it is."""
    files: int = 0
    bytes: int = 0
    damage: list[Damage] = field(default_factory=list)
    swapped: set[str] = field(default_factory=set)
    """Raw files with other content under the same size and date, which no build would notice."""


@environment_errors()
def verify(layout: Layout, progress: Progress | None = None, raw: Path | None = None) -> Verification:
    """Covers every published file, and with `raw` the inputs too."""
    layout.require_reachable()
    result = Verification(os.access(layout.ledgers, os.W_OK))
    is_swapped = cache(partial(_is_swapped, str(raw)))
    with ThreadPoolExecutor(HASHING_THREADS) as threads:
        for step, partition in all_recorded(layout):
            with (
                PartitionLock(layout, None if step == SPLITS_STEP else partition) if result.is_noted else nullcontext()
            ):
                ledger = Ledger(layout, step, partition)
                if result.is_noted:
                    recover(ledger)
                receipts = [receipt for entry in ledger.entries.values() for receipt in entry.receipts]
                outputs = _with_own_files(layout, receipts)
                inputs = list({state for receipt in receipts for state in receipt.inputs if raw and state.hash})
                problems = dict(zip(outputs, threads.map(partial(problem_with, layout), outputs), strict=True))
                problems |= _tables_lost(layout, receipts)
                swapped = {state for state, found in zip(inputs, threads.map(is_swapped, inputs), strict=True) if found}
                if result.is_noted:
                    _note(ledger, partial(_marked, problems, swapped), partial(_marked_if_spoiled, layout))
            result.files += len(outputs)
            result.bytes += sum(output.size for output in outputs)
            result.damage += [Damage(output.path, problem) for output, problem in problems.items() if problem]
            result.swapped |= {state.path for state in swapped}
            (progress or Progress()).advance(step, len(outputs))
    if raw:
        edited = {os.path.relpath(state.path, raw) for state in metadata_read(layout.cache) if is_swapped(state)}
        result.swapped |= edited
        if result.is_noted:
            # Not every disk keeps a time of last change, which is how the listings notice such an edit.
            forget_entries(layout.cache, with_metadata=bool(edited))
    return result


def _with_own_files(layout: Layout, receipts: list[Receipt]) -> list[Output]:
    """Those that lie in a pack are covered by the pack's hash."""
    packs = Packs(layout)
    outputs = (output for receipt in receipts for output in receipt.outputs)
    return [output for output in outputs if not packs.listing(output) or (layout.out / output.path).exists()]


def _tables_lost(layout: Layout, receipts: list[Receipt]) -> dict[Output, str | None]:
    packs = (receipt.outputs[0] for receipt in receipts if receipt.holds)
    return {pack: f"its table in {layout.pack_tables} is lost" for pack in packs if not read_table(layout, pack)}


def problem_with(layout: Layout, output: Output) -> str | None:
    file = layout.out / output.path
    size = size_of(file)
    if size != output.size:
        return "missing" if size is None else f"{size:,} bytes, wanted {output.size:,}"
    return None if hash_file(file) == output.hash else "content has changed since it was written"


def _is_swapped(raw: str, state: Input) -> bool:
    return same_stat(state, stat_input(raw, state.path)) and hash_input(raw, state.path) != state.hash


def _note(ledger: Ledger, mark: Callable[[Receipt], Receipt], mark_retired: Callable[[Receipt], Receipt]) -> None:
    entries = (
        replace(entry, receipts=list(map(mark, entry.receipts)), retired=list(map(mark_retired, entry.retired)))
        for entry in ledger.entries.values()
    )
    ledger.append([entry for entry in entries if entry != ledger.entries[entry.item]])


def _marked_if_spoiled(layout: Layout, retired: Receipt) -> Receipt:
    """A retired file that is a hard link shares any damage to the file in sight, and must then not come back."""
    for output in retired.outputs:
        file = layout.retired_copy(output)
        if file.exists() and file.stat().st_nlink > 1 and hash_file(file) != output.hash:
            return replace(retired, damaged=True)
    return retired


def _marked(problems: dict[Output, str | None], swapped: set[Input], receipt: Receipt) -> Receipt:
    inputs = [Input(state.path, state.size, 0) if state in swapped else state for state in receipt.inputs]
    return replace(receipt, inputs=inputs, damaged=any(problems.get(output) for output in receipt.outputs))
