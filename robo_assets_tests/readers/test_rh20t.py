import numpy as np
import pytest

from robo_assets_tests.datasets.rh20t.scenes import INSTRUCTIONS, A, B, RawTree, clock, editing, frame_numbers
from robo_assets_tests.support import build


@pytest.fixture(scope="module")
def readers():
    from robo_assets.readers import rh20t

    return rh20t


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    tree = RawTree(tmp_path_factory.mktemp("rh20t"))
    tree.ur5 = tree.scene(3, times={A: clock(4), B: clock(5)})
    tree.scene(5, "task_0002", times={A: clock(6)})
    with editing(tree.ur5, "tcp_base") as poses:
        poses[A][1]["tcp"] = None
    build(tree.dataset(val_share=0, val_groups=[tree.scene(5, number=2).name]))
    return tree


def keys(steps):
    steps = list(steps.as_numpy_iterator())
    return list(zip([step["episode"] for step in steps], frame_numbers(steps), strict=True))


def test_episodes_hold_their_records_in_order(readers, tree):
    episodes = {
        each["id"].numpy().decode(): list(each["steps"].as_numpy_iterator())
        for each in readers.rh20t_episodes(tree.out)
    }
    assert [len(steps) for steps in episodes.values()] == [4, 5, 6]
    for step, stored in zip(episodes[f"RH20T_cfg3/{tree.ur5.name}/cam_{A}"], tree.steps(tree.ur5), strict=True):
        assert np.array_equal(step["image"], stored["image"])
        assert step["instruction"].decode() == INSTRUCTIONS["task_0001"]
        assert (step["joint"].tolist(), step["joint_count"]) == ([*stored["joint"], 0], 6)
        assert [step["terminate_episode"]] == stored["terminate_episode"]
        for name in ("gripper", "tcp", "tcp_base"):
            assert step[f"has_{name}"] == (name in stored)
            assert np.array_equal(step[name], stored.get(name, np.zeros(7)))


def test_steps_of_different_arms_share_a_batch(readers, tree):
    (batch,) = readers.rh20t_steps(tree.out).batch(100).as_numpy_iterator()
    assert (batch["image"].shape, batch["joint"].shape) == ((15, 36, 64, 3), (15, 7))
    assert batch["joint_count"].tolist() == [6] * 9 + [7] * 6
    (batch,) = readers.rh20t_steps(tree.out, "val", decode_images=False).batch(100).as_numpy_iterator()
    assert [image[:2] for image in batch["image"]] == [b"\xff\xd8"] * 4


def test_shuffling_and_sharing_out_lose_and_repeat_nothing(readers, tree):
    plain, shuffled = keys(readers.rh20t_steps(tree.out)), readers.rh20t_steps(tree.out, seed=0)
    first, second = keys(shuffled), keys(shuffled)
    assert plain != first != second
    assert first == keys(readers.rh20t_steps(tree.out, seed=0))
    shares = [key for rank in (0, 1) for key in keys(readers.rh20t_steps(tree.out, seed=rank, rank=rank, world_size=2))]
    assert sorted(first) == sorted(second) == sorted(shares) == plain


def test_mistakes_are_named(readers, tree):
    with pytest.raises(FileNotFoundError, match="run `robo-assets build`"):
        readers.rh20t_steps(tree.raw)
    for options, message in [
        ({"split": "validation"}, "one of train, val, test"),
        ({"split": "test"}, "lists 0 episodes"),
        ({"world_size": 4}, "one for each rank"),
        ({"rank": 1}, "less than world_size"),
    ]:
        with pytest.raises(ValueError, match=message):
            readers.rh20t_steps(tree.out, **options)
