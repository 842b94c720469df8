"""`robo_assets.convert`: the command `convert`, for scripts and notebooks."""

import os
from dataclasses import dataclass, field
from typing import Any

from robo_assets.cli import summary, terminal
from robo_assets.cli.arguments import Scope
from robo_assets.cli.converting import conversion_project, run_conversion
from robo_assets.engine.errors import environment_errors
from robo_assets.episodes.transforms.saved_functions import with_saved_functions


@dataclass(frozen=True)
class Report:
    """What `convert --json` prints. As text, it is the command's summary."""

    steps: dict[str, dict[str, Any]]
    rejects: list[dict[str, str]]
    splits: dict[str, int] | None
    warnings: list[str]
    failed_checks: list[str]
    left_out: dict[str, int]
    summary: str = field(repr=False)

    def __str__(self) -> str:
        return self.summary


def convert(
    raw: str | os.PathLike[str],
    out: str | os.PathLike[str],
    to: str | None = None,
    *,
    limit: int | None = None,
    workers: int | None = None,
    force: bool = False,
    replace: bool = False,
    adopt: bool = False,
    retire_missing: bool = False,
    quiet: bool = False,
    **settings: Any,
) -> Report:
    """Converts the episodes in `raw` for a trainer, and does only what has changed since the last time.

    `settings` are those of the kind `episodes`. It starts from the ones that are saved with `out`, and None puts one
    back to its default. A transform may be a function. The other arguments are the command's flags.

    It raises `UsageError` where the command exits 2, and `RunFailed` where it exits 1. An episode that cannot be
    read raises nothing, and is in the report's `rejects`.
    """
    raw, out = os.fspath(raw), os.fspath(out)
    if to is not None:
        settings["output"] = to
    scope = Scope(force=force, replace=replace, adopt=adopt, retire_missing=retire_missing, limit=limit)
    with terminal.silenced(quiet), environment_errors():
        # Nothing is saved with `out` before the settings are known to be sound.
        with terminal.silenced(True):
            (dataset,) = conversion_project(raw, out, settings, workers=workers).datasets.values()
        settings = with_saved_functions(settings, dataset.layout.state / "functions")
        report, lines = run_conversion(conversion_project(raw, out, settings, workers=workers), scope, out)
    return Report(**summary.dataset_json(report), summary="\n".join(line.text for line in lines))
