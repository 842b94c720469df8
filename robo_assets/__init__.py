"""Raw robot, driving and image data to training-ready datasets, on Dagster."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from dagster import Definitions

__version__ = "0.2.0"
__all__ = ["__version__", "build_definitions"]


def build_definitions(settings_file: str | PathLike[str]) -> Definitions:
    """The assets, checks and automation of every dataset in a settings file, for a team's own code location."""
    # Imported on call: workers and readers import this package and must not pay for Dagster.
    from robo_assets.orchestration.definitions import definitions_from_file

    return definitions_from_file(settings_file)
