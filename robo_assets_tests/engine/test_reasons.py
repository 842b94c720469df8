"""A stale item's reason names the key that the user typed, with both its values."""

import pytest

from robo_assets.engine.planning.recipes import recipes_of, setting_changes
from robo_assets.project import KINDS
from robo_assets.project.kinds import dataset_class
from robo_assets_tests.support import configure

DROID = {"vae": "stand-in"}
CASES = [
    ("droid", DROID, {"size": [96, 160]}, "size changed from [192, 320] to [96, 160]"),
    ("droid", DROID, {"fit": "crop"}, 'fit changed from "stretch" to "crop"'),
    ("droid", {"latents": False, "cameras": ["a"]}, {"cameras": ["b"]}, "cameras changed from "),
    ("rh20t", {}, {"width": 48}, "width changed from 640 to 48"),
    ("navsim", {}, {"num_poses": 4}, "num_poses changed from 8 to 4"),
    ("navsim", {}, {"transfuser": {"latent": True}}, "transfuser.latent changed from false to true"),
    ("navsim", {}, {"transfuser": {"lidar_min_x": -16}}, "transfuser.lidar_min_x changed from -32 to -16"),
    ("laion", {"pack": "pixels"}, {"size": 32}, "size changed from 256 to 32"),
    ("laion", {"pack": "pixels"}, {"pack": "encoded"}, 'pack changed from "pixels" to "encoded"'),
    ("tactile", {}, {"image_size": 16}, "image_size changed from 128 to 16"),
    ("tactile", {"pack": "encoded"}, {"pack": "pixels"}, 'pack changed from "encoded" to "pixels"'),
    ("episodes", {}, {"size": [32, 32]}, "size changed from unset to [32, 32]"),
    ("episodes", {"output": "rlds"}, {"frame_step": 2}, "frame_step changed from 1 to 2"),
]


def test_every_kind_has_a_case():
    assert {kind for kind, *_ in CASES} == set(KINDS)


@pytest.mark.parametrize(("kind", "settings", "change", "reason"), CASES)
def test_each_step_that_a_setting_outdates_names_just_that_setting(tmp_path, kind, settings, change, reason):
    before = configure(dataset_class(kind), tmp_path / "raw", tmp_path / "out", **settings)
    after = configure(dataset_class(kind), tmp_path / "raw", tmp_path / "out", **settings | change)
    reasons = []
    for old_step, new_step in zip(before.steps(), after.steps(), strict=True):
        old, new = recipes_of(old_step), recipes_of(new_step, after)
        reasons += [new.describe_change(old[part], part) for part in old if old[part].id != new[part].id]
    assert reasons and all(found.startswith(reason) and found.count("changed") == 1 for found in reasons), reasons


def test_a_table_names_its_key_and_a_long_value_is_cut():
    (nested,) = setting_changes({"limits": {"seconds": {"max": 1}}}, {"limits": {"seconds": {"max": 2}}})
    assert nested == "limits.seconds.max changed from 1 to 2"
    (long,) = setting_changes({"exclude": []}, {"exclude": list(range(1000))})
    assert long.endswith("...") and len(long) < 150
