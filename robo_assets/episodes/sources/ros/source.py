"""The `ros` source: one recording, or a folder of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from robo_assets.engine.errors import BadInput, first_few
from robo_assets.engine.files import list_folder
from robo_assets.engine.hashing import hash_value
from robo_assets.episodes.record import Camera, Episode, Schema
from robo_assets.episodes.source import Ref, Source
from robo_assets.episodes.sources.ros.cameras import BagCamera, Messages
from robo_assets.episodes.sources.ros.decoding import Decoder, message_files
from robo_assets.episodes.sources.ros.plan import BagLayout, Plan, layout_of
from robo_assets.episodes.sources.ros.recordings import (
    QUIET_SECONDS,
    Bag,
    Recording,
    is_recording,
    recording_at,
    recordings_in,
)
from robo_assets.episodes.sources.ros.scan import Scanned, scan
from robo_assets.episodes.sources.ros.survey import Topic, survey

_SAMPLE_RECORDINGS, _MOST_TRIED = 5, 20
# Raise it when a scan or a layout would come out otherwise, since the listing's cache holds them.
_VERSION = 1


class Ros(Source):
    nests = True
    reads_urls = True
    caches_in_open = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return is_recording(root) or any(is_recording(Path(entry.path)) for entry in list_folder(root))

    def schema(self) -> Schema:
        return self._layout.schema

    def needs(self) -> Mapping[str, str]:
        return self._layout.needs

    def episodes(self, partition: str) -> Iterable[Ref]:
        try:
            plan, fault = self._layout.plan, ""
        except BadInput as error:
            plan, fault = None, str(error)
        for recording in self._finished:
            files = [str(file.relative_to(self.folder)) for file in recording.files]
            size = sum(file.stat().st_size for file in recording.files if file.exists())
            try:
                if plan is None:
                    survey(recording, self._decoder, ())  # For a fault of its own.
                    raise BadInput(fault)
                names = self._names(recording, plan)
            except BadInput as error:
                yield Ref(recording.name, files, fault=str(error))
                continue
            for number, name in enumerate(names):
                place = [str(recording.path.relative_to(self.folder)), number, msgspec.to_builtins(plan)]
                yield Ref(name, files, place, fault=recording.fault, weight=size / len(names))

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        path, number, stored = ref.place
        recording, plan = recording_at(self.folder / path), msgspec.convert(stored, Plan)
        scanned = self._scan(recording, plan)
        if number >= len(scanned.pieces):
            raise BadInput(f"{recording.path} has changed, and no longer has the episode {ref.id}")
        piece = scanned.pieces[number]
        if piece.fault:
            raise BadInput(piece.fault)
        rows = len(piece.instructions)
        values = {name: np.frombuffer(data).reshape(rows, -1).copy() for name, data in piece.columns.items()}
        with Bag(recording) as bag:
            messages = Messages(bag, scanned.channels, piece.cameras, self._decoder)
            cameras: dict[str, Camera] = {
                topic: BagCamera(messages, topic, index, topic in plan.depth) for topic, index in piece.cameras.items()
            }
            yield Episode(values, piece.instructions, cameras, dict(piece.metadata), piece.notes)

    def warnings(self) -> Sequence[str]:
        return [self._about_running] if self._running else []

    def first_topics(self) -> tuple[str, dict[str, Topic]]:
        """The first recording that can be read, by name, with a look at all its messages."""
        fault = ""
        for recording in (self._finished or self._running)[:_MOST_TRIED]:
            try:
                return recording.name, survey(recording, self._decoder, (), whole=True)
            except BadInput as error:
                fault = fault or str(error)
        raise BadInput(fault)

    @cached_property
    def _all(self) -> list[Recording]:
        return recordings_in(self.root)

    @cached_property
    def _running(self) -> list[Recording]:
        return [recording for recording in self._all if recording.is_running()]

    @cached_property
    def _finished(self) -> list[Recording]:
        """Or given up by their recorder."""
        return [recording for recording in self._all if recording not in self._running]

    @property
    def _about_running(self) -> str:
        names = first_few([recording.path.name for recording in self._running])
        return f"Left for the next build, as still being written: {names} (changed in the last {QUIET_SECONDS} s)"

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self.named.message_definitions)

    @cached_property
    def _layout(self) -> BagLayout:
        definitions = hash_value(message_files(self.named.message_definitions))
        candidates = (self._finished or self._running)[:_MOST_TRIED]
        files = [file for recording in candidates for file in recording.files]
        key = [_VERSION, repr(self.named), definitions]
        return self.cache.get("layout", files, key, BagLayout, lambda: self._lay_out(candidates, definitions))

    def _lay_out(self, candidates: Sequence[Recording], definitions: str) -> BagLayout:
        named, surveys, faults = self.named, [], []
        columns = [*(named.state or ()), *(named.action or ()), *(named.other or ())]
        for recording in candidates:
            try:
                surveys.append(survey(recording, self._decoder, columns))
            except BadInput as error:
                faults.append(str(error))
            if len(surveys) == _SAMPLE_RECORDINGS:
                break
        if not surveys:
            raise BadInput(faults[0] if faults else f"{self.root} holds no recording")
        return layout_of(surveys, named, definitions)

    def _names(self, recording: Recording, plan: Plan) -> list[str]:
        """Of its episodes. Only reading it tells into how many it is cut."""
        if not (plan.fps and (plan.marker or plan.cuts_at_gaps)):
            return [recording.name]
        return [f"{recording.name}/{number}" for number in range(len(self._scan(recording, plan).pieces))]

    def _scan(self, recording: Recording, plan: Plan) -> Scanned:
        """Each step opens the episode, and only the first has to read the bag for that."""
        name, files, key = f"scan-{recording.path.name}", recording.files, [_VERSION, msgspec.to_builtins(plan)]
        if self.cache.writable or self.cache.has(name, files, key):
            return self.cache.get(name, files, key, Scanned, lambda: scan(recording, plan, self._decoder))
        states: list[Any] = []
        with suppress(FileNotFoundError):
            states = [(status.st_size, status.st_ctime_ns) for status in map(Path.stat, files)]
        return _recent_scan(recording.path, msgspec.json.encode(plan), self.named.message_definitions, tuple(states))


@lru_cache(1)
def _recent_scan(path: Path, plan: bytes, definitions: Path | None, states: tuple[Any, ...]) -> Scanned:
    """For a notebook or `inspect`, which write no cache. `states` only tells when the files have changed."""
    return scan(recording_at(path), msgspec.json.decode(plan, type=Plan), Decoder(definitions))
