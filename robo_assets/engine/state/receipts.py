"""The records of the ledger. Their JSON form is promised to users: see docs/formats.md before changing one."""

from collections.abc import Mapping
from json import dumps, loads
from typing import Any, Literal

from msgspec import Struct, json

from robo_assets import __version__
from robo_assets.engine.hashing import hash_value

FORMAT = 1
ABSENT = -1
"""The size of an input that did not exist."""


class Input(Struct, frozen=True, array_like=True, gc=False):
    path: str
    size: int
    mtime_ns: int
    hash: str = ""


class Output(Struct, frozen=True, array_like=True, gc=False):
    path: str
    size: int
    hash: str


class Receipt(Struct, frozen=True, omit_defaults=True, gc=False):
    """How one part of one item was made."""

    part: str
    recipe: str
    inputs: list[Input] = []
    values: dict[str, Any] = {}
    outputs: list[Output] = []
    facts: dict[str, Any] = {}
    counts: dict[str, int] = {}
    costly: bool = False
    adopted: bool = False
    damaged: bool = False
    uses: dict[str, str] = {}
    expendable: bool = False
    """Retired, and given up: `prune` deletes it even if it cannot be built again."""
    holds: list[str] = []
    """For a pack, the hashes of the working files that can be copied out of it."""

    @property
    def is_foreign(self) -> bool:
        """Whether it stands for someone else's files, which were in the way."""
        return not self.recipe


Outcome = Literal["built", "filtered", "rejected", "unbuilt"]


class Entry(Struct, frozen=True, omit_defaults=True, gc=False, tag="item"):
    """The whole state of one item in one step. An item's last entry replaces all its earlier ones."""

    item: str
    outcome: Outcome
    reason: str = ""
    receipts: list[Receipt] = []
    """The published parts. For an item that a worker turned down: what it was given, with no outputs."""
    retired: list[Receipt] = []
    claims: list[str] = []
    """Paths that are changing hands. A last entry that has any was interrupted."""

    @property
    def published(self) -> list[Receipt]:
        return self.receipts if self.outcome in ("built", "unbuilt") else []


class Recipe(Struct, frozen=True, omit_defaults=True, tag="recipe"):
    id: str
    version: int
    settings: dict[str, Any]
    release: str
    """The robo_assets release that first used it here. Not part of `id`."""
    notice: str | None = None


class Header(Struct, frozen=True, tag="ledger"):
    format: int
    kind: str
    step: str
    partition: str


def make_recipe(version: int, settings: Mapping[str, Any], notice: str | None = None) -> Recipe:
    stored = loads(dumps(dict(settings)))
    return Recipe(hash_value([version, stored])[:16], version, stored, __version__, notice)


def as_stored(values: Mapping[str, Any]) -> dict[str, Any]:
    """Values as they come back from the ledger: tuples are lists, and keys are strings."""
    return json.decode(json.encode(dict(values)), type=dict[str, Any])
