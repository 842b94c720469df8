"""One pass over a recording that gives its episodes: their numbers, and where each row's pictures lie.

Of each message only a few numbers stay in memory. Those with columns wait in a temporary file until the rows are known.
"""

from __future__ import annotations

import os
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import xxhash
from msgspec import Struct

from robo_assets.engine.errors import BadInput, first_few
from robo_assets.episodes.align import SYNC, Aligned, Stream, align, shared_ticks
from robo_assets.episodes.record import require_modest
from robo_assets.episodes.sources.ros import fields, pictures, video
from robo_assets.episodes.sources.ros.cameras import SPOT, Index
from robo_assets.episodes.sources.ros.container import Channel, Message
from robo_assets.episodes.sources.ros.decoding import Decoder, Fields, Unreadable, stamp_of
from robo_assets.episodes.sources.ros.plan import Plan, TopicColumn
from robo_assets.episodes.sources.ros.recordings import Bag, Recording
from robo_assets.episodes.sources.ros.timing import TimeWindow, chosen_times, windows

_GAP_ADVICE = 'Set on_gap = "cut", a larger `max_age_ms`, or `on_change_topics` if it speaks only on change'
_ABSENT = -1


class Piece(Struct):
    """An episode, as the listing's cache keeps it."""

    fault: str = ""
    columns: dict[str, bytes] = {}
    instructions: list[str] = []
    cameras: dict[str, Index] = {}
    metadata: dict[str, Any] = {}
    notes: list[str] = []


class Scanned(Struct):
    channels: list[Channel]
    pieces: list[Piece]


def scan(recording: Recording, plan: Plan, decode: Decoder) -> Scanned:
    if not (plan.columns or plan.cameras or plan.depth):
        raise BadInput(f"{recording.path}: no camera or column is chosen; set `state_columns`")
    with Bag(recording) as bag, TemporaryFile() as spool:
        return _Scan(bag, plan, decode, spool).run()


class _Track:
    """A chosen topic's messages."""

    def __init__(self) -> None:
        self.stamps, self.log_times = array("q"), array("q")
        self.spots = array("q")
        """For a camera, the fields of `SPOT`. For any other, where the message lies in the spool."""


class _Scan:
    def __init__(self, bag: Bag, plan: Plan, decode: Decoder, spool: IO[bytes]) -> None:
        self._bag, self._plan, self._decode, self._spool = bag, plan, decode, spool
        self._where, self._cameras = str(bag.recording.path), [*plan.cameras, *plan.depth]
        self._columns_of: dict[str, list[str]] = defaultdict(list)
        for name, column in plan.columns.items():
            self._columns_of[column.topic].append(name)
        self._tracks = {topic: _Track() for topic in (*self._cameras, *self._columns_of)}
        self._channels: dict[Channel, int] = {}
        self._label_sets: dict[str, dict[tuple[str, ...], int]] = {name: {} for name in plan.columns}
        self._label_set_of = {name: array("i") for name in plan.columns}
        """For each message of a column's topic, which labels it has."""
        self._texts: list[tuple[int, Any]] = []
        self._markers: list[tuple[int, Any]] = []
        self._notes: list[str] = []
        self._members: dict[str, tuple[str, np.ndarray]] = {}
        """Each stream's topic, and which of that topic's messages it has."""
        self._streams_of: dict[str, dict[str, list[int]]] = {}
        """For each column, its streams, each with its dimensions."""

    def run(self) -> Scanned:
        plan, unfinished = self._plan, self._bag.why_unfinished()
        if unfinished:
            self._notes.append(f"the recording is unfinished ({unfinished}), and ends with its last whole message")
        wanted = {*self._tracks, *(field.topic for field in (plan.instruction, plan.marker) if field)}
        for part, message in self._bag.messages():
            if message.channel.topic in wanted:
                with self._naming(message.channel.topic):
                    self._add(part, message)
        self._spool.flush()
        self._texts = sorted((each for each in self._texts if isinstance(each[1], str)), key=lambda each: each[0])
        if plan.instruction and plan.needs_instruction and not self._texts:
            raise BadInput(f"{self._where} has no text on {plan.instruction.topic}; `instruction` gives it a task")
        for topic, count in (self._bag.recording.counts or {}).items():
            if topic in self._tracks and len(self._tracks[topic].log_times) < count:
                self._notes.append(f"{topic} has fewer messages than metadata.yaml counts, so some have been lost")
        streams = self._streams()
        if not plan.marker:
            return Scanned(list(self._channels), self._pieces(streams, None))
        marked = windows(sorted(self._markers, key=lambda each: each[0]))
        if not marked:
            raise BadInput(f"{self._where} has no message on {plan.marker.topic} that starts an episode that is kept")
        return Scanned(list(self._channels), [piece for window in marked for piece in self._pieces(streams, window)])

    @contextmanager
    def _naming(self, topic: str) -> Iterator[None]:
        try:
            yield
        except (Unreadable, ValueError, TypeError) as error:
            raise BadInput(f"{self._where}: {topic} {error}") from None

    def _add(self, part: int, message: Message) -> None:
        topic, decoded = message.channel.topic, self._decode(message.channel, message.data)
        for field, found in ((self._plan.instruction, self._texts), (self._plan.marker, self._markers)):
            if field and field.topic == topic:
                found.append((message.log_time, fields.scalar(decoded, field.path)))
        if topic not in self._tracks:
            return
        track, channel = self._tracks[topic], self._channels.setdefault(message.channel, len(self._channels))
        track.stamps.append(stamp_of(decoded))
        track.log_times.append(message.log_time)
        if topic in self._cameras:
            flags = (
                video.flags_of(decoded) if pictures.storage_of(decoded) == "video" else video.HAS_FRAME | video.IS_START
            )
            digest = xxhash.xxh3_64_intdigest(message.data) >> 1
            track.spots.extend((part, message.block, message.start, len(message.data), channel, flags, digest))
            return
        track.spots.append(self._spool.tell())
        self._spool.write(array("q", (channel, len(message.data))))
        self._spool.write(message.data)
        for name in self._columns_of[topic]:
            self._label_set_of[name].append(self._label_set(name, decoded))

    def _label_set(self, name: str, message: Fields) -> int:
        column, known = self._plan.columns[name], self._label_sets[name]
        reading = fields.read(message, column.path)
        if reading is None:
            return _ABSENT
        if not column.are_joints and len(reading.values) != column.width:
            raise Unreadable(f"has {len(reading.values)} numbers for {name}; wanted {column.width}")
        if bool(reading.labels) != bool(column.labels):
            raise Unreadable(f"names the numbers of {name} in some messages and not in others")
        return known.setdefault(reading.labels, len(known))

    def _streams(self) -> dict[str, Stream]:
        for topic, track in self._tracks.items():
            if not track.log_times:
                raise BadInput(f"{self._where} has no message on {topic}")
        for topic in self._cameras:
            flags = self._spots(topic)["flags"]
            is_decodable = np.maximum.accumulate(flags & video.IS_START) > 0
            self._members[topic] = topic, np.flatnonzero(is_decodable & (flags & video.HAS_FRAME > 0))
            if not len(self._members[topic][1]):
                raise BadInput(f"{self._where}: {topic} has no keyframe")
        for name, column in self._plan.columns.items():
            self._add_streams(name, column)
        clocks = {}
        for name, (topic, members) in self._members.items():
            track = self._tracks[topic]
            clocks[name] = np.asarray(track.stamps)[members], np.asarray(track.log_times)[members]
        times, note = chosen_times(clocks)
        if note:
            self._notes.append(note)
        return {name: Stream(times[name], self._members[name][0] in self._plan.on_change) for name in times}

    def _add_streams(self, name: str, column: TopicColumn) -> None:
        """Joints that always come in one message are one stream."""
        known, groups = self._label_sets[name], defaultdict[tuple[int, ...], list[int]](list)
        for dimension in range(column.width):
            having = (number for labels, number in known.items() if not labels or column.labels[dimension] in labels)
            groups[tuple(having)].append(dimension)
        if () in groups:
            lacking = first_few([column.labels[dimension] for dimension in groups[()]]) if known else "any value"
            raise BadInput(f"{self._where}: {name} never has {lacking}, which the dataset's first recordings have")
        extra = sorted({label for labels in known for label in labels} - set(column.labels))
        if extra:
            self._notes.append(f"{name} also has {first_few(extra)}, which the dataset lacks and which is not carried")
        self._streams_of[name] = {}
        for numbers, dimensions in groups.items():
            stream = name if len(groups) == 1 else f"{name} ({', '.join(column.labels[each] for each in dimensions)})"
            self._members[stream] = column.topic, np.flatnonzero(np.isin(self._label_set_of[name], numbers))
            self._streams_of[name][stream] = dimensions

    def _pieces(self, streams: dict[str, Stream], window: TimeWindow | None) -> list[Piece]:
        plan = self._plan
        if plan.fps is None:
            raise BadInput(f"{self._where} has no rate of its own; set `fps`")
        try:
            rows = align(streams, shared_ticks(streams, plan.fps, self._where, window and window[:2]))
            stretches = rows.stretches(plan.max_age_ms)
            if plan.cuts_at_gaps:
                stretches = [stretch for stretch in stretches if len(stretch) > 1]
            elif not (window and len(stretches) == 1):  # Between two markers, a stream may start late or stop early.
                rows.require_fresh(plan.max_age_ms, self._where, _GAP_ADVICE)
            if not stretches:
                raise BadInput(f"{self._where} has no two rows together without a gap; set a larger `max_age_ms`")
        except BadInput as error:
            return [Piece(str(error))]
        is_cut = len(stretches[0]) < len(rows)
        notes = ["the rows at which a stream was too old are left out, and the episode is cut there"] if is_cut else []
        return [self._piece(stretch, window, notes) for stretch in stretches]

    def _piece(self, rows: Aligned, window: TimeWindow | None, notes: list[str]) -> Piece:
        messages = {name: members[rows.picks[name]] for name, (_, members) in self._members.items()}
        metadata = {"recording": self._bag.recording.name, "start_ns": int(rows.times[0]), SYNC: rows.sync()}
        if window and window.success is not None:
            metadata["success"] = window.success
        return Piece(
            columns={name: self._values(name, len(rows), messages).tobytes() for name in self._plan.columns},
            instructions=self._instructions(rows),
            cameras={topic: Index.of(self._spots(topic), messages[topic]) for topic in self._cameras},
            metadata=metadata,
            notes=[*self._notes, *notes, *self._cut_short(rows, window)],
        )

    def _cut_short(self, rows: Aligned, window: TimeWindow | None) -> Iterator[str]:
        """A camera that died halfway must not pass for a short episode."""
        spans = {
            name: (each.times.min(), each.times.max()) for name, each in rows.streams.items() if not each.on_change
        }
        starts, ends = ({name: int(span[side]) for name, span in spans.items()} for side in (0, 1))
        if not spans:
            return
        first, last = min(starts.values()), max(ends.values())
        if window:
            first, last = max(first, window.start), min(last, window.end)
        slack = max(10**9, (last - first) // 10)
        if max(starts.values()) - first > slack:
            yield f"{max(starts, key=starts.__getitem__)} starts well after the other streams, and the rows with it"
        if last - min(ends.values()) > slack:
            yield f"{min(ends, key=ends.__getitem__)} stops well before the other streams, and the rows with it"

    def _values(self, name: str, length: int, messages: dict[str, np.ndarray]) -> np.ndarray:
        column = self._plan.columns[name]
        require_modest((length, column.width), f"{self._where}: {name}")
        values = np.empty((length, column.width))
        channels = list(self._channels)
        spool = self._spool.fileno()
        for stream, dimensions in self._streams_of[name].items():
            for row, number in enumerate(messages[stream]):
                start = self._tracks[column.topic].spots[number]
                channel, size = array("q", os.pread(spool, 16, start))
                reading = fields.read(self._decode(channels[channel], os.pread(spool, size, start + 16)), column.path)
                assert reading
                places = [reading.labels.index(column.labels[each]) for each in dimensions] if column.labels else None
                values[row, dimensions] = [reading.values[place] for place in places] if places else reading.values
        return values

    def _instructions(self, rows: Aligned) -> list[str]:
        """The first text also stands for the rows before it."""
        if not self._texts:
            return [""] * len(rows)
        picks = align({"text": Stream(np.array([time for time, _ in self._texts]))}, rows.times).picks["text"]
        return [self._texts[pick][1] for pick in picks.clip(0)]

    def _spots(self, topic: str) -> np.ndarray:
        return np.frombuffer(self._tracks[topic].spots, SPOT)
