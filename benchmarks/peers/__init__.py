"""Other people's converters. Each runs in an environment of its own, which `make bench` installs, with no network."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from benchmarks.harness import Timing, time_command

_HERE = Path(__file__).parent
_ENVIRONMENTS = _HERE.parents[1] / ".venv"


def run_peer(environment: str, *arguments: str | Path, cwd: Path, variables: Mapping[str, str] | None = None) -> Timing:
    """`arguments` are Python's, and may start with a script in this folder."""
    python = _ENVIRONMENTS / environment / "bin/python"
    first = _HERE / arguments[0] if str(arguments[0]).endswith(".py") else arguments[0]
    variables = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(cwd / "hub"), "SVT_LOG": "1", **(variables or {})}
    return time_command(["unshare", "--net", "--map-root-user", python, "-P", first, *arguments[1:]], cwd, variables)


def with_torchcodec(scratch: Path) -> dict[str, str]:
    """Variables for the `lerobot` environment. torchcodec gets its PyAV's FFmpeg, so both have the same decoders."""
    (libraries,) = _ENVIRONMENTS.glob("lerobot/lib/python3*/site-packages/av.libs")
    links = scratch / "ffmpeg"
    links.mkdir()
    for library in libraries.iterdir():
        # From libavcodec-7ee0753d.so.61.19.101 to libavcodec.so.61
        usual_name = re.fullmatch(r"(lib(?:av|sw)\w+)-\w+(\.so\.\d+).*", library.name)
        if usual_name:
            (links / "".join(usual_name.groups())).symlink_to(library)
    paths = filter(None, [str(_ENVIRONMENTS / "torchcodec"), os.environ.get("PYTHONPATH")])
    return {"LD_LIBRARY_PATH": f"{links}:{libraries}", "PYTHONPATH": ":".join(paths)}
