"""Fills a tree of 100,000 like items in minutes: the real engine, but no codec, no process and no sync."""

import os
import pickle
from collections.abc import Collection
from functools import cache
from unittest import mock

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.planning.options import Options
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.settings import Compute
from robo_assets.engine.step import Job, Step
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
