"""LeRobot 3.0 and RLDS keep pictures once, inside the trainer's files, and still never encode them twice."""

import os
import shutil
import threading
from fractions import Fraction
from itertools import count

import h5py
import numpy as np
import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.maintenance.prune import prune
from robo_assets.engine.maintenance.trace import trace
from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.planning.last_splits import splits_ledger
from robo_assets.engine.planning.options import Options
from robo_assets.engine.running import packing, splits
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.splitter import Match
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.packs import read_table
from robo_assets.engine.state.publisher import measure
from robo_assets.episodes.outputs.lerobot import v30
from robo_assets.episodes.outputs.rlds import writer
from robo_assets.media.video.writer import write_video
from robo_assets_tests.engine.test_histories import interrupted_after, workers_in_a_thread  # noqa: F401
from robo_assets_tests.episodes.hdf5_files import write_aloha
from robo_assets_tests.episodes.recordings import CAMERAS, FPS, SIZE, decoded, manifest_of, record, recordings
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.judges.tfds import read_with_tfds
from robo_assets_tests.packed import disk_bytes
from robo_assets_tests.support import configure, inspect, published, shared_workers

both_outputs = pytest.mark.parametrize("output", ["lerobot", "rlds"])
PICTURE_STEPS = ("videos", "images", "depth")


class Folder:
    """Four episodes, in packs of about two."""

    def __init__(self, path, output):
        self.raw, self.out, self.settings = path / "raw", path / "out", {"output": output, "measure_pictures": False}

    @property
    def dataset(self):
        return recordings(self.raw, self.out, **self.settings)

    def build(self, **options):
        """Returns how many episodes had pictures encoded or copied from raw, before the splits."""
        with Build(self.dataset, shared_workers()) as one:
            options, progress = Options(**options), Progress()
            partitions = list(one.plan(options, None, None, progress).partitions)
            reports = [
                each for step in one.planner.steps for each in one.step(step.name, partitions, options, progress)
            ]
            one.splits(options, progress)
        return sum(report.built for report in reports if report.step in PICTURE_STEPS)

    def packs(self):
        return sorted([*self.out.glob("videos/*/*/*.mp4"), *self.out.glob("*/1.0.0/*.tfrecord-*")])

    def own_files(self):
        """Of clips and images, published or retired."""
        files = (path for path in self.out.rglob("*") if path.is_file() and ".episodes" in path.parts)
        return [path for path in files if not path.name.startswith("rows")]

    def from_scratch(self):
        other = Folder(self.out.with_name("scratch"), "")
        other.raw, other.settings = self.raw, self.settings
        shutil.rmtree(other.out, ignore_errors=True)
        other.build()
        return published(other.out)


@pytest.fixture
def folder(tmp_path, output, monkeypatch):
    monkeypatch.setattr(v30, "MOST_SECONDS", 25 / FPS)
    monkeypatch.setattr(packing, "_THREADS", 1)
    monkeypatch.setattr(writer, "_load", lambda _: 0.5)
    folder = Folder(tmp_path, output)
    for number in (1, 2, 3, 4):
        record(folder.raw, number)
    assert folder.build() == 4 and len(folder.packs()) > 1 and not folder.own_files()
    return folder


def flip_a_late_byte(path):
    """Among the pictures of a pack's last episode."""
    data = bytearray(path.read_bytes())
    data[data.rindex(b"\xff\xd9") - 8 if "tfrecord" in path.name else -8] ^= 1
    path.write_bytes(data)


@both_outputs
def test_disk_is_within_a_tenth_of_the_dataset_and_an_added_episode_encodes_only_itself(tmp_path, output):
    folder = Folder(tmp_path, output)

    def add(number):
        rows = len(record(folder.raw, number)["task"])
        for place, camera in enumerate(CAMERAS):
            noise = np.random.default_rng([number, place]).integers(0, 255, (rows, *SIZE, 3), np.uint8)
            write_video(folder.raw / f"{number}/{camera}.mp4", noise, Fraction(FPS), "libx264", {"qp": "1"})

    folder.settings["size"] = (256, 384) if output == "rlds" else None
    for numbers in ((2, 4, 9), (3,)):
        for number in numbers:
            add(number)
        assert folder.build() == len(numbers)
        trainers = sum(len(data) for path, data in published(folder.out).items() if not path.startswith("."))
        assert trainers < disk_bytes(folder.out) < 1.1 * trainers
    assert published(folder.out) == folder.from_scratch()


@both_outputs
def test_a_first_build_frees_clips_as_it_packs_them_and_goes_on_where_it_was_stopped(folder, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    whole, packs = published(folder.out), len(folder.packs())
    shutil.rmtree(folder.out)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(splits, "publish_split_files", stop)
        folder.build()
    finished = {path.stat().st_ino for path in folder.dataset.layout.retired.rglob("*") if path.is_file()}
    assert len(finished) == packs - 1 and len(folder.own_files()) <= 2 * len(CAMERAS)
    prune(folder.dataset)
    assert folder.build() == 0 and published(folder.out) == whole
    assert finished < {path.stat().st_ino for path in folder.packs()}


@both_outputs
def test_filters_splits_new_names_and_lost_raw_files_encode_nothing(folder):
    whole = published(folder.out)
    folder.settings["exclude"] = ["2"]
    assert folder.build() == 0 and len(folder.own_files()) == len(CAMERAS)
    folder.settings |= {"exclude": [], "val_share": 0.5}
    assert folder.build() == 0 and set(manifest_of(folder.out).split) == {"train", "val"} and not folder.own_files()
    (folder.raw / "1").rename(folder.raw / "1001")
    assert folder.build() == 0
    (folder.raw / "1001").rename(folder.raw / "1")
    assert folder.build() == 0 and not folder.own_files()
    for name in "234":
        shutil.rmtree(folder.raw / name)
    for changed in ({"exclude": ["3"]}, {"exclude": [], "val_share": 0}):
        folder.settings |= changed
        assert folder.build() == 0
        prune(folder.dataset)
    assert published(folder.out) == whole and not verify(folder.dataset.layout).damage


@pytest.mark.parametrize("output", ["lerobot"])
@pytest.mark.system
def test_lerobots_versions_change_places_with_nothing_encoded(folder):
    for output in ("lerobot_v21", "lerobot"):
        folder.settings["output"] = output
        assert folder.build(replace=True) == 0
        assert published(folder.out) == folder.from_scratch()
        assert {path.stat().st_nlink for path in folder.own_files()} == ({2} if output == "lerobot_v21" else set())


@both_outputs
def test_a_pack_that_is_deleted_cut_short_or_changed_is_built_again(folder):
    whole, pack = published(folder.out), folder.packs()[0]
    pack.unlink()
    assert 0 < folder.build() < 4 and published(folder.out) == whole
    os.truncate(pack, pack.stat().st_size // 2)
    assert 0 < folder.build() < 4 and published(folder.out) == whole
    flip_a_late_byte(pack)
    assert [folder.out / damage.path for damage in verify(folder.dataset.layout).damage] == [pack]
    assert folder.build() == 1 and published(folder.out) == whole
    next(folder.dataset.layout.pack_tables.iterdir()).write_bytes(b"damaged")
    assert len(verify(folder.dataset.layout).damage) == 1
    assert folder.build() and published(folder.out) == whole and not verify(folder.dataset.layout).damage


@both_outputs
@pytest.mark.system
def test_damage_that_nobody_has_noticed_is_not_copied_into_a_new_pack(folder):
    for pack in folder.packs():
        flip_a_late_byte(pack)
    folder.settings["val_share"] = 0.5
    folder.build()
    verify(folder.dataset.layout)  # For the packs that were not rewritten.
    folder.build()
    assert published(folder.out) == folder.from_scratch()


@pytest.mark.parametrize("output", ["lerobot"])
def test_a_clip_that_is_damaged_before_it_is_packed_is_made_again(folder):
    record(folder.raw, 5)
    with Build(folder.dataset, shared_workers()) as one:
        for step in one.planner.steps:
            list(one.step(step.name, ["chunk-000"], Options(), Progress()))
    clip = folder.own_files()[0]
    clip.write_bytes(bytes(clip.stat().st_size))
    folder.build()
    assert published(folder.out) == folder.from_scratch()


@both_outputs
@pytest.mark.system
def test_damage_to_the_only_copy_costs_one_episode_and_only_when_asked(folder):
    for name in "123":
        shutil.rmtree(folder.raw / name)
    folder.build()
    flip_a_late_byte(folder.packs()[0])
    verify(folder.dataset.layout)
    with pytest.raises(UsageError, match="only copy of 1 episode"):
        folder.build()
    assert len(manifest_of(folder.out)) == 4


@pytest.mark.parametrize("output", ["rlds"])
def test_packs_are_adopted_with_the_only_copies_in_them_when_their_ledger_is_lost(folder):
    whole = published(folder.out)
    for name in "123":
        shutil.rmtree(folder.raw / name)
    folder.dataset.layout.ledger("splits", "all").unlink()
    assert folder.build(adopt=True) == 0 and published(folder.out) == whole


def test_equal_packs_that_are_written_at_once_share_a_table_that_has_the_files_of_both(tmp_path):
    layout, both_are_at_work = Layout(tmp_path), threading.Barrier(2)

    class WithoutHeader:
        def __init__(self, header):
            (tmp_path / f".{header}").write_text(f"{header}body")
            self.members = [measure(f".{header}", tmp_path / f".{header}")]

        def write(self, files, pack):
            pack.write_text("body")

        def locate(self, files, pack):
            both_are_at_work.wait()
            return [(self.members[0], [Match(1, 0, 4)])]

    with packing.Packer(splits_ledger(layout), tmp_path) as packer:
        for name in "ab":
            packer.write(name, name, tmp_path / name, WithoutHeader(name))
        pack, _ = map(packer.result, "ab")
    assert sorted(read_table(layout, pack).values()) == [[b"a", (0, 4)], [b"b", (0, 4)]]


@both_outputs
def test_checks_previews_and_trace_reach_into_packs(folder, output):
    step, suffix = ("videos", "mp4") if output == "lerobot" else ("images", "images")
    (found,) = inspect(folder.dataset, step, pictures=1).values()
    assert found.picture and [(check.checked, check.failures) for check in found.checks.values()] == [(1, [])]
    traced = trace(folder.dataset.layout, f".episodes/chunk-000/2/front.{suffix}")
    assert traced.item == "2" and folder.out / traced.pack in folder.packs()


@both_outputs
@pytest.mark.system
def test_depth_is_kept_once_too(tmp_path, output):
    class WithDepth(Folder):
        @property
        def dataset(self):
            return configure(EpisodesDataset, self.raw, self.out, fps=10, depth=True, **self.settings)

    folder = WithDepth(tmp_path, output)
    for number in range(2):
        with h5py.File(
            write_aloha(folder.raw / f"episode_{number}.hdf5", 40, cameras=["top"], seed=number), "a"
        ) as file:
            file["observations/top_depth"] = np.random.default_rng(number).integers(0, 4000, (40, 64, 96), "u2")
        assert folder.build() == 2 and not folder.own_files()  # One episode in each of two steps.
    whole = published(folder.out)
    shutil.rmtree(folder.out)
    folder.build()
    assert published(folder.out) == whole


@pytest.mark.readers
@both_outputs
def test_the_real_readers_read_a_dataset_that_was_packed_again(folder, output):
    record(folder.raw, 0)
    folder.settings["exclude"] = ["3"]
    assert folder.build() == 1
    if output == "lerobot":
        frames = read_with_lerobot(folder.out).rows["observation.images.front"]
    else:
        episodes = read_with_tfds(folder.out, folder.packs()[0].parts[-3])["splits"]["train"]
        frames = np.concatenate([episode["steps/observation/front"] for episode in episodes])
    raw = np.concatenate([decoded(folder.raw / f"{number}/front.mp4") for number in (0, 1, 2, 4)])
    assert frames.shape == raw.shape and np.abs(frames.astype(int) - raw).mean(axis=(1, 2, 3)).max() < 4


@pytest.mark.soak
@both_outputs
def test_an_interruption_at_every_single_operation_loses_no_episode_whose_raw_files_are_gone(folder, tmp_path):
    record(folder.raw, 0)
    whole = folder.from_scratch()
    for name in "1234":
        shutil.rmtree(folder.raw / name)
    start = shutil.copytree(folder.out, tmp_path / "start")
    for operations in count():
        shutil.rmtree(folder.out)
        shutil.copytree(start, folder.out)
        folder.settings["exclude"] = ["2"]
        with interrupted_after(operations) as left:
            folder.build()
        prune(folder.dataset)
        folder.settings["exclude"] = [] if operations % 2 else ["2"]
        folder.build()
        assert len(folder.own_files()) == (0 if operations % 2 else len(CAMERAS)), operations
        folder.settings["exclude"] = []
        assert folder.build() == 0 and published(folder.out) == whole, operations
        if left[0] >= 0:
            break
    assert operations > 40
