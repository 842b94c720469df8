"""Finds the instruction and the rate among attributes, fields and side files, under the names that recorders use."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import read_text

# The likeliest first. RoboTwin keeps the sentences for training under `seen`.
_SURE_NAMES = (
    *("instruction", "language_instruction", "natural_language_instruction", "lang", "instructions"),
    *("language_instructions", "task_instruction", "lang_instruction", "language_raw", "language", "prompt", "seen"),
    *("task_description", "task_descriptions", "task_desc", "language_annotation", "lang_annotation", "language_goal"),
)
# These may as well hold an identifier, so a sentence under any of them comes first.
_LOOSE_NAMES = (
    *("task", "tasks", "single_task", "current_task", "task_text", "task_name", "goal", "command", "caption"),
    *("annotation", "action_text", "text", "description"),
)
INSTRUCTION_NAMES = (*_SURE_NAMES, *_LOOSE_NAMES)
_RATE_NAMES = (
    *("fps", "frame_rate", "framerate", "control_freq", "control_frequency", "control_hz", "control_rate"),
    *("record_fps", "record_freq", "record_rate", "record_hz", "recording_fps", "recording_frequency", "data_freq"),
    *("frequency", "frequency_hz", "freq", "hz", "rate", "rate_hz", "sample_rate", "sampling_rate", "sample_freq"),
)
_STEP_NAMES = ("control_dt", "control_timestep", "dt")
RATE_NAMES = (*_RATE_NAMES, *_STEP_NAMES)
SECTIONS = ("meta", "metadata", "info", "config", "attrs", "episode_info", "episode_metadata", "dataset_info")
"""Groups that describe the whole recording, and not one sensor."""
_FOLDER_FILES = ("instruction", "instructions", "task", "tasks", "language", "annotations", "episodes", *SECTIONS)
_NUMBER_FIELDS = ("episode_index", "episode_id", "episode", "id", "index")
_COLOUR_ORDER = re.compile(r"(\w+_)?(colou?r|channel|pixel|image)_?(order|format|space|mode|encoding)|encoding")
_MAX_DEPTH = 4
_MAX_MIB = 64


def last_word(path: str) -> str:
    """A name without the groups that it lies in, spelled as the tables here spell it."""
    name = re.split(r"[/.]", path)[-1]
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", name).lower()


def instruction_names(paths: Iterable[str]) -> list[str]:
    """Those that may hold the instruction, the likeliest first."""
    named = [path for path in paths if last_word(path) in INSTRUCTION_NAMES]
    return sorted(named, key=lambda path: INSTRUCTION_NAMES.index(last_word(path)))


def find_instruction(*records: Mapping[str, Any]) -> str:
    """`records` go from the episode's own to those that it shares. Each may nest, also as JSON in a text."""
    found = []
    for place, record in enumerate(records):
        for name, text in _texts(record, 0):
            is_loose = name in _LOOSE_NAMES
            found.append((is_loose and not _is_sentence(text), place, INSTRUCTION_NAMES.index(name), text))
    return min(found, key=lambda each: each[:3])[3] if found else ""


def best_instruction(*texts: str) -> str:
    """The first sentence, or else the first identifier, such as `fold_towel`."""
    return next(filter(_is_sentence, texts), None) or next(filter(str.strip, texts), "")


def find_rate(*records: Mapping[str, Any]) -> float | None:
    """Rows a second, from the first record that gives them."""
    for record in records:
        sections = [as_record(value) for name, value in record.items() if last_word(name) in SECTIONS]
        for section in (record, *sections):
            numbers = {last_word(name): _number(value) for name, value in section.items()}
            for name in RATE_NAMES:
                rate = numbers.get(name, 0)
                if rate and name in _STEP_NAMES:
                    rate = round(1 / (rate * (numbers.get("decimation") or 1)), 3)
                if 0.01 <= rate <= 10_000:
                    return rate
    return None


def is_colour_order(name: str) -> bool:
    """Whether an attribute of this name says RGB or BGR."""
    return bool(_COLOUR_ORDER.fullmatch(last_word(name)))


def as_record(value: object) -> Mapping[str, Any]:
    """A table, or a text that holds one as JSON. Anything else gives an empty one."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}


def is_folder_file(name: str) -> bool:
    """Whether a side file of this name describes all the recordings beside it."""
    stem, _, suffix = name.lower().rpartition(".")
    return stem in _FOLDER_FILES and (suffix in ("json", "jsonl") or (suffix == "txt" and stem in INSTRUCTION_NAMES))


def own_file_names(stem: str) -> list[str]:
    """Of the side files that may describe one recording."""
    endings = ("", "_meta", "_metadata", ".meta", "_info", "_instruction")
    return [*(f"{stem}{ending}.json" for ending in endings), f"{stem}.txt", f"{stem}_instruction.txt"]


class SideFile:
    """JSON or text that lies beside recordings. It may speak of them all, and of each by its name or number."""

    def __init__(self, path: Path) -> None:
        value = _read_side_file(path)
        if not isinstance(value, dict):
            is_episode_list = isinstance(value, list) and any(isinstance(entry, dict) for entry in value)
            value = {"episodes" if is_episode_list else "instruction": value}
        self._episodes: dict[str, Any] = {}
        self.shared: dict[str, Any] = {}
        for name, entry in value.items():
            if name in ("episodes", "demos", "data") and isinstance(entry, dict | list):
                self._episodes |= entry if isinstance(entry, dict) else dict(_by_number(entry))
            elif re.search(r"\d", name) or name.endswith((".hdf5", ".h5")):
                self._episodes[name] = entry
            else:
                self.shared[name] = entry

    def about(self, names: Sequence[str]) -> Mapping[str, Any]:
        """What it says of the one episode that goes by these names."""
        entry: Any = next((self._episodes[name] for name in names if name in self._episodes), {})
        return entry if isinstance(entry, dict) else {"instruction": entry}


def _read_side_file(path: Path) -> Any:
    try:
        text = read_text(path, _MAX_MIB)
        if path.suffix.lower() == ".txt":
            return [line.strip() for line in text.strip().splitlines()]
        if path.suffix.lower() == ".jsonl":
            return [json.loads(line) for line in text.split("\n") if line.strip()]
        return json.loads(text)
    except (FileNotFoundError, IsADirectoryError):
        raise BadInput(f"{path} is no file, or a link that leads nowhere") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from None


def _by_number(entries: list[Any]) -> Iterator[tuple[str, Any]]:
    for place, entry in enumerate(entries):
        if isinstance(entry, dict):
            yield str(next((entry[name] for name in (*_NUMBER_FIELDS, "file", "name") if name in entry), place)), entry


def _texts(record: Mapping[str, Any], depth: int) -> Iterator[tuple[str, str]]:
    for name, value in record.items():
        for entry in value if isinstance(value, list) else [value]:
            inner = as_record(entry)
            if inner and depth < _MAX_DEPTH and (last_word(name) in INSTRUCTION_NAMES or _describes(name)):
                yield from _texts(inner, depth + 1)
            elif not inner and isinstance(entry, str) and entry.strip() and last_word(name) in INSTRUCTION_NAMES:
                # A language's code is no instruction.
                if not (last_word(name) in ("lang", "language") and re.fullmatch(r"[a-z]{2}([-_][A-Z]{2})?", entry)):
                    yield last_word(name), entry
                break


def _is_sentence(text: str) -> bool:
    return " " in text.strip() or not text.isascii()


def _describes(name: str) -> bool:
    """A camera or a robot may have a `description` too, so only these are looked into."""
    return bool(re.search(r"meta|info|config|attrs|annotation|label|task|lang", last_word(name)))


def _number(value: object) -> float:
    """0 for what is none."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str) and re.fullmatch(r"\d{1,6}(\.\d+)?", value.strip(), re.ASCII):
        return float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return 0
    return float(value) if 0 < value < 1e9 else 0
