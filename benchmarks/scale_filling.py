"""Fills a tree of 100,000 like items in minutes: the real engine, but no codec, no process and no sync."""

import os
import pickle
from collections.abc import Collection, Iterator
from functools import cache
from unittest import mock

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.recipes import Recipes, recipes_of
from robo_assets.engine.planning.uses import used_outputs
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.settings import Compute
from robo_assets.engine.state.ledger import Ledger, no_collections
from robo_assets.engine.state.publisher import measure
from robo_assets.engine.state.receipts import Entry, Input, Receipt, as_stored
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
def write_ledgers(dataset: AnyDataset) -> None:
    """Ten times as fast as `fill`, for episodes whose raw files are empty: it does without the engine.

    The first step really runs. The later ones build one item of each partition, and the others get copies of that.
    """
    steps = dataset.steps()
    for partition in dataset.partitions():
        items = dataset.items(partition)
        upstreams: dict[str, dict[str, Built]] = {item.id: {} for item in items}
        for step in steps:
            step.prepare()
            recipes, entries, model = recipes_of(step, dataset), [], None
            for item in items:
                job = _job(dataset, step, item, upstreams[item.id])
                if model is None or step is steps[0]:
                    step.build(job)
                    model = job
                else:
                    _copy(model, job)
                entries.append(Entry(item.id, "built", receipts=list(_receipts(dataset, job, recipes))))
            ledger = Ledger(dataset.layout, step.name, partition)
            ledger.append([*recipes.values(), *entries])
            for key, upstream in upstreams.items():
                upstream[step.name] = ledger.built(key, step.essence)


def _job(dataset: AnyDataset, step: Step, item: Item, upstream: Upstream) -> Job:
    out, parts = dataset.layout.out, step.describe(item, upstream)
    job = Job(item, parts, upstream, {name: [out / path for path in part.writes] for name, part in parts.items()}, out)
    if not upstream:
        job.output().parent.mkdir(parents=True)
    return job


def _copy(model: Job, job: Job) -> None:
    """An MP4 box that players skip gives each clip a hash of its own."""
    job.facts, job.counts = model.facts, model.counts
    box = b"\0\0\0\x28free" + hash_bytes(job.item.id.encode()).encode()
    for name, paths in job.paths.items():
        for original, path in zip(model.paths[name], paths, strict=True):
            path.write_bytes(original.read_bytes() + box)


def _receipts(dataset: AnyDataset, job: Job, recipes: Recipes) -> Iterator[Receipt]:
    raw = dataset.settings.raw
    for name, part in job.parts.items():
        yield Receipt(
            part=name,
            recipe=recipes[name].id,
            inputs=[Input(path, 0, (raw / path).stat().st_mtime_ns, hash_bytes(b"")) for path in part.reads],
            values=as_stored(part.values),
            outputs=list(map(measure, part.writes, job.paths[name])),
            facts=as_stored(job.facts.get(name, {})),
            counts=job.counts.get(name, {}),
            uses=used_outputs(part, job.upstream),
        )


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
