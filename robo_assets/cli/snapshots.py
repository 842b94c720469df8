"""`snapshot`, `snapshots` and `diff`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Argument, Option

from robo_assets.cli import arguments, terminal
from robo_assets.cli.maintenance import built, having_snapshot
from robo_assets.cli.terminal import Exit
from robo_assets.engine.errors import UsageError, counted, first_few
from robo_assets.engine.maintenance.snapshots.store import Snapshot, Store
from robo_assets.engine.maintenance.snapshots.taking import take
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.settings import local_path
from robo_assets.pages.card.units import byte_size
from robo_assets.project.loading import name_after
from robo_assets.project.saved import saved_with

if TYPE_CHECKING:
    from robo_assets.engine.maintenance.snapshots.diff import Diff

Name = Annotated[str, Argument(metavar="NAME", help="The snapshot's name.")]
_MOST_SHIFTS = 8
_LONGEST_VALUE = 80


def snapshot(
    where: arguments.Where,
    name: Name,
    names: arguments.Names = None,
    partial: Annotated[bool, Option("--partial", help="Freeze a half-built dataset too.")] = False,
    delete: Annotated[bool, Option("--delete", help="Delete the snapshot of this name.")] = False,
    as_json: arguments.Json = False,
) -> int:
    """Freeze what is built, in a folder that no later build changes."""
    project = where.project(names)
    if delete:
        stores = having_snapshot(project, name)
        for store in stores:
            store.delete(name)
            (terminal.note if as_json else terminal.say)(f"{store.dataset.name}: deleted {store.place(name)}")
        found = {store.dataset.name: {"path": str(store.place(name))} for store in stores}
    else:
        if where.kind is None and name in arguments.Where(where.config).project().datasets:
            raise UsageError(f"{name!r} is a dataset. The snapshot's name comes first, as in `snapshot v1 {name}`")
        datasets = built(project)
        taken = dict(zip((each.name for each in datasets), take(datasets, name, partial, Progress()), strict=True))
        for dataset, each in taken.items():
            _announce(dataset, each, as_json)
        found = {dataset: _described(each) for dataset, each in taken.items()}
    if as_json:
        terminal.print_json({"datasets": found})
    return Exit.DONE


def snapshots(
    where: arguments.Where,
    names: arguments.Names = None,
    as_json: arguments.Json = False,
) -> int:
    """List the snapshots."""
    stores = map(Store, where.project(names).datasets.values())
    if as_json:
        terminal.print_json({"datasets": {each.dataset.name: list(map(_described, each.all())) for each in stores}})
        return Exit.DONE
    for store in stores:
        found = store.all()
        terminal.say(f"{store.dataset.name}: {counted(len(found), 'snapshots')} in {store.folder}", "bold")
        if found:
            terminal.table(["name", "taken", "id", "samples", "size", ""], map(_row, found))
    return Exit.DONE


def diff(
    where: arguments.Where,
    name: Name,
    others: Annotated[
        list[str] | None,
        Argument(metavar="[NAME] [DATASET]", help="A later snapshot, by default what is built today; then datasets."),
    ] = None,
    as_json: arguments.Json = False,
) -> int:
    """Compare a snapshot with another, or with what is built today."""
    from robo_assets.engine.maintenance.snapshots.diff import diff as compare  # It imports pyarrow.

    names = list(others or ())
    later = names.pop(0) if names and not _names_a_dataset(where, names) else None
    found = {}
    for store in having_snapshot(where.project(names), name):
        after = store.get(later).folder if later else store.dataset.layout.out
        found[store.dataset.name] = compare(store.dataset, store.get(name).folder, after)
    if as_json:
        terminal.print_json({"datasets": msgspec.to_builtins(found)})
    else:
        for title, each in found.items():
            _print_diff(f"{title}, from {name} to {later or 'today'}", each)
    return Exit.DONE


def _names_a_dataset(where: arguments.Where, words: Sequence[str]) -> bool:
    """Whether the first word after a snapshot's name is a dataset's, and not a second snapshot's."""
    known = where.project().datasets
    if not (where.kind and where.out):
        return words[0] in known
    # With no settings file, the dataset goes by its kind, its folder, or the name that it was built under.
    saved = saved_with(local_path(where.out))
    own_names = {*known, name_after(where.out, where.kind), saved.name if saved else ""}
    return len(words) == 1 and words[0] in own_names and not any(Store(each).has(words[0]) for each in known.values())


def _announce(dataset: str, taken: Snapshot, as_json: bool) -> None:
    record = taken.record
    if not as_json:
        terminal.say(f"{dataset}: {taken.folder}", "bold")
        amount = f"{counted(record.files, 'files')}, {byte_size(record.bytes)}"
        terminal.say(f"  id {record.id}; {amount}; it took {byte_size(record.copied_bytes)} of disk")
    for text in taken.warnings():
        terminal.warn(f"{dataset}: {text}")


def _described(each: Snapshot) -> dict[str, Any]:
    return {"name": each.name, "path": str(each.folder), **msgspec.to_builtins(each.record)}


def _row(each: Snapshot) -> Sequence[str]:
    record = each.record
    notes = ", ".join(["partial"] * bool(record.lacks) + ["reads raw shards"] * record.reads_raw)
    samples = f"{sum(record.splits.values()):,}"
    return [
        each.name,
        f"{record.taken.astimezone():%Y-%m-%d %H:%M}",
        record.id,
        samples,
        byte_size(record.bytes),
        notes,
    ]


def _print_diff(title: str, found: "Diff") -> None:
    lists = {"added": found.added, "removed": found.removed, "changed": found.changed, "moved": found.moved}
    terminal.say(f"{title}: {', '.join(f'{len(ids):,} {word}' for word, ids in lists.items())}", "bold")
    moves = ", ".join(f"{count:,} from {move}" for move, count in found.moves.items())
    lines = [(word, first_few(ids) + f" ({moves})" * (word == "moved")) for word, ids in lists.items() if ids]
    lines += [("setting", f"{key}: {_short(old)} -> {_short(new)}") for key, (old, new) in found.settings.items()]
    for at in found.statistics[:_MOST_SHIFTS]:
        moved = " came, went or has another length"
        if at.index is not None:
            moved = f"[{at.index}]: {at.before:.6g} -> {at.after:.6g}, by {at.share:.1%} of the list's largest"
        lines.append(("statistic", f"{at.file}, {at.key}{moved}"))
    if (more := len(found.statistics) - _MOST_SHIFTS) > 0:
        lines.append(("", f"and {more:,} more, which --json gives"))
    for label, text in lines:
        terminal.say(f"  {label:<11}{text}")


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
