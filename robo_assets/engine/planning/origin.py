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
from robo_assets.engine.planning.last_splits import built_settings
from robo_assets.engine.planning.listing import files_read
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.receipts import ABSENT


class _Origin(NamedTuple):
    out: str
    raw: str
    folder: str
    from_out: str = ""
    """With links unresolved, as a project that is moved whole keeps it."""


def is_same_dataset(planner: Planner, options: Options, may_replace: bool) -> bool:
    """Whether `out` was built from today's raw data. Another dataset is refused, unless this build may replace that."""
    dataset, now = planner.dataset, _origin(planner.dataset)
    then = (recorded := _recorded(dataset)) or _inferred(dataset)
    is_in_place = then.folder == now.folder or (then.out != now.out and then.from_out == now.from_out)
    if options.adopt or (is_in_place and (recorded or "here" in _whereabouts(planner, then.raw))):
        return True
    found = Counter(_whereabouts(planner, then.raw))
    if is_in_place:  # As far as an `out` with no record can tell. Its files may all have been rewritten or renamed.
        is_same = found.keys() <= {"different"} or _has_renamed_files(planner)
    else:  # A copy of `out` need not come with all of the raw data.
        is_same = found["here"] >= max(1, found["different"]) and (then.out != now.out or not found["left behind"])
    if found and not is_same and not (may_replace and options.retire_missing):
        raise UsageError(
            f"{now.out} was built from {'other raw data' if is_in_place else then.folder}, and {now.folder} holds "
            "another dataset. Give it an `out` of its own, or replace the old one with a whole "
            "`build --retire-missing`. If it is the same dataset after all, `build --adopt` carries on with it"
        )
    return is_same or not found


def record_origin(dataset: AnyDataset) -> None:
    if _recorded(dataset) != (origin := _origin(dataset)):
        with replacing(dataset.layout.origin) as temporary:
            temporary.write_text(json.dumps(origin._asdict()))


def _origin(dataset: AnyDataset) -> _Origin:
    out, raw, folder = dataset.settings.out, dataset.settings.raw, dataset.origin()
    return _Origin(str(out.resolve()), str(raw.resolve()), str(folder.resolve()), relpath(folder, out))


def _recorded(dataset: AnyDataset) -> _Origin | None:
    with suppress(FileNotFoundError, ValueError):  # Empty after a power cut.
        return _Origin(**json.loads(dataset.layout.origin.read_bytes()))
    return None


def _inferred(dataset: AnyDataset) -> _Origin:
    """With no record, today's `raw` under the settings of the last splits."""
    return _origin(type(dataset)(dataset.name, built_settings(dataset)))


def _built_items(planner: Planner) -> Iterator[tuple[bool, dict[str, int]]]:
    """Whether each is listed today, and the size of each raw file that it had."""
    layout, step = planner.dataset.layout, planner.steps[0].name
    for partition in recorded_partitions(layout, step):
        listed = {item.id for item in planner.items(partition)[0]}
        for key, entry in Ledger(layout, step, partition).entries.items():
            if entry.published:
                yield (
                    key in listed,
                    {at.path: at.size for each in entry.published for at in each.inputs if at.size != ABSENT},
                )


def _whereabouts(planner: Planner, old_raw: str) -> Iterator[str]:
    """Of each built item's raw files, some of which may have been deleted to free disk."""
    raw = str(planner.dataset.settings.raw)
    for is_listed, had in _built_items(planner):
        sizes = {path: size for path in had if (size := size_of(locate(raw, path))) is not None}
        if is_listed and (sizes or not had):
            yield "here" if sizes.items() <= had.items() else "different"
        else:
            is_left = had and all(size_of(locate(old_raw, path)) == size for path, size in had.items())
            yield "left behind" if is_left else "gone"


def _has_renamed_files(planner: Planner) -> bool:
    dataset = planner.dataset
    paths = (path for key in planner.listed for path in files_read(planner.steps[0], planner.items(key)[0]))
    sizes = {size_of(locate(str(dataset.settings.raw), path)) for path in paths}
    return any(had and sizes.issuperset(had.values()) for _, had in _built_items(planner))
