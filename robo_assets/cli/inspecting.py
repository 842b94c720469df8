"""`inspect`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from robo_assets.cli import arguments, terminal
from robo_assets.cli.terminal import Exit
from robo_assets.engine.errors import environment_errors, first_few
from robo_assets.project import Choice, project_of_one

if TYPE_CHECKING:
    from robo_assets.readers.episodes import Episodes

_KIND = "episodes"
Raw = Annotated[str, Argument(metavar="RAW", help="One dataset in any format, or a folder of several to merge.")]


def inspect(raw: Raw, assignments: arguments.Assignments = None, as_json: arguments.Json = False) -> int:
    """Say what episodes a folder holds, and which settings they need. Writes nothing."""
    from robo_assets.readers.episodes import NO_OUT, Episodes

    project = project_of_one(_KIND, {"raw": raw, "out": NO_OUT}, Choice((), assignments or ()))
    with environment_errors():
        found = _facts(Episodes(project.datasets[_KIND].settings))
    if as_json:
        terminal.print_json(found)
    else:
        _print_facts(raw, found, [word for each in assignments or () for word in ("--set", each)])
    return Exit.REJECTS if found["faults"] else Exit.DONE


def _facts(episodes: "Episodes") -> dict[str, Any]:
    collection, schema, refs = episodes.collection, episodes.schema, {at.id: at.take.ref for at in episodes}
    return {
        "format": ", ".join(sorted(set(collection.formats.values()))),
        "datasets": {key or ".": name for key, name in collection.formats.items()},
        "episodes": len(episodes),
        "splits": Counter(ref.split for ref in refs.values()),
        "fps": schema.fps,
        "cameras": {name: [view.height, view.width] for name, view in schema.cameras.items()},
        "columns": {name: {"dtype": at.dtype, "shape": list(at.shape)} for name, at in schema.columns.items()},
        "state_columns": schema.state,
        "action_columns": schema.action,
        "needs": collection.needs(),
        "faults": {name: ref.fault for name, ref in refs.items() if ref.fault},
        "warnings": list(collection.warnings()),
    }


def _print_facts(raw: str, found: dict[str, Any], flags: list[str]) -> None:
    splits = ", ".join(f"{count:,} {split}" for split, count in found["splits"].items())
    rate = f"{found['fps']:g} Hz" if found["fps"] else "rate not recorded"
    terminal.say(f"{raw}: {found['format']}, {found['episodes']:,} episodes ({splits}), {rate}", "bold")
    if list(found["datasets"]) != ["."]:
        terminal.say(f"  from {first_few(list(found['datasets']))}")
    if found["cameras"]:
        terminal.table(["camera", "height", "width"], ([name, *map(str, at)] for name, at in found["cameras"].items()))
    roles = {name: role for role in ("state", "action") for name in found[f"{role}_columns"]}
    columns = ([name, at["dtype"], str(at["shape"]), roles.get(name, "")] for name, at in found["columns"].items())
    terminal.table(["column", "type", "shape", "part of"], columns)
    for text in (*found["warnings"], *list(dict.fromkeys(found["faults"].values()))[:5]):
        terminal.warn(text, terminal.out)
    if found["faults"]:
        terminal.say(f"{len(found['faults']):,} of them cannot be read, and would be rejected.")
    for setting, reason in found["needs"].items():
        terminal.say(f"It needs `{setting}`: {reason}.")
        flags += ["--set", f"{setting}=..."]
    terminal.say("To convert it:")
    terminal.say(f"  {terminal.command('convert', raw, 'OUT', '--to', 'lerobot', *flags)}", "bold")
