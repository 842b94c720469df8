"""Which columns and metadata may be published.

No rule can find a name in free text. So the only text that goes out is what tells the robot its task, and that is
tested for local paths and for the names that the other fields give.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from robo_assets.engine.errors import UsageError, first_few, unknown

INSTRUCTIONS = "instructions"
"""What `--keep` calls the tasks, which cannot be left out."""
LICENCE_FIELDS = ("licence", "license")
_ROLES = "(tele)?operator|user|author|collector|annotator|label+er|reviewer|demonstrator|person|owner|creator|pilot|by"
_PERSON = re.compile(rf"(^|_)(({_ROLES}|email|login)s?|({_ROLES})(\w*_)?(name|u?id|index|number)s?)$")
_LANGUAGE = re.compile(r"(^|_)(language|instruction|prompt|(sub)?task|caption|action_config|licen[cs]e)s?(_|\d|$)")
_PATH = re.compile(r"(?<![\w/:.])(~|/[\w.@+-]+)/[\w.@+-]|\b[A-Za-z]:\\|\\\\\w|file://")
_SHORTEST_NAME = 3


class Screen:
    """Show it every field with `see`, and then ask. `keep` has the fields that the user vouches for."""

    def __init__(self, keep: Iterable[str] = ()) -> None:
        self._keep = set(keep)
        self._fields = {INSTRUCTIONS}
        self._with_text: set[str] = set()
        self._language = defaultdict[str, set[str]](set)
        self._names: set[str] = set()
        self._verdicts: dict[str, bool] = {}

    def see(self, field: str, value: Any) -> None:
        """`value` is JSON: one value of the field, or a list of them."""
        self._fields.add(field)
        for key, text in _texts(field, value):
            self._with_text.add(field)
            if _PERSON.search(_words(key)) and len(text.strip()) >= _SHORTEST_NAME and not text.isdecimal():
                self._names.add(text.strip())
            if _LANGUAGE.search(_words(field)):
                self._language[field].add(text)

    def see_metadata(self, metadata: Mapping[str, Any]) -> None:
        for field, value in metadata.items():
            self.see(field, value)

    def require_publishable(self) -> None:
        if strangers := sorted(self._keep - self._fields):
            fields = sorted(self._fields)
            raise UsageError(f"--keep: {unknown('field', strangers[0], fields)}. There are {first_few(fields, 20)}")
        private = sorted(filter(self.is_private, self._language[INSTRUCTIONS]))
        if private and INSTRUCTIONS not in self._keep:
            raise UsageError(
                f"the instruction {private[0][:200]!r} has a local path or an operator's name in it.\n"
                f"Correct it with the setting `instructions` and take a new snapshot, or add --keep {INSTRUCTIONS}"
            )

    def allows(self, field: str) -> bool:
        """A field that was never seen, such as a column of floats, is allowed."""
        if field not in self._verdicts:
            self._verdicts[field] = field in self._keep or field not in self._fields or self._is_harmless(field)
        return self._verdicts[field]

    def public(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        return {field: value for field, value in metadata.items() if self.allows(field)}

    def left_out(self) -> list[str]:
        return sorted(field for field in self._fields - {INSTRUCTIONS} if not self.allows(field))

    def is_private(self, text: str) -> bool:
        words = f" {_spaced(text)} "
        return bool(_PATH.search(text)) or any(f" {_spaced(name)} " in words for name in self._names)

    def _is_harmless(self, field: str) -> bool:
        if _PERSON.search(_words(field)):
            return False
        if field not in self._with_text:
            return True
        return field in self._language and not any(map(self.is_private, self._language[field]))


def _texts(key: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each text in a JSON value, with the key that it stands under. A table's keys are text too."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield "", name
            yield from _texts(name, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(key, inner)


def _words(field: str) -> str:
    """Such as "meta_user_name" for "meta/userName"."""
    return _spaced(re.sub("(?<=[a-z])(?=[A-Z])", " ", field)).replace(" ", "_")


def _spaced(text: str) -> str:
    return re.sub(r"[\W_]+", " ", text).strip().casefold()
