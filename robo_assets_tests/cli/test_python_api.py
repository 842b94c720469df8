"""`robo_assets.convert`, and functions as transforms."""

import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

import robo_assets
from robo_assets.datasets.episodes.sample import write_sample
from robo_assets.episodes.transforms.saved_functions import with_saved_functions
from robo_assets_tests.cli.conftest import PROGRAM, run_json

pytestmark = pytest.mark.usefixtures("quick_builds")

SCRIPT = """
import sys
from dataclasses import dataclass
from pathlib import Path

import helpers
from robo_assets.episodes.transforms.saved_functions import with_saved_functions

@dataclass
class Gain:
    by: float

GAIN, NAMES = Gain(float(sys.argv[1])), {"x", "y", "z"}

def amplify(episode):
    return episode.replace(action=helpers.shifted(episode.action) * GAIN.by * len(NAMES))

print(with_saved_functions({"transforms": [amplify]}, Path("saved").absolute())["transforms"][0])
"""


@pytest.fixture
def week(folder):
    write_sample(folder / "week")
    return folder / "week"


def actions(out):
    return np.stack(pq.read_table(out / "data")["action"].to_numpy())


def built(report):
    return {name: step["built"] for name, step in report.steps.items() if step["built"]}


def test_it_returns_the_commands_report_and_starts_from_the_saved_settings(week, folder, capsys):
    report = robo_assets.convert(week, folder / "out", to="lerobot_v21", fps=10, val_share=0.5, quiet=True)
    assert capsys.readouterr() == ("", "")
    assert sum(report.splits.values()) == 8 and report.splits["val"] and "LeRobot 2.1" in str(report)
    assert run_json("convert", week, "out")["splits"] == report.splits
    again = robo_assets.convert(week, "out", val_share=None)
    assert again.splits == {"train": 8} and not built(again)
    assert "fps=10" in capsys.readouterr().out


def test_it_raises_where_the_command_fails(week, folder):
    with pytest.raises(robo_assets.UsageError, match="does not record its rate"):
        robo_assets.convert(week, "out")
    with pytest.raises(robo_assets.UsageError, match="the nearest is 'fps'"):
        robo_assets.convert(week, "out", fsp=10)
    with pytest.raises(robo_assets.UsageError, match="inside"):
        robo_assets.convert(week, week / "out", fps=10, transforms=[lambda episode: episode])
    assert not (week / "out").exists()
    lock = threading.Lock()
    with pytest.raises(robo_assets.UsageError, match="no worker can be given"):
        robo_assets.convert(week, "out", fps=10, transforms=[lambda episode: lock and episode])
    with pytest.raises(robo_assets.RunFailed, match=r"(?s)failed on episode.*ZeroDivisionError"):
        robo_assets.convert(week, "out", fps=10, transforms=[lambda episode: 1 / 0])


def test_a_function_runs_with_the_values_that_it_has_now_and_encodes_nothing(week, folder):
    def shift(episode, by=1.0):
        return episode.replace(action=episode.action + offset * by)

    robo_assets.convert(week, "out", fps=10)
    recorded = actions(folder / "out")
    for offset in (1.0, 2.0):
        assert "videos" not in built(robo_assets.convert(week, "out", transforms=[shift]))
        np.testing.assert_allclose(actions(folder / "out"), recorded + offset, atol=1e-4)
    assert not built(robo_assets.convert(week, "out", transforms=[shift]))
    robo_assets.convert(week, "out", transforms=[{"use": shift, "by": 2}, partial(shift, by=3)])
    np.testing.assert_allclose(actions(folder / "out"), recorded + 10, atol=1e-4)
    assert not any(step["pending"] for step in run_json("status", "--config", "out")["steps"].values())


def test_a_scripts_function_is_the_same_in_each_run_and_later_commands_see_its_modules_change(week, folder):
    (folder / "lab").mkdir()
    (folder / "lab/helpers.py").write_text("def shifted(action): return action + 1")

    def save(script, gain):
        (folder / "lab/prepare.py").write_text(script)
        return subprocess.check_output([sys.executable, "-B", "lab/prepare.py", gain], text=True).strip()

    use = save(SCRIPT, "2")
    assert use == save(f"# A comment.\n\n{SCRIPT}", "2") != save(SCRIPT, "3")
    robo_assets.convert(week, "out", fps=10, transforms=[use])
    (folder / "lab/helpers.py").write_text("def shifted(action): return action + 22")
    said = subprocess.check_output([*PROGRAM, "plan", "--config", "out"], text=True)
    assert "transforms" in said and "8 episodes" in said


def test_a_function_of_one_input_is_saved_too(folder):
    saved = with_saved_functions({"inputs": {"monday": {"transforms": [lambda episode: episode, "delta"]}}}, folder)
    own, built_in = saved["inputs"]["monday"]["transforms"]
    assert own.endswith("/function.py:transform") and built_in == "delta"
