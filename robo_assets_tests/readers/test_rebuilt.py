"""Every reader gives the data that it opened, or says to open it again."""

import os
import pickle
import shutil

import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

from robo_assets.engine.errors import UsageError
from robo_assets.readers.droid import DroidWindows
from robo_assets.readers.laion import LAIONBase, LAIONIterableBaseDataset
from robo_assets.readers.navsim import CacheOnlyDataset, Dataset, SceneFilter, SceneLoader, TrajectoryTargetBuilder
from robo_assets.readers.tactile import TactileParquetDataset
from robo_assets_tests.datasets.droid.trees import droid, write_v2
from robo_assets_tests.datasets.navsim.trees import Tree
from robo_assets_tests.datasets.rh20t.scenes import RawTree
from robo_assets_tests.datasets.shards.fixtures import laion, shard_name, tactile, write_laion, write_tactile
from robo_assets_tests.support import build

AGAIN = "open the dataset again"


def reverse_rows(path):
    table = pq.read_table(path)
    pq.write_table(table.take(list(range(len(table)))[::-1]), path)


def whole(reader, **options):
    return torch.cat(list(DataLoader(reader, 8, **options)))


@pytest.fixture
def frames(tmp_path):
    write_tactile(tmp_path / "raw", [24])
    build(dataset := tactile(tmp_path, val_share=0.3, test_share=0.3))
    return dataset


def test_an_open_reader_of_shards_keeps_what_it_has_mapped_and_refuses_the_rest(frames):
    used, unused, persistent = (TactileParquetDataset(frames.settings.out, image_size=16, split="train") for _ in "abc")
    loader = DataLoader(persistent, 8, num_workers=1, persistent_workers=True)
    before = whole(used)
    assert torch.equal(torch.cat(list(loader)), before)
    reverse_rows(frames.settings.raw / shard_name(0))
    build(frames)
    assert torch.equal(whole(used), before) and torch.equal(torch.cat(list(loader)), before)
    for reader, workers in ((unused, 0), (used, 1), (pickle.loads(pickle.dumps(used)), 0)):
        with pytest.raises(ValueError, match=AGAIN):
            whole(reader, num_workers=workers)


@pytest.mark.parametrize("meta", [False, True])
def test_a_new_reader_refuses_shards_that_are_newer_than_the_catalog(frames, tmp_path, meta):
    out = frames.settings.out
    old = shutil.copytree(out / "catalog", tmp_path / "catalog")
    reverse_rows(frames.settings.raw / shard_name(0))
    build(frames)
    shutil.copytree(old, out / "catalog", dirs_exist_ok=True)
    with pytest.raises(ValueError, match=AGAIN):
        TactileParquetDataset(out, image_size=16, split="train", return_meta=meta, meta_columns=["obj_name"])[0]


def test_more_data_links_modes_and_the_order_of_a_copy_disturb_no_reader(frames, tmp_path):
    out = frames.settings.out
    before, reader = (TactileParquetDataset(out, image_size=16, split="train") for _ in "ab")
    before = whole(before)
    copy = shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copy)
    os.utime(copy / "catalog/shards.json", (0, 0))
    assert torch.equal(whole(TactileParquetDataset(copy, image_size=16, split="train")), before)
    linked = TactileParquetDataset(copy, image_size=16, split="train")
    shutil.copytree(copy, tmp_path / "links", copy_function=os.link)
    next(copy.glob("packed/*")).chmod(0o640)
    assert torch.equal(whole(linked), before)
    write_tactile(frames.settings.raw, [24, 9])
    build(frames)
    assert torch.equal(whole(pickle.loads(pickle.dumps(reader))), before)
    assert torch.equal(whole(reader, num_workers=1), before)


def test_a_folder_that_is_swapped_is_refused_and_a_link_is_followed_once(frames, tmp_path):
    out, other = frames.settings.out, tmp_path / "other"
    reverse_rows(frames.settings.raw / shard_name(0))
    build(tactile(tmp_path, "other"))
    (link := tmp_path / "latest").symlink_to(out)
    through_link, direct = (TactileParquetDataset(folder, image_size=16) for folder in (link, out))
    link.unlink()
    link.symlink_to(other)
    assert torch.equal(whole(through_link), whole(TactileParquetDataset(out, image_size=16)))
    out.rename(tmp_path / "old")
    other.rename(out)
    with pytest.raises(ValueError, match=AGAIN):
        direct[0]


@pytest.mark.parametrize("pack", ["none", "encoded"])
def test_laion(tmp_path, pack):
    write_laion(tmp_path / "raw", [6])
    build(dataset := laion(tmp_path, pack=pack))
    readers = LAIONBase(tmp_path / "out", size=16), LAIONIterableBaseDataset(tmp_path / "out", size=16)
    reverse_rows(tmp_path / "raw/00000.parquet")
    build(dataset)
    for reader in readers:
        with pytest.raises(ValueError, match=AGAIN):
            next(iter(reader))


def test_a_copied_or_moved_project_reads_its_own_raw_shards(tmp_path):
    write_laion(tmp_path / "old/raw", [0, 2])
    build(laion(tmp_path / "old"))
    shutil.copytree(tmp_path / "old", tmp_path / "copy")
    (tmp_path / "copy/raw/00000.parquet").unlink()
    assert LAIONBase(tmp_path / "copy/out", size=16).files[1] == tmp_path / "copy/raw/00001.parquet"

    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/raw").symlink_to(tmp_path / "old/raw")
    build(laion(tmp_path / "linked"))
    moved = shutil.move(tmp_path / "linked", tmp_path / "copy/deeper")
    (tmp_path / "copy/raw/00001.parquet").unlink()
    assert LAIONBase(moved / "out", size=16)[1]["txt"] == "picture 1001"


def test_droid(tmp_path):
    raw, out = write_v2(tmp_path / "raw", {2: 30, 99: 9}), tmp_path / "out"
    build(droid(raw, latents=True, vae="stand-in"))
    windows, old = DroidWindows(out), shutil.copytree(out / "manifest", tmp_path / "manifest")
    build(droid(raw, latents=True, vae="stand-in", seed=1))
    with pytest.raises(ValueError, match=AGAIN):
        windows[0]
    windows = DroidWindows(out)
    build(droid(raw, latents=True, vae="stand-in", seed=1, frame_step=2))
    with pytest.raises(ValueError, match=rf"2\.json is gone, or was rebuilt.*{AGAIN}"):
        next(iter(DataLoader(windows, num_workers=1)))
    shutil.copytree(old, out / "manifest", dirs_exist_ok=True)
    with pytest.raises(ValueError, match="has 15 frames, and the manifest 10"):
        DroidWindows(out)
    shutil.rmtree(out / "manifest")
    with pytest.raises(UsageError, match="a build is under way"):
        DroidWindows(out)


def test_navsim(tmp_path_factory, tmp_path):
    tree, builders = Tree(tmp_path_factory, tmp_path), ([], [TrajectoryTargetBuilder()])
    tree.build(builders=["trajectory_target"])
    scenes = SceneLoader(tree.logs_folder, tree.sensors_folder, SceneFilter(frame_interval=1))
    readers = CacheOnlyDataset(tree.cache, *builders), Dataset(scenes, *builders, tree.cache)
    tree.build(builders=["trajectory_target", "ego_status_feature"])
    assert all(reader[0][1]["trajectory"].shape == (8, 3) for reader in readers)
    tree.build(builders=["trajectory_target"], num_poses=4)
    for reader in readers:
        with pytest.raises(ValueError, match=AGAIN):
            reader[0]
    shutil.rmtree(tree.out / "manifest")
    with pytest.raises(ValueError, match="a build is under way"):
        CacheOnlyDataset(tree.cache, *builders)


def test_rh20t(tmp_path):
    import tensorflow as tf

    from robo_assets.readers.rh20t import rh20t_episodes, rh20t_steps

    tree = RawTree(tmp_path)
    tree.scene()
    build(tree.dataset(val_share=0))
    steps, episode = rh20t_steps(tree.out, seed=0), next(iter(rh20t_episodes(tree.out)))
    tree.scene(number=2)
    build(tree.dataset(val_share=0))
    assert len(list(steps)) == len(list(episode["steps"])) == 4
    next(iterator := iter(steps))
    saved = tf.train.Checkpoint(iterator).save(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(resumed := iter(steps)).restore(saved)
    assert len(list(resumed)) == 3
    build(tree.dataset(val_share=0, quaternion_order="xyzw"))
    for reader in (steps, episode["steps"]):
        with pytest.raises(tf.errors.InvalidArgumentError, match=AGAIN):
            list(reader)
