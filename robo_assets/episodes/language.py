"""LeRobot's two columns of messages, as JSON in each row, so that cutting rows cuts them rightly.

LeRobot repeats all of an episode's persistent messages in every row, each with its time. Here a row has those in
effect, and in place of the time, the `lead` in seconds by which each came before its first row.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

PERSISTENT, EVENTS = "language_persistent", "language_events"
_TOLERANCE_SECONDS = 1e-4


def in_effect(messages: Sequence[Mapping[str, Any]], times: np.ndarray) -> np.ndarray:
    """A message holds until a later one of its style, role and camera."""
    by_topic: dict[tuple[Any, ...], list[float]] = {}
    for message in messages:
        by_topic.setdefault(_topic(message), []).append(message["timestamp"])
    rows: list[list[str]] = [[] for _ in times]
    for message in messages:
        time = message["timestamp"]
        end = min((other for other in by_topic[_topic(message)] if other > time), default=np.inf)
        start, stop = np.searchsorted(times, np.array([time, end]) - _TOLERANCE_SECONDS)
        if start < stop:
            words = {key: value for key, value in message.items() if key != "timestamp"}
            text = json.dumps(words | {"lead": round(max(0, float(times[start] - time)), 4)})
            for row in rows[start:stop]:
                row.append(text)
    return np.array([f"[{', '.join(row)}]" for row in rows], object)


def with_times(rows: Sequence[str], fps: float) -> list[dict[str, Any]]:
    """The reverse of `in_effect`, for rows that are 1 / fps apart."""
    messages, before, last_text = [], [], ""
    for number, text in enumerate(rows):
        if text == last_text:
            continue
        current = json.loads(text)
        for message in current:
            if message not in before:
                words = {key: value for key, value in message.items() if key != "lead"}
                lead = min(message["lead"], 1 / fps - 2 * _TOLERANCE_SECONDS)
                messages.append(words | {"timestamp": max(0, number / fps - lead)})
        before, last_text = current, text
    return messages


def gathered(events: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each kept row gets the events of the rows that it stands for."""
    spans = (events[start : start + length] for start, length in zip(starts, lengths, strict=True))
    return np.array([json.dumps([event for row in span for event in json.loads(row)]) for span in spans], object)


def _topic(message: Mapping[str, Any]) -> tuple[Any, ...]:
    return message.get("style"), message.get("role"), message.get("camera")
