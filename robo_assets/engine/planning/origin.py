"""Keeps two datasets from being built into one `out`, and lets one that was only moved or copied carry on."""

import heapq
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from operator import itemgetter
from os.path import relpath
from typing import NamedTuple

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import replacing, size_of
from robo_assets.engine.planning.inputs import hash_input, locate
from robo_assets.engine.planning.last_splits import built_settings
from robo_assets.engine.planning.listing import files_read
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.split_rule import position
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.receipts import ABSENT

_ITEMS_COMPARED = 8


class _Origin(NamedTuple):
    out: str
    raw: str
    folder: str
    from_out: str = ""
    """With links unresolved, as a project that is moved whole keeps it."""


def is_same_dataset(planner: Planner, options: Options, may_replace: bool) -> bool:
    """Whether `out` was built from today's raw data. Another dataset is refused, unless this build may replace that."""
    dataset, now = planner.dataset, _origin(planner.dataset)
    recorded = _recorded(dataset.layout)
    then = recorded or _inferred(dataset)
    is_in_place = then.folder == now.folder or (then.out != now.out and then.from_out == now.from_out)
    if options.adopt or (is_in_place and (recorded or "here" in _whereabouts(planner, then.raw))):
        return True
    found = Counter(_whereabouts(planner, then.raw))
    if found["here"] and not is_in_place:
        same = round(found["here"] * _share_with_same_content(planner))
        found.update(different=found["here"] - same, here=same - found["here"])
    if is_in_place:  # As far as an `out` with no record can tell. Its files may all have been rewritten or renamed.
        is_same = found.keys() <= {"different"} or _has_renamed_files(planner)
    else:  # A copy of `out` need not come with all of the raw data.
        is_same = found["here"] >= max(1, found["different"]) and (then.out != now.out or not found["left behind"])
    if found and not is_same and not (may_replace and options.retire_missing):
        raise UsageError(
            f"{now.out} was built from {'other raw data' if is_in_place else then.folder}, and {now.folder} holds "
            "another dataset. Choose another output folder for it.\n"
            "To replace the old dataset instead, add --retire-missing. If it is the same one after all, add --adopt"
        )
    return is_same or not found


def record_origin(dataset: AnyDataset) -> None:
    origin = _origin(dataset)
    if _recorded(dataset.layout) != origin:
        with replacing(dataset.layout.origin) as temporary:
            temporary.write_text(json.dumps(origin._asdict()))


def recorded_paths(layout: Layout) -> tuple[str, str] | None:
    """`out` and `raw` as they were at the last build."""
    origin = _recorded(layout)
    return (origin.out, origin.raw) if origin else None


def _origin(dataset: AnyDataset) -> _Origin:
    out, raw, folder = dataset.settings.out, dataset.settings.raw, dataset.origin()
    return _Origin(str(out.resolve()), str(raw.resolve()), str(folder.resolve()), relpath(folder, out))


def _recorded(layout: Layout) -> _Origin | None:
    with suppress(FileNotFoundError, ValueError):  # Empty after a power cut.
        return _Origin(**json.loads(layout.origin.read_bytes()))
    return None


def _inferred(dataset: AnyDataset) -> _Origin:
    """With no record, today's `raw` under the settings of the last splits."""
    return _origin(type(dataset)(dataset.name, built_settings(dataset)))


def _first_built_step(planner: Planner) -> str:
    """A setting may have put others in front of it since."""
    names = [step.name for step in planner.steps]
    return next((name for name in names if recorded_partitions(planner.dataset.layout, name)), names[0])


def _built_items(planner: Planner) -> Iterator[tuple[bool, dict[str, int]]]:
    """Whether each is listed today, and the size of each raw file that it had."""
    layout, step = planner.dataset.layout, _first_built_step(planner)
    for partition in recorded_partitions(layout, step):
        listed = {item.id for item in planner.items(partition)[0]}
        for key, entry in Ledger(layout, step, partition).entries.items():
            if entry.published:
                yield (
                    key in listed,
                    {
                        state.path: state.size
                        for each in entry.published
                        for state in each.inputs
                        if state.size != ABSENT
                    },
                )


def _whereabouts(planner: Planner, old_raw: str) -> Iterator[str]:
    """Of each built item's raw files, some of which may have been deleted to free disk."""
    raw = str(planner.dataset.settings.raw)
    for is_listed, had in _built_items(planner):
        found = ((path, size_of(locate(raw, path))) for path in had)
        sizes = {path: size for path, size in found if size is not None}
        if is_listed and (sizes or not had):
            yield "here" if sizes.items() <= had.items() else "different"
        else:
            is_left = had and all(size_of(locate(old_raw, path)) == size for path, size in had.items())
            yield "left behind" if is_left else "gone"


def _share_with_same_content(planner: Planner) -> float:
    """Of a sample of the built items whose files are here. Recorders give all their files equal names and sizes."""
    layout, step, raw = planner.dataset.layout, _first_built_step(planner), str(planner.dataset.settings.raw)
    items = []
    for partition in recorded_partitions(layout, step):
        for key, entry in Ledger(layout, step, partition).entries.items():
            states = [state for receipt in entry.published for state in receipt.inputs if state.hash]
            states = [state for state in states if size_of(locate(raw, state.path)) == state.size]
            if states:
                items.append((position(0, key), states))
    sample = [states for _, states in heapq.nsmallest(_ITEMS_COMPARED, items, key=itemgetter(0))]
    hash_of = cache(partial(hash_input, raw))
    same = [all(hash_of(state.path) == state.hash for state in states) for states in sample]
    return sum(same) / len(same) if same else 1


def _has_renamed_files(planner: Planner) -> bool:
    dataset = planner.dataset
    paths = (path for key in planner.listed for path in files_read(planner.steps[0], planner.items(key)[0]))
    sizes = {size_of(locate(str(dataset.settings.raw), path)) for path in paths}
    return any(had and sizes.issuperset(had.values()) for _, had in _built_items(planner))
