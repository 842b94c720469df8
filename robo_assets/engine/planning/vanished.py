"""Tells raw data that was removed on purpose from raw data that was deleted to free disk, or is out of reach."""

import os
from collections.abc import Mapping

from robo_assets.engine.planning.decisions import Decision
from robo_assets.engine.planning.inputs import InputStates, locate
from robo_assets.engine.state.receipts import ABSENT, Entry

_LOSS_SHARE = 0.1
_MANY_ITEMS = 10


def held_items(entries: Mapping[str, Entry], decisions: Mapping[str, Decision], inputs: InputStates) -> set[str]:
    """The built items that keep their outputs although their raw data is gone.

    That is all the lost ones, once they are over a tenth of the partition. An item that lacks only some of its
    files is lost if their folder went too, or if many items share its fate; otherwise it is bad input.
    """
    built = [entry for entry in entries.values() if entry.outcome == "built"]
    lost: set[str] = set()
    incomplete: set[str] = set()
    for entry in built:
        if (decision := decisions.get(entry.item)) is None:
            continue
        if decision.item is None or decision.item.absent:
            lost.add(entry.item)
        elif gone := _gone_files(entry, decision, inputs):
            folder_gone = any(not os.path.isdir(os.path.dirname(locate(inputs.raw, path))) for path in gone)
            (lost if folder_gone else incomplete).add(entry.item)
    if len(incomplete) >= _MANY_ITEMS:
        lost |= incomplete
    return lost if len(lost) > _LOSS_SHARE * len(built) else set()


def _gone_files(entry: Entry, decision: Decision, inputs: InputStates) -> list[str]:
    had = [state.path for receipt in entry.receipts for state in receipt.inputs if state.size != ABSENT]
    gone = [path for path in had if inputs[path].size == ABSENT]
    wanted = [path for part in decision.parts.values() for path in part.reads]
    # Files that merely moved, or that the item no longer needs, are not missed.
    is_whole = decision.parts and all(inputs[path].size != ABSENT for path in wanted)
    return [] if is_whole else gone
