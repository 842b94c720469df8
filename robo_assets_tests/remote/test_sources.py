"""Every source behind a URL, with a cache that holds nothing longer than it must. A hole that is read would show."""

import shutil

import numpy as np
import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.episodes.sample import push, write_replay_buffer
from robo_assets.datasets.episodes.sample_bags import write_sample_bags
from robo_assets.datasets.rh20t.dataset import Rh20tDataset
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.episodes.sources.table import SOURCES
from robo_assets_tests.datasets.droid.trees import write_v3
from robo_assets_tests.episodes.hdf5_files import write_aloha_task, write_robomimic
from robo_assets_tests.episodes.rlds_files import plain_episode, write_rlds
from robo_assets_tests.episodes.test_raw_layouts import write_agibot, write_raw_droid
from robo_assets_tests.remote.test_mirror import requests  # noqa: F401
from robo_assets_tests.support import build, configure, published

pytestmark = pytest.mark.remote


def zarr(folder):
    write_replay_buffer(folder / "a.zarr", [(each := push(seed)) | {"top": each["top"] / 255} for seed in range(3)])


def zipped(folder):
    zarr(folder.parent)
    shutil.make_archive(folder / "a.zarr", "zip", folder.parent / "a.zarr")


def rlds(folder):
    """The second record's header is damaged, so the third has to be searched for."""
    root = write_rlds(folder, {"train": [plain_episode(seed, 40, (96, 128)) for seed in range(12)]})
    data = bytearray((shard := min(root.glob("*.tfrecord*"))).read_bytes())
    data[16 + int.from_bytes(data[:8], "little")] ^= 1
    shard.write_bytes(data)


WRITERS = {
    "lerobot": lambda folder: write_v3(folder, [7] * 4, per_file=(2, 3, 4, 1)),
    "rlds": rlds,
    "zarr": zarr,
    "zarr in a zip": zipped,
    "rh20t": lambda folder: folder.mkdir() or Rh20tDataset.write_sample(folder),
    "ros": write_sample_bags,
    "agibot": lambda folder: [write_agibot(folder, task, number) for task, number in ((327, 7), (352, 8))],
    "droid_raw": lambda folder: [
        write_raw_droid(folder / f"Tue_Nov__7_19_29_0{seed}_2023", ["21", "29", "13"], seed) for seed in range(2)
    ],
    "hdf5": lambda folder: write_aloha_task(folder / "fold_towel", size=(240, 320)),
    "hdf5 as one file": lambda folder: write_robomimic(folder / "lift.hdf5"),
}


def test_no_source_is_left_out():
    assert WRITERS.keys() >= SOURCES.keys()


@pytest.mark.parametrize("source", WRITERS)
def test_it_converts_as_from_a_disk(source, tmp_path, requests):  # noqa: F811
    WRITERS[source](raw := tmp_path / "raw")
    raw = next(raw.iterdir()) if source.endswith("one file") else raw
    settings = {"fps": 10, "size": (32, 48), "raw_cache": tmp_path / "cache", "raw_cache_gb": 1e-9}
    if source == "ros":
        settings["action_columns"] = ["/joint_commands.position"]
    if source == "rh20t":
        settings["robot"] = "any"
    local = build(configure(EpisodesDataset, raw, tmp_path / "local", **settings))
    remote = configure(EpisodesDataset, f"file://{raw}", tmp_path / "out", **settings)
    plan_dataset(remote.fresh(), Options())
    if source in ("rlds", "hdf5"):
        total = np.sum([path.stat().st_size for path in raw.rglob("*.*")])
        assert 0 < sum(size for _, size in requests) < total * 0.75, "a plan reads headers, by range"
    assert [at.item for at in build(remote).rejects] == [at.item for at in local.rejects]
    assert published(tmp_path / "out") == published(tmp_path / "local") and sum(local.splits.sizes.values()) > 1
    shutil.rmtree(tmp_path / "cache")
    requests.clear()
    assert not plan_dataset(remote.fresh(), Options()).partitions_with_work()
    assert not [
        path
        for path, _ in requests
        if path.endswith((".mp4", ".hdf5", ".mcap")) or "tfrecord" in path or "top/0" in path
    ]


def test_the_rh20t_kind_builds_as_from_a_disk_and_plans_from_json_alone(tmp_path, requests):  # noqa: F811
    (raw := tmp_path / "raw").mkdir()
    settings = Rh20tDataset.write_sample(raw) | {"raw_cache": tmp_path / "cache", "raw_cache_gb": 1e-9}
    build(configure(Rh20tDataset, raw, tmp_path / "local", **settings))
    remote = configure(Rh20tDataset, f"file://{raw}", tmp_path / "out", **settings)
    plan_dataset(remote.fresh(), Options())
    assert {path.rpartition(".")[2] for path, _ in requests} == {"json"}
    assert build(remote).steps["tfrecords"].built and published(tmp_path / "out") == published(tmp_path / "local")
