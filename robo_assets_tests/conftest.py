import os
import sys

import pytest
from hypothesis import settings

from robo_assets_tests.support import SHARED, build, published

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["SVT_LOG"] = "1"
os.environ.pop("DAGSTER_HOME", None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in ("system", "releases") and not any(
            map(item.get_closest_marker, ("cluster", "soak"))
        ):
            item.add_marker("system")


def pytest_runtest_setup(item):
    if absl := sys.modules.get("absl.logging"):
        # TensorFlow's log handler holds pytest's captured stream, and would close it when Dagster sets up logging.
        absl.get_absl_handler().python_handler.stream = sys.__stderr__
    if item.get_closest_marker("reference") and not (SHARED / "data").is_dir():
        pytest.skip("the reference data is not beside this checkout")
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU")


@pytest.fixture(scope="session")
def built_demo(tmp_path_factory):
    """The demo's folder, with every kind built. Copy what you change."""
    from robo_assets.project import load_project
    from robo_assets.project.demo import write_demo

    file = write_demo(tmp_path_factory.mktemp("demo"))
    raw = published(file.parent / "raw")
    for dataset in load_project(file).datasets.values():
        build(dataset)
    assert published(file.parent / "raw") == raw
    return file.parent
