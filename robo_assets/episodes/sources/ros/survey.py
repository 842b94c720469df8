"""A look at a recording's topics: its beginning for the schema, or all of it for `inspect`."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.align import SECOND, period, usual_max_age
from robo_assets.episodes.record import View
from robo_assets.episodes.sources.ros import fields, pictures, video
from robo_assets.episodes.sources.ros.container import Message
from robo_assets.episodes.sources.ros.decoding import Decoder, Fields, Unreadable, stamp_of
from robo_assets.episodes.sources.ros.recordings import Bag, Recording
from robo_assets.episodes.sources.ros.timing import why_unsound

# Drivers that share a topic do not all speak at once, so the look lasts at least this long.
_LEAST_BYTES, _LEAST_SECONDS = 16 << 20, 3
_MOST_FORMS, _MOST_BAD_PICTURES = 256, 5


@dataclass
class Topic:
    name: str
    type: str
    log_times: array[int] = field(default_factory=lambda: array("q"))
    stamps: array[int] = field(default_factory=lambda: array("q"))
    samples: dict[Any, Fields] = field(default_factory=dict)
    """A message of each form, unless they are pictures."""
    view: View | None = None
    format: str | None = None
    """Of its pictures."""
    is_depth: bool = False
    fault: str = ""

    @property
    def joints(self) -> list[str]:
        return list(dict.fromkeys(name for sample in self.samples.values() for name in fields.joint_names(sample)))

    @property
    def columns(self) -> list[str]:
        paths = (path for sample in self.samples.values() for path in fields.numeric_paths(sample))
        return [f"{self.name}.{path}" for path in dict.fromkeys(paths)]

    def readings(self, path: Sequence[str]) -> list[fields.FieldReading]:
        return list(filter(None, (fields.read(sample, path) for sample in self.samples.values())))

    def facts(self) -> dict[str, Any]:
        """For `inspect`, after a look at the whole recording."""
        log_times, stamps = np.array(self.log_times), np.array(self.stamps)
        has_stamps = len(stamps) == len(log_times) and stamps.any() and not why_unsound(stamps, log_times)
        times = np.sort(stamps if has_stamps else log_times)
        steps, beat = np.diff(times), period(times)
        return {
            "type": self.type,
            "messages": len(times),
            "rate": round(SECOND / beat, 2) if beat else None,
            "gaps": int((steps > usual_max_age(times)).sum()),
            "longest_step_ms": round(int(steps.max(initial=0)) / 1e6, 1),
            "clock": "stamps" if has_stamps else "log times",
            "joints": self.joints,
            "columns": self.columns,
            "fault": self.fault,
        }


def survey(recording: Recording, decode: Decoder, columns: Sequence[str], whole: bool = False) -> dict[str, Topic]:
    """Unless `whole`, it ends soon after every topic has spoken and each of `columns` has been seen."""
    topics: dict[str, Topic] = {}
    with Bag(recording) as bag:
        unfinished, declared = bag.why_unfinished(), bag.topics()
        size, next_check, began = 0, _LEAST_BYTES, None
        for _, message in bag.messages():
            name = message.channel.topic
            if name not in topics:
                topics[name] = Topic(name, message.channel.type or message.channel.encoding)
            _note(topics[name], message, decode, whole)
            size, began = size + len(message.data), began or message.log_time
            if size > next_check and not whole and declared is not None:
                next_check += 1 << 20
                is_long = message.log_time - began >= _LEAST_SECONDS * SECOND
                if is_long and declared <= topics.keys() and _has_all(topics, columns):
                    break
    if not topics:
        raise BadInput(f"{recording.path} holds no message" + (f" that is whole: {unfinished}" if unfinished else ""))
    return topics


def _note(topic: Topic, message: Message, decode: Decoder, whole: bool) -> None:
    topic.log_times.append(message.log_time)
    is_settled = topic.view or (topic.fault and len(topic.log_times) > _MOST_BAD_PICTURES)
    if is_settled and not whole:
        return
    try:
        decoded = decode(message.channel, message.data)
        topic.stamps.append(stamp_of(decoded))
        if not pictures.storage_of(decoded):
            if len(topic.samples) < _MOST_FORMS:
                topic.samples.setdefault(fields.form_of(decoded), decoded)
        elif not is_settled:
            _look_at_picture(topic, decoded)
    except Unreadable as error:
        topic.fault = "" if topic.samples or topic.view else f"it {error}"
    except (ValueError, TypeError) as error:
        topic.fault = f"its picture {error}"


def _look_at_picture(topic: Topic, message: Fields) -> None:
    topic.format, topic.is_depth = pictures.format_of(message), pictures.is_depth(message, topic.name)
    if pictures.storage_of(message) != "video":
        topic.view = View(*(pictures.depth if topic.is_depth else pictures.colour)(message).shape[:2])
    elif video.flags_of(message) & video.IS_START or topic.samples:
        # The parameter sets may come in a message before the frame's.
        topic.samples[len(topic.samples)] = message
        if video.flags_of(message) & video.HAS_FRAME:
            start, topic.samples = topic.samples, {}
            for _, frame in video.decoded(start.items()):
                topic.view = View(frame.height, frame.width)
    if topic.view:
        topic.fault = ""


def _has_all(topics: Mapping[str, Topic], columns: Sequence[str]) -> bool:
    for column in columns:
        found = fields.split_name(column, topics)
        with suppress(Unreadable):
            if found and not topics[found[0]].readings(found[1]):
                return False
    return all(topic.view or topic.fault for topic in topics.values() if topic.format is not None)
