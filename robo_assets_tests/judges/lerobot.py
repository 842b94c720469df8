"""Has the real `LeRobotDataset` fetch every frame of a dataset: 0.4.4 or 0.7.1 for 3.0, and 0.3.3 for 2.1."""

import json
import os
import pickle
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from robo_assets_tests.support import ROOT

_ENVIRONMENTS = {"v3.0": "lerobot", "v2.1": "lerobot_v21"}


def read_with_lerobot(root, every=1, newest=False):
    """`rows` has an array for each key of a sample, with every nth picture. See lerobot_side.py for the rest."""
    version = json.loads(Path(root, "meta/info.json").read_bytes())["codebase_version"]
    judge, folder = _judge("lerobot_newest" if newest else _ENVIRONMENTS[version])
    answer = Path(folder.name, "answer")
    print(json.dumps([str(root), every, str(answer)]), file=judge.stdin, flush=True)
    assert judge.stdout.readline(), "LeRobot's process has ended"
    found = pickle.loads(answer.read_bytes())
    assert "error" not in found, found["error"]
    return SimpleNamespace(**found)


@cache
def _judge(name):
    """One process for all the tests, since its imports take longer than any of them. It ends with its input."""
    python = os.environ.get(f"{name.upper()}_PYTHON") or ROOT / ".venv" / name / "bin/python"
    assert Path(python).exists(), f"{python} is missing; run `make test-readers`"
    folder = tempfile.TemporaryDirectory()
    command = ["unshare", "--net", "--map-root-user", python, "-PWignore", Path(__file__).with_name("lerobot_side.py")]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": folder.name, "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True), folder
