import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from robo_assets_tests.datasets.rh20t.scenes import A, B, clock, editing
from robo_assets_tests.support import build, outcomes, published


def manifest(tree):
    return pq.read_table(sorted((tree.out / "manifest").glob("*.parquet"))).to_pylist()


@pytest.mark.parametrize(("split_by", "groups"), [("scene", 8), ("task", 2)])
def test_groups_stay_together_and_the_lists_match_the_manifest(tree, split_by, groups):
    for configuration in (3, 5):
        for task in ("task_0001", "task_0002"):
            for number in (1, 6):
                tree.scene(configuration, task, number, {A: clock(2), B: clock(3)})
    build(tree.dataset())
    settings = {"split_by": split_by, "val_share": 0.3, "test_share": 0.3, "val_groups": ["task_0002"]}
    report = build(tree.dataset(**settings))
    assert outcomes(report, "tfrecords") == (0, 16, 0, 0)
    rows = manifest(tree)
    assert len({(row[split_by], row["split"]) for row in rows}) == len({row["group"] for row in rows}) == groups
    assert len({row["split"] for row in rows}) > 1
    for split in ("train", "val", "test"):
        listed = (tree.out / f"splits/{split}.txt").read_text().splitlines()
        assert listed == [row["path"] for row in rows if row["split"] == split]
        assert all((tree.out / path).is_file() for path in listed)
    # RDT takes every record under its folder.
    linked = {f"tfrecords/{path.relative_to(tree.out / 'train')}" for path in tree.out.glob("train/**/*.tfrecord")}
    assert linked == {row["path"] for row in rows if row["split"] == "train"}
    assert all((tree.out / path).samefile(tree.out / path.replace("tfrecords/", "train/")) for path in linked)
    assert {(row["camera"], row["steps"], row["seconds"]) for row in rows} == {(A, 2, 0.1), (B, 3, 0.2)}
    assert all(("NC" in row["licence"]) == ("scene_0006" in row["scene"]) for row in rows)
    assert any("'task_0002'" in note for note in report.splits.notes) == (split_by == "scene")


def test_statistics_are_those_of_the_records(tree):
    scenes = [
        tree.scene(5, task, number, {A: clock(2 + number)}) for task in ("task_0001", "task_0002") for number in (1, 2)
    ]
    with editing(scenes[0], "tcp_base") as poses, editing(tree.scene(3), "gripper") as grippers:
        poses[A][0]["tcp"] = None
        grippers.clear()
    build(tree.dataset(val_share=0, val_groups=[scenes[3].name]))
    statistics = json.loads((tree.out / "statistics.json").read_text())
    assert set(statistics["RH20T_cfg3"]["all"]) == {"joint", "tcp_base"}
    for split, chosen in {"all": scenes, "train": scenes[:3], "val": scenes[3:]}.items():
        steps = [step for scene in chosen for step in tree.steps(scene)]
        for feature in ("joint", "tcp_base", "gripper"):
            rows, found = (
                np.array([step[feature] for step in steps if feature in step]),
                statistics["RH20T_cfg5"][split][feature],
            )
            assert found["count"] == len(rows)
            for name in ("mean", "std", "min", "max"):
                np.testing.assert_allclose(found[name], getattr(rows, name)(axis=0), atol=1e-9)


def test_an_incremental_build_gives_the_bytes_of_a_clean_one(tree):
    tree.scene(number=2)
    build(tree.dataset())
    tree.scene(number=1)
    build(tree.dataset())
    incremental = (
        published(tree.out / "tfrecords"),
        published(tree.out / "splits"),
        (tree.out / "statistics.json").read_bytes(),
    )
    shutil.rmtree(tree.out)
    build(tree.dataset())
    assert incremental == (
        published(tree.out / "tfrecords"),
        published(tree.out / "splits"),
        (tree.out / "statistics.json").read_bytes(),
    )
