"""LeRobot v3.0, where many episodes share each file."""

import pytest

from robo_assets.datasets.droid.settings import DROID_CAMERAS
from robo_assets.engine.errors import UsageError
from robo_assets.episodes.sources.lerobot import tables
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import POSE, annotation, assert_shows, droid, reasons, write_v3
from robo_assets_tests.support import build, outcomes

WRIST = f"videos/{DROID_CAMERAS[2]}"


def assert_is_itself(out, episode, length, cameras=3):
    assert annotation(out, episode)[POSE] == trees.rows_of(episode, length)[POSE].to_pylist()
    for camera in range(cameras):
        assert_shows(out, episode, camera, range(0, length, 3))


def test_each_camera_follows_its_own_file_index(tmp_path, out):
    lengths = [10, 11, 7, 8]
    raw = write_v3(tmp_path / "raw", lengths, per_file=(4, 2, 1, 3))
    (raw / "data/chunk-000/file-007.parquet").write_text("a leftover that nothing refers to")
    assert outcomes(build(droid(raw)), "annotations") == (4, 0, 0, 0)
    for episode, length in enumerate(lengths):
        assert_is_itself(out, episode, length)


def test_50_episodes_in_one_video_each_start_on_their_own_first_frame(tmp_path, out):
    lengths = [4 + episode % 5 for episode in range(50)]
    build(droid(write_v3(tmp_path / "raw", lengths), cameras=DROID_CAMERAS[:1]))
    for episode, length in enumerate(lengths):
        assert_is_itself(out, episode, length, cameras=1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({f"{WRIST}/to_timestamp": 16 / 15}, "9 frames; wanted its length, 7"),
        ({f"{WRIST}/from_timestamp": 21 / 15, f"{WRIST}/to_timestamp": 28 / 15}, "has 0 frames between"),
        ({f"{WRIST}/from_timestamp": None}, "wanted four finite numbers"),
        ({f"{WRIST}/to_timestamp": float("nan")}, "wanted four finite numbers"),
        ({f"{WRIST}/file_index": 5}, "file-005.mp4 is missing"),
    ],
)
def test_metadata_that_disagrees_with_itself_or_the_data_rejects_the_episode(tmp_path, change, reason):
    found = reasons(build(droid(write_v3(tmp_path / "raw", [7] * 3, edit=lambda entries: entries[1].update(change)))))
    assert list(found) == ["1"]
    assert reason in found["1"]


@pytest.mark.parametrize("start", [0, 3])
def test_episodes_that_claim_the_same_seconds_are_both_rejected(tmp_path, out, start):
    span = {f"{WRIST}/from_timestamp": start / 15, f"{WRIST}/to_timestamp": (start + 7) / 15}
    found = reasons(build(droid(write_v3(tmp_path / "raw", [7] * 3, edit=lambda entries: entries[1].update(span)))))
    assert sorted(found) == ["0", "1"]
    assert f"both episode 0 and episode 1 {start / 15:.3f} s to 0.467 s" in found["1"]
    assert_is_itself(out, 2, 7)


def test_a_span_may_end_at_its_last_frames_own_time(tmp_path, out):
    def shorten(entries):
        for entry in entries:
            entry.update({key: value - 1 / 15 for key, value in entry.items() if key.endswith("to_timestamp")})

    lengths = [7, 1, 61, 10]
    assert not build(droid(write_v3(tmp_path / "raw", lengths, edit=shorten))).rejects
    for episode, length in enumerate(lengths):
        assert_is_itself(out, episode, length)


def test_starts_that_are_sums_of_short_spans_are_not_trusted(tmp_path):
    def sum_short_spans(entries):
        for number, entry in enumerate(entries):
            entry |= {f"{WRIST}/from_timestamp": 6 * number / 15, f"{WRIST}/to_timestamp": 6 * (number + 1) / 15}

    assert len(build(droid(write_v3(tmp_path / "raw", [7] * 3, edit=sum_short_spans))).rejects) == 3


@pytest.mark.parametrize("length", [7, 61])
def test_an_episode_that_lacks_a_frame_does_not_take_the_next_ones(tmp_path, out, length):
    assert list(reasons(build(droid(write_v3(tmp_path / "raw", [length, 7], extra={0: -1}))))) == ["0"]
    assert_is_itself(out, 1, 7)


@pytest.mark.parametrize(("length", "extra"), [(7, 30), (61, 1)])
def test_a_discarded_take_is_left_out_by_a_setting_that_rebuilds_nothing_else(tmp_path, out, length, extra):
    raw = write_v3(tmp_path / "raw", [7, length, 7], extra={1: extra})
    assert "`allow_extra_frames`" in reasons(build(droid(raw)))["1"]
    report = build(droid(raw, allow_extra_frames=True))
    assert outcomes(report, "videos") == (1, 2, 0, 0)
    assert_is_itself(out, 1, length)
    assert_is_itself(out, 2, 7)
    assert list(reasons(build(droid(raw)))) == ["1"]


def test_a_shared_table_is_decoded_once_and_episodes_may_straddle_its_batches(tmp_path, monkeypatch):
    lengths, opened, open_parquet = [7, 20, 5, 8], [], tables.open_parquet
    monkeypatch.setattr(tables, "_BATCH_ROWS", 8)
    monkeypatch.setattr(tables, "open_parquet", lambda path: opened.append(path) or open_parquet(path))
    dataset = droid(write_v3(tmp_path / "raw", lengths))
    for item in reversed(dataset.items("chunk-000")):
        expected = trees.rows_of(int(item.id), lengths[int(item.id)])[POSE].to_pylist()
        with item.source.open() as episode:
            assert episode.columns[POSE].tolist() == expected
    assert len(opened) == 1


def test_unreadable_metadata_stops_the_run_and_names_the_file(tmp_path):
    raw = write_v3(tmp_path / "raw", [4])
    with pytest.raises(UsageError, match=r"raw: unknown camera 'top'\. Set `cameras` from among .*wrist_left"):
        droid(raw, cameras=["top"]).partitions()
    (raw / "meta/episodes/chunk-000/file-000.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UsageError, match="Git LFS pointer"):
        droid(raw).partitions()
    (raw / "meta/episodes/chunk-000/file-000.parquet").write_bytes(b"PAR1")
    with pytest.raises(UsageError, match=r"file-000\.parquet is unfinished or damaged"):
        droid(raw).partitions()
