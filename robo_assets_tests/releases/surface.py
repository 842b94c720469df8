"""The public surface of whichever robo_assets is imported, as lines of text. A later release has every line."""

import importlib
import inspect
import json
import re

from typer.main import get_command

import robo_assets
from robo_assets.cli.main import app
from robo_assets.engine.settings import Compute
from robo_assets.project.kinds import KINDS, dataset_class

NAMES = {
    "": "build_definitions",
    ".engine.dataset": "Dataset",
    ".engine.errors": "BadInput CheckFailed Filtered UsageError",
    ".engine.files": "list_folder read_text",
    ".engine.splitter": "Splitter SplitRun",
    ".engine.step": "Built Check Column Item Job Part Picture Step",
    ".readers.droid": "DroidWindows",
    ".readers.rh20t": "rh20t_episodes rh20t_steps",
}
PACKAGES = (".readers.laion", ".readers.navsim", ".readers.tactile")
UNDOCUMENTED = re.compile(
    r"\.(judge|wants_log|window|needs|recipe|schema|compute|readings|fresh|listing_chores|(Job|Built)\.__init__)\b"
)


def surface(settings_file):
    lines = []
    for name, command in get_command(app).commands.items():
        lines += [f"robo-assets {name} {flag}" for parameter in command.params for flag in parameter.opts]
    for table, model in {"compute": Compute, **{kind: dataset_class(kind).settings_model for kind in KINDS}}.items():
        lines += [f"setting {table}.{name} = {_default(field)}" for name, field in model.model_fields.items()]
    graph = robo_assets.build_definitions(settings_file).resolve_asset_graph()
    lines += [f"asset {key.to_user_string()}" for key in graph.get_all_asset_keys()]
    for suffix in (*NAMES, *PACKAGES):
        module = importlib.import_module(f"robo_assets{suffix}")
        for name in NAMES[suffix].split() if suffix in NAMES else module.__all__:
            lines += _described(f"{module.__name__}.{name}", getattr(module, name))
    return sorted({line for line in lines if not UNDOCUMENTED.search(line)})


def _default(field):
    value = None if field.is_required() else field.get_default(call_default_factory=True)
    return json.dumps(value, default=lambda other: "a table" if hasattr(other, "model_dump") else str(other))


def _described(name, thing):
    yield name
    if inspect.isclass(thing):
        for member, value in inspect.getmembers(thing, inspect.isfunction):
            if value.__module__.startswith("robo_assets") and (member == "__init__" or member[0] != "_"):
                yield from _described(f"{name}.{member}", value)
    elif inspect.isfunction(thing):
        for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
            where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
            plain = isinstance(parameter.default, str | int | float | None)
            yield f"{name}({where}: {parameter.name}{f' = {parameter.default!r}' if plain else ''})"
