"""From marks on episodes to lines of the file. A mark reaches only the episodes that it was made on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal, cast

from msgspec import Meta, Struct

from robo_assets.episodes.filters import Filters
from robo_assets.episodes.inventory import EpisodeStatus
from robo_assets.episodes.marks import NO_MARK, Edit, Field, Value, own_key

_Row = Annotated[int, Meta(ge=0)]


class _Change(Struct, tag_field="field"):
    id: str
    key: str
    """As the page saw it, so that a mark never lands on an episode that has since taken the id."""

    @property
    def field(self) -> Field:
        return cast(Field, self.__struct_config__.tag)


class VerdictChange(_Change, tag="verdict"):
    value: Literal["exclude", "keep"] | None


class Instruction(_Change, tag="instruction"):
    value: Annotated[str, Meta(max_length=10_000)] | None


class Trim(_Change, tag="trim"):
    value: tuple[_Row, _Row] | None

    def __post_init__(self) -> None:
        if self.value and self.value[0] >= self.value[1]:
            raise ValueError("a trim must start before it ends")


Change = VerdictChange | Instruction | Trim


def edits_for(changes: Sequence[Change], alike: Mapping[str, Sequence[EpisodeStatus]], filters: Filters) -> list[Edit]:
    """`alike` has the episodes by fingerprint."""
    wanted: dict[tuple[str, Field], dict[str, Value | None]] = {}
    for change in changes:
        fingerprint = change.key.partition("@")[0]
        wanted.setdefault((fingerprint, change.field), {})[change.id] = change.value
    edits = []
    for (fingerprint, field), values in wanted.items():
        for edit in _lines_of(alike[fingerprint], field, values, filters):
            if getattr(filters.marks.get(edit.key, NO_MARK), field) != edit.value:
                edits.append(edit)
    return edits


def _lines_of(
    episodes: Sequence[EpisodeStatus], field: Field, changed: Mapping[str, Value | None], filters: Filters
) -> Iterator[Edit]:
    """One line for the fingerprint if all its episodes agree, since that survives renumbering. Else one for each."""
    values = {each.id: getattr(filters.mark(each.id, each.key), field) for each in episodes} | dict(changed)
    first = episodes[0]
    is_shared = len(set(values.values())) == 1 and not first.is_still
    yield Edit(first.fingerprint, field, values[first.id] if is_shared else None, first.id)
    for name, value in values.items():
        yield Edit(own_key(first.fingerprint, name), field, None if is_shared else value, name)
