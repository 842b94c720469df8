import json
import shutil

import av
import numpy as np
import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.rh20t import sample
from robo_assets.engine.errors import UsageError
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.datasets.rh20t.scenes import A, B, RawTree, clock, editing, grey_frames, log
from robo_assets_tests.episodes.recordings import decoded, manifest_of, rows_of
from robo_assets_tests.episodes.test_hdf5 import faults
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.support import SHARED, build, configure, outcomes, published

START = clock(1)[0]
# B starts late, stalls, repeats a timestamp and ends early.
UNEVEN = {A: clock(10), B: [START + at for at in (130, 240, 290, 290, 620, 690, 820)]}
FRAMES = {A: [1, 2, 3, 4, 5, 6, 7, 8], B: [0, 1, 2, 2, 4, 4, 5, 6]}


@pytest.fixture
def tree(tmp_path):
    return RawTree(tmp_path)


def numbers_of(frames):
    return [round(frame.mean() / 5) for frame in frames]


def logged(scene, serial, times):
    """The state, the action and the joints, as NumPy itself loads them."""
    poses = {row["timestamp"]: row["tcp"] for row in log(scene, "tcp_base")[serial]}
    grips, after = log(scene, "gripper")[serial], [*times[1:], times[-1]]
    return (
        np.array([[*poses[time], grips[time]["gripper_info"][0]] for time in times], "f4"),
        np.array([[*poses[to], grips[at]["gripper_command"][0]] for at, to in zip(times, after, strict=True)], "f4"),
        np.array([log(scene, "joint")[serial][time][:7] for time in times]),
    )


@pytest.mark.parametrize("configuration", [3, 7])
def test_a_row_is_a_frame_of_the_first_camera_with_the_nearest_of_the_others(tree, configuration):
    scene = tree.scene(configuration, "task_0002", 6, UNEVEN)
    with editing(scene, "gripper") as gripper:
        gripper[A][START + 300]["gripper_command"][0] = 3.0
    episodes = open_episodes(tree.raw)
    (episode,) = episodes
    assert (episode.id, episodes.schema.fps) == (f"RH20T_cfg{configuration}/{scene.name}", 10)
    assert {serial: numbers_of(episode.frames(f"cam_{serial}")) for serial in FRAMES} == FRAMES
    found = (episode.state, episode.action, episode.columns["joint"])
    assert all(map(np.array_equal, found, logged(scene, A, clock(10)[1:9])))
    assert np.array_equal(episode.columns["robot_ft"], [row["robot_ft"] for row in log(scene, "tcp_base")[A][1:9]])
    assert episode.columns["clock"].tolist() == [row / 10 for row in range(8)]
    assert episode.instructions == ["拿起 the <b>café</b> cup"] * 8
    assert episode.metadata == {
        "task": "task_0002",
        "configuration": configuration,
        "licence": "CC BY-NC 4.0",
        "rating": 8,
        "success": True,
        "start_ms": START + 100,
        "dropped_frames": 2,
        "worst_offset_ms": 120,
        "borrowed_readings": 0,
    }


def test_the_first_of_cameras_leads_and_others_cost_nothing(tree):
    scene = tree.scene(times=UNEVEN)
    (episode,) = open_episodes(scene.parent, cameras=[B, f"cam_{A}"])
    assert numbers_of(episode.frames(B)) == [0, 1, 2, 4, 5, 6]
    assert numbers_of(episode.frames(f"cam_{A}")) == [1, 2, 3, 6, 7, 8]
    assert np.array_equal(episode.state, logged(scene, B, sorted({*UNEVEN[B]}))[0])
    (scene / f"cam_{B}/timestamps.npy").write_bytes(b"cut")
    assert [len(open_episodes(scene.parent, cameras=cameras)[0]) for cameras in ([A], [])] == [10, 10]


def test_rows_in_a_long_stall_are_dropped_and_the_clock_shows_it(tree):
    tree.scene(times={A: clock(14), B: clock(14)[:4] + clock(14)[10:]})
    (episode,) = open_episodes(tree.raw)
    assert numbers_of(episode.frames(f"cam_{A}")) == [0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13]
    assert episode.columns["clock"][5:7].tolist() == [0.5, 0.8] and episode.metadata["dropped_frames"] == 2


def test_a_missing_or_absurd_reading_is_taken_from_the_nearest_of_any_camera(tree):
    scene = tree.scene(times={A: clock(5), B: [time + 20 for time in clock(5)]})
    wanted = [log(scene, "tcp_base")[serial][row]["tcp"] for row, serial in enumerate([A, B, A, B, A])]
    with editing(scene, "tcp_base") as poses:
        poses[A][1]["tcp"], poses[A][3]["tcp"] = None, np.full(7, 1e9)
    (episode,) = open_episodes(tree.raw)
    assert np.array_equal(episode.columns["tcp_base"], wanted) and episode.metadata["borrowed_readings"] == 2


def test_all_that_is_not_carried_is_named(tree):
    for number in (1, 2, 3):
        scene = tree.scene(5, number=number, times={A: clock(4)} | ({B: clock(4)} if number == 3 else {}))
        (scene / "transformed/joint.npy").unlink()
        (scene / f"cam_{A}/depth.mp4").touch()
        (scene / "audio_mixed").mkdir()
    shutil.copytree(scene, f"{scene}_human")
    episodes = open_episodes(scene.parent)
    said = " ".join(episodes.collection.warnings())
    assert all(word in said for word in ("joint (", "depth.mp4", "audio_mixed", "tcp.npy", f"cam_{B}", "1 human"))
    assert (len(episodes), faults(scene.parent)) == (3, {})
    assert len(faults(scene.parent, cameras=[B])) == 2


def test_configurations_merge_once_their_cameras_agree(tree):
    tree.scene(3, times={A: clock(4), B: clock(4)})
    tree.scene(5)
    with pytest.raises(UsageError, match=rf"cam_{B}\] in RH20T_cfg3 but \[cam_{A}\] in RH20T_cfg5"):
        open_episodes(tree.raw)
    episodes = open_episodes(tree.raw, cameras=[A], robot="any")
    assert [episode.state.shape for episode in episodes] == [(4, 8)] * 2 and "joint" in episodes.schema.left_out


def test_depth_is_exact_and_changes_no_row(tree):
    scene = tree.scene()
    plain = open_episodes(tree.raw)[0].fingerprint
    wanted = np.random.default_rng(0).integers(6000, size=(4, 18, 32), dtype="u2")
    stacked = np.concatenate([wanted & 255, wanted >> 8], axis=1).astype("u1")
    with av.open(scene / f"cam_{A}/depth.mp4", "w") as video:
        stream = video.add_stream("libx264rgb", 10, {"qp": "0"}, width=32, height=36, pix_fmt="rgb24")
        for frame in stacked:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.dstack([frame] * 3))))
        video.mux(stream.encode(None))
    (episode,) = open_episodes(tree.raw, depth=True)
    with episode.listed.open() as opened:
        assert np.array_equal(list(opened.cameras[f"cam_{A}_depth"].frames(range(4))), wanted)
    assert episode.fingerprint == plain


def test_the_small_release_with_rdts_name_for_the_descriptions(tree):
    scene = tree.scene(task="task_0220")
    (folder := scene / f"cam_{A}/color").mkdir()
    (scene / f"cam_{A}/color.mp4").rename(folder / "color.mp4")
    (scene / f"cam_{A}/timestamps.npy").unlink()
    np.save(folder / "timestamps.npy", clock(4))
    (scene / "metadata.json").write_text('{"rating": 1}')
    (tree.raw / "task_description.json").rename(tree.raw / "instruction.json")
    (episode,) = open_episodes(scene.parent)
    assert numbers_of(episode.frames(f"cam_{A}")) == [0, 1, 2, 3]
    assert (episode.instructions[0], episode.metadata["success"]) == ("", False)
    (tree.raw / "instruction.json").unlink()
    with pytest.raises(UsageError, match=r"task_description\.json is not a file"):
        len(open_episodes(scene.parent))
    assert faults(scene.parent, instruction="Press") == {}


def _no_poses(scene):
    with editing(scene, "tcp_base") as poses:
        poses[A], poses[B] = poses[A][:2], []


def _cut(file):
    file.write_bytes(file.read_bytes()[:150])


def _clock(times, serial=B):
    return lambda scene: np.save(scene / f"cam_{serial}/timestamps.npy", np.array(times, "i8"))


DAMAGE = {
    "color.mp4 is missing": lambda scene: shutil.rmtree(scene / f"cam_{B}"),
    "color.mp4 is truncated": lambda scene: _cut(scene / f"cam_{B}/color.mp4"),
    "has 7 frames; wanted 8": lambda scene: sample.write_video(scene / f"cam_{B}/color.mp4", grey_frames(7)),
    "timestamps.npy is missing": lambda scene: (scene / f"cam_{B}/timestamps.npy").unlink(),
    "has no timestamps": _clock([]),
    "share 0 frames": _clock([time + 60_000 for time in clock(8)]),
    "share 3 frames": _clock(clock(3)),
    "share 2 frames": _clock(clock(2), A),
    "joint.npy is missing": lambda scene: (scene / "transformed/joint.npy").unlink(),
    "gripper.npy is cut short": lambda scene: _cut(scene / "transformed/gripper.npy"),
    "no usable tcp within 250 ms of 4 of 8 frames": _no_poses,
    "metadata.json is not valid JSON": lambda scene: (scene / "metadata.json").write_text("{"),
    "lack task_0000": lambda scene: scene.rename(scene.with_name(scene.name.replace("task_0001", "task_0000"))),
    "named for configuration 1": lambda scene: scene.rename(scene.with_name(scene.name.replace("g_0003", "g_0001"))),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_scene_costs_its_own_episode_even_if_it_is_the_first(tree, cause):
    scenes = [tree.scene(number=number, times=dict.fromkeys((A, B), clock(8))) for number in (1, 2, 3)]
    DAMAGE[cause](scenes[0])
    ((episode, message),) = faults(scenes[0].parent).items()
    assert "scene_0001" in episode and episode in message and cause in message


def test_a_log_that_no_column_needs_is_not_read(tree):
    scene, _ = tree.scene(), tree.scene(number=2)
    (scene / "transformed/joint.npy").unlink()
    assert (len(faults(tree.raw)), faults(tree.raw, other_columns=[])) == (1, {})


def test_a_build_copies_whole_videos_and_encodes_only_what_changed(tree, tmp_path):
    even, uneven = tree.scene(times={A: clock(6), B: clock(6)}), tree.scene(number=2, times=UNEVEN)

    def converted(out=tree.out):
        return build(configure(EpisodesDataset, even.parent, out))

    assert outcomes(converted(), "videos") == (2, 0, 0, 0)
    videos = [decoded(path) for path in sorted(tree.out.glob(f"videos/*{B}/*/*.mp4"))]
    assert np.array_equal(videos[0][:6], decoded(even / f"cam_{B}/color.mp4"))
    assert numbers_of(np.concatenate(videos)[6:]) == FRAMES[B]
    assert np.array_equal(rows_of(tree.out)["action"][6:], logged(uneven, A, clock(10)[1:9])[1])

    sample.write_instructions(tree.raw, {"task_0001": "Press it"})
    sample.write_video(uneven / f"cam_{B}/color.mp4", grey_frames(7)[::-1])
    assert outcomes(converted(), "videos") == (1, 1, 0, 0)
    assert set(manifest_of(tree.out)["instruction"]) == {"Press it"}
    converted(tmp_path / "anew")
    assert published(tree.out) == published(tmp_path / "anew")


@pytest.mark.readers
@pytest.mark.parametrize("output", ["lerobot", "lerobot_v21"])
def test_lerobot_reads_copied_and_aligned_cameras_together(tree, output):
    even, uneven = tree.scene(times={A: clock(6), B: clock(6)}), tree.scene(number=2, times=UNEVEN)
    build(configure(EpisodesDataset, tree.raw, tree.out, output=output))
    rows = read_with_lerobot(tree.out).rows
    states = [logged(even, A, clock(6))[0], logged(uneven, A, clock(10)[1:9])[0]]
    assert np.array_equal(rows["observation.state"], np.vstack(states))
    for serial, frames in FRAMES.items():
        assert numbers_of(rows[f"observation.images.cam_{serial}"]) == [*range(6), *frames]


@pytest.mark.reference
def test_the_sample_tree_has_the_numbers_that_numpy_loads():
    raw = SHARED / "data/rh20t/raw"
    episodes, texts = (
        open_episodes(raw, cameras=[A], robot="any"),
        json.loads((raw / "task_description.json").read_bytes()),
    )
    assert episodes.table()["borrowed_readings"].tolist() == [1, 0, 0]
    for episode in episodes:
        times = np.load(raw / episode.id / f"cam_{A}/timestamps.npy", allow_pickle=True).item()["color"]
        assert np.array_equal(episode.columns["tcp_base"], [row["tcp"] for row in log(raw / episode.id, "tcp_base")[A]])
        widths = {time: row["gripper_info"][0] for time, row in log(raw / episode.id, "gripper")[A].items()}
        assert widths.items() <= dict(zip(times, episode.columns["gripper"], strict=True)).items()
        assert episode.instructions[0] == texts[episode.metadata["task"]]["task_description_english"]
        assert sum(1 for _ in episode.frames(A)) == len(times)
