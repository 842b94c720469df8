"""The file of review marks: a line for each, so that people can edit it and git can merge it."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.files import read_text, replacing, sync

Verdict = Literal["exclude", "keep"]
Field = Literal["verdict", "instruction", "trim"]
Value = str | tuple[int, int]

_MAX_MIB = 64
_HEADING = '# Review marks, one to a line: FINGERPRINT and then exclude, keep, instruction "TEXT", or trim START END.'
_LINE = re.compile(
    r"(?P<fingerprint>[0-9a-f]{16})(?P<id>@\S+)?\s+"
    r'(?:(?P<verdict>exclude|keep)|instruction\s+(?P<text>"(?:[^"\\]|\\.)*+")|trim\s+(?P<start>\d+)\s+(?P<end>\d+))'
    r"\s*(?:#.*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Mark:
    verdict: Verdict | None = None
    instruction: str | None = None
    trim: tuple[int, int] | None = None
    """The first of the source's rows to keep, and the row after the last."""

    def over(self, shared: "Mark") -> "Mark":
        """An episode's own mark, filled in from the one that it shares with its copies."""
        instruction = shared.instruction if self.instruction is None else self.instruction
        return Mark(self.verdict or shared.verdict, instruction, self.trim or shared.trim)


NO_MARK = Mark()


class Edit(NamedTuple):
    """Sets one mark, or with no value removes it."""

    key: str
    field: Field
    value: Value | None
    episode_id: str = ""
    """For the line's comment."""


def own_key(fingerprint: str, episode_id: str) -> str:
    """For a mark on one episode alone, where others have its fingerprint."""
    return f"{fingerprint}@{quote(episode_id)}"


def mark_key(episode_id: str, facts: Mapping[str, Any]) -> str:
    """From what `rows` recorded. A fingerprint cannot tell motionless episodes apart, so theirs has the id too."""
    return own_key(facts["fingerprint"], episode_id) if facts.get("is_still") else str(facts["fingerprint"])


def read_marks(*paths: Path) -> dict[str, Mark]:
    """By key. A file that does not exist has none, and where two files disagree the later one holds."""
    marks: dict[str, Mark] = {}
    for path in paths:
        for key, field, value, _ in _edits(path):
            marks[key] = replace(marks.get(key, NO_MARK), **{field: value})  # type: ignore[arg-type]
    return marks


def write_marks(path: Path, edits: Iterable[Edit]) -> None:
    """Makes all of the edits or none, and leaves every other line as it is. It is on disk on return. Hold a lock."""
    last = {edit[:2]: edit for edit in edits}
    lines = [line for line, parsed in _lines(path) if parsed is None or parsed[:2] not in last]
    lines += [_line(edit) for edit in last.values() if edit.value is not None]
    _write(path, lines if path.exists() else [_HEADING, *lines])


def merge_marks(paths: Sequence[Path], target: Path) -> None:
    """Writes all their lines to `target`. A mark that a later file contradicts stays as a comment. Hold a lock."""
    marks, lines = read_marks(*paths), dict[str, None]()
    for path in paths:
        for line, parsed in _lines(path):
            is_replaced = parsed is not None and getattr(marks[parsed.key], parsed.field) != parsed.value
            lines[f"# Replaced by a later mark: {line}" if is_replaced else line] = None
    _write(target, list(lines))


def _write(path: Path, lines: Sequence[str]) -> None:
    path = path.resolve()
    with replacing(path) as temporary:
        temporary.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        if path.exists():
            shutil.copymode(path, temporary)
        sync(temporary)
    sync(path.parent)


def _line(edit: Edit) -> str:
    if isinstance(edit.value, tuple):
        mark = "trim {} {}".format(*edit.value)
    elif edit.field == "instruction":
        mark = f"instruction {json.dumps(edit.value, ensure_ascii=False)}"
    else:
        mark = str(edit.value)
    return f"{edit.key} {mark}  # episode {' '.join(edit.episode_id.split())}"


def _edits(path: Path) -> Iterator[Edit]:
    seen: dict[tuple[str, str], tuple[int, Edit]] = {}
    for number, (_, parsed) in enumerate(_lines(path), 1):
        if parsed is None:
            continue
        first_number, first = seen.setdefault((parsed.key, parsed.field), (number, parsed))
        if first.value != parsed.value:
            raise UsageError(f"{path}, lines {first_number} and {number} disagree about {parsed.key}; delete one")
        yield parsed


def _lines(path: Path) -> Iterator[tuple[str, Edit | None]]:
    """Each line, with what it says unless it is blank or a comment."""
    try:
        text = read_text(path, _MAX_MIB)
    except FileNotFoundError:
        return
    except (BadInput, IsADirectoryError) as error:  # As `BadInput`, it would be held against an episode.
        raise UsageError(str(error)) from None
    for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
        try:
            yield line, _parse(line.strip())
        except ValueError:
            raise UsageError(
                f"{path}, line {number}: {line[:80]!r} is no mark; wanted a fingerprint of 16 hex digits, and then "
                'exclude, keep, instruction "TEXT" quoted as in JSON, or trim START END with START below END'
            ) from None


def _parse(line: str) -> Edit | None:
    if not line or line.startswith("#"):
        return None
    found = _LINE.fullmatch(line)
    if not found:
        raise ValueError(line)
    key = found["fingerprint"].lower() + (found["id"] or "")
    if found["verdict"]:
        return Edit(key, "verdict", found["verdict"].lower())
    if found["text"]:
        # Encoding refuses half of a surrogate pair, which JSON allows and no output could hold.
        return Edit(key, "instruction", json.loads(found["text"]).encode().decode())
    start, end = int(found["start"]), int(found["end"])
    if start >= end:
        raise ValueError(line)
    return Edit(key, "trim", (start, end))
