"""`snapshot`, `snapshots` and `diff`."""

import json
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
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
_MOST_SHIFTS = 4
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
        if len(datasets) == 1 and datasets[0].kind in ("episodes", "droid") and not (as_json or where.kind):
            folder, config = f"{datasets[0].name}_{name}", ["--config", str(where.config)] if where.config else []
            command = terminal.command("export", name, folder, *(names or ()), *config)
            terminal.say(f"To publish it (--license ID gives it a licence): {command}")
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
        terminal.say(f"  id {record.id}; {amount}, of which {byte_size(record.copied_bytes)} need new disk space")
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
    lines = [line for key, (old, new) in found.settings.items() for line in _setting_lines(key, old, new)]
    for edit in found.edits:
        lines.append((edit.what, f"{edit.text}: {first_few(edit.episodes)}" if edit.episodes else edit.text))
    moves = ", ".join(f"{count:,} from {move}" for move, count in found.moves.items())
    lines += [(word, first_few(ids) + f" ({moves})" * (word == "moved")) for word, ids in lists.items() if ids]
    for shift in found.statistics[:_MOST_SHIFTS]:
        moved = " came, went or has another length"
        if shift.index is not None:
            moved = f"[{shift.index}]: {shift.before:.6g} -> {shift.after:.6g}"
        lines.append(("statistic", f"{shift.file}, {shift.key}{moved}"))
    if len(found.statistics) > _MOST_SHIFTS:
        lines.append(("", f"and {len(found.statistics) - _MOST_SHIFTS:,} more, which --json gives"))
    for label, text in lines:
        terminal.say(f"  {label:<11}{text}")


def _setting_lines(key: str, old: Any, new: Any) -> Iterator[tuple[str, str]]:
    """Only the entries that differ, so that a long table or list does not hide them."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            if old.get(name) != new.get(name):
                yield from _setting_lines(f"{key}.{name}", old.get(name), new.get(name))
    elif key.rpartition(".")[2] == "transforms":
        yield from _transform_lines(key, *([_call(each) for each in side or ()] for side in (old, new)))
    elif isinstance(old, list) and isinstance(new, list) and len(_short(old) + _short(new)) > _LONGEST_VALUE:
        before, after = (dict.fromkeys(map(_short, side)) for side in (old, new))
        changes = {"added": [each for each in after if each not in before]}
        changes["removed"] = [each for each in before if each not in after]
        said = "; ".join(f"{word} {first_few(values)}" for word, values in changes.items() if values)
        yield "setting", f"{key}: {said or f'{_short(old)} -> {_short(new)}'}"
    else:
        yield "setting", f"{key}: {_short(old)} -> {_short(new)}"


def _transform_lines(key: str, old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    scope = "" if key == "transforms" else f" ({key.removesuffix('.transforms')})"
    for change, old_start, old_stop, new_start, new_stop in SequenceMatcher(None, old, new).get_opcodes():
        before, after = ", ".join(old[old_start:old_stop]), ", ".join(new[new_start:new_stop])
        texts = {"insert": f"added {after}", "delete": f"removed {before}", "replace": f"{before} -> {after}"}
        if change in texts:
            yield "transform", texts[change] + scope


def _call(transform: dict[str, Any]) -> str:
    arguments = ", ".join(f"{name}={_short(value)}" for name, value in transform.items() if name != "use")
    return f"{transform['use'].rpartition('/')[2]}({arguments})"


def _short(value: Any) -> str:
    if isinstance(value, dict):
        value = {key: each for key, each in value.items() if each not in (None, "", [], {})}
    text = "unset" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
