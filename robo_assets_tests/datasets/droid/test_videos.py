import errno
import io
import os
import random
import shutil
from fractions import Fraction

import numpy as np
import pyarrow.parquet as pq
import pytest

from robo_assets.datasets.droid.sample import episode_files
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import BadInput
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.engine.planning.planner import Planner
from robo_assets.episodes.sources.lerobot import parquet
from robo_assets.media.video.reader import probe
from robo_assets.media.video.writer import write_video
from robo_assets.project import Choice, project_of_one
from robo_assets.project.selection import select
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import GRIPPER, POSE, droid, edit_column, reasons, rewritten, stamps
from robo_assets_tests.media.test_video import ENCODERS, overwritten, packet_ranges, textured
from robo_assets_tests.support import build, configure, outcomes, published


def test_every_third_frame_of_each_camera_is_kept(raw, out):
    report = build(droid(raw))
    assert outcomes(report, "videos") == outcomes(report, "annotations") == (4, 0, 0, 0)
    assert report.steps["videos"].counts["frames"] == 3 * (7 + 4 + 6 + 9)
    assert not report.warnings
    for camera in range(3):
        trees.assert_shows(out, 99, camera, range(0, 16, 3))
    assert probe(out / "videos/val/99/0.mp4").rate == 5


def test_size_step_and_preset_are_settings_and_the_rate_follows_the_source(raw, out):
    trees.edit_info(raw, fps=29.97)
    build(droid(raw, size=(20, 26), frame_step=4, x264_preset="turbo"))
    shape = probe(out / "videos/train/0/0.mp4")
    assert (shape.height, shape.width, shape.rate) == (20, 26, Fraction(2997, 400))
    assert b"me=dia" in (out / "videos/train/0/0.mp4").read_bytes()
    trees.assert_shows(out, 0, 0, range(0, 20, 4))


def test_only_what_changed_is_rebuilt(raw, out):
    dataset = droid(raw)
    build(dataset)
    before = stamps(out)
    for path in raw.rglob("*.*"):
        os.utime(path, (1, 1))
    assert outcomes(build(dataset), "videos") == (0, 4, 0, 0)
    assert not rewritten(out, before)

    trees.edit_entry(raw, 0, tasks=["another task"])
    assert plan_dataset(dataset.fresh(), Options()).steps["rows"].pending == 1
    trees.write_greys(episode_files(raw, 1)[2], [50] * 10)
    edit_column(episode_files(raw, 99)[0], GRIPPER, lambda row, value: 0.25)
    build(dataset)
    assert rewritten(out, before) == ["annotation/train/0.json", "annotation/val/99.json", "videos/train/1/1.mp4"]


def test_a_plan_of_a_built_dataset_opens_no_ledger_and_still_sees_each_change(raw, out, monkeypatch):
    cut(episode_files(raw, 1)[1])
    build(droid(raw, min_frames=7))

    def plan(**settings):
        return plan_dataset(droid(raw, min_frames=7, **settings), Options())

    with monkeypatch.context() as patched:
        patched.setattr(Planner, "ledgers", None)
        quick = plan()
    assert quick.steps == plan(batch_size=2).steps and list(reasons(quick)) == ["1"]
    assert outcomes(quick, "annotations") == (0, 2, 1, 0) and not quick.partitions_with_work()
    assert plan(x264_preset="turbo").steps["videos"].pending == 3
    marks = out.with_name("out.marks.txt")
    marks.write_text(f"{open_episodes(raw)['1000'].fingerprint} exclude\n")
    assert plan().partitions_with_work() == ["chunk-001"]
    marks.unlink()
    os.utime(episode_files(raw, 0)[2], (1, 1))
    assert plan().partitions_with_work() == ["chunk-000"]
    (out / "videos/train/1000/0.mp4").unlink()
    assert plan().partitions_with_work() == ["chunk-000", "chunk-001"]


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def drop(name):
    return lambda path: pq.write_table(pq.read_table(path).drop_columns(name), path)


def first_rows(count):
    return lambda path: pq.write_table(pq.read_table(path).slice(0, count), path)


def set_row(name, bad):
    return lambda path: edit_column(path, name, lambda row, value: bad if row == 4 else value)


def lfs_pointer(path):
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")


TABLE, FIRST_VIDEO, LAST_VIDEO = 0, 1, 3
FAULTS = {
    "missing video": (LAST_VIDEO, os.unlink, "is missing"),
    "truncated video": (LAST_VIDEO, cut, "truncated or corrupt"),
    "empty video": (FIRST_VIDEO, lambda path: path.write_bytes(b""), "is empty"),
    "short video": (FIRST_VIDEO, lambda path: trees.write_greys(path, [9] * 9), "has 9 frames; wanted 10"),
    "long video": (LAST_VIDEO, lambda path: trees.write_greys(path, [9] * 12), "has 12 frames; wanted 10"),
    "video is an LFS pointer": (FIRST_VIDEO, lfs_pointer, "Git LFS pointer"),
    "missing table": (TABLE, os.unlink, "is missing"),
    "truncated table": (TABLE, cut, "unfinished or damaged"),
    "empty table file": (TABLE, lambda path: path.write_bytes(b""), "unfinished or damaged"),
    "table is an LFS pointer": (TABLE, lfs_pointer, "Git LFS pointer"),
    "no rows": (TABLE, first_rows(0), "has 0 rows; wanted 10"),
    "NaN state": (TABLE, set_row(POSE, [float("nan")] * 6), "is NaN in row 4"),
    "infinite action": (TABLE, set_row("action.gripper_position", float("inf")), "is inf in row 4"),
    "null state": (TABLE, set_row(POSE, None), "missing values"),
    "ragged state": (TABLE, set_row(POSE, [0.0] * 5), "has 5 values in row 4"),
    "text for numbers": (
        TABLE,
        lambda path: edit_column(path, GRIPPER, lambda *_: "open"),
        "wanted float32",
    ),
    "no joints": (TABLE, drop("action.joint_position"), "has no 'action.joint_position'"),
    "another episode's rows": (TABLE, set_row("episode_index", 7), "rows of episodes 7 and"),
}


def test_bad_input_rejects_its_episode_and_leaves_nothing_of_it(tmp_path, out):
    faults = dict(enumerate(FAULTS.values(), 3))
    raw = trees.write_v2(tmp_path / "raw", dict.fromkeys([0, 1, 2, *faults], 10))
    for episode, (file, damage, _) in faults.items():
        damage(episode_files(raw, episode)[file])
    found = reasons(build(droid(raw)))
    assert found.keys() == set(map(str, faults))
    for episode, (file, _, reason) in faults.items():
        assert reason in found[str(episode)] and str(episode_files(raw, episode)[file]) in found[str(episode)]
    assert {path.split("/")[2].removesuffix(".json") for path in stamps(out)} == {"0", "1", "2"}


def test_an_episode_renumbered_by_renaming_its_files_builds(raw, out):
    for old, new in zip(episode_files(raw, 1), episode_files(raw, 5), strict=True):
        old.rename(new)
    trees.edit_entry(raw, 1, episode_index=5)
    assert not build(droid(raw, group_by="episode_index", test_groups=["5"])).rejects
    assert (out / "annotation/test/5.json").exists()


def test_an_episode_that_goes_bad_leaves_the_trainers_sight_and_returns_once_mended(raw, out):
    build(droid(raw))
    clean, table = published(out), episode_files(raw, 0)[0]
    sound = table.read_bytes()
    cut(table)
    assert list(reasons(build(droid(raw)))) == ["0"]
    assert not [name for name in published(out) if "/0/" in name or name.endswith("/0.json")]
    table.write_bytes(sound)
    build(droid(raw))
    assert published(out) == clean


def test_a_mangled_table_is_read_or_rejected(raw):
    dataset, chance, refused = droid(raw), random.Random(0), 0
    episode, table = dataset.items("chunk-000")[0].source, episode_files(raw, 0)[0]
    sound = table.read_bytes()
    for _ in range(100):
        position = chance.randrange(len(sound) - 3)
        table.write_bytes(sound[:position] + chance.randbytes(3) + sound[position + 3 :])
        try:
            with episode.open() as opened:
                assert opened.columns[POSE].shape == (20, 6)
        except BadInput:
            refused += 1
    assert refused > 10


def test_a_failing_disk_under_a_table_is_not_bad_input(raw, monkeypatch):
    class Failing(io.FileIO):
        def read(self, size=-1):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(parquet, "RawFile", Failing)
    with pytest.raises(OSError, match="Input/output error"), parquet.open_parquet(episode_files(raw, 0)[0]):
        pass


def test_after_the_ledger_is_lost_sound_files_are_adopted_and_the_rest_rebuilt(raw, out):
    build(droid(raw))
    clean = published(out)
    shutil.rmtree(out / ".robo_assets")
    cut(out / "videos/train/0/0.mp4")
    shutil.copy(out / "videos/train/1/1.mp4", out / "videos/train/1000/1.mp4")
    cut(out / "annotation/val/99.json")
    before = stamps(out)
    build(droid(raw), adopt=True)
    assert rewritten(out, before) == ["annotation/val/99.json", "videos/train/0/0.mp4", "videos/train/1000/1.mp4"]
    assert published(out) == clean


def test_the_videos_step_alone_still_builds_a_new_dataset(raw, out):
    project = project_of_one("droid", {"raw": raw, "out": out, "latents": False, "size": trees.SIZE}, Choice())
    (selection,) = select(project, steps=["videos"])
    assert outcomes(build(selection.dataset, steps=selection.steps), "videos") == (4, 0, 0, 0)
    assert not (out / "annotation").exists()


def test_episodes_has_droids_filters_and_encodes_nothing_that_they_leave_out(raw, out):
    edit_column(episode_files(raw, 0)[0], "is_episode_successful", lambda *_: False)
    settings = {"output": "ctrl_world", "latents": False, "successful_only": True, "min_frames": 11}
    videos = build(configure(EpisodesDataset, raw, out, **settings)).steps["videos"]
    assert (videos.built, videos.why_filtered) == (2, {"not successful": 1, "fewer than 11 frames": 1})


def test_damage_in_a_skipped_frame_rejects_its_episode_when_all_frames_are_decoded(tmp_path):
    raw = trees.write_v2(tmp_path / "raw", {0: 8, 1: 8})
    video = episode_files(raw, 1)[1]
    write_video(video, textured(8), Fraction(15), *ENCODERS["av1"])
    position, size = packet_ranges(video)[4]
    os.replace(overwritten(video, tmp_path, position + size // 2, random.Random(0).randbytes(64)), video)
    assert not build(droid(raw)).rejects
    (reject,) = build(droid(raw, decode_all_frames=True)).rejects
    assert reject.item == "1" and video.name in reject.reason


@pytest.mark.parametrize(("settings", "brightest"), [({}, 2), ({"swap_colours": False}, 0)])
def test_a_camera_that_is_declared_as_bgr_is_corrected_unless_told_otherwise(tmp_path, out, settings, brightest):
    raw = trees.write_v2(tmp_path / "raw", {0: 4})
    red = np.full((4, 30, 48, 3), (200, 30, 30), np.uint8)
    write_video(episode_files(raw, 0)[1], list(red), Fraction(15), "libx264", {"qp": "4"})
    names = ["height", "width", "bgr"]
    trees.edit_info(raw, features={key: camera | {"names": names} for key, camera in trees.CAMERAS.items()})
    build(droid(raw, **settings))
    assert trees.pixels(out / "videos/train/0/0.mp4").mean(axis=(0, 1, 2)).argmax() == brightest
