"""The JSON files of the raw data: task descriptions, and each scene's rating."""

import json
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.files import read_text

MAX_JSON_MIB = 16
_ENGLISH = "task_description_english"


def read_instructions(path: Path) -> dict[str, str]:
    """English text by task id. Every scene depends on this file, so a fault in it stops the run and rejects nothing."""
    try:
        tasks = _read_object(path)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise UsageError(
            f"{path} is not a file; download RH20T's task descriptions to there, or name them with `instructions`"
        ) from None
    except BadInput as error:
        raise UsageError(str(error)) from None
    instructions = {}
    for task, entry in tasks.items():
        text = entry.get(_ENGLISH) if isinstance(entry, dict) else None
        if not isinstance(text, str) or any("\ud800" <= character <= "\udfff" for character in text):
            raise UsageError(f'{path}: {task!r} is {entry!r:.80}; wanted {{"{_ENGLISH}": "some text"}}')
        instructions[task] = text
    if not instructions:
        raise UsageError(f"{path} describes no task")
    return instructions


def is_undescribed(instruction: str) -> bool:
    return not instruction.strip("? \t\n")


def read_rating(path: str) -> int | str:
    """A scene's rating, which is -1 if it has none, or the reason why that cannot be told."""
    try:
        rating = _read_object(path).get("rating")
    except FileNotFoundError:
        return f"{path} is missing; `min_rating` needs the rating in it"
    except BadInput as error:
        return str(error)
    if rating is None:
        return -1
    if type(rating) in (int, float) and rating in range(-1, 10):
        return int(rating)
    return f"{path} has the rating {rating!r:.40}; wanted a whole number from -1 to 9"


def _read_object(path: str | Path) -> dict[str, Any]:
    def unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value and found[key] != value:
                raise BadInput(f"{path} gives {key!r:.80} twice, with different values; keep one")
        return found

    try:
        content = json.loads(read_text(path, MAX_JSON_MIB), object_pairs_hook=unambiguous)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise BadInput(f"{path} holds {content!r:.40}; wanted a JSON object")
    return content
