"""The worker's side of a build: hash an item's inputs, run the step, and hand back receipts. It publishes nothing."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from robo_assets.engine.errors import BadInput, Filtered, RunFailed
from robo_assets.engine.files import lfs_complaint, link_or_copy, printable, sync
from robo_assets.engine.hashing import hash_file
from robo_assets.engine.planning.decisions import Decision
from robo_assets.engine.planning.inputs import locate, require_raw_still_there, same_stat, stat_input, with_hash
from robo_assets.engine.planning.uses import used_outputs
from robo_assets.engine.remote.fetching import fetched
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.packs import DamagedFile, Packs
from robo_assets.engine.state.publisher import Change, measure
from robo_assets.engine.state.receipts import ABSENT, Input, Outcome, Output, Receipt, as_stored
from robo_assets.engine.step import Job, Step


@dataclass(frozen=True, slots=True)
class Order:
    """All that a worker is told about one item."""

    decision: Decision
    recipe_ids: Mapping[str, str]
    inputs: dict[str, Input]
    raw: str
    out: str
    staging: str
    publisher_host: str
    equals: Mapping[str, Sequence[Receipt]]
    """For a stale part, receipts of the same content, whose files can be linked in place of building it."""


@dataclass(frozen=True, slots=True)
class InputChanged:
    """Nothing can be said about an item whose input changed under it."""

    path: str


def execute(step: Step[Any], order: Order) -> Change | InputChanged:
    if not os.path.isdir(order.staging):
        raise RunFailed(f"{os.uname().nodename} cannot see {order.out}; every node must mount it at that path")
    try:
        with fetched(order.raw, order.inputs):
            order.inputs.update({path: _hashed(order.raw, state) for path, state in order.inputs.items()})
            change = _attempt(step, order)
    except Exception:
        changed = _changed_input(order)
        if changed:
            return changed
        raise
    return _changed_input(order) or change


def turned_down(order: Order, outcome: Outcome, reason: str) -> Change:
    """Records what the item was given, so that it is tried again only when that changes."""
    receipts = [_receipt(order, name) for name in order.decision.parts]
    return Change(order.decision.id, outcome, printable(reason), kept=receipts, foreign=_measure_foreign(order, set()))


def _attempt(step: Step[Any], order: Order) -> Change:
    try:
        return _build(step, order)
    except Filtered as reason:
        return turned_down(order, "filtered", str(reason))
    except BadInput as error:
        return turned_down(order, "rejected", _lfs_pointer(order) or _without_staging(order, str(error)))
    except FileNotFoundError as error:
        absent = {
            os.path.normpath(locate(order.raw, path)) for path, state in order.inputs.items() if state.size == ABSENT
        }
        if error.filename is None or os.path.normpath(error.filename) not in absent:
            raise
        return turned_down(order, "rejected", f"{error.filename} is missing")


def _build(step: Step[Any], order: Order) -> Change:
    adopted = list(filter(None, (_adopt(step, order, name) for name in order.decision.stale)))
    change = Change(order.decision.id, "built", kept=adopted)
    prefix, wanted = f"{order.staging}/{uuid4().hex[:12]}", {}
    for name in order.decision.stale:
        if any(name == receipt.part for receipt in adopted):
            continue
        writes = order.decision.parts[name].writes
        for path in writes:
            change.staged[path] = f"{prefix}-{len(change.staged)}{os.path.splitext(path)[1]}"
        files = [Path(change.staged[path]) for path in writes]
        linked = _link_equal(order, name, files)
        if linked:
            change.made.append(linked)
        else:
            wanted[name] = files
    change.is_linked = bool(change.made) and not wanted
    if wanted:
        job = _job(order, wanted)
        try:
            step.build(job)
        except Exception:
            _remove(change.staged)
            raise
        change.made += [_receipt(order, name, job, costly=step.costly) for name in wanted]
    # The publisher syncs, while this worker gets on with the next item. It cannot reach another node's cache.
    for file in change.staged.values() if order.publisher_host != os.uname().nodename else ():
        sync(file)
    change.foreign = _measure_foreign(order, {output.path for receipt in adopted for output in receipt.outputs})
    return change


def _link_equal(order: Order, name: str, files: Sequence[Path]) -> Receipt | None:
    """Fills `files` from an equal part whose own are still sound."""
    layout, writes = Layout(Path(order.out)), order.decision.parts[name].writes
    for equal in order.equals.get(name, ()):
        if all(_link(layout, output, file) for output, file in zip(equal.outputs, files, strict=True)):
            outputs = [replace(output, path=path) for output, path in zip(equal.outputs, writes, strict=True)]
            return replace(equal, part=name, outputs=outputs, expendable=False)
        # A step that wrote into a link would change the other item's file.
        for file in files:
            file.unlink(missing_ok=True)
    return None


def _link(layout: Layout, output: Output, target: Path) -> bool:
    """The link is hashed, and not its source, because another recording may take that path at any moment."""
    for source in (layout.out / output.path, layout.retired_copy(output)):
        with suppress(FileNotFoundError):
            if source.stat().st_size == output.size:
                link_or_copy(source, target)
                if hash_file(target) == output.hash:
                    return True
                target.unlink()
    packs = Packs(layout)
    if packs.holds(output):
        with suppress(DamagedFile):
            packs.copy_out(output, target)
            return True
    return False


def _adopt(step: Step[Any], order: Order, name: str) -> Receipt | None:
    part = order.decision.parts[name]
    if not part.writes or any(path not in order.decision.foreign for path in part.writes):
        return None
    job = _job(order, {name: [Path(order.out, path) for path in part.writes]})
    try:
        step.adopt(job, name)
    except BadInput:
        return None
    return _receipt(order, name, job, costly=True, adopted=True)


def _job(order: Order, paths: Mapping[str, list[Path]]) -> Job[Any]:
    decision = order.decision
    assert decision.item is not None
    return Job(
        decision.item, {name: decision.parts[name] for name in paths}, decision.upstream, paths, Path(order.staging)
    )


def _receipt(order: Order, name: str, job: Job[Any] | None = None, **marks: bool) -> Receipt:
    part = order.decision.parts[name]
    inputs, uses = [order.inputs[path] for path in part.reads], used_outputs(part, order.decision.upstream)
    receipt = Receipt(name, order.recipe_ids[name], inputs, as_stored(part.values), uses=uses)
    if job is None:
        return receipt if part.judged_by is None else replace(receipt, facts={"judged_by": part.judged_by})
    outputs = [measure(path, file) for path, file in zip(part.writes, job.paths[name], strict=True)]
    facts, counts = as_stored(job.facts.get(name, {})), job.counts.get(name, {})
    return replace(receipt, outputs=outputs, facts=facts, counts=counts, **marks)


def _measure_foreign(order: Order, adopted: set[str]) -> list[Output]:
    return [measure(path, Path(order.out, path)) for path in order.decision.foreign if path not in adopted]


@lru_cache(maxsize=256)
def _hashed(raw: str, state: Input) -> Input:
    """Cached, because many items share one file."""
    return state if state.hash or state.size == ABSENT else with_hash(state, hash_file(locate(raw, state.path)))


def _changed_input(order: Order) -> InputChanged | None:
    require_raw_still_there(order.raw)
    for path, state in order.inputs.items():
        if not same_stat(state, stat_input(order.raw, path)):
            return InputChanged(locate(order.raw, path))
    return None


def _without_staging(order: Order, reason: str) -> str:
    """A staged file is gone by the time anyone reads about it, so the reason names what it was made from."""
    raw_files = [locate(order.raw, path) for path in order.inputs]
    origin = raw_files[0] if len(raw_files) == 1 else f"{order.decision.id} in {order.raw}"
    return re.sub(rf"{re.escape(order.staging)}/[\w./-]*\w", lambda _: f"the output for {origin}", reason)


def _lfs_pointer(order: Order) -> str | None:
    present = (locate(order.raw, path) for path, state in order.inputs.items() if state.size > 0)
    return next(filter(None, map(lfs_complaint, present)), None)


def _remove(staged: Mapping[str, str]) -> None:
    for file in staged.values():
        with suppress(FileNotFoundError):
            os.unlink(file)
