"""Has the real TensorFlow Datasets read, or write, an RLDS dataset."""

import json
import os
import pickle
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from robo_assets_tests.support import ROOT


def read_with_tfds(data_dir, name, skip_decoding=False):
    """`splits` has each split's episodes in order, as dicts from paths to arrays. Also `metadata`."""
    return _ask("read", str(data_dir), name, skip_decoding)


def write_with_tfds(data_dir):
    """Generates the dataset `odd_features`, which has every kind of feature that RLDS datasets use."""
    return _ask("write", str(data_dir))


def names_in_tfds():
    return _ask("names")["names"]


def _ask(*request):
    judge, folder = _judge()
    answer = Path(folder.name, "answer")
    print(json.dumps([str(answer), *request]), file=judge.stdin, flush=True)
    assert judge.stdout.readline(), "TFDS's process has ended"
    found = pickle.loads(answer.read_bytes())
    assert "error" not in found, found["error"]
    return found


@cache
def _judge():
    """One process for all the tests, since its imports take longer than any of them. It ends with its input."""
    python = os.environ.get("TFDS_PYTHON") or ROOT / ".venv/tfds/bin/python"
    assert Path(python).exists(), f"{python} is missing; run `make test-readers`"
    folder = tempfile.TemporaryDirectory()
    command = ["unshare", "--net", "--map-root-user", python, "-P", Path(__file__).with_name("tfds_side.py")]
    environment = os.environ | {"NO_GCE_CHECK": "true", "TFDS_DATA_DIR": folder.name, "TF_CPP_MIN_LOG_LEVEL": "2"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True), folder
