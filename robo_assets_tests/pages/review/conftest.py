import shutil

import pytest

from robo_assets.project import load_project
from robo_assets_tests.episodes.faults import film, reach, record_reach
from robo_assets_tests.episodes.recordings import SOURCE
from robo_assets_tests.support import build

MARKUP = '<img src=x onerror="document.title=1"> & wait'
SETTINGS = f"""
[datasets.arm]
kind = "episodes"
source = "{SOURCE}"
raw = "raw"
out = "out"
marks = "marks.txt"
exclude = ["4"]
limits = {{ idle_share = {{ max = 0.4 }} }}
"""


@pytest.fixture(scope="session")
def built_project(tmp_path_factory):
    """0 is sound, 1 idle, 2 frozen, 3 a copy of 0, 4 excluded by its id, and 5 damaged."""
    raw = tmp_path_factory.mktemp("review") / "raw"
    for number in (0, 4, 5):
        record_reach(raw, number)
    record_reach(raw, 1, reach(1, rest=(45, 0)), task=MARKUP)
    record_reach(raw, 2, wrist=film(45)[[0] * 45])
    record_reach(raw, 3, reach(0))
    (raw / "5/wrist.mp4").write_bytes(b"no video")
    raw.with_name("robo_assets.toml").write_text(SETTINGS)
    rebuild(raw.parent)
    return raw.parent


@pytest.fixture
def project(built_project, tmp_path):
    return shutil.copytree(built_project, tmp_path / "project")


def rebuild(project):
    return build(load_project(project / "robo_assets.toml").datasets["arm"])
