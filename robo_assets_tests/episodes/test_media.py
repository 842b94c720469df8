"""The media step: equal frames are encoded once whatever their ids, and each camera has a framing of its own."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from robo_assets.datasets.droid.sample import episode_files, write_meta
from robo_assets.datasets.droid.settings import DROID_CAMERAS
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.engine.settings import Compute
from robo_assets.engine.workers.manager import Workers
from robo_assets.episodes.outputs.lerobot.check import check_datasets
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.episodes.days import DAYS, ROWS, SOURCE, write_episodes
from robo_assets_tests.episodes.recordings import decoded, manifest_of, pictures, record, recordings, rows_of
from robo_assets_tests.support import build, configure, outcomes, published

JOINT_ORDERS = st.lists(st.permutations(range(3)), min_size=2, max_size=2)


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def by_fingerprint(out):
    """Each episode as a trainer gets it, without its numbering."""
    episodes, manifest = {}, manifest_of(out)
    for episode in manifest.itertuples():
        root = out if episode.split == "train" else out / episode.split
        rows = rows_of(root)
        own = rows["episode_index"] == episode.episode_index
        (video,) = root.glob(f"videos/*/*/episode_{episode.episode_index:06}.mp4")
        numbers = rows["observation.state"][own].tolist(), rows["action"][own].tolist()
        assert own.sum() == ROWS
        episodes[episode.fingerprint] = episode.split, episode.instruction, numbers, video.stat().st_ino
    assert len(episodes) == len(manifest)
    return episodes


@settings(max_examples=4)
@given(st.permutations(range(4)), st.integers(1, 3), JOINT_ORDERS)
@example([3, 2, 1, 0], 1, [[2, 0, 1], [1, 0, 2]])
def test_permuted_joints_and_renumbered_regrouped_episodes_give_the_same_dataset(tmp_path_factory, seeds, cut, orders):
    folder = tmp_path_factory.mktemp("regrouped")
    raw, out = folder / "raw", folder / "out"
    chosen = {"source": SOURCE, "output": "lerobot_v21", "val_share": 0.7}
    for day, own in zip(DAYS, ([0, 1], [2, 3]), strict=True):
        write_episodes(raw / day, own)
    build(recordings(raw, out, **chosen))
    before = by_fingerprint(out)
    shutil.rmtree(raw)
    for day, own, order in zip(DAYS, (seeds[:cut], seeds[cut:]), orders, strict=True):
        write_episodes(raw / day, own, order=order)
    report = build(recordings(raw, out, **chosen))
    assert by_fingerprint(out) == before and len(before) == 4
    assert report.steps["videos"].built == 0 and not [text for text in report.all_warnings if "raw" in text]


DROID_LENGTHS = {0: 7, 1: 10, 2: 8}
DROID_EDITS = {"transforms": [{"use": "next_state"}], "crop": {DROID_CAMERAS[1]: (0, 0, 16, 24)}}


def droids_by_length(out):
    """Each episode's numbers and files, without its numbering."""
    episodes = {}
    for path in manifest_of(out).annotation:
        found = json.loads((out / path).read_text())
        files = [out / name for entry in (*found["videos"], *found["latent_videos"]) for name in entry.values()]
        episodes[found["raw_length"]] = found["texts"], found["states"], [file.stat().st_ino for file in files]
    return episodes


@settings(max_examples=1)
@given(st.permutations([0, 1, 2, 99, 1000]), st.booleans(), st.booleans())
@example([1, 0, 1000], False, False)
@example([99, 2, 1], True, True)
def test_droid_renumbered_and_regrouped_into_shared_files_encodes_nothing(tmp_path_factory, numbers, regroups, edits):
    folder = tmp_path_factory.mktemp("droid")
    raw, out, first = folder / "raw", folder / "out", trees.write_v2(folder / "first", DROID_LENGTHS)
    dataset = trees.droid(shutil.copytree(first, raw), latents=True, vae="stand-in", **(DROID_EDITS if edits else {}))
    build(dataset)
    before = droids_by_length(out)
    shutil.rmtree(raw)
    entries = []
    for (old, length), new in zip(DROID_LENGTHS.items(), numbers, strict=False):
        for source, target in zip(episode_files(first, old), episode_files(raw, new), strict=True):
            shutil.copyfile(source, target)
        trees.edit_column(episode_files(raw, new)[0], "episode_index", lambda *_, new=new: new)
        entries.append({"episode_index": new, "tasks": [f"task {old}"], "length": length})
    write_meta(raw, entries)
    if regroups:
        trees.regroup_as_v3(raw)
    report = build(dataset.fresh())
    assert (report.steps["videos"].built, report.steps["latents"].built) == (0, 0)
    assert droids_by_length(out) == before and len(before) == 3


def test_a_plan_foresees_links_once_the_episodes_are_read(raw, out):
    record(raw, 0)
    build(dataset := recordings(raw, out, output="ctrl_world", vae="stand-in"))
    record(raw, 1, seed=0)
    record(raw, 2, seed=7)
    record(raw, 1000, seed=7)
    unread = plan_dataset(dataset.fresh(), Options())
    build(dataset.fresh(), steps=["rows", "measures"])
    plan, report = plan_dataset(dataset.fresh(), Options()), build(dataset.fresh())
    for step in ("videos", "latents"):
        assert (plan.steps[step].pending, plan.steps[step].linked, report.steps[step].linked) == (3, 2, 2)
        assert plan.steps[step].estimated_bytes * 3 == unread.steps[step].estimated_bytes
    (out / "videos/train/0/0.mp4").unlink()
    assert plan_dataset(dataset.fresh(), Options()).steps["videos"].linked == 0


def test_a_copy_that_is_left_out_is_never_encoded_and_stands_in_when_its_original_goes(tmp_path, out):
    raw = trees.write_v2(tmp_path / "raw", {0: 7, 1: 7, 2: 7, 1000: 7})
    for original, copy in ((0, 1000), (1, 2)):  # Each with videos of its own.
        shutil.copyfile(episode_files(raw, original)[0], episode_files(raw, copy)[0])
    trees.edit_info(raw, splits={"train": "0:2", "val": "2:3"})
    dataset = configure(EpisodesDataset, raw, out, output="ctrl_world", latents=False, drop_duplicates=True)
    report = build(dataset)
    assert outcomes(report, "videos") == (2, 0, 2, 0) and not report.splits.left_out
    assert sorted(path.name for path in out.glob("videos/*/*")) == sorted(manifest_of(out).index) == ["0", "1"]
    lines = map(json.loads, (out / "filtered.jsonl").read_text().splitlines())
    assert {line["id"]: line["value"] for line in lines} == {"2": "1", "1000": "0"}
    assert not plan_dataset(dataset.fresh(), Options()).partitions_with_work()
    episode_files(raw, 0)[1].write_bytes(b"damaged")
    assert not build(dataset.fresh()).splits.left_out
    assert sorted(manifest_of(out).index) == ["1", "1000"]


@pytest.mark.parametrize(
    ("chosen", "steps"),
    [
        ({"output": "rlds"}, ["images"]),
        ({"output": "ctrl_world", "vae": "stand-in"}, ["videos", "latents"]),
        ({"output": "lerobot_v21", "vae": "stand-in"}, ["videos", "latents"]),
    ],
)
def test_a_renumbered_source_encodes_nothing_and_equals_a_new_build(raw, out, chosen, steps):
    record(raw, 0)
    record(raw, 1)
    build(recordings(raw, out, **chosen))
    (raw / "0").rename(raw / "1000")
    (raw / "1").rename(raw / "0")
    report = build(recordings(raw, out, **chosen))
    assert [(report.steps[step].built, report.steps[step].linked) for step in steps] == [(0, 2)] * len(steps)
    build(recordings(raw, out.with_name("new"), **chosen))
    assert published(out) == published(out.with_name("new"))


def test_copies_are_encoded_once_even_with_workers_to_spare_and_damage_does_not_spread(raw, out):
    chosen = {"output": "lerobot_v21", "size": (32, 48)}
    for number in range(3):
        record(raw, number, seed=0)
    with Workers(Compute(workers=2)) as workers:
        videos = build(recordings(raw, out, **chosen), workers=workers).steps["videos"]
    clips = sorted(out.glob(".episodes/*/*/front.mp4"))
    assert (videos.built, videos.linked, len({clip.stat().st_ino for clip in clips})) == (1, 2, 1)
    sound = clips[0].read_bytes()
    assert b"free" not in sound[-4000:].partition(b"moov")[2]
    clips[0].write_bytes(bytes(len(sound)))
    record(raw, 3, seed=0)
    assert build(recordings(raw, out, **chosen), steps=["rows", "measures", "videos"]).steps["videos"].built == 1
    assert (out / ".episodes/chunk-000/3/front.mp4").read_bytes() == sound


def test_a_retired_link_to_a_damaged_clip_does_not_come_back(raw, out):
    record(raw, 0)
    build(dataset := recordings(raw, out, output="lerobot_v21"))
    whole = published(out)
    (raw / "0").rename(raw / "1")
    build(dataset.fresh())
    clip = out / ".episodes/chunk-000/1/front.mp4"
    clip.write_bytes(bytes(clip.stat().st_size))
    assert verify(dataset.layout).damage
    (raw / "1").rename(raw / "0")
    build(dataset.fresh())
    assert published(out) == whole


def test_one_cameras_framing_encodes_only_that_camera(raw, out):
    record(raw, 0)
    build(recordings(raw, out, size=(32, 48)))
    front, wrist = sorted(out.glob("videos/*/*/*.mp4"))
    made = front.stat().st_mtime_ns
    report = build(recordings(raw, out, size={"front": (32, 48)}, crop={"wrist": (8, 24, 40, 60)}))
    assert report.steps["videos"].built == 1
    assert np.abs(decoded(wrist) - pictures(1, 9)[:, 8:48, 24:84].astype(int)).mean() < 4
    sizes = {"front": (32, 48), "wrist": (60, 60)}
    build(recordings(raw, out, size=sizes, crop={"wrist": (8, 24, 40, 60)}, fit={"wrist": "pad"}))
    assert decoded(wrist)[:, :8].max() < 16 and decoded(wrist)[:, 12:48].max(axis=-1).min() > 16
    features = json.loads((out / "meta/info.json").read_text())["features"]
    assert {name: tuple(features[f"observation.images.{name}"]["shape"][:2]) for name in sizes} == sizes
    assert front.stat().st_mtime_ns == made
    check_datasets(out)


def test_ctrl_worlds_cameras_are_cropped_one_by_one_and_keep_one_size(raw, out):
    record(raw, 0)
    chosen = {"output": "ctrl_world", "latents": False}
    build(recordings(raw, out, **chosen))
    front, wrist = (out / f"videos/train/0/{place}.mp4" for place in range(2))
    made = front.stat().st_mtime_ns
    build(recordings(raw, out, crop={"wrist": (0, 0, 32, 48)}, **chosen))
    assert np.abs(decoded(wrist)[:, ::2, ::2] - pictures(1, 9)[:, :32, :48].astype(int)).mean() < 6
    assert front.stat().st_mtime_ns == made
    with pytest.raises(ValueError, match="Ctrl-World stacks its cameras"):
        recordings(raw, out, size={"wrist": (32, 48)}, **chosen)


@pytest.mark.parametrize(
    ("chosen", "complaint"),
    [
        ({"fit": {"wirst": "pad"}}, "`fit`: unknown camera 'wirst'; the nearest is 'wrist'"),
        ({"crop": (0, 40, 64, 64)}, r"front is \[64, 96\], and `crop` \[0, 40, 64, 64\].* goes beyond it"),
    ],
)
def test_a_framing_that_suits_no_camera_is_refused_before_any_work(raw, out, chosen, complaint):
    record(raw, 0)
    with pytest.raises(UsageError, match=complaint):
        build(recordings(raw, out, **chosen))
