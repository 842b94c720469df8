"""What a release stored must open whole, and rebuild nothing, in every later one. Never regenerate `frozen/`."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from robo_assets.engine.errors import UsageError
from robo_assets.engine.maintenance.trace import trace
from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.planning.recipes import recipes_of
from robo_assets.project.kinds import dataset_class
from robo_assets_tests.engine.conftest import Site
from robo_assets_tests.support import configure, outcomes

SPLITS = {"a0": "val", "a3": "train", "b0": "train", "b1": "val"}
# The recipes of the default settings. If one changes, users' outputs are rebuilt.
RECIPES = {
    "rh20t": {"tfrecords": "2cfb7d088d866edc dca766c8460bef19"},
    "navsim": {"cache": "a041dcec615319e6 d2b57aa0d56e9824"},
    "laion": {"index": "b6485db15a4fc4b1"},
    "tactile": {"index": "95808280342db929", "packed": "df54044013427558"},
}


@pytest.fixture
def stored(tmp_path):
    site = Site(tmp_path)
    shutil.rmtree(site.raw)
    shutil.copytree(Path(__file__).with_name("frozen") / "format_1", tmp_path, dirs_exist_ok=True)
    site.settings |= {"styles": ["upper"], "costly": True, "val_share": 0.4, "leave_out": ["a1"]}
    return site


def splits_in(site):
    return {row["id"]: row["split"] for row in pq.read_table(site.out / "manifest").to_pylist()}


def test_format_1_opens_whole_and_rebuilds_nothing(stored):
    assert splits_in(stored) == SPLITS
    checked = verify(stored.dataset().layout)
    assert (checked.files, checked.damage) == (15, [])
    assert trace(stored.dataset().layout, "styled/b1/upper.txt").receipt.adopted
    assert outcomes(stored.build(), "styled") == (0, 4, 1, 1)
    assert stored.work_done() == [] and splits_in(stored) == SPLITS


def test_format_1_keeps_its_retired_and_costly_outputs(stored):
    stored.settings["leave_out"] = []
    assert stored.build().steps["repeated"].restored == 1
    assert stored.work_done() == []
    stored.settings["repeat"] = 2
    with pytest.raises(UsageError, match="--replace"):
        stored.build()


@pytest.mark.parametrize("kind", RECIPES)
def test_default_recipes_are_those_of_the_first_release(kind, tmp_path):
    steps = configure(dataset_class(kind), tmp_path / "raw", tmp_path / "out").steps()
    found = {step.name: " ".join(sorted(recipe.id for recipe in recipes_of(step).values())) for step in steps}
    assert found == RECIPES[kind]
