"""Reads a settings file, applies what the command line changes, and checks the result as a whole."""

import keyword
import os
import re
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, UsageError, first_few, unknown
from robo_assets.engine.files import read_text
from robo_assets.engine.settings import Compute, Settings
from robo_assets.project.complaints import explain
from robo_assets.project.kinds import KINDS, dataset_class
from robo_assets.project.model import Project
from robo_assets.project.overrides import COMPUTE, Table, merged, route
from robo_assets.project.saved import saved_with

M = TypeVar("M", bound=BaseModel)

SETTINGS_FILE = "robo_assets.toml"
# Dagster refuses these as names, and Python's keywords too.
_RESERVED = "arg_dict bool conf config context dict float input input_arg_dict int meta output output_arg_dict str type"


@dataclass(frozen=True)
class Choice:
    """What a command line picks from a project, and changes in it."""

    names: Sequence[str] = ()
    """The datasets to keep. All, if empty."""
    assignments: Sequence[str] = ()
    """Each is `key=value`. Paths in them start at the working directory."""


def find_settings_file() -> Path | None:
    named = os.environ.get("ROBO_ASSETS_CONFIG")
    if named:
        return Path(os.path.abspath(os.path.expanduser(named)))
    return Path.cwd() / SETTINGS_FILE if os.path.lexists(SETTINGS_FILE) else None


def load_project(file: str | os.PathLike[str], choice: Choice | None = None) -> Project:
    """`file` is a settings file, or a dataset's `out`. Raises `UsageError`, naming the file and the key."""
    path = Path(os.path.abspath(os.path.expanduser(file)))
    if path.is_dir():
        return _project_built_in(path, choice or Choice())
    try:
        document = tomllib.loads(read_text(path, max_mib=16))
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"there is no settings file at {path}; `robo-assets init RAW` writes one") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    except BadInput as error:
        raise UsageError(str(error)) from None
    for key in sorted(document.keys() - {"datasets", COMPUTE}):
        raise UsageError(f"{path}: {unknown('table', key, ['datasets', COMPUTE])}. Settings go under [datasets.NAME]")
    return _assemble(document, path, choice or Choice())


def project_of_one(kind: str, settings: Table, choice: Choice | None = None) -> Project:
    """A project with no file. Its one dataset has the name that is chosen, or else its kind's."""
    name = choice.names[0] if choice and choice.names else dataset_class(kind).kind
    return _assemble({"datasets": {name: {"kind": kind, **settings}}}, None, choice or Choice())


def _project_built_in(out: Path, choice: Choice) -> Project:
    saved = saved_with(out)
    if saved is None:
        hint = f". Its settings file is {out / SETTINGS_FILE}" if (out / SETTINGS_FILE).exists() else ""
        raise UsageError(f"there is no settings file at {out}, and no dataset has been built in that folder{hint}")
    if "raw" not in saved.settings:
        raise UsageError(f"{out} does not say where its raw data is; name its settings file, or give --kind and --raw")
    name = saved.name or name_after(out, dataset_class(saved.settings["kind"]).kind)
    return _assemble({"datasets": {name: saved.settings}}, None, choice)


def _assemble(document: Table, file: Path | None, choice: Choice) -> Project:
    source, folder = (f"{file}: ", file.parent) if file else ("", Path.cwd())
    tables = document.get("datasets")
    if not tables or not isinstance(tables, dict):
        raise UsageError(f"{source}found no dataset; wanted a table such as [datasets.droid] with kind, raw and out")
    places = {name: f"{source}[datasets.{name}]" if file else name for name in tables}
    classes = {name: _class_of(name, table, places[name]) for name, table in tables.items()}
    for name in sorted(set(choice.names) - tables.keys()):
        raise UsageError(f"{source}{unknown('dataset', name, tables)}. It has {first_few(list(tables), 10)}")
    chosen = [name for name in tables if name in choice.names or not choice.names]
    models: dict[str, type[Settings]] = {name: classes[name].settings_model for name in chosen}
    overrides = route(choice.assignments, {**models, COMPUTE: Compute})
    if any("kind" in table for table in overrides.values()):
        raise UsageError("--set cannot change a dataset's kind")
    datasets = {
        name: kind(name, _validate(kind.settings_model, tables[name], overrides.get(name, {}), folder, places[name]))
        for name, kind in classes.items()
    }
    _require_own_folders(datasets, source)
    compute = _validate(Compute, document.get(COMPUTE, {}), overrides[COMPUTE], folder, f"{source}[{COMPUTE}]")
    is_as_filed = file is not None and not choice.assignments and len(chosen) == len(tables)
    home = folder if file else datasets[chosen[0]].layout.state
    return Project({name: datasets[name] for name in chosen}, compute, home, file, is_as_filed)


def is_valid_name(name: str) -> bool:
    return bool(re.fullmatch(r"\w+", name, re.ASCII)) and name not in (*_RESERVED.split(), *keyword.kwlist, COMPUTE)


def name_after(path: str | Path, kind: str) -> str:
    """A valid name for a dataset, as near to that of a folder as can be."""
    plain = re.sub(r"\W+", "_", os.path.basename(os.path.abspath(path)), flags=re.ASCII).strip("_")
    return plain if is_valid_name(plain) else f"{kind}_{plain}".strip("_")


def _class_of(name: str, table: Any, place: str) -> type[AnyDataset]:
    if not isinstance(table, dict):
        raise UsageError(f"{place} is {table!r}; wanted a table, such as [datasets.droid], with kind, raw and out")
    if not is_valid_name(name):
        raise UsageError(f"{place}: a dataset's name holds only A-Z, a-z, 0-9 and _, and is not a reserved word")
    kind = table.get("kind")
    if not isinstance(kind, str):
        raise UsageError(f'{place}: wanted a line such as kind = "droid". The kinds are {", ".join(KINDS)}')
    try:
        return dataset_class(kind)
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from error


def _validate(model: type[M], table: Any, overrides: Table, folder: Path, place: str) -> M:
    if not isinstance(table, dict):
        raise UsageError(f"{place} is {table!r}; wanted a table")
    try:
        table = merged(table, overrides)
        for key in ("raw", "out"):
            if table.get(key) == "":  # As from an unset shell variable. It would mean the working directory.
                raise UsageError(f"{place}: {key} is empty; wanted a folder")
            if re.search("[\ud800-\udfff]", str(table.get(key))) and sys.getfilesystemencoding() == "utf-8":
                raise UsageError(f"{place}: the path {table[key]} is not UTF-8 text; rename that folder")
        if overrides and folder != Path.cwd():
            # A path that is typed in a shell starts where the shell is.
            table |= model.model_validate(table).model_dump(include=set(overrides), exclude_unset=True)
        return model.model_validate(table, context={"folder": folder})
    except ValidationError as error:
        raise UsageError("\n".join(f"{place}: {line}" for line in explain(error, model))) from None


def _require_own_folders(datasets: Mapping[str, AnyDataset], source: str) -> None:
    for dataset in datasets.values():
        if os.path.isfile(dataset.settings.out):
            raise UsageError(f"{source}the `out` of {dataset.name} is the file {dataset.settings.out}; wanted a folder")
        if dataset.layout.is_snapshot:
            raise UsageError(
                f"{source}the `out` of {dataset.name} is the snapshot {dataset.settings.out}, which nothing may change"
            )
    for one, other in permutations(datasets.values(), 2):
        out = one.settings.out.resolve()
        if out == other.settings.out.resolve():
            raise UsageError(f"{source}{one.name} and {other.name} share the `out` {out}; give each its own")
        if one.snapshot_folder.resolve() == other.snapshot_folder.resolve():
            raise UsageError(f"{source}{one.name} and {other.name} share their `snapshots`; give each its own")
        if other.settings.raw.resolve() in out.parents:
            raise UsageError(
                f"{source}the `out` of {one.name} ({out}) lies inside the `raw` of {other.name}, "
                "which is never written to"
            )
