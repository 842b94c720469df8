"""Other people's converters. Each runs in an environment of its own, which `make bench` installs, with no network."""

from pathlib import Path

from benchmarks.harness import Timing, time_command

_HERE = Path(__file__).parent


def run_peer(environment: str, *arguments: str | Path, cwd: Path) -> Timing:
    """`arguments` are Python's, and may start with a script in this folder."""
    python = _HERE.parents[1] / ".venv" / environment / "bin/python"
    first = _HERE / arguments[0] if str(arguments[0]).endswith(".py") else arguments[0]
    variables = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(cwd / "hub"), "SVT_LOG": "1"}
    return time_command(["unshare", "--net", "--map-root-user", python, "-P", first, *arguments[1:]], cwd, variables)
