"""The table of sources, and the search for the datasets in a folder."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name

from robo_assets.engine.errors import UsageError, unknown
from robo_assets.engine.files import list_folder
from robo_assets.episodes.source import Source

SOURCES = {
    "lerobot": "robo_assets.episodes.sources.lerobot.source:LeRobot",
    "rlds": "robo_assets.episodes.sources.rlds.source:Rlds",
    "zarr": "robo_assets.episodes.sources.replay_buffer:ReplayBuffer",
    "rh20t": "robo_assets.episodes.sources.rh20t.source:Rh20t",
    "hdf5": "robo_assets.episodes.sources.hdf5.source:Hdf5",
}
"""In the order in which they are tried."""

HELD_OUT = ("val", "test")
"""A dataset in a folder of this name is that split."""
MAX_DEPTH = 4
# A dataset that is one file. Any other file is passed over without a look.
_ARCHIVES = (".zip",)


def source_class(name: str) -> type[Source]:
    if name not in SOURCES and ":" not in name:
        known = ", ".join(SOURCES)
        raise UsageError(f"{unknown('source', name, SOURCES)}. The sources are {known}, or your own module:Class")
    try:
        found = resolve_name(SOURCES.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"the source {name!r} cannot be imported ({error}); install it or set PYTHONPATH") from error
    if not (isinstance(found, type) and issubclass(found, Source)):
        raise UsageError(f"the source {name!r} is not a subclass of robo_assets.episodes.source.Source")
    return found


def find_datasets(raw: Path, source: str | None = None) -> dict[Path, str]:
    """Each dataset in or at `raw`, with the name of its source."""
    classes = [(name, source_class(name)) for name in ([source] if source else SOURCES)]
    return dict(_search(raw, classes, MAX_DEPTH, set()))


def _search(
    root: Path, classes: Sequence[tuple[str, type[Source]]], depth: int, seen: set[str]
) -> Iterator[tuple[Path, str]]:
    # A link such as `latest` would give its episodes twice.
    if (real := os.path.realpath(root)) in seen:
        return
    seen.add(real)
    name, found = next(((name, found) for name, found in classes if found.recognises(root)), ("", None))
    if found:
        yield root, name
    for entry in sorted(list_folder(root) if depth else (), key=lambda entry: entry.is_symlink()):
        may_hold_one = entry.is_dir() or entry.name.endswith(_ARCHIVES)
        if may_hold_one and (found is None or found.nests or entry.name in HELD_OUT):
            yield from _search(root / entry.name, classes, depth - 1, seen)
