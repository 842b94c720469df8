"""Reads one episode of a LeRobot dataset: its columns, the task of each row, and the frame of each row."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.cameras import Picked
from robo_assets.episodes.language import EVENTS, PERSISTENT, in_effect
from robo_assets.episodes.record import MAX_ROWS, Camera, Episode
from robo_assets.episodes.source import Named
from robo_assets.episodes.sources.labels import instruction_names
from robo_assets.episodes.sources.lerobot.cameras import camera_of
from robo_assets.episodes.sources.lerobot.columns import integers, is_text, numbers_with_gaps, stored_numbers, texts
from robo_assets.episodes.sources.lerobot.features import (
    CLOCK,
    SUBTASK,
    SUCCESS,
    SUCCESS_IN_SIMULATION,
    state_and_action,
)
from robo_assets.episodes.sources.lerobot.parquet import open_parquet
from robo_assets.episodes.sources.lerobot.place import Place
from robo_assets.episodes.sources.lerobot.tables import read_rows
from robo_assets.episodes.sources.lerobot.tasks import INSTRUCTIONS, TASK, read_tasks, spare_instruction, task_texts
from robo_assets.episodes.sources.lerobot.timing import Timing
from robo_assets.media.video.container import open_video
from robo_assets.media.video.mp4_index import UnusualIndex, count_packets


def read_episode(root: Path, place: Place, columns: Sequence[str], named: Named) -> Episode:
    numbering = {name: f"{name}_index" if name == SUBTASK else name for name in place.lookups}
    table = read_rows(root, place, [*columns, *numbering.values(), TASK, *INSTRUCTIONS, SUCCESS, SUCCESS_IN_SIMULATION])
    path, (state, action) = root / place.table, state_and_action(columns)
    needed = {*(named.state or state), *(named.action or action)}
    values = {}
    for name in columns:
        if numbering.get(name) in table.column_names:
            listed, numbers = read_tasks(root / place.lookups[name]), numbers_with_gaps(table, numbering[name], path)
            values[name] = np.array([listed.get(number, "") for number in numbers[:, 0].tolist()], object)
        elif name in (PERSISTENT, EVENTS) and name in table.column_names and pa.types.is_nested(table[name].type):
            values[name] = _messages(table, name, path, place.fps)
        elif name in table.column_names and is_text(table.column(name).type):
            values[name] = texts(table, name)
        elif name in table.column_names:
            values[name] = (stored_numbers if name in needed else numbers_with_gaps)(table, name, path)
    timing, notes = Timing.of(table, path), []
    if columns and CLOCK not in columns and timing.has_clock(place.fps):
        notes.append("timestamp does not step by 1 / fps, and the real times are not carried")
    cameras = {name: camera_of(place, root, name) for name in (*place.videos, *place.images)}
    for name in place.videos:
        picked = _picked_by_time(root, place, name, timing)
        if picked:
            cameras[name] = picked
            notes.append(f"{name} has not one frame for each row. As in LeRobot, each row gets the frame of its time")
    return Episode(values, _instructions(root, place, table), cameras, episode_metadata(root, place, table), notes)


def _messages(table: pa.Table, name: str, path: Path, fps: float) -> np.ndarray:
    try:
        if name == EVENTS:
            return np.array([json.dumps(row or []) for row in table.column(name).to_pylist()], object)
        has_times = CLOCK in table.column_names
        times = stored_numbers(table, CLOCK, path)[:, 0] if has_times else np.arange(len(table)) / fps
        return in_effect(table.column(name)[0].as_py() or [], times.astype(np.float64))
    except (TypeError, KeyError, AttributeError):
        raise BadInput(f"{path}: {name} holds {table.column(name).type}; wanted LeRobot's messages") from None


def _picked_by_time(root: Path, place: Place, name: str, timing: Timing) -> Camera | None:
    """For a video that kept the frames of dropped rows, or that runs at another rate."""
    video = place.videos[name]
    frames, rate = video.frames(place.fps), place.fps
    if frames is None:
        with suppress(UnusualIndex, FileNotFoundError):
            if count_packets(root / video.file) == place.length:
                return None
        # A video that cannot be opened is rejected when its frames are asked for.
        with suppress(BadInput, FileNotFoundError), open_video(root / video.file) as stream:
            frames, rate = stream.frames, float(stream.average_rate or rate)
    if not frames or frames == place.length or frames > MAX_ROWS:
        return None
    picks = timing.picks(frames, rate, place.fps, video.drops_extra)
    whole = msgspec.structs.replace(place, length=frames, fps=rate)
    return Picked(camera_of(whole, root, name), picks) if picks else None


def _instructions(root: Path, place: Place, table: pa.Table) -> list[str]:
    tasks = _tasks_by_index(root, place, table)
    if not any(map(str.strip, tasks)):
        tasks = [place.task] * place.length
    if all(map(str.strip, tasks)):
        return tasks
    spare = spare_instruction(table)
    spares = [spare] * len(tasks) if spare else _text_column(root, place)
    return [task if task.strip() else other for task, other in zip(tasks, spares, strict=True)]


def _tasks_by_index(root: Path, place: Place, table: pa.Table) -> list[str]:
    if TASK in table.column_names and place.task_table:
        return list(task_texts(root / place.task_table, integers(table, TASK, root / place.table).tolist()))
    if TASK in table.column_names:
        # Behind a URL the listing has not compared every episode's rows with its entry.
        with suppress(BadInput, FileNotFoundError):
            known = read_tasks(root / "meta" / ("tasks.jsonl" if place.first_row is None else "tasks.parquet"))
            return [known.get(index, place.task) for index in integers(table, TASK, root / place.table).tolist()]
    return [""] * place.length


def _text_column(root: Path, place: Place) -> list[str]:
    """The first that is named as an instruction and has text."""
    with open_parquet(root / place.table) as file:
        names = instruction_names(field.name for field in file.schema_arrow if is_text(field.type))
    table = read_rows(root, place, names) if names else None
    found = (texts(table, name).tolist() for name in names)
    return next((rows for rows in found if any(map(str.strip, rows))), [""] * place.length)


def episode_metadata(root: Path, place: Place, table: pa.Table) -> dict[str, Any]:
    try:
        metadata = msgspec.json.decode(place.metadata or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{root / 'meta'}, source_metadata of episode {place.number}: {error}") from None
    for name in (SUCCESS, SUCCESS_IN_SIMULATION):
        if name in table.column_names:
            metadata.setdefault("success", bool((numbers_with_gaps(table, name, root / place.table) > 0).any()))
    return metadata
