"""The arguments that commands share, and the project and options that they stand for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robo_assets.engine.errors import UsageError
from robo_assets.project import KINDS, SETTINGS_FILE, Choice, Project, find_settings_file, load_project, project_of_one

OUTPUTS = ("lerobot", "lerobot_v21", "rlds", "ctrl_world")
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
    bool, Option("--adopt", help="Check files that the ledger does not know: keep the sound, retire the rest.")
]
RetireMissing = Annotated[bool, Option("--retire-missing", help="Retire the outputs of raw data that has vanished.")]
ShardText = Annotated[
    str | None, Option("--shard", metavar="I/N", help="Only share I of N of the partitions, from 0, and no splits.")
]
Limit = Annotated[
    int | None, Option("--limit", min=1, metavar="N", help="Only the first N items, as a trial. A later build goes on.")
]
Json = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]


def open_project(
    names: Sequence[str] | None,
    config: Path | None,
    kind: str | None,
    raw: str | None,
    out: str | None,
    assignments: Sequence[str] | None,
    workers: int | None = None,
) -> Project:
    choice = Choice(names or (), [*(assignments or ()), *([f"compute.workers={workers}"] if workers else ())])
    if (kind, raw, out) == (None, None, None):
        if (file := config or find_settings_file()) is None:
            raise UsageError(
                f"there is no {SETTINGS_FILE} here. Give --config a settings file or a dataset's OUT folder, write a "
                "file with `robo-assets init RAW`, or give --kind, --raw and --out"
            )
        return load_project(file, choice)
    if config is not None:
        raise UsageError("--kind, --raw and --out take the place of --config; to change a file's setting, use --set")
    if not (kind and raw and out):
        missing = [flag for flag, value in (("--kind", kind), ("--raw", raw), ("--out", out)) if not value]
        raise UsageError(f"--kind, --raw and --out go together; add {' and '.join(missing)}")
    return project_of_one(kind, {"raw": raw, "out": out}, choice)
