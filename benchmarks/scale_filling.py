"""Fills a tree of 100,000 like items in minutes: the real engine, but no codec, no process and no sync."""

import os
import pickle
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.uses import used_outputs
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.settings import Compute
from robo_assets.engine.state.ledger import Ledger, no_collections
from robo_assets.engine.state.publisher import measure
from robo_assets.engine.state.receipts import Entry, Input, Output, Receipt, as_stored
from robo_assets.engine.step import Built, Item, Job, Step, Upstream
from robo_assets.engine.workers.manager import Workers
from robo_assets.engine.workers.pool import Backend, Lane, Pool


def fill(dataset: AnyDataset, copied: Collection[str]) -> None:
    """Each step in `copied` builds one item and gives the others that item's files and facts."""
    pool = Pool(_InThread(copied))
    with (
        mock.patch.object(os, "fsync", lambda _: None),
        mock.patch.object(Workers, "claim", lambda *_: pool),
        mock.patch.object(Workers, "release"),
        Build(dataset, Workers(Compute())) as build,
    ):
        for step in dataset.steps():
            list(build.step(step.name, dataset.partitions(), Options(), Progress()))
    pool.close()


@no_collections()
def repeat_first(dataset: AnyDataset) -> None:
    """Ten times as fast as `fill`, for empty raw files of which the first is built: it writes the ledgers itself.

    The first step really runs. In the later ones each item gets the first item's facts, and copies of its files.
    """
    steps, partitions = dataset.steps(), dataset.partitions()
    firsts = [Ledger(dataset.layout, step.name, partitions[0]) for step in steps]
    models = [next(iter(ledger.entries.values())) for ledger in firsts]
    for partition in partitions:
        items = [item for item in dataset.items(partition) if item.id != models[0].item]
        upstreams: dict[str, dict[str, Built]] = {item.id: {} for item in items}
        for step, first, model in zip(steps, firsts, models, strict=True):
            ledger, files = Ledger(dataset.layout, step.name, partition), cache(Path.read_bytes)
            entries = [_like(model, dataset, step, item, upstreams[item.id], files) for item in items]
            ledger.append([*first.recipes.values(), *entries])
            for key, upstream in upstreams.items():
                upstream[step.name] = ledger.built(key, step.essence)


def _like(
    model: Entry, dataset: AnyDataset, step: Step, item: Item, upstream: Upstream, files: Callable[[Path], bytes]
) -> Entry:
    out, raw, parts = dataset.layout.out, dataset.settings.raw, step.describe(item, upstream)
    job = Job(item, parts, upstream, {name: [out / path for path in part.writes] for name, part in parts.items()}, out)
    if not upstream:
        job.output().parent.mkdir(parents=True)
        step.build(job)
    receipts: list[Receipt] = []
    for receipt in model.receipts:
        part, outputs = parts[receipt.part], []
        for path, output in zip(part.writes, receipt.outputs, strict=True):
            if upstream:  # An MP4 box that players skip gives each clip a hash of its own.
                data = files(out / output.path) + b"\0\0\0\x28free" + hash_bytes(path.encode()).encode()
                outputs.append(Output(path, (out / path).write_bytes(data), hash_bytes(data)))
            else:
                outputs.append(measure(path, out / path))
        inputs = [Input(path, 0, (raw / path).stat().st_mtime_ns, hash_bytes(b"")) for path in part.reads]
        own = {"inputs": inputs, "values": as_stored(part.values), "uses": used_outputs(part, upstream)}
        facts = receipt.facts if upstream else as_stored(job.facts[receipt.part])
        receipts.append(replace(receipt, outputs=outputs, facts=facts, **own))
    return Entry(item.id, "built", receipts=receipts)


class _InThread(Backend):
    def __init__(self, copied: Collection[str]) -> None:
        self._copied = copied

    def capacity(self) -> int:
        return 1

    def new_lane(self) -> Lane:
        unpack = cache(self._unpack)
        return Lane(lambda call: call.function(unpack(call.shipment.pickled), call.argument))

    def close(self) -> None:
        pass

    def _unpack(self, pickled: bytes) -> Step:
        step = pickle.loads(pickled)
        step.prepare()
        if step.name in self._copied:
            step.build = _Copier(step.build)
        return step


class _Copier:
    def __init__(self, build) -> None:
        self._build, self._first, self._files = build, None, {}

    def __call__(self, job: Job) -> None:
        if self._first is None:
            self._build(job)
            self._first = job
            self._files = {part: [path.read_bytes() for path in paths] for part, paths in job.paths.items()}
        for part, paths in job.paths.items():
            for path, data in zip(paths, self._files[part], strict=True):
                path.write_bytes(data)
        job.facts, job.counts = self._first.facts, self._first.counts
