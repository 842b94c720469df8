"""Which files make one recording, and reading its parts as one."""

import os
import re
import sqlite3
import struct
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import yaml
from mcap.exceptions import McapError
from zstandard import ZstdError

from robo_assets.engine.errors import BadInput, first_few
from robo_assets.engine.files import lfs_complaint, list_folder, printable, read_text
from robo_assets.engine.remote.fetching import fetched
from robo_assets.engine.remote.mirror import Mirror
from robo_assets.episodes.sources.ros.bag_file import BagFile
from robo_assets.episodes.sources.ros.container import Container, Damaged, Message
from robo_assets.episodes.sources.ros.db3_file import Db3File, side_files
from robo_assets.episodes.sources.ros.mcap_file import McapFile

QUIET_SECONDS = 30
"""An unfinished recording that changed more lately is taken to be still running."""
_METADATA = "metadata.yaml"
_LAST_TIME = 1 << 62
_ENDING = re.compile(r"\.(bag|mcap|db3)(\.active|\.zstd)?$", re.IGNORECASE)
_PART = re.compile(r"(.+)_(\d+)\.(mcap|db3)(\.zstd)?")
_CONTAINERS: dict[str, type[Container]] = {"bag": BagFile, "mcap": McapFile, "db3": Db3File}
_MALFORMED = (struct.error, KeyError, ValueError, OverflowError, sqlite3.DatabaseError, ZstdError, McapError)


class Recording(NamedTuple):
    name: str
    path: Path
    """A file, or a ROS 2 bag's folder."""
    parts: list[Path]
    fault: str = ""
    counts: dict[str, int] | None = None
    """Each topic's messages, as `metadata.yaml` has them."""

    @property
    def files(self) -> list[Path]:
        metadata = [self.path / _METADATA] if (self.path / _METADATA).is_file() else []
        return [*self.parts, *(file for part in self.parts for file in side_files(part)), *metadata]

    @property
    def lacks_metadata(self) -> bool:
        """ROS 2's recorder writes it last."""
        return self.path.is_dir() and not (self.path / _METADATA).is_file()

    def is_running(self) -> bool:
        if Mirror.around(self.path):  # An upload shows only once it is whole.
            return False
        with suppress(BadInput, FileNotFoundError, ValueError):
            if abs(time.time() - max(file.stat().st_mtime for file in self.files)) < QUIET_SECONDS:
                with Bag(self) as bag:
                    return bag.why_unfinished() is not None
        return False


class Bag(ExitStack):
    """An open recording."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        if recording.fault:
            raise BadInput(recording.fault)
        self.recording = recording
        self.enter_context(fetched(recording.path, recording.files))
        self.parts = [_CONTAINERS[_kind(path.name)](path, self) for path in recording.parts]

    def why_unfinished(self) -> str | None:
        """Only the last part may be: the others were closed, so they have been cut since."""
        for part in self.parts:
            with naming(part):
                is_finished = part.is_finished()
            if not is_finished and isinstance(part, Db3File):
                return "rows were still in SQLite's side file"
            if not is_finished and part is not self.parts[-1]:
                raise BadInput(f"{part.path} is cut short, and more files of its bag follow it. Copy it again")
            if not is_finished:
                return "its file has no index at the end"
        return f"it has no {_METADATA}" if self.recording.lacks_metadata else None

    def topics(self) -> set[str] | None:
        if self.recording.counts:
            return {topic for topic, count in self.recording.counts.items() if count}
        found: set[str] = set()
        for part in self.parts:
            with naming(part):
                topics = part.topics()
            if topics is None:
                return None
            found |= topics
        return found

    def messages(self) -> Iterator[tuple[int, Message]]:
        """Each with the number of its part."""
        for number, part in enumerate(self.parts):
            with naming(part):
                for message in part.messages():
                    if not 0 <= message.log_time < _LAST_TIME:
                        raise Damaged(f"is damaged: it has a message at {message.log_time} ns")
                    yield number, message


@contextmanager
def naming(part: Container) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise BadInput(f"{part.path} is missing") from None
    except Damaged as error:
        raise BadInput(lfs_complaint(part.path) or f"{part.path} {error}") from None
    except _MALFORMED as error:
        raise BadInput(lfs_complaint(part.path) or f"{part.path} is damaged ({error!r:.120})") from None


def is_bag_file(name: str) -> bool:
    return bool(_ENDING.search(name))


def is_recording(path: Path) -> bool:
    """A bag file, or the folder of a ROS 2 bag."""
    if not path.is_dir():
        return is_bag_file(path.name)
    names = _ros2_files(path)
    if (path / _METADATA).is_file():
        with suppress(BadInput):
            return "rosbag2_bagfile_information" in read_text(path / _METADATA, 64) or _are_parts(path, names)
    return _are_parts(path, names)


def recordings_in(root: Path) -> list[Recording]:
    if is_recording(root):
        return [recording_at(root)]
    # A link such as `latest` would give its recording twice.
    paths: dict[str, Path] = {}
    for entry in sorted(list_folder(root), key=lambda entry: entry.is_symlink()):
        if printable(entry.name) == entry.name and is_recording(Path(entry.path)):
            paths.setdefault(os.path.realpath(entry.path), Path(entry.path))
    found = [recording_at(path) for path in sorted(paths.values())]
    names = Counter(recording.name for recording in found)
    return [each._replace(name=each.path.name) if names[each.name] > 1 else each for each in found]


def recording_at(path: Path) -> Recording:
    if not path.is_dir():
        return Recording(_ENDING.sub("", path.name), path, [path])
    # While a part is being compressed, the whole one lies beside it.
    present = {name.removesuffix(".zstd"): path / name for name in sorted(_ros2_files(path), reverse=True)}
    name = Path(os.path.abspath(path)).name
    try:
        has_metadata = (path / _METADATA).is_file()
        listed, counts = _read_metadata(path / _METADATA) if has_metadata else (_numbered_parts(list(present)), None)
    except BadInput as error:
        return Recording(name, path, sorted(present.values()), str(error))
    fault = ""
    missing = [part for part in listed if part not in present]
    unlisted = sorted(present.keys() - set(listed))
    if missing:
        fault = f"{path} lacks {first_few(missing)}, of its {len(listed)} files. Copy the whole folder"
    elif unlisted:
        fault = f"{path} has {first_few(unlisted)}, which its {_METADATA} does not list. Move one of them away"
    elif not listed:
        fault = f"{path} has no .db3 or .mcap file"
    return Recording(name, path, [present[part] for part in listed if part in present], fault, counts)


def _kind(name: str) -> str:
    return str(_ENDING.findall(name)[0][0]).lower()


def _ros2_files(folder: Path) -> list[str]:
    return [entry.name for entry in list_folder(folder) if is_bag_file(entry.name) and _kind(entry.name) != "bag"]


def _are_parts(folder: Path, names: Sequence[str]) -> bool:
    """With no metadata, `take_0.mcap` and `take_1.mcap` are one recording only if ROS 2's recorder made them."""
    matches = [match for match in map(_PART.fullmatch, names) if match]
    if not names or len(matches) < len(names) or len({match[1] for match in matches}) > 1:
        return False
    if matches[0][3] == "db3" or matches[0][1] == Path(os.path.abspath(folder)).name:
        return True
    with fetched(folder, names[:1]), suppress(OSError), open(folder / names[0], "rb") as file:
        return bool(re.search(b"ros2.{4}libmcap", file.read(64), re.DOTALL))
    return False


def _numbered_parts(names: Sequence[str]) -> list[str]:
    """From 0 to the last that is there."""
    matches = {int(match[2]): match for match in map(_PART.fullmatch, names) if match}
    last = matches[max(matches)]
    numbers = range(min(max(matches), len(names) + 1000) + 1)
    return [matches[number][0] if number in matches else f"{last[1]}_{number}.{last[3]}" for number in numbers]


def _read_metadata(metadata: Path) -> tuple[list[str], dict[str, int]]:
    """The parts, and each topic's number of messages."""
    try:
        about = yaml.safe_load(read_text(metadata, 64))["rosbag2_bagfile_information"]
        # Old recorders put the folder's name first.
        parts = (PurePosixPath(path).name.removesuffix(".zstd") for path in about["relative_file_paths"])
        topics = about.get("topics_with_message_count") or ()
        counts = {topic["topic_metadata"]["name"]: int(topic["message_count"]) for topic in topics}
        return list(dict.fromkeys(parts)), counts
    except (yaml.YAMLError, TypeError, KeyError, ValueError):
        raise BadInput(f"{metadata} does not list the bag's files. Without it, they are read by number") from None
