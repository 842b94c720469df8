"""The arguments that commands share, and the project and options that they stand for."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from robo_assets.engine.errors import UsageError
from robo_assets.engine.planning.options import Options
from robo_assets.episodes.output_table import OUTPUTS
from robo_assets.project import KINDS, SETTINGS_FILE, Choice, Project, find_settings_file, load_project, project_of_one
from robo_assets.project.selection import Selection, Share, select

TO_HELP = f"The outputs are {', '.join(OUTPUTS)}."

Names = Annotated[
    list[str] | None,
    Argument(metavar="DATASET", help="Names from the settings file. By default, all.", show_default=False),
]
Config = Annotated[
    Path | None,
    Option(
        "--config",
        metavar="FILE",
        help=f"The settings file, or a dataset's OUT folder. By default $ROBO_ASSETS_CONFIG or ./{SETTINGS_FILE}.",
    ),
]
Kind = Annotated[str | None, Option("--kind", metavar="KIND", help=f"With no settings file: {', '.join(KINDS)}.")]
Raw = Annotated[str | None, Option("--raw", metavar="DIR", help="With --kind: the folder of raw data.")]
Out = Annotated[str | None, Option("--out", metavar="DIR", help="With --kind: the folder for the outputs.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a setting. The value is TOML, or else a plain string."),
]
Partitions = Annotated[list[str] | None, Option("--partitions", metavar="A,B", help="Only these partitions.")]
Steps = Annotated[list[str] | None, Option("--steps", metavar="A,B", help="Only these steps.")]
Workers = Annotated[int | None, Option("--workers", min=1, metavar="N", help="CPU workers. By default, one per core.")]
Force = Annotated[bool, Option("--force", help="Rebuild what is current too, and try rejected items again.")]
Replace = Annotated[
    bool, Option("--replace", help="Redo stale GPU outputs and adopted files, or put another output in place.")
]
Adopt = Annotated[
    bool, Option("--adopt", help="Check files that something else wrote: keep the sound, set the rest aside.")
]
RetireMissing = Annotated[bool, Option("--retire-missing", help="Set aside outputs whose raw files are gone.")]
ShardText = Annotated[
    str | None, Option("--shard", metavar="I/N", help="Only share I of N of the partitions, from 0, and no splits.")
]
Limit = Annotated[
    int | None, Option("--limit", min=1, metavar="N", help="Only the first N items, as a trial. A later build goes on.")
]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]


@dataclass(frozen=True)
class Where:
    """Where a command finds its settings."""

    config: Config = None
    kind: Kind = None
    raw: Raw = None
    out: Out = None
    assignments: Assignments = None

    def project(self, names: Sequence[str] | None = None, workers: int | None = None) -> Project:
        choice = Choice(names or (), with_workers(self.assignments or (), workers))
        flags = {"--kind": self.kind, "--raw": self.raw, "--out": self.out}
        if all(value is None for value in flags.values()):
            return load_project(self._file(), choice)
        if self.config is not None:
            raise UsageError(
                "--kind, --raw and --out take the place of --config; to change a file's setting, use --set"
            )
        if not (self.kind and self.raw and self.out):
            missing = [flag for flag, value in flags.items() if not value]
            raise UsageError(f"--kind, --raw and --out go together; add {' and '.join(missing)}")
        return project_of_one(self.kind, {"raw": self.raw, "out": self.out}, choice)

    def _file(self) -> Path:
        file = self.config or find_settings_file()
        if file is None:
            raise UsageError(
                f"there is no {SETTINGS_FILE} here, so say which dataset: add --config and the folder that you "
                "converted into, or a settings file.\n`robo-assets init RAW` writes such a file"
            )
        return file


@dataclass(frozen=True)
class Scope:
    """What a build covers, and what it may do."""

    partitions: Partitions = None
    steps: Steps = None
    force: Force = False
    replace: Replace = False
    adopt: Adopt = False
    retire_missing: RetireMissing = False
    shard: ShardText = None
    limit: Limit = None

    @property
    def options(self) -> Options:
        return Options(self.force, self.replace, self.adopt, self.retire_missing)

    @property
    def share(self) -> Share | None:
        return None if self.shard is None else Share.parse(self.shard)

    def select(self, project: Project) -> list[Selection]:
        return select(project, self.partitions or (), self.steps or (), self.share, self.limit)


def with_workers(assignments: Sequence[str], workers: int | None) -> list[str]:
    return [*assignments, f"compute.workers={workers}"] if workers else list(assignments)


def with_groups_spelled_out(command: Callable[..., int]) -> Callable[..., int]:
    """Typer knows only flat parameters. This gives it one for each field of a parameter that is a dataclass."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if is_dataclass(each.annotation)
    }
    flat: list[inspect.Parameter] = []
    for name, parameter in parameters.items():
        flat += inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]

    @wraps(command)
    def run(**given: Any) -> int:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        return command(**given)

    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
