"""The file of review marks: a line for each, so that people can edit it and git can merge it."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.files import read_text, replacing, sync

Verdict = Literal["exclude", "keep"]
Field = Literal["verdict", "instruction"]

_MAX_MIB = 64
_HEADING = '# Review marks, one to a line: FINGERPRINT exclude, FINGERPRINT keep, or FINGERPRINT instruction "TEXT".\n'
_LINE = re.compile(
    r'([0-9a-f]{16})(@\S+)?\s+(?:(exclude|keep)|instruction\s+("(?:[^"\\]|\\.)*+"))\s*(?:#.*)?', re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Mark:
    verdict: Verdict | None = None
    instruction: str | None = None


NO_MARK = Mark()


def mark_key(episode_id: str, facts: Mapping[str, Any]) -> str:
    """From what `rows` recorded. A fingerprint cannot tell motionless episodes apart, so theirs has the id too."""
    return f"{facts['fingerprint']}@{quote(episode_id)}" if facts.get("is_still") else str(facts["fingerprint"])


def read_marks(path: Path) -> dict[str, Mark]:
    """By key. A file that does not exist has none."""
    marks, seen = dict[str, Mark](), dict[tuple[str, str], int]()
    for number, (_, said) in enumerate(_lines(path), 1):
        if said is not None:
            key, field, value = said
            if getattr(mark := marks.get(key, NO_MARK), field) not in (None, value):
                raise UsageError(f"{path}, lines {seen[key, field]} and {number} disagree about {key}; delete one")
            marks[key], seen[key, field] = replace(mark, **{field: value}), number  # type: ignore[arg-type]
    return marks


def write_mark(path: Path, key: str, field: Field, value: str | None, episode_id: str) -> None:
    """Sets or removes one mark and leaves every other line as it is. It is on disk on return. Hold a lock."""
    path = path.resolve()
    lines = [line for line, said in _lines(path) if said is None or said[:2] != (key, field)]
    if value is not None:
        mark = value if field == "verdict" else f"instruction {json.dumps(value, ensure_ascii=False)}"
        lines.append(f"{key} {mark}  # episode {' '.join(episode_id.split())}")
    with replacing(path) as temporary:
        temporary.write_text(("" if path.exists() else _HEADING) + "".join(f"{at}\n" for at in lines), encoding="utf-8")
        if path.exists():
            shutil.copymode(path, temporary)
        sync(temporary)
    sync(path.parent)


def _lines(path: Path) -> Iterator[tuple[str, tuple[str, Field, str] | None]]:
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
                'exclude, keep or instruction "TEXT", with the text quoted as in JSON'
            ) from None


def _parse(line: str) -> tuple[str, Field, str] | None:
    if not line or line.startswith("#"):
        return None
    if not (found := _LINE.fullmatch(line)):
        raise ValueError(line)
    key = found[1].lower() + (found[2] or "")
    if found[3]:
        return key, "verdict", found[3].lower()
    # Encoding refuses half of a surrogate pair, which JSON allows and no output could hold.
    return key, "instruction", json.loads(found[4]).encode().decode()
