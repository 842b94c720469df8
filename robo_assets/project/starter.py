"""Writes a first settings file: `init` for users' raw folders, and `demo` for sample data."""

import os
import re
import textwrap
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from robo_assets.engine.errors import BadInput, UsageError, environment_errors
from robo_assets.engine.files import list_folder, read_text, replacing
from robo_assets.engine.planning.inputs import require_raw
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.settings import DatasetSettings
from robo_assets.project.kinds import KINDS, dataset_class
from robo_assets.project.loading import is_valid_name, load_project, name_after, project_of_one
from robo_assets.project.overrides import Table

_OPENING = """\
# Settings for robo_assets. Relative paths start at this file's folder.
# The manual's page docs/settings.md lists every other setting.
"""
_FOLDERS_TO_TRY = 20
_EPISODES = "episodes"
_ENDINGS = re.compile(r"(\.(zarr|zip|hdf5|h5))+$")


@dataclass(frozen=True)
class Question:
    """In the place of the value of a setting that only the user knows."""

    reason: str


@environment_errors()
def write_starter(file: Path, raw_folders: Sequence[Path], out: Path, output: str | None = None) -> dict[str, Table]:
    """Adds a dataset for each raw folder, with its outputs under `out`. Returns their settings, by name."""
    present = load_project(file).datasets if os.path.lexists(file) else {}
    taken = {each.settings.out.resolve() for each in present.values()}
    tables: dict[str, Table] = {}
    for raw in dict.fromkeys(raw_folders):
        if url_of(raw):
            DatasetSettings(kind="", raw=raw, out=out).list_remote(time.time())
        kind, settings = _require_kind(raw, output)
        if url_of(raw) and not dataset_class(kind).settings_model.takes_urls:
            raise UsageError(f"{url_of(raw)} holds {kind} data, which is read only from a local or mounted disk")
        for name, each in present.items():
            is_alike = each.kind == kind and getattr(each.settings, "output", None) == settings.get("output")
            if is_alike and each.settings.raw.resolve() == raw.resolve():
                raise UsageError(f"{file} has {raw} already, as {name}, and is left as it is")
        for flag, path in (("--config", file), ("--out", out)):
            if path.resolve().is_relative_to(raw.resolve()):
                raise UsageError(f"{path} lies inside {raw}, which is never written to; name another place with {flag}")
        free = (name for name in _names(kind, raw, output) if is_valid_name(name) and name not in (*present, *tables))
        name = next(name for name in free if (out / name).resolve() not in taken)
        place = url_of(raw) or _from(file.parent, raw)
        tables[name] = {"kind": kind, "raw": place, "out": _from(file.parent, out / name), **settings}
        if kind == _EPISODES:
            tables[name] |= _questions(raw, out / name, settings)
    if present:
        _add_settings(file, tables)
    else:
        write_settings(file, tables)
    return tables


def write_settings(file: Path, tables: Mapping[str, Table], opening: str = "") -> None:
    with replacing(file) as temporary:
        temporary.write_text("\n".join([opening + _OPENING, *_sections(tables)]), encoding="utf-8")


def _add_settings(file: Path, tables: Mapping[str, Table]) -> None:
    """At the end, so that all that the user wrote stays as it is."""
    addition = "\n".join(["", *_sections(tables)])
    try:
        tomllib.loads(read_text(file) + addition)
    except ValueError:
        raise UsageError(f"{file} has `datasets` as one inline table; give each dataset a [datasets.NAME]") from None
    with open(file, "a", encoding="utf-8", newline="\r\n" if b"\r\n" in file.read_bytes() else "\n") as text:
        text.write(addition)


def _sections(tables: Mapping[str, Table]) -> Iterator[str]:
    for name, table in tables.items():
        lines = [f"[datasets.{name}]"]
        for key, value in table.items():
            if isinstance(value, Question):
                lines += textwrap.wrap(
                    f"Set `{key}`: {value.reason}.", 110, initial_indent="# ", subsequent_indent="# "
                )
                lines.append(f"# {key} =")
            else:
                lines.append(f"{key} = {toml_value(value)}")
        yield "\n".join(lines) + "\n"


def _questions(raw: Path, out: Path, settings: Table) -> dict[str, Question]:
    from robo_assets.readers.episodes import Episodes  # It imports every source.

    try:
        (dataset,) = project_of_one(_EPISODES, {"raw": url_of(raw) or raw, "out": out, **settings}).datasets.values()
        needs = Episodes(dataset.settings).collection.needs()
    except UsageError:
        return {}  # The first plan says what is wrong.
    # A reason may quote the data, and a comment ends with its line.
    return {key: Question("".join(filter(str.isprintable, reason))) for key, reason in needs.items()}


def toml_value(value: Any) -> str:
    """On one line, as it would follow `key =`."""
    import tomlkit  # Most commands do not need it.

    holder = tomlkit.array()
    holder.append(to_jsonable_python(value, exclude_none=True))
    return holder.as_string()[1:-1]


def _require_kind(raw: Path, output: str | None) -> tuple[str, Table]:
    if not str(raw).isprintable():
        raise UsageError(f"the name {str(raw)!r} is not printable UTF-8 text; link to the folder under a plainer name")
    require_raw(raw)
    if output or raw.is_file():
        settings = dataset_class(_EPISODES).recognise(raw)
        if settings is None:
            raise UsageError(f"{raw} holds no episodes in a known format" + " and is no folder" * raw.is_file())
        return _EPISODES, settings | {"output": output or settings["output"]}
    found = _recognise(raw)
    if found and found[0] != _EPISODES:
        return found
    inner = [Path(entry.path) for entry in list_folder(raw) if entry.is_dir()][:_FOLDERS_TO_TRY]
    hints = list(filter(None, map(_hint, inner)))
    # Several datasets are there to be merged. Above a single one, its own folder was most likely meant.
    if found and (len(hints) != 1 or hints[0].endswith(f"{_EPISODES} data")):
        return found
    hint = next(iter(hints), "")
    raise UsageError(f"{raw} is not the top folder of any kind of raw data ({', '.join(KINDS)}){hint}")


def _hint(folder: Path) -> str:
    try:
        found = _recognise(folder)
    except UsageError:
        return ""
    return f"; {folder} holds {found[0]} data" if found else ""


def _recognise(folder: Path) -> tuple[str, Table] | None:
    refusal = None
    for kind in KINDS:
        try:
            settings = dataset_class(kind).recognise(folder)
            if settings is not None:
                return kind, settings
        except BadInput:
            continue  # What is broken to one kind may be sound to another.
        except UsageError as error:
            refusal = refusal or error
    if refusal:
        raise refusal
    return None


def _names(kind: str, raw: Path, output: str | None) -> Iterator[str]:
    if kind == _EPISODES:
        yield from (name_after(_ENDINGS.sub("", str(raw)), kind) + end for end in ("", f"_{output or 2}"))
    yield kind
    plain = re.sub(r"\W+", "_", raw.name, flags=re.ASCII).strip("_")
    if plain:
        yield plain if plain.startswith(kind) else f"{kind}_{plain}"
    yield from (f"{kind}_{number}" for number in count(2))


def _from(folder: Path, path: Path) -> str:
    if not path.is_relative_to(folder):
        return str(path)
    relative = str(path.relative_to(folder))
    return f"./{relative}" if relative.startswith("~") else relative
