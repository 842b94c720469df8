"""`inspect`."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from robo_assets.cli import arguments, terminal
from robo_assets.cli.terminal import Exit
from robo_assets.engine.errors import UsageError, counted, environment_errors, first_few
from robo_assets.engine.files import cache_folder, printable
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.remote.mirror import url_of
from robo_assets.project import Choice, project_of_one

if TYPE_CHECKING:
    from robo_assets.readers.episodes import Episodes

_KIND = "episodes"
Raw = Annotated[str, Argument(metavar="RAW", help="One dataset in any format, or a folder of several to merge.")]
Sheet = Annotated[
    Path | None,
    Option("--sheet", metavar="FILE", help="Where to write the contact sheet. By default, in your cache folder."),
]
AllTasks = Annotated[bool, Option("--all-tasks", help="List every task, counted in all episodes and not a sample.")]
_EPISODES_OPENED, _EPISODES_COUNTED, _TASKS_SHOWN = 4, 500, 20
_BAGS_SHOWN, _COLUMNS_SHOWN = 3, 80


def inspect(
    raw: Raw,
    assignments: arguments.Assignments = None,
    sheet: Sheet = None,
    all_tasks: AllTasks = False,
    as_json: arguments.Json = False,
) -> int:
    """Say what episodes a folder holds, and which settings they need. Writes only a contact sheet."""
    from robo_assets.readers.episodes import NO_OUT, Episodes

    project = project_of_one(_KIND, {"raw": raw, "out": NO_OUT}, Choice((), assignments or ()))
    settings = project.datasets[_KIND].settings
    if sheet and sheet.resolve().is_relative_to(settings.raw.resolve()):
        raise UsageError(f"--sheet {sheet} lies in {raw}, which is only ever read; give a path outside it")
    with environment_errors():
        episodes = Episodes(settings)
        topics, suggested = _about_bags(episodes)
        needs = episodes.collection.needs()
        if suggested:
            # A bag has no rows until its streams and its rate are chosen.
            assignments = [*(assignments or ()), *(f"{name}={value}" for name, value in suggested.items())]
            project = project_of_one(_KIND, {"raw": raw, "out": NO_OUT}, Choice((), assignments))
            episodes = Episodes(project.datasets[_KIND].settings)
        found = _facts(episodes, sheet, all_tasks)
    if topics:
        found |= {"topics": topics, "suggested": suggested, "needs": needs}
    if suggested:
        # Other settings may well read an episode that could be listed.
        listed = {name: fault for name, fault in found["faults"].items() if episodes.recordings[name].ref.fault}
        found["warnings"] += [fault for name, fault in found["faults"].items() if name not in listed]
        found["faults"] = listed
    if as_json:
        terminal.print_json(found)
    else:
        _print_facts(raw, found, [word for each in assignments or () for word in ("--set", each)], all_tasks)
    return Exit.REJECTS if found["faults"] else Exit.DONE


def _about_bags(episodes: "Episodes") -> tuple[dict[str, Any], dict[str, str]]:
    """The topics of the first recording in each of a few folders, and the settings that the very first suggests."""
    from robo_assets.episodes.sources.ros.advice import suggestions
    from robo_assets.episodes.sources.ros.source import Ros
    from robo_assets.episodes.sources.search import under

    collection, facts, suggested = episodes.collection, {}, dict[str, str]()
    bags = [(key, source) for key, source in collection.sources.items() if isinstance(source, Ros)]
    for key, source in [bag for bag in bags if bag[0] in collection.members][:_BAGS_SHOWN]:
        name, topics = source.first_topics()
        facts[under(key, name)] = {topic: topics[topic].facts() for topic in sorted(topics)}
        if len(facts) == 1 and len(bags) == len(collection.sources):
            suggested = suggestions(topics, collection.needs(), bool(collection.schema.state))
    if collection.settings.transforms:
        suggested.pop("transforms", None)
    return facts, suggested


def _print_topics(recording: str, topics: dict[str, Any]) -> None:
    terminal.say(f"The topics of {recording}:")
    keys = {"type": "type", "messages": "messages", "Hz": "rate", "gaps": "gaps", "longest step, ms": "longest_step_ms"}
    rows = (
        [name, *("" if facts[key] is None else str(facts[key]) for key in keys.values()), facts["clock"]]
        for name, facts in topics.items()
    )
    terminal.table(["topic", *keys, "timed by"], rows, alarming="gaps")
    for name, facts in topics.items():
        if facts["joints"]:
            terminal.say(f"The joints of {name} are {', '.join(facts['joints'])}.")
    columns = [column for facts in topics.values() for column in facts["columns"]]
    if columns:
        shown = ", ".join(columns[:_COLUMNS_SHOWN])
        more = " and more, which --json lists" if len(columns) > _COLUMNS_SHOWN else ""
        terminal.say(f"Columns for `state_columns`, `action_columns` and `other_columns`: {shown}{more}")


def _facts(episodes: "Episodes", sheet: Path | None, all_tasks: bool) -> dict[str, Any]:
    from robo_assets.episodes.preview import count_tasks, preview_episodes
    from robo_assets.episodes.sources.merging import real_names

    collection, schema, listed_episodes = episodes.collection, episodes.schema, episodes.recordings
    raw = collection.settings.raw
    faults = {name: listed.ref.fault for name, listed in listed_episodes.items() if listed.ref.fault}
    sound = {name: listed for name, listed in listed_episodes.items() if name not in faults}
    # Behind a URL, opening an episode downloads its files.
    preview = preview_episodes(sound, 1 if url_of(raw) else _EPISODES_OPENED)
    # Opening a bag reads all of it.
    usual = _EPISODES_OPENED if "ros" in collection.formats.values() else _EPISODES_COUNTED
    tasks, counted_in = count_tasks(sound, 1 if url_of(raw) else len(sound) if all_tasks else usual)
    warnings = [*collection.warnings(), *preview.notes.lines()]
    if preview.instructions and not any(preview.instructions.values()):
        warnings.append("The task is empty in every episode that was opened. --set 'instruction=TEXT' gives them one")
    written = None
    if preview.strips:
        written = sheet or _usual_sheet(raw)
        try:
            preview.write_sheet(written)
        except OSError as error:
            if sheet:
                raise
            written = None
            warnings.append(f"No contact sheet was written ({error}). --sheet names another place")
    return {
        "format": ", ".join(sorted(set(collection.formats.values()))),
        "datasets": {key or ".": name for key, name in collection.formats.items()},
        "episodes": len(listed_episodes),
        "not_downloaded": len(episodes.not_downloaded),
        "splits": Counter(listed.ref.split for listed in listed_episodes.values()),
        "fps": schema.fps,
        "clock_fps": median(preview.clock_rates) if preview.clock_rates else None,
        "cameras": {name: [view.height, view.width] for name, view in schema.cameras.items()},
        "swap_colours": [name for name, view in schema.cameras.items() if view.swap_colours],
        "columns": {name: {"dtype": each.dtype, "shape": list(each.shape)} for name, each in schema.columns.items()},
        "state_columns": schema.state,
        "action_columns": schema.action,
        "robot": schema.robot_type,
        "state_names": real_names(schema, schema.state),
        "action_names": real_names(schema, schema.action),
        "action_kinds": schema.kinds(schema.action),
        "instructions": preview.instructions,
        "tasks": dict(tasks.most_common()),
        "tasks_counted_in": counted_in,
        "contact_sheet": written and str(written),
        "needs": collection.needs(),
        "faults": faults | preview.faults,
        "not_carried": collection.not_carried(),
        "warnings": warnings,
    }


def _usual_sheet(raw: Path) -> Path:
    folder = cache_folder()
    if folder.resolve().is_relative_to(raw.resolve()):  # As when `raw` is the home folder.
        folder = Path(mkdtemp(prefix="robo_assets-"))
    return folder / "sheets" / f"{hash_value(printable(str(raw.resolve())))[:12]}.jpg"


def _print_facts(raw: str, found: dict[str, Any], flags: list[str], all_tasks: bool) -> None:
    splits = ", ".join(f"{count:,} {split}" for split, count in found["splits"].items())
    rate = f"{found['fps']:g} Hz" if found["fps"] else "rate not recorded"
    suggested = found.get("suggested", {})
    rate = f"suggested rate {rate}" if "fps" in suggested else rate
    terminal.say(f"{raw}: {found['format']}, {counted(found['episodes'], 'episodes')} ({splits}), {rate}", "bold")
    if list(found["datasets"]) != ["."]:
        terminal.say(f"  from {first_few(list(found['datasets']))}")
    if found["not_downloaded"]:
        terminal.say(
            f"  {found['not_downloaded']:,} more that its metadata lists are not on this disk, and are left out"
        )
    for recording, topics in found.get("topics", {}).items():
        _print_topics(recording, topics)
    if found["cameras"]:
        cameras = (
            [name, *map(str, size), "yes" if name in found["swap_colours"] else "no"]
            for name, size in found["cameras"].items()
        )
        terminal.table(["camera", "height", "width", "stored as BGR"], cameras)
    else:
        terminal.say("It has no camera.")
    roles = {name: role for role in ("state", "action") for name in found[f"{role}_columns"]}
    columns = (
        [name, each["dtype"], str(each["shape"]), roles.get(name, "")] for name, each in found["columns"].items()
    )
    terminal.table(["column", "type", "shape", "used as"], columns)
    if found["robot"]:
        terminal.say(f"The robot is {found['robot']}.")
    for line in _meanings(found["state_names"], found["action_names"], found["action_kinds"]):
        terminal.say(line)
    if any(found["tasks"]):
        terminal.say(f"Tasks in {found['tasks_counted_in']:,} of {counted(found['episodes'], 'episodes')}:")
        for text, count in list(found["tasks"].items())[: None if all_tasks else _TASKS_SHOWN]:
            terminal.say(f"  {count:>6,}  {json.dumps(text, ensure_ascii=False)}")
        if not all_tasks and len(found["tasks"]) > _TASKS_SHOWN:
            terminal.say(f"  and {len(found['tasks']) - _TASKS_SHOWN:,} more; --all-tasks lists them")
    if found["clock_fps"]:
        terminal.say(f"Its recorded clock runs at {found['clock_fps']:.4g} rows a second.")
    for text in (*found["warnings"], *list(dict.fromkeys(found["faults"].values()))[:5]):
        terminal.warn(text, terminal.out)
    if found["faults"]:
        terminal.say(f"{counted(len(found['faults']), 'episodes')} cannot be read, and would be left out.")
    if found["contact_sheet"]:
        terminal.say(f"Check the colours, and which way is up, in the contact sheet: {found['contact_sheet']}")
    for setting, reason in found["needs"].items():
        if setting == "action_columns" and "transforms" in suggested:
            terminal.say("No topic looks like a command, so `next_state` makes each action from the next row's state.")
        elif setting in suggested:
            terminal.say(f"Check `{setting}` below, which is a guess: {reason}.")
        else:
            terminal.say(f"It needs `{setting}`: {reason}.")
            flags += ["--set", f"{setting}=..."]
    terminal.say("To convert it:")
    terminal.say(f"  {terminal.command('convert', raw, _suggested_out(raw), '--to', 'lerobot', *flags)}", "bold")


def _meanings(state: list[str] | None, action: list[str] | None, kinds: list[str]) -> Iterator[str]:
    if state:
        yield f"The state is {', '.join(state)}."
    if action:
        yield "The action has the same names." if action == state else f"The action is {', '.join(action)}."
    if kinds:
        ((kind, count),) = Counter(kinds).most_common(1)
        names = action or [f"dimension {number}" for number in range(len(kinds))]
        others = [f"{name} ({own})" for name, own in zip(names, kinds, strict=False) if own != kind]
        exceptions = f", but for {first_few(others, 8)}" if count < len(kinds) else ""
        yield f"The action's kind, which matters only for changing the rate or merging, is {kind}{exceptions}."


def _suggested_out(raw: str) -> str:
    """It must lie outside `raw`."""
    name = Path(raw if "://" in raw else os.path.abspath(raw)).stem or "dataset"
    is_inside = Path("out", name).resolve().is_relative_to(Path(raw).resolve())
    return f"{Path(raw).resolve()}_lerobot" if is_inside else f"out/{name}"
