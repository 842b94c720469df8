"""`verify` and `prune`."""

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from robo_assets.cli import arguments, terminal
from robo_assets.cli.progress import TerminalProgress
from robo_assets.cli.terminal import Exit
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError, counted, first_few
from robo_assets.engine.maintenance.prune import prune as prune_dataset
from robo_assets.engine.maintenance.snapshots.store import Store, verify_snapshot
from robo_assets.engine.maintenance.verify import verify as verify_out
from robo_assets.engine.state.ledger import recorded_steps
from robo_assets.engine.state.receipts import Output
from robo_assets.pages.card.units import byte_size
from robo_assets.project import Project


def verify(
    where: arguments.Where,
    names: arguments.Names = None,
    inputs: Annotated[bool, Option("--inputs", help="Re-hash the raw files too.")] = False,
    snapshot: Annotated[
        str | None, Option("--snapshot", metavar="NAME", help="Re-hash this snapshot, and not `out`.")
    ] = None,
) -> int:
    """Check that every output is still as it was written. The next build replaces what is damaged."""
    status, project = Exit.DONE, where.project(names)
    if snapshot is not None:
        if inputs:
            raise UsageError("--inputs is about `out`, so it does not go with --snapshot")
        return max(_verify_snapshot(store, snapshot) for store in having_snapshot(project, snapshot))
    for dataset in built(project):
        if inputs:
            dataset.list_remote()
        with TerminalProgress(dataset.name, "files", dict.fromkeys(recorded_steps(dataset.layout))) as progress:
            result = verify_out(dataset.layout, progress, dataset.settings.raw if inputs else None)
        verdict = f"{len(result.damage):,} damaged" if result.damage else "all sound"
        verdict += f"; {counted(len(result.swapped), 'raw files')} changed unnoticed" if inputs else ""
        terminal.say(f"{dataset.name}: {counted(result.files, 'files')}, {byte_size(result.bytes)}, {verdict}")
        for damage in result.damage:
            terminal.say(f"  {dataset.layout.out / damage.path}: {damage.problem}", "red")
        for path in sorted(result.swapped):
            terminal.say(f"  {dataset.settings.raw / path}: other content, with the same size and date", "red")
        if result.damage or result.swapped:
            status, unnoted = Exit.REJECTS, "`out` is read-only, so no build will know of this."
            noted = "The next build replaces the damaged files, or without their raw data leaves their items out."
            terminal.say(noted if result.is_noted else unnoted)
    return status


def _verify_snapshot(store: Store, name: str) -> Exit:
    snapshot, dataset = store.get(name), store.dataset.name
    with TerminalProgress(dataset, "files", {name: None}) as progress:
        result = verify_snapshot(snapshot, progress, store.dataset.splitter().caches())
    verdict = f"{len(result.damage):,} damaged" if result.damage else f"all sound; id {snapshot.record.id}"
    terminal.say(f"{dataset}, {name}: {counted(result.files, 'files')}, {byte_size(result.bytes)}, {verdict}")
    for damage in result.damage:
        terminal.say(f"  {snapshot.folder / damage.path}: {damage.problem}", "red")
    return Exit.REJECTS if result.damage else Exit.DONE


def prune(
    where: arguments.Where,
    names: arguments.Names = None,
) -> int:
    """Delete outputs that were set aside and can be built again, or that --retire-missing gave up."""
    for dataset in built(where.project(names)):
        result = prune_dataset(dataset)
        if result.deleted or not result.kept:
            terminal.say(
                f"{dataset.name}: {f'deleted {_amount(result.deleted)}' if result.deleted else 'nothing is set aside'}"
            )
        if result.kept:
            terminal.say(
                f"{dataset.name}: kept {_amount(result.kept)}, which cannot be built again: "
                f"{first_few([each.path for each in result.kept], 3)}. `build --retire-missing` gives up those whose "
                f"raw data is gone; others can be deleted from {dataset.layout.retired}"
            )
    return Exit.DONE


def _amount(outputs: Sequence[Output]) -> str:
    return f"{counted(len(outputs), 'files')} ({byte_size(sum(each.size for each in outputs))}) of those set aside"


def built(project: Project) -> list[AnyDataset]:
    found = [dataset for dataset in project.datasets.values() if recorded_steps(dataset.layout)]
    others = [
        f"{dataset.name}: nothing has been built in {dataset.layout.out}"
        for dataset in project.datasets.values()
        if dataset not in found
    ]
    if not found:
        raise UsageError("\n".join(others))
    for message in others:
        terminal.warn(message)
    return found


def having_snapshot(project: Project, name: str) -> list[Store]:
    stores = list(map(Store, project.datasets.values()))
    found = [store for store in stores if store.has(name)]
    if not found:
        max(stores, key=lambda store: store.folder.is_dir()).get(name)  # It raises, and names the nearest.
    for store in stores:
        if store not in found:
            terminal.warn(f"{store.dataset.name} has no snapshot {name!r}")
    return found
