"""What trimming, thinning and merging must leave whole: each camera's codec, and an episode's ends."""

import json
import shutil

import av
import numpy as np
import pytest

from robo_assets.episodes.edits import select_rows
from robo_assets.episodes.ends import with_ends
from robo_assets.episodes.record import Episode, Schema
from robo_assets_tests.episodes.recordings import AV1, H264, decoded, pictures, record, recordings, rows_of
from robo_assets_tests.episodes.samples import assert_same_frames
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.support import build, outcomes, published

HEVC = "libx265", {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"}
SOURCES = {"av1": AV1, "hevc": HEVC}
TRIM = {"trim_idle": True, "trim_margin_seconds": 0}


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def record_with_a_rest(raw, codec):
    """Episode 0 moves throughout. Episode 4 rests from row 7 to its last, which is row 12."""
    moving = np.minimum(np.arange(13.0), 7)[:, None]
    still = {"joints": moving * np.ones(3), "command": moving * np.ones(4, "f4"), "grip": np.zeros(13, "f4")}
    record(raw, 0, codec=codec, fps=5)
    record(raw, 4, codec=codec, fps=5, contact=np.arange(13) == 12, **still)


def codecs_in(out):
    """Of the files, and as declared."""
    found = set()
    for path in out.glob("videos/**/*.mp4"):
        with av.open(str(path)) as video:
            found.add(video.streams.video[0].codec_context.codec.canonical_name)
    features = json.loads((out / "meta/info.json").read_text())["features"].values()
    return found | {feature["info"]["video.codec"] for feature in features if "info" in feature}


@pytest.mark.parametrize("codec", SOURCES)
def test_trimmed_and_thinned_clips_are_in_the_sources_codec_unless_one_is_set(raw, out, codec):
    record_with_a_rest(raw, SOURCES[codec])
    counts = build(recordings(raw, out, output="lerobot_v21", **TRIM)).steps["videos"].counts
    assert counts["copied_frames"] == 2 * 9 and 0 < counts["encoded_frames"] < 2 * 13 and codecs_in(out) == {codec}
    build(recordings(raw, out, output="lerobot_v21", frame_step=2, size=(18, 30)))
    assert codecs_in(out) == {codec}
    build(recordings(raw, out, output="lerobot_v21", codec="h264", **TRIM))
    assert codecs_in(out) == {"h264"}


def test_merged_codecs_become_the_commonest_and_new_data_has_no_old_clip_encoded(raw, out):
    for day, number, codec in [("a", 0, H264), ("b", 1, AV1), ("b", 2, AV1)]:
        record(raw / day, number, codec=codec)
    assert build(recordings(raw, out, output="lerobot_v21")).steps["videos"].counts["encoded_frames"] == 2 * 9
    copy = out / "videos/chunk-000/observation.images.wrist/episode_000002.mp4"
    assert codecs_in(out) == {"av1"} and np.array_equal(decoded(copy), decoded(raw / "b/2/wrist.mp4"))
    for number in (3, 4):
        record(raw / "c", number)
    shutil.rmtree(out / ".robo_assets/cache")
    assert outcomes(build(recordings(raw, out, output="lerobot_v21")), "videos") == (2, 3, 0, 0)
    assert codecs_in(out) == {"av1"}


def test_of_a_camera_that_was_built_in_two_codecs_only_the_odd_clips_are_made_again(raw, out, monkeypatch):
    record_with_a_rest(raw, AV1)
    with monkeypatch.context() as earlier:
        earlier.setattr(
            "robo_assets.episodes.outputs.lerobot.codecs.Codecs.of",
            lambda _, take: dict.fromkeys(take.member.schema.cameras, "av1" if take.ref.id == "0" else "h264"),
        )
        build(recordings(raw, out, **TRIM))
    assert codecs_in(out) == {"av1", "h264"}
    assert outcomes(build(recordings(raw, out, **TRIM)), "videos") == (1, 1, 0, 0)
    build(recordings(raw, out.with_name("scratch"), **TRIM))
    assert codecs_in(out) == {"av1"} and published(out) == published(out.with_name("scratch"))


@pytest.mark.readers
@pytest.mark.parametrize("codec", SOURCES)
def test_lerobot_reads_copied_and_encoded_clips_of_one_camera(raw, out, codec):
    record_with_a_rest(raw, SOURCES[codec])
    build(recordings(raw, out, **TRIM))
    frames = read_with_lerobot(out, newest=True).rows["observation.images.front"]
    assert_same_frames(frames, np.concatenate([pictures(0, 9), pictures(8, len(frames) - 9)]))


@pytest.mark.parametrize(
    ("name", "values", "rows", "wanted"),
    [
        ("next.done", [0, 0, 0, 0, 1], range(1, 3), [0, 1]),
        ("next.success", [0, 0, 0, 1, 1], range(0, 5, 2), [0, 0, 1]),
        ("dones", [0, 0, 0, 0, 0], range(3), [0, 0, 0]),
        ("is_terminal", [0, 0, 0, 0, 1], range(0, 5, 3), [0, 1]),
        ("truncated", [0, 0, 0, 0, 1], range(1), [1]),
        ("is_first", [1, 0, 0, 0, 0], range(2, 5), [1, 0, 0]),
        ("discount", [1, 1, 1, 1, 0], range(3), [1, 1, 0]),
        ("next.reward", [1, 2, 3, 5, 4], range(3), [1, 2, 4]),
        ("rewards", [-1, -1, -1, -1, 0], range(3), [-1, -1, 0]),
        ("reward", [0, 0, 0, 1, 0], range(0, 5, 2), [0, 0, 1]),
        ("reward", [0, 0, 1, 0, 0], range(3), [0, 0, 1]),
        ("reward", [0, 0, 0, 1, 0], range(5), [0, 0, 0, 1, 0]),
        ("contact", [0, 0, 0, 0, 1], range(3), [0, 0, 0]),
        ("action/terminate_episode", [0, 0, 0, 0, 1], range(3), [0, 0, 0]),
    ],
)
def test_flags_and_the_final_reward_move_to_the_kept_ends(name, values, rows, wanted):
    schema, episode = Schema(5, {}, action=("action/terminate_episode",)), Episode({name: np.array(values)}, [""] * 5)
    assert with_ends(schema, episode, select_rows(episode, rows), rows).columns[name].tolist() == wanted
    assert episode.columns[name].tolist() == values


@pytest.mark.parametrize("cut", [TRIM, {"frame_step": 5}])
def test_every_output_has_the_end_flag_in_its_last_row(raw, tmp_path, cut):
    record_with_a_rest(raw, H264)
    first = tmp_path / "first"
    build(recordings(raw, first, exclude=["0"], rename={"contact": "next.done"}))
    outs = {output: tmp_path / output for output in ("lerobot", "lerobot_v21", "rlds")}
    for output, out in outs.items():
        build(recordings(first, out, source=None, output=output, **cut))
    build(recordings(outs["rlds"], tmp_path / "back", source=None))
    for out in (outs["lerobot"], outs["lerobot_v21"], tmp_path / "back"):
        flags = rows_of(out)["next.done"]
        assert len(flags) < 13 and np.flatnonzero(flags).tolist() == [len(flags) - 1]
    settings = {"output": "ctrl_world", "latents": False, "other_columns": ["next.done"]}
    build(recordings(first, tmp_path / "world", source=None, **settings, **cut))
    flags = json.loads(next(tmp_path.glob("world/annotation/train/*")).read_text())["next.done"]
    assert np.flatnonzero(flags).tolist() == [len(flags) - 1]
