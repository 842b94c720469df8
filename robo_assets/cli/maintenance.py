"""`verify` and `prune`."""

from robo_assets.card.units import byte_size
from robo_assets.cli import arguments, terminal
from robo_assets.cli.progress import TerminalProgress
from robo_assets.cli.terminal import Exit
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.maintenance import upkeep as maintenance
from robo_assets.engine.state.ledger import recorded_steps
from robo_assets.project import Project


def verify(
    names: arguments.Names = None,
    config: arguments.Config = None,
    kind: arguments.Kind = None,
    raw: arguments.Raw = None,
    out: arguments.Out = None,
    assignments: arguments.Assignments = None,
) -> int:
    """Re-hash the outputs against their receipts. The next build replaces what is damaged."""
    damaged = 0
    for dataset in _built(arguments.open_project(names, config, kind, raw, out, assignments)):
        with TerminalProgress(dataset.name, "files", dict.fromkeys(recorded_steps(dataset.layout))) as progress:
            result = maintenance.verify(dataset.layout, progress)
        verdict = f"{len(result.damage):,} damaged" if result.damage else "all sound"
        terminal.say(f"{dataset.name}: {result.files:,} files, {byte_size(result.bytes)}, {verdict}")
        for damage in result.damage:
            terminal.say(f"  {dataset.layout.out / damage.path}: {damage.problem}", "red")
        damaged += len(result.damage)
    if damaged:
        terminal.say("The next build replaces the damaged files.")
    return Exit.REJECTS if damaged else Exit.DONE


def prune(
    names: arguments.Names = None,
    config: arguments.Config = None,
    kind: arguments.Kind = None,
    raw: arguments.Raw = None,
    out: arguments.Out = None,
    assignments: arguments.Assignments = None,
) -> int:
    """Delete retired outputs. No other command deletes any."""
    for dataset in _built(arguments.open_project(names, config, kind, raw, out, assignments)):
        result = maintenance.prune(dataset.layout)
        deleted = f"deleted {result.files:,} retired files, {byte_size(result.bytes)}"
        terminal.say(f"{dataset.name}: {deleted if result.files else 'nothing is retired'}")
    return Exit.DONE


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
