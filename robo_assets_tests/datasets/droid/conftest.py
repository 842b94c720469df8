import shutil

import pytest

from robo_assets.datasets.droid.sample import episode_files
from robo_assets_tests.datasets.droid.trees import write_v2
from robo_assets_tests.support import SHARED

RAW_V21 = SHARED / "data/droid/raw_v21"


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    return write_v2(tmp_path_factory.mktemp("droid"), {0: 20, 1: 10, 99: 16, 1000: 25})


@pytest.fixture
def raw(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "raw [1] ü {x}")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def episode_199(tmp_path):
    raw = tmp_path / "raw"
    shutil.copytree(RAW_V21 / "meta", raw / "meta", copy_function=shutil.copyfile)
    for path in episode_files(raw, 199):
        path.symlink_to(RAW_V21 / path.relative_to(raw))
    return raw
