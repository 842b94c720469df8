"""Keeps two datasets from being built into one `out`, and lets one that was only moved or copied carry on."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from os.path import relpath
from typing import NamedTuple

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import replacing, size_of
from robo_assets.engine.planning.inputs import locate
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.receipts import ABSENT


class _Origin(NamedTuple):
    out: str
    raw: str
    folder: str


def is_same_dataset(planner: Planner, may_replace: bool) -> bool:
    """Whether `out` was built from today's raw data. Another dataset is refused, unless it `may_replace` that."""
    then, now = _recorded(planner.dataset), _origin(planner.dataset)
    if then is None or then.folder == now.folder or relpath(then.folder, then.out) == relpath(now.folder, now.out):
        return True
    found = Counter(_whereabouts(planner, then.raw))
    # A copy of `out` need not come with all of the raw data.
    is_same = found["here"] >= max(1, found["different"]) and (then.out != now.out or not found["left behind"])
    if found and not is_same and not may_replace:
        raise UsageError(
            f"{now.out} was built from {then.folder}, and {now.folder} holds another dataset. "
            "Give it an `out` of its own, or replace the old one with a whole `build --retire-missing`"
        )
    return is_same or not found


def record_origin(dataset: AnyDataset) -> None:
    if _recorded(dataset) != (origin := _origin(dataset)):
        with replacing(dataset.layout.origin) as temporary:
            temporary.write_text(json.dumps(origin._asdict()))


def _origin(dataset: AnyDataset) -> _Origin:
    return _Origin(*(str(path.resolve()) for path in (dataset.settings.out, dataset.settings.raw, dataset.origin())))


def _recorded(dataset: AnyDataset) -> _Origin | None:
    with suppress(FileNotFoundError, ValueError):  # Empty after a power cut.
        return _Origin(**json.loads(dataset.layout.origin.read_bytes()))
    return None


def _whereabouts(planner: Planner, old_raw: str) -> Iterator[str]:
    """Of each built item's raw files."""
    layout, step, raw = planner.dataset.layout, planner.steps[0].name, str(planner.dataset.settings.raw)
    for partition in recorded_partitions(layout, step):
        listed = {item.id for item in planner.items(partition)[0]}
        for entry in Ledger(layout, step, partition).entries.values():
            had = {at.path: at.size for receipt in entry.published for at in receipt.inputs if at.size != ABSENT}
            sizes = {path: size_of(locate(raw, path)) for path in had}
            if entry.item in listed and None not in sizes.values():
                yield from ["here" if sizes == had else "different"] if entry.published else ()
            elif had and all(size_of(locate(old_raw, path)) == size for path, size in had.items()):
                yield "left behind"
            elif entry.published:
                yield "gone"
