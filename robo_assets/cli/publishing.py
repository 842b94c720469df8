"""`export` and `push`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from typer import Argument, Option

from robo_assets.cli import arguments, terminal
from robo_assets.cli.maintenance import having_snapshot
from robo_assets.cli.progress import TerminalProgress
from robo_assets.cli.snapshots import Name
from robo_assets.cli.terminal import Exit
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError, counted, first_few
from robo_assets.engine.maintenance.snapshots.push import STEP, Push, Pushed, Upload, require_apart
from robo_assets.engine.remote.storage import HUB, Storage, plain_url
from robo_assets.engine.settings import DatasetSettings, local_path
from robo_assets.pages.card.units import byte_size
from robo_assets.project import find_settings_file

if TYPE_CHECKING:
    from robo_assets.export.exporting import Exported

Licence = Annotated[
    str | None,
    Option("--license", "--licence", metavar="ID", help="Such as cc-by-4.0. By default, what the sources' cards say."),
]
Keep = Annotated[
    list[str] | None,
    Option("--keep", metavar="FIELD", help="Publish this text column or metadata, which is otherwise left out."),
]


def export(
    where: arguments.Where,
    name: Name,
    folder: Annotated[str, Argument(metavar="FOLDER", help="A new or empty folder.")],
    names: Annotated[
        list[str] | None, Argument(metavar="[DATASET]", help="If several have this snapshot.", show_default=False)
    ] = None,
    split: Annotated[str, Option("--split", metavar="SPLIT", help="train, val or test.")] = "train",
    licence: Licence = None,
    keep: Keep = None,
    as_json: arguments.Json = False,
) -> int:
    """Write one split of a snapshot, with a README.md card, as a folder to publish."""
    from robo_assets.export import exporting, job  # These import pyarrow.

    try:
        target = local_path(folder)
    except ValueError as error:
        raise UsageError(f"{error}. Export to a folder, and then `push` that") from None
    store, *others = having_snapshot(where.project(names), name)
    if others:
        found = first_few([each.dataset.name for each in (store, *others)])
        example = terminal.command("export", name, folder, store.dataset.name)
        raise UsageError(f"several datasets have the snapshot {name}: {found}. Name one, as in\n{example}")
    dataset, snapshot = store.dataset, store.get(name)
    datasets = _all_datasets(where, [dataset])
    snapshot_folders = {f"the snapshots of {each.name}": each.snapshot_folder for each in datasets}
    exporting.require_free(target, _own_folders(datasets) | snapshot_folders)
    wanted = exporting.Wanted(split, licence, keep or ())
    with TerminalProgress(dataset.name, "files", {job.STEP: None}) as progress:
        done = exporting.export(dataset, snapshot, target, wanted, progress)
    for text in (*snapshot.warnings(), *_licence_warnings(done, licence)):
        terminal.warn(f"{dataset.name}: {text}")
    if as_json:
        terminal.print_json({"datasets": {dataset.name: msgspec.to_builtins(done)}})
    else:
        _announce_export(dataset.name, done, folder)
    return Exit.DONE


def push(
    where: arguments.Where,
    name: Annotated[str, Argument(metavar="NAME", help="A snapshot's name, or the folder of an export.")],
    url: Annotated[
        str,
        Argument(
            metavar="URL",
            help="Such as s3://BUCKET/DIR, where several datasets get a folder each, or hf://datasets/OWNER/NAME.",
        ),
    ],
    names: arguments.Names = None,
    replace: Annotated[bool, Option("--replace", help="Put it in place of another snapshot that is there.")] = False,
    as_json: arguments.Json = False,
) -> int:
    """Upload a snapshot or an export. Run again, it sends only what differs."""
    from robo_assets.export.sending import provenance  # It imports pyarrow.

    try:
        url = plain_url(url) or str(plain_url(f"file://{local_path(url)}"))
    except ValueError as error:
        raise UsageError(str(error)) from None
    folder = Path(name).expanduser().absolute()
    # An export may be named after its snapshot. `./v1` is then the folder, and so is whatever goes to the hub.
    is_snapshot = "/" not in name and not url.startswith(f"{HUB}://") and _has_snapshot(where, name)
    if provenance(folder) and not is_snapshot:
        done = {folder.name: _push_export(where, folder, url, replace)}
    else:
        done = _push_snapshots(where, name, url, names, replace)
    if as_json:
        terminal.print_json({"datasets": msgspec.to_builtins(done)})
        return Exit.DONE
    for dataset, each in done.items():
        terminal.say(f"{dataset}: {each.url} holds {name}, id {each.id}", "bold")
        if url.startswith(f"{HUB}://"):
            terminal.say("  A new repository is private until you make it public in its settings on the hub.")
        else:
            amount = f"{counted(each.uploaded, 'files')}, {byte_size(each.uploaded_bytes)}"
            terminal.say(f"  uploaded {amount}; {each.unchanged:,} were there already; deleted {each.deleted:,}")
    return Exit.DONE


def _push_snapshots(
    where: arguments.Where, name: str, url: str, names: Sequence[str] | None, replace: bool
) -> dict[str, Pushed]:
    if url.startswith(f"{HUB}://"):
        raise UsageError(
            f"{name} is not an export, and a snapshot holds local paths and every split, so it is not for the hub.\n"
            f"Run `export {name} FOLDER`, and then `push FOLDER {url}`"
        )
    project, pushes = where.project(names), {}
    guarded = _own_folders(_all_datasets(where, project.datasets.values()))
    for store in having_snapshot(project, name):
        dataset, snapshot = store.dataset, store.get(name)
        place = f"{url}/{dataset.name}" if len(project.datasets) > 1 else url
        upload = Upload.of(snapshot)
        require_apart(upload, place, guarded)
        pushes[dataset.name] = Push(upload, Storage(place, dataset.settings.retry_seconds), replace)
        for text in snapshot.warnings():
            terminal.warn(f"{dataset.name}: {text}")
    return {dataset: _run(dataset, each) for dataset, each in pushes.items()}


def _push_export(where: arguments.Where, folder: Path, url: str, replace: bool) -> Pushed:
    from robo_assets.export.sending import as_upload, send_to_hub

    if url.startswith(f"{HUB}://"):
        return send_to_hub(folder, url, replace)
    datasets = _datasets_if_any(where)
    upload = as_upload(folder)
    require_apart(upload, url, _own_folders(datasets) | {"the export itself": folder})
    default: float = DatasetSettings.model_fields["retry_seconds"].default
    retry_seconds = max((each.settings.retry_seconds for each in datasets), default=default)
    return _run(folder.name, Push(upload, Storage(url, retry_seconds), replace))


def _run(name: str, upload: Push) -> Pushed:
    if upload.foreign:
        terminal.warn(f"{name}: files that no push put there stay as they are: {first_few(upload.foreign, 3)}")
    with TerminalProgress(name, "files", {STEP: len(upload.wanted)}) as progress:
        return upload.run(progress)


def _datasets_if_any(where: arguments.Where) -> list[AnyDataset]:
    """An export needs no settings."""
    has_settings = where.config or where.kind or find_settings_file()
    return list(where.project().datasets.values()) if has_settings else []


def _has_snapshot(where: arguments.Where, name: str) -> bool:
    return any((dataset.snapshot_folder / name).is_dir() for dataset in _datasets_if_any(where))


def _all_datasets(where: arguments.Where, chosen: Iterable[AnyDataset]) -> list[AnyDataset]:
    """Those that were not chosen have raw data too."""
    others = () if where.kind else arguments.Where(where.config).project().datasets.values()
    return [*others, *chosen]


def _own_folders(datasets: Iterable[AnyDataset]) -> dict[str, Path]:
    return {
        f"the {setting} folder of {dataset.name}": getattr(dataset.settings, setting)
        for dataset in datasets
        for setting in ("raw", "out")
    }


def _licence_warnings(done: "Exported", given: str | None) -> list[str]:
    stated = {name for source in done.sources for name in source.licences}
    silent = [source.name or "a source" for source in done.sources if not source.licences]
    if given is None and silent:
        return [
            f"found no README.md with a licence for {first_few(silent, 3)}, so the card says `unknown`.\n"
            "Edit the export's README.md, or delete the export and repeat with, say, --license cc-by-4.0"
        ]
    if stated - set(done.licences):
        return [f"the card says {given}, and the sources' own terms still apply: {', '.join(sorted(stated))}"]
    return []


def _announce_export(dataset: str, done: "Exported", folder: str) -> None:
    amount = f"{counted(done.episodes, 'episodes')} in {counted(done.files, 'files')}, {byte_size(done.bytes)}"
    terminal.say(f"{dataset}: {done.path}", "bold")
    terminal.say(f"  {done.format}, the {done.split} split: {amount}; licence {', '.join(done.licences)}")
    if done.left_out:
        fields = first_few(done.left_out, 8)
        terminal.say(
            f"  The episodes' notes are removed, since text may name a person or a path: {fields} (see --keep)"
        )
    terminal.say("  Read its README.md, and then publish it with")
    terminal.say(f"  {terminal.command('push', folder, 'hf://datasets/OWNER/NAME')}")
