"""The `cache` step: one file per token and builder, where NAVSIM's loaders look for it."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from math import hypot, isfinite, prod
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.datasets.navsim.assembly import assemble_scene
from robo_assets.datasets.navsim.builders.base import Builder, Needs
from robo_assets.datasets.navsim.builders.chosen import built_in_builders, load_builders
from robo_assets.datasets.navsim.frame_store import FrameStore
from robo_assets.datasets.navsim.logs import LogFrame
from robo_assets.datasets.navsim.maps import MapFolder
from robo_assets.datasets.navsim.preview import draw_token
from robo_assets.datasets.navsim.scene import Scene
from robo_assets.datasets.navsim.sensors import SensorFiles
from robo_assets.datasets.navsim.settings import CACHE, NavsimSettings
from robo_assets.datasets.navsim.soundness import check_file
from robo_assets.datasets.navsim.source import Token, Window
from robo_assets.engine.errors import BadInput, CheckFailed, Filtered, RunFailed, UsageError
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.step import Built, Check, Column, Item, Job, Part, Picture, Step, Upstream
from robo_assets.formats.tensor_reader import read_tensors
from robo_assets.formats.tensor_writer import write_tensors

_LARGEST_HEAP_BLOCK = 31 << 20
_PACKED_SHARE = 0.3
_UNKNOWN_BUILDER_BYTES = 500_000


class CacheStep(Step[Token]):
    name = CACHE
    description = "Features and targets of each token, as `cache/<log>/<token>/<builder>.gz`, which NAVSIM trains from."
    version = 1
    tools = ("pytorch", "opencv")
    timeout_seconds = 900

    def __init__(self, settings: NavsimSettings) -> None:
        self._settings = settings
        self._store = FrameStore(settings.logs_folder, Layout(settings.out))
        self._maps = MapFolder(settings.maps_folder)
        self._recipes: dict[str, dict[str, Any]] | None = None
        self._needs: dict[tuple[int, int], dict[str, Needs]] = {}
        self._map_reads: dict[str, tuple[str, ...]] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Users' builders need not be picklable: each worker makes its own. The long lists stay behind, too.
        settings = self._settings.model_copy(update={"tokens": None, "log_names": None})
        return {name: value for name, value in vars(self).items() if name != "_builders"} | {"_settings": settings}

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        if self._recipes is None:
            self._recipes = {name: builder.recipe() for name, builder in self._builders.items()}
        return self._recipes

    def needs(self, history: int, future: int) -> Mapping[str, Needs]:
        if (history, future) not in self._needs:
            self._needs[history, future] = {name: one.needs(history, future) for name, one in self._builders.items()}
        return self._needs[history, future]

    def describe(self, item: Item[Token], upstream: Upstream) -> Mapping[str, Part]:
        window = _window(item)
        parts = {}
        for name, needs in self.needs(window.history, window.future).items():
            reads = [window.files[reading] for reading in needs.readings if reading in window.files]
            if needs.map:
                reads += self._map_file(window.city)
            values: dict[str, Any] = {"frames": window.span.digest(needs.frames, needs.annotated)}
            if name not in self._settings.builders:
                values["current"] = window.history - 1  # For a user's builder, the same frames may be cut another way.
            parts[name] = Part(reads, values, (f"{CACHE}/{window.log}/{item.id}/{name}.gz",))
        return parts

    def places(self, partition: str, item: str) -> Sequence[str]:
        return [f"{CACHE}/{partition}/{item}/{name}.gz" for name in self._builders]

    def prepare(self) -> None:
        # Once glibc has freed a block this large, it reuses the memory of smaller ones. Otherwise each token's
        # pictures get fresh pages from the kernel, which costs a quarter as much again as decoding them.
        np.empty(_LARGEST_HEAP_BLOCK, np.uint8)
        if self._recipes not in (None, {name: builder.recipe() for name, builder in self._builders.items()}):
            raise RunFailed("a builder's source differs from the one that the build began with; run the build again")

    def build(self, job: Job[Token]) -> None:
        window = _window(job.item)
        needs = self.needs(window.history, window.future)
        annotated = {index for name in job.parts for index in needs[name].annotated}
        frames = self._store.load(window.log, window.span, annotated)
        files = SensorFiles(self._settings.sensors_folder)
        # Built-in builders change nothing, so they share one scene. A user's gets its own, with just its sensors.
        readings = {reading for name in job.parts for reading in needs[name].readings}
        shared = cache(lambda: assemble_scene(frames, window.history, readings, files.read, self._maps))
        for name in job.parts:
            if self._builders[name].may_write:
                seen = frames[: needs[name].frames.stop]
                scene = assemble_scene(seen, window.history, needs[name].readings, files.copy, self._maps)
            else:
                scene = shared()
            _record(job, name, frames[window.history - 1], self._write(name, scene, job.output(name)))

    def adopt(self, job: Job[Token], part: str) -> None:
        window = _window(job.item)
        values = check_file(job.output(part), self._builders[part].schema())
        _record(job, part, self._store.load(window.log, window.span, ())[window.history - 1], len(values))

    def estimate_bytes(self, item: Item[Token]) -> int:
        return self._bytes_per_token

    def columns(self) -> Sequence[Column]:
        return [
            Column(f"{name}.{key}", f"{dtype} {list(shape)}", f"In `{name}.gz`.")
            for name, builder in built_in_builders(self._settings).items()
            for key, (dtype, shape) in (builder.schema() or {}).items()
        ]

    def checks(self) -> Sequence[Check]:
        description = "Each file unpacks to tensors; a built-in builder's are finite and of the right type and shape."
        return [Check("cache_loads", description, self._check_loads)]

    def preview(self, item: Item[Token], built: Built) -> Picture | None:
        values = {key: value for name in built.receipts for key, value in read_tensors(built.output(name)).items()}
        return draw_token(built.id, values, self._settings.transfuser)

    def _write(self, name: str, scene: Scene, path: Path) -> int:
        try:
            values = self._builders[name].compute(scene)
        except BadInput as error:
            raise BadInput(f"{name}, on {scene.scene_metadata.log_name}.pkl: {error}") from None
        try:
            write_tensors(path, values)
        except TypeError as error:
            raise RunFailed(f"the builder {name}: {error}") from error
        return len(values)

    def _check_loads(self, built: Built) -> None:
        known = built_in_builders(self._settings)
        try:
            for name in built.receipts:
                check_file(built.output(name), known[name].schema() if name in known else None)
        except (BadInput, FileNotFoundError) as error:
            raise CheckFailed(str(error)) from None

    @cached_property
    def _builders(self) -> dict[str, Builder]:
        return load_builders(self._settings)

    @cached_property
    def _bytes_per_token(self) -> int:
        known = built_in_builders(self._settings)
        tensors = [tensor for builder in known.values() for tensor in (builder.schema() or {}).values()]
        unpacked = sum(np.dtype(dtype).itemsize * prod(shape) for dtype, shape in tensors)
        unknown = len(self._settings.builders) - len(known)
        return int(unpacked * _PACKED_SHARE) + 400 * len(tensors) + _UNKNOWN_BUILDER_BYTES * unknown

    def _map_file(self, city: str) -> tuple[str, ...]:
        if city not in self._map_reads:
            try:
                path = self._maps.file(city)
                self._map_reads[city] = (str(_within(path, self._settings.raw)),)
            except (BadInput, UsageError):
                # A user's builder may never ask for the map. If it does, it meets this error again.
                if "transfuser_target" in self._settings.builders:
                    raise
                self._map_reads[city] = ()
        return self._map_reads[city]


def _window(item: Item[Token]) -> Window:
    if isinstance(item.source, str):
        raise Filtered(item.source)
    return item.source


def _within(path: Path, raw: Path) -> Path:
    return path.relative_to(raw) if path.is_relative_to(raw) else path


def _record(job: Job[Token], part: str, current: LogFrame, tensors: int) -> None:
    speed = hypot(*current.dynamic_state[:2])
    job.record(part, city=current.city, speed_mps=round(speed, 2) if isfinite(speed) else None)
    job.count(part, tensors=tensors)
