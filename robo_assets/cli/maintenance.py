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
from robo_assets.engine.maintenance.verify import verify as verify_out
from robo_assets.engine.state.ledger import recorded_steps
from robo_assets.engine.state.receipts import Output
from robo_assets.pages.card.units import byte_size
from robo_assets.project import Project


def verify(
    names: arguments.Names = None,
    config: arguments.Config = None,
    kind: arguments.Kind = None,
    raw: arguments.Raw = None,
    out: arguments.Out = None,
    assignments: arguments.Assignments = None,
    inputs: Annotated[bool, Option("--inputs", help="Re-hash the raw files too.")] = False,
) -> int:
    """Re-hash the outputs against their receipts. The next build replaces what is damaged."""
    status = Exit.DONE
    for dataset in _built(arguments.open_project(names, config, kind, raw, out, assignments)):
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


def prune(
    names: arguments.Names = None,
    config: arguments.Config = None,
    kind: arguments.Kind = None,
    raw: arguments.Raw = None,
    out: arguments.Out = None,
    assignments: arguments.Assignments = None,
) -> int:
    """Delete retired outputs that can be built again, or that --retire-missing gave up."""
    for dataset in _built(arguments.open_project(names, config, kind, raw, out, assignments)):
        result = prune_dataset(dataset)
        if result.deleted or not result.kept:
            terminal.say(
                f"{dataset.name}: {f'deleted {_amount(result.deleted)}' if result.deleted else 'nothing is retired'}"
            )
        if result.kept:
            terminal.say(
                f"{dataset.name}: kept {_amount(result.kept)}, that cannot be built again: "
                f"{first_few([each.path for each in result.kept], 3)}. `build --retire-missing` gives up those whose "
                f"raw data is gone; others can be deleted from {dataset.layout.retired}"
            )
    return Exit.DONE


def _amount(outputs: Sequence[Output]) -> str:
    return f"{counted(len(outputs), 'retired files')}, {byte_size(sum(each.size for each in outputs))}"


def _built(project: Project) -> list[AnyDataset]:
    built = [dataset for dataset in project.datasets.values() if recorded_steps(dataset.layout)]
    others = [
        f"{dataset.name}: nothing has been built in {dataset.layout.out}"
        for dataset in project.datasets.values()
        if dataset not in built
    ]
    if not built:
        raise UsageError("\n".join(others))
    for message in others:
        terminal.warn(message)
    return built
