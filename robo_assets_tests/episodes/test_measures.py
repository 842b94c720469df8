from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec import structs

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.episodes.cameras import ArrayCamera
from robo_assets.episodes.measures.keep_ranges import in_output_rows, keep_ranges, openpi_key
from robo_assets.episodes.measures.motion import Motion
from robo_assets.episodes.measures.numbers import measure_numbers
from robo_assets.episodes.measures.pictures import measure_pictures
from robo_assets.episodes.quality import MEASURES
from robo_assets.episodes.record import Episode, Feature, Schema
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.faults import film, reach
from robo_assets_tests.episodes.recordings import FPS, manifest_of
from robo_assets_tests.support import SHARED, build, configure


def measure(schema, episode):
    motion = Motion(schema, episode)
    numbers, pictures = measure_numbers(schema, episode, motion), measure_pictures(episode.cameras, motion)
    return numbers.values | pictures.values


def of(state, frames=None, fps=FPS, names=None, **schema):
    state = np.asarray(state, np.float32)
    features = {"state": Feature("float32", state.shape[1:], names)}
    cameras = {} if frames is None else {"top": ArrayCamera(frames.__getitem__, len(frames))}
    episode = Episode({"state": state}, [""] * len(state), cameras)
    return measure(structs.replace(Schema(fps, features, state=("state",)), **schema), episode)


def flags(values):
    return {MEASURES[name].flag for name, value in values.items() if value >= MEASURES[name].notable}


@pytest.mark.parametrize("noise", [0, 1e-4])
def test_rest_is_timed_in_seconds_through_sensor_noise(noise):
    joints = reach(1, rest=(30, 15))
    found = of(joints + np.random.default_rng(0).normal(0, noise, joints.shape))
    assert found["seconds"] == 6 and found["idle_share"] == pytest.approx(0.5, abs=0.03)
    assert (found["idle_start_seconds"], found["idle_end_seconds"]) == pytest.approx((2, 1), abs=0.1)
    assert of(np.ones((40, 3)) + np.random.default_rng(0).normal(0, noise, (40, 3)))["idle_share"] == 1


def test_measures_depend_neither_on_units_nor_much_on_the_rate():
    joints = reach(1, rest=(30, 0))
    joints[50, 1] += 3
    assert of(joints * 57.3) == pytest.approx(of(joints), rel=1e-3)
    slow, fast = (of(np.sin(np.arange(6 * fps)[:, None] / fps * np.pi + [0, 1]), fps=fps) for fps in (10, 50))
    assert (slow["roughness_hz"], fast["roughness_hz"]) == pytest.approx((0.5, 0.5), abs=0.02)


def test_a_spike_counts_in_an_arm_and_not_in_a_gripper_or_at_an_angles_seam():
    joints = reach(1)
    spiked = joints + 3 * (np.arange(45) == 20)[:, None] * [0, 0, 1]
    assert of(joints)["spike"] < 1 and of(spiked)["spike"] > 20
    assert of(spiked, names=["a", "b", "gripper"])["spike"] < 1
    assert of(np.column_stack([np.arange(45) % 11 > 8, joints]))["spike"] < 1
    angle = (np.pi + 0.2 * joints[:, :1] + 0.02 * (-1) ** np.arange(45)[:, None] + np.pi) % (2 * np.pi) - np.pi
    assert of(np.hstack([angle, joints]))["spike"] < 2


def test_a_joint_that_sticks_or_never_moves_is_found_and_a_waiting_gripper_is_not():
    joints = reach(1)
    stuck = np.where(
        ((np.arange(45) >= 10) & (np.arange(45) <= 25))[:, None] & [True, False, False], joints[10], joints
    )
    assert of(stuck)["stuck_seconds"] == 1
    assert of(np.hstack([np.zeros((45, 2)), joints]))["constant_dimensions"] == 2
    assert of(np.column_stack([joints, np.clip(np.arange(45) / 20 - 1.2, 0, 1)]))["stuck_seconds"] == 0


def test_a_gap_needs_a_real_clock():
    clock = np.arange(45) / FPS + 0.4 * (np.arange(45) > 9)
    assert "gap_seconds" not in of(clock[:, None])
    assert of(clock[:, None], clock="state")["gap_seconds"] == pytest.approx(0.4, abs=1e-5)


def test_a_standing_picture_is_frozen_only_while_the_robot_moves():
    frames = film(75)
    frames[:33] = frames[0]
    assert of(reach(1, 75), frames)["frozen_seconds"] == pytest.approx(32 / FPS)
    assert of(reach(1, 43, rest=(32, 0)), frames)["frozen_seconds"] == 0
    frames[:33] = 3
    found = of(reach(1, 75), frames)
    assert (found["black_share"], found["frozen_seconds"]) == (0.5, 0)
    blurred = (film(75) / 2 + np.roll(film(75), 1, axis=2) / 2).astype(np.uint8)
    assert of(reach(1, 75), blurred)["sharpness"] < 0.8 * of(reach(1, 75), film(75))["sharpness"]


@given(
    arrays(np.float32, st.tuples(st.integers(1, 12), st.integers(1, 3)), elements=st.floats(-(2**99), 2**99, width=32))
)
def test_any_numbers_give_finite_measures(state):
    found = of(state)
    assert np.isfinite(list(found.values())).all() and 0 <= found.get("idle_share", 0) <= 1


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 20)), min_size=1, max_size=12))
def test_keep_ranges_follow_openpis_rule_row_by_row(stretches):
    velocity = np.cumsum([2e-3 if moves else 5e-4 for moves, rows in stretches for _ in range(rows)])
    idle = "".join("i" if row and velocity[row] - velocity[row - 1] < 1e-3 else "m" for row in range(len(velocity)))
    kept = "m".join(" " * len(run) if len(run) >= 7 else run for run in idle.split("m"))
    starts = " ".join("s" * (len(run) - 10) + " " * 10 if len(run) >= 16 else " " * len(run) for run in kept.split(" "))
    found = keep_ranges(np.column_stack([velocity, np.zeros_like(velocity)]))
    assert [row for ends in found for row in range(*ends)] == [row for row, at in enumerate(starts) if at == "s"]


def test_keep_ranges_count_the_outputs_rows_and_go_by_droids_paths():
    assert in_output_rows([(0, 3), (8, 21)], range(5, 18, 2)) == [[2, 7]]
    metadata = {"file_path": "a/trajectory.h5", "recording_folderpath": "a/MP4"}
    assert openpi_key(Episode({}, [""], {}, metadata)) == "a/MP4--a/trajectory.h5"


@pytest.mark.reference
@pytest.mark.parametrize(
    ("folder", "fps", "count"), [("zarr_pusht", 10, 30), ("lerobot_g1", None, 2), ("droid/raw_v21", None, 3)]
)
def test_faults_planted_in_real_episodes_rank_first(folder, fps, count):
    episodes, real = open_episodes(SHARED / "data" / folder, fps=fps), []
    schema, camera = episodes.schema, next(iter(episodes.schema.cameras))
    for each in [at for at in episodes if (folder, at.id) != ("lerobot_g1", "0")][:count]:
        frames = np.stack([frame[::2, ::2] for frame in each.frames(camera)])
        real.append((Episode(each.columns, each.instructions), frames))

    def score(episode, frames):
        return measure(schema, replace(episode, cameras={camera: ArrayCamera(frames.__getitem__, len(frames))}))

    untouched, (episode, frames) = [score(*each) for each in real], real[0]
    assert not set().union(*map(flags, untouched)) - {"failed"}
    rows, three_seconds = np.arange(len(episode)), round(3 * schema.fps)
    during = (rows >= len(rows) // 3) & (rows < len(rows) // 3 + three_seconds)
    late = np.concatenate([np.zeros(three_seconds, int), rows])
    action = np.array(episode.columns[schema.action[0]])
    action[len(rows) // 2, 0] += 2 * np.ptp(action[:, 0])
    planted = {
        "frozen_seconds": (episode, frames[np.where(during, during.argmax(), rows)]),
        "black_share": (episode, frames * ~during[:, None, None, None]),
        "idle_start_seconds": (Episode({key: at[late] for key, at in episode.columns.items()}, late), frames[late]),
        "spike": (replace(episode, columns=episode.columns | {schema.action[0]: action}), frames),
    }
    for name, faulty in planted.items():
        found = score(*faulty)
        assert found[name] > max(each[name] for each in untouched) and MEASURES[name].flag in flags(found)


@pytest.mark.reference
def test_bridges_black_camera_and_leaked_val_and_the_motionless_episode_are_named(tmp_path):
    def convert(folder, **settings):
        report = build(configure(EpisodesDataset, SHARED / "data" / folder, tmp_path / folder, **settings))
        return report.splits, manifest_of(tmp_path / folder)

    assert convert("lerobot_images")[1].idle_share.tolist() == [0, 0, 1, 0]
    splits, manifest = convert("rlds_bridge", fps=5, output="rlds")
    assert "image_3 is black throughout 25 of 25 episodes" in splits.notes
    assert splits.sizes == {"train": 25} and manifest.fingerprint.is_unique
    assert any("25 episodes" in warning and "leaves val empty" in warning for warning in splits.warnings())
