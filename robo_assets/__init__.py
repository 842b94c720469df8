"""Raw robot, driving and image data to training-ready datasets, on Dagster."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from robo_assets.engine.errors import RunFailed, UsageError

if TYPE_CHECKING:
    from robo_assets.cli.python_api import Report, convert
    from robo_assets.orchestration.definitions import build_definitions

__version__ = "0.3.0"
__all__ = ["Report", "RunFailed", "UsageError", "__version__", "build_definitions", "convert"]

# Imported on first use: workers and readers import this package, and must not pay for Dagster or the commands.
_LAZY = {
    "Report": "robo_assets.cli.python_api:Report",
    "convert": "robo_assets.cli.python_api:convert",
    "build_definitions": "robo_assets.orchestration.definitions:build_definitions",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(_LAZY[name])
