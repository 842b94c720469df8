"""The built-in transforms against NumPy and SciPy, and other rates. Nothing is built."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from robo_assets.engine.errors import BadInput, Filtered, RunFailed, UsageError
from robo_assets.episodes.record import Episode, Feature, Meaning, Schema
from robo_assets.episodes.rotations import FORMS, from_numbers, to_numbers
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.transforms.pipeline import Pipeline
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.support import SHARED

NAMES = ["x", "y", "z", "wrist.roll", "wrist.pitch", "wrist.yaw", "gripper"]
SEEDS = st.integers(0, 2**32 - 1)


def arm(state, action, kinds=("absolute",) * 7, fps=30, **columns):
    features = {"pose": Feature("float32", (7,), NAMES), "command": Feature("float32", (len(kinds),), NAMES)}
    features |= {name: Feature(values.dtype.name) for name, values in columns.items()}
    schema = Schema(fps, features, state=("pose",), action=("command",), meanings={"command": Meaning(kinds=kinds)})
    return schema, Episode({"pose": state, "command": action, **columns}, ["Go."] * len(state))


def run(recording, *transforms, **settings):
    settings = EpisodeSettings(kind="episodes", raw="/raw", out="/out", transforms=transforms, **settings)
    return Pipeline(settings, "").run("7", *recording)


@pytest.fixture
def recording():
    return arm(*np.random.default_rng(0).normal(size=(2, 10, 7)).astype("f4"), done=np.arange(10) == 9)


@pytest.mark.reference
@pytest.mark.parametrize(("folder", "fps"), [("lerobot_g1", None), ("rlds_bridge", 5), ("zarr_pusht", 10)])
def test_each_built_in_equals_numpy_on_real_episodes(folder, fps):
    raw, told = SHARED / "data" / folder, {"fps": fps, "action_kinds": "absolute"}
    plain = open_episodes(raw, **told)[1]
    state, action = plain.state, plain.action

    def edited(use, **arguments):
        episode = open_episodes(raw, **told, transforms=[{"use": use, **arguments}])[plain.id]
        assert episode.fingerprint == plain.fingerprint
        return episode

    assert np.array_equal(edited("select", column="state", dims=[1, 0]).state, state[:, [1, 0]])
    assert np.allclose(edited("scale", column="action", by=np.pi / 180, plus=1).action, np.radians(action) + 1)
    middle = float(np.median(action[:, -1]))
    assert np.array_equal(
        edited("binarise", column="action", dims=[-1], above=middle).action[:, -1], action[:, -1] > middle
    )
    assert np.array_equal(edited("delta", dims=[0, 1]).action[:, :2], action[:, :2] - state[:, :2])
    later = edited("next_state", rows=2)
    assert np.array_equal(later.action, state[2:]) and np.array_equal(later.state, state[:-2])
    turned = edited("rotation", column="state", dims=[2, 3, 4], given="euler_xyz", wanted="quat_xyzw").state
    assert np.allclose(turned[:, 2:6], Rotation.from_euler("xyz", state[:, 2:5]).as_quat(), atol=1e-6)
    assert np.array_equal(np.delete(turned, range(2, 6), axis=1), np.delete(state, range(2, 5), axis=1))
    flags = action[:, 0] > np.median(action[:, 0])
    flagged = [lambda each: each.replace(columns=each.columns | {"on": each.action[:, 0] > np.median(action[:, 0])})]
    first = open_episodes(raw, **told, transforms=[*flagged, {"use": "cut", "column": "on"}])[f"{plain.id}/0"]
    start = flags.argmax()
    assert np.array_equal(first.action, action[start : start + np.append(flags[start:], False).argmin()])


def test_names_and_kinds_stay_true(recording):
    (episode,) = run(
        recording,
        {"use": "rotation", "column": "action", "dims": NAMES[3:6], "given": "euler_xyz", "wanted": "rot6d"},
        {"use": "delta", "dims": ["z", "x"]},
        {"use": "select", "column": "action", "dims": ["gripper", "wrist.r11", "x"]},
    )
    state, action = recording[1].columns["pose"], recording[1].columns["command"]
    assert (episode.action_names, episode.state_names) == (["gripper", "wrist.r11", "x"], NAMES)
    assert episode.action_kinds == ["absolute", "absolute", "relative"]
    matrices = Rotation.from_euler("xyz", action[:, 3:6]).as_matrix()
    assert np.allclose(episode.action, np.c_[action[:, 6], matrices[:, 0, 0], action[:, 0] - state[:, 0]], atol=1e-6)


def test_delta_takes_the_state_of_the_same_name_wherever_it_stands(recording):
    (episode,) = run(recording, {"use": "select", "column": "state", "dims": ["y", "x"]}, {"use": "delta", "dims": "x"})
    assert np.array_equal(
        episode.action[:, 0], recording[1].columns["command"][:, 0] - recording[1].columns["pose"][:, 0]
    )


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        (["delta", "delta"], "x is relative already"),
        ([{"use": "select", "column": "state", "dims": [0]}, "delta"], "nothing to match y"),
        ([{"use": "select", "column": "action", "dims": ["griper"]}], "the nearest is 'gripper'"),
        ([{"use": "select", "column": "action", "dims": [7]}], "no dimension 7"),
        ([{"use": "scale", "column": "poses", "by": 2}], "the nearest is 'pose'"),
        ([{"use": "scale", "column": "state", "times": 2}], "It takes column, dims, by, plus"),
        ([{"use": "scale", "column": "state", "by": [1, 2]}], "a list of 7"),
        (
            [{"use": "rotation", "column": "state", "dims": [0, 1], "given": "rotvec", "wanted": "rot6d"}],
            "has 3 numbers",
        ),
        ([{"use": "cut", "column": "state"}], "wanted one"),
        (["binarize"], "the nearest is 'binarise'"),
        (["nowhere.py:fix"], "cannot be loaded"),
        (["notebooks/lab.ipynb:fix"], "your own are file.py:function"),
    ],
)
def test_nonsense_is_refused(recording, transforms, message):
    with pytest.raises(UsageError, match=message):
        run(recording, *transforms)


def test_a_function_cuts_splits_relabels_and_filters(recording):
    (cut,) = run(recording, lambda episode: episode.replace(instructions="Stop.")[2:-3])
    assert (cut.id, cut.source_rows.tolist(), set(cut.instructions)) == ("7", [2, 3, 4, 5, 6], {"Stop."})
    assert cut.columns["done"].tolist() == [False] * 4 + [True]
    halves = run(recording, lambda episode: [episode[:4], episode[4:]], "next_state")
    assert [(each.id, len(each)) for each in halves] == [("7/0", 3), ("7/1", 5)]
    with pytest.raises(Filtered, match="left out by the transform"):
        run(recording, lambda episode: None)


def test_a_function_that_goes_wrong_is_named_with_the_episode(recording):
    def in_place(episode):
        episode.action[:, 0] = 0

    with pytest.raises(
        RunFailed, match=r"(?s)in_place failed on episode 7.*episode.action\[:, 0\] = 0.*read-only"
    ) as error:
        run(recording, in_place)
    assert "functions.py" not in str(error.value)
    with pytest.raises(BadInput, match=r"episode 7: .* gave action the shape \[9, 7\]; wanted \[10, width\]"):
        run(recording, lambda episode: episode.replace(action=episode.action[1:]))
    with pytest.raises(BadInput, match="made NaN in pose, in row 0 and dimension 3"):
        run(recording, lambda episode: episode.replace(state=np.where(np.arange(7) == 3, np.nan, episode.state)))
    with pytest.raises(RunFailed, match="returned a ndarray"):
        run(recording, lambda episode: episode.action)


@given(SEEDS, st.sampled_from(list(FORMS)), st.sampled_from(list(FORMS)))
def test_rotations_survive_a_round_trip(seed, one, other):
    rotations = Rotation.random(5, random_state=seed)
    there = to_numbers(from_numbers(to_numbers(rotations, one), one), other)
    assert (from_numbers(there, other) * rotations.inv()).magnitude().max() < 1e-6


@given(
    SEEDS,
    st.sampled_from([1, 7, 10, 12.5, 20, 29.97, 45]),
    st.sampled_from(["euler_xyz", "rotvec"]),
    st.integers(1, 40),
)
def test_at_any_rate_deltas_reach_the_same_pose_and_no_row_is_from_the_future(seed, rate, form, rows):
    action = np.random.default_rng(seed).normal(0, 0.3, (rows, 7)).astype("f4")
    kinds = ("delta", "delta", "velocity", *[f"delta_{form}"] * 3, "absolute")
    (episode,) = run(arm(np.tile(np.arange(rows, dtype="f4")[:, None], 7), action, kinds), rate=rate)
    picks, thinned = episode.state[:, 0].astype(int), episode.action
    ticks = [tick / Fraction(str(rate)) for tick in range(len(picks) + 1)]
    assert all(
        Fraction(int(row), 30) <= tick < Fraction(int(row) + 1, 30) for row, tick in zip(picks, ticks, strict=False)
    )
    assert ticks[-1] > Fraction(rows - 1, 30) and np.array_equal(thinned[:, 6], action[picks, 6])

    def pose_after(steps):
        orientation = Rotation.identity()
        for row in steps:
            orientation = from_numbers(row[None, 3:6], form)[0] * orientation
        return np.r_[steps[:, :2].sum(axis=0), orientation.as_matrix().ravel()]

    middle = len(picks) // 2
    assert np.allclose(pose_after(thinned[:middle]), pose_after(action[: picks[middle]]), atol=1e-4)
    assert np.allclose(pose_after(thinned), pose_after(action), atol=1e-4)
    assert np.isclose(thinned[:, 2] @ np.diff(picks, append=rows), action[:, 2].sum(), atol=1e-4)
