import atexit
import gc
import os
import sys

import pytest
from hypothesis import settings

from robo_assets_tests.demos import built_demo, demo, once, raw_demo  # noqa: F401
from robo_assets_tests.support import SHARED

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["SVT_LOG"] = "1"
os.environ.pop("DAGSTER_HOME", None)
# Beside other tests, the threads of torch and NumPy would spend their time spinning while they wait for each other.
os.environ["OMP_WAIT_POLICY"] = "passive"
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Torch, TensorFlow and Dagster leave a million objects, which each full collection would walk through.
gc.set_threshold(10_000)
atexit.register(gc.freeze)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in ("system", "releases") and not any(
            map(item.get_closest_marker, ("cluster", "soak", "readers"))
        ):
            item.add_marker("system")


def pytest_collection_finish():
    gc.freeze()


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
