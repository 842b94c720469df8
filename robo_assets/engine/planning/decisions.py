"""What the planner decides about one item in one step. An item that its ledger already describes gets no decision."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from robo_assets.engine.state.receipts import Outcome, Receipt
from robo_assets.engine.step import Item, Part, Upstream


class Action(Enum):
    RECORD = auto()
    """No worker is needed: note a filter or a reject, retire, restore, or refresh the stat of touched inputs."""
    BUILD = auto()
    COMPARE = auto()
    """Inputs were touched; their content will decide."""
    WAIT = auto()
    """An earlier step has work to do first. The rest of the decision is a forecast: fit to show, not to act on."""
    HOLD = auto()
    """Its raw data has vanished, and its outputs stay."""


@dataclass(slots=True)
class Decision:
    id: str
    action: Action
    outcome: Outcome
    """How the item stands once the action is done, if all goes well."""
    reason: str = ""
    """Why it is filtered or rejected, why it needs work, or why a held item is not usable."""
    item: Item[Any] | None = None
    parts: Mapping[str, Part] = field(default_factory=dict)
    upstream: Upstream = field(default_factory=dict)
    kept: list[Receipt] = field(default_factory=list)
    restored: list[Receipt] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    foreign: tuple[str, ...] = ()
    """Files in the way that the ledger never claimed."""
    replaces_costly: bool = False
    is_unfit: bool = False
    """Its published files are missing, or not what today's data and settings give."""
    mixes: bool = False
    """Its receipts are stale, but only in compression or in their form, so its files stay usable."""
    has_new_content: bool = False
    migrated_values: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By part, the other `values` that a receipt of it may have."""
