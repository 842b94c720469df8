"""Tells raw data that was taken out on purpose from raw data that is out of reach, or was deleted to free disk."""

import os
from collections.abc import Mapping

from robo_assets.engine.files import broken_link
from robo_assets.engine.planning.decisions import Decision
from robo_assets.engine.planning.inputs import InputStates, locate
from robo_assets.engine.state.receipts import ABSENT, Entry

_LOSS_SHARE = 0.1
_MANY_ITEMS = 10


def held_items(
    entries: Mapping[str, Entry], decisions: Mapping[str, Decision], inputs: InputStates, lists_all: bool
) -> set[str]:
    """The items that keep their outputs although their raw data is gone.

    That is all behind a link that leads nowhere, and all the lost ones once they are over a tenth of the partition.
    An item that lacks only some of its files is lost if their folder went too, or if many items share its fate;
    otherwise it is bad input. Where the listing `lists_all`, one that it lacks was removed.
    """
    unplugged: set[str] = set()
    lost: set[str] = set()
    incomplete: set[str] = set()
    for key, decision in decisions.items():
        if key not in entries or not entries[key].published or (decision.item is None and lists_all):
            continue
        gone = [locate(inputs.raw, path) for path in missed_files(entries[key], decision, inputs)]
        if any(map(broken_link, gone)):
            unplugged.add(key)
        elif (
            decision.item is None
            or decision.item.absent
            or not all(os.path.isdir(os.path.dirname(path)) for path in gone)
        ):
            lost.add(key)
        elif gone:
            incomplete.add(key)
    if len(incomplete) >= _MANY_ITEMS:
        lost |= incomplete
    is_much = lost and len(lost | unplugged) > _LOSS_SHARE * sum(bool(each.published) for each in entries.values())
    return unplugged | lost if is_much else unplugged


def missed_files(entry: Entry, decision: Decision, inputs: InputStates) -> list[str]:
    """Those that merely moved, or that the item no longer needs, are not missed."""
    had = [state.path for receipt in entry.receipts for state in receipt.inputs if state.size != ABSENT]
    gone = [path for path in had if inputs[path].size == ABSENT]
    wanted = (path for part in decision.parts.values() for path in part.reads)
    return [] if gone and decision.parts and all(inputs[path].size != ABSENT for path in wanted) else gone
