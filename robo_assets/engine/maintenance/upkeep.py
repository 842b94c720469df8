"""Looking after what is built: `verify`, `trace` and `prune`. None of them needs the raw data."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec.structs import replace

from robo_assets.engine.errors import UsageError, environment_errors
from robo_assets.engine.files import size_of
from robo_assets.engine.hashing import hash_file
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, recorded_partitions, recorded_steps
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import recover, remove_empty_folders
from robo_assets.engine.state.receipts import Entry, Output, Receipt, Recipe

_HASHING_THREADS = 8


@dataclass(frozen=True)
class Damage:
    path: str
    problem: str


@dataclass
class Verification:
    files: int = 0
    bytes: int = 0
    damage: list[Damage] = field(default_factory=list)


@dataclass(frozen=True)
class Trace:
    kind: str
    step: str
    partition: str
    item: str
    output: Output
    receipt: Receipt
    """Its inputs are relative to `raw`, unless absolute."""
    recipe: Recipe | None


@dataclass
class Pruned:
    files: int = 0
    bytes: int = 0


@environment_errors()
def verify(layout: Layout, progress: Progress | None = None) -> Verification:
    """Re-hashes every published file. Damage is noted in the ledger, so that the next build replaces it."""
    result = Verification()
    with ThreadPoolExecutor(_HASHING_THREADS) as threads:
        for ledger in _locked_ledgers(layout):
            outputs = [at for entry in ledger.entries.values() for each in entry.receipts for at in each.outputs]
            problems = dict(zip(outputs, threads.map(lambda at: _problem(layout, at), outputs), strict=True))
            result.files += len(outputs)
            result.bytes += sum(output.size for output in outputs)
            marked = [_marked(entry, problems) for entry in ledger.entries.values()]
            ledger.append([entry for entry in marked if entry != ledger.entries[entry.item]])
            result.damage += [Damage(output.path, problem) for output, problem in problems.items() if problem]
            (progress or Progress()).advance(ledger.header.step, len(outputs))
    return result


@environment_errors()
def trace(layout: Layout, relative: str) -> Trace:
    """How the file at `<out>/<relative>` was made."""
    # Most ledgers can be ruled out without being parsed, by the file's name as JSON spells it.
    name = msgspec.json.encode(Path(relative).name)[1:-1] if relative.isascii() else b""
    for step, partition in _recorded(layout):
        if name not in layout.ledger(step, partition).read_bytes():
            continue
        ledger = Ledger(layout, step, partition)
        for entry in ledger.entries.values():
            for receipt in entry.receipts:
                for output in receipt.outputs:
                    if output.path == relative:
                        return Trace(
                            ledger.header.kind,
                            step,
                            partition,
                            entry.item,
                            output,
                            receipt,
                            ledger.recipes.get(receipt.recipe),
                        )
    raise UsageError(f"the ledger in {layout.state} has no receipt for {relative}")


@environment_errors()
def prune(layout: Layout) -> Pruned:
    """Deletes retired outputs."""
    result = Pruned()
    for ledger in _locked_ledgers(layout):
        entries = [entry for entry in ledger.entries.values() if entry.retired]
        for output in (at for entry in entries for receipt in entry.retired for at in receipt.outputs):
            file = Path(os.path.normpath(layout.retired_copy(output)))
            if file.is_relative_to(layout.retired) and (size := size_of(file)) is not None:
                file.unlink()
                remove_empty_folders(file.parent, layout.retired)
                result.files += 1
                result.bytes += size
        ledger.append([replace(entry, retired=[]) for entry in entries])
    return result


def _recorded(layout: Layout) -> list[tuple[str, str]]:
    steps = recorded_steps(layout)
    if not steps:
        raise UsageError(f"nothing has been built in {layout.out}")
    return [(step, partition) for step in steps for partition in recorded_partitions(layout, step)]


def _locked_ledgers(layout: Layout) -> Iterator[Ledger]:
    for step, partition in _recorded(layout):
        with PartitionLock(layout, None if step == SPLITS_STEP else partition):
            ledger = Ledger(layout, step, partition)
            recover(ledger)
            yield ledger


def _problem(layout: Layout, output: Output) -> str | None:
    file = layout.out / output.path
    if (size := size_of(file)) != output.size:
        return "missing" if size is None else f"{size:,} bytes, wanted {output.size:,}"
    return None if hash_file(file) == output.hash else "content differs from its receipt"


def _marked(entry: Entry, problems: dict[Output, str | None]) -> Entry:
    receipts = [replace(each, damaged=any(problems[output] for output in each.outputs)) for each in entry.receipts]
    return replace(entry, receipts=receipts)
