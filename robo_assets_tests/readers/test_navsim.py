import pickle
import shutil
from types import SimpleNamespace

import pytest
import torch

from robo_assets.engine.errors import BadInput
from robo_assets.readers.navsim import (
    CacheOnlyDataset,
    Dataset,
    EgoStatusFeatureBuilder,
    SceneFilter,
    SceneLoader,
    SensorConfig,
    TrajectoryTargetBuilder,
    TransfuserFeatureBuilder,
    TransfuserTargetBuilder,
)
from robo_assets_tests.datasets.navsim.trees import LIGHT, Tree, plain_load
from robo_assets_tests.support import published

BUILDERS = [EgoStatusFeatureBuilder()], [TrajectoryTargetBuilder()]


@pytest.fixture
def tree(tmp_path_factory, tmp_path):
    return Tree(tmp_path_factory, tmp_path)


def loader(tree, sensors=None, **fields):
    return SceneLoader(tree.logs_folder, tree.sensors_folder, SceneFilter(frame_interval=1, **fields), sensors)


def tokens_of(tree, *logs):
    return [token for log in logs for token in sorted(tree.token(log, frame) for frame in (3, 4, 5))]


def assert_equal(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_a_managed_cache_is_read_from_its_manifest_by_split_and_log(tree, monkeypatch):
    tree.build(builders=LIGHT, val_groups=tree.logs[1:2])
    shutil.copytree(tree.cache / tree.logs[0], tree.cache / "stray")
    (tree.folder / "link").symlink_to(tree.cache)
    monkeypatch.chdir(tree.folder)

    assert CacheOnlyDataset("link", *BUILDERS).tokens == tokens_of(tree, 0, 1, 2)
    assert CacheOnlyDataset(tree.cache, *BUILDERS, split="val").tokens == tokens_of(tree, 1)
    assert CacheOnlyDataset(tree.cache, *BUILDERS, [*tree.logs[1:], "absent"], split="train").tokens == tokens_of(
        tree, 2
    )
    assert len(CacheOnlyDataset(tree.cache, *BUILDERS, split="test")) == 0
    with pytest.raises(ValueError, match="wanted one of train, val, test"):
        CacheOnlyDataset(tree.cache, *BUILDERS, split="validation")
    with pytest.raises(FileNotFoundError, match=r"has no transfuser_feature\.gz"):
        CacheOnlyDataset(tree.cache, [TransfuserFeatureBuilder()], [])


def test_tokens_kept_from_vanished_logs_are_left_out_if_they_lack_a_builder(tree):
    tree.build(builders=LIGHT[:1])
    later = tokens_of(tree, 0, 2)
    tree.log_file(1).unlink()
    tree.build(builders=LIGHT)
    assert CacheOnlyDataset(tree.cache, BUILDERS[0], []).tokens == later
    assert CacheOnlyDataset(tree.cache, *BUILDERS).tokens == later


def test_a_cache_with_no_manifest_is_scanned_for_whole_tokens(tree):
    tree.build(builders=LIGHT)
    tree.output(0, 4, "trajectory_target").unlink()
    tree.output(0, 3, "trajectory_target").write_bytes(b"")
    plain = shutil.move(tree.cache, tree.folder / "cache")
    (plain / "notes.txt").touch()

    dataset = CacheOnlyDataset(plain, *BUILDERS)
    assert dataset.tokens == [token for token in tokens_of(tree, 0, 1, 2) if token != tree.token(0, 4)]
    assert CacheOnlyDataset(plain, *BUILDERS, log_names=[tree.logs[2], "absent"]).tokens == tokens_of(tree, 2)
    with pytest.raises(BadInput, match=r"trajectory_target\.gz is empty"):
        dataset[dataset.tokens.index(tree.token(0, 3))]
    with pytest.raises(ValueError, match="needs the manifest"):
        CacheOnlyDataset(plain, *BUILDERS, split="train")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        CacheOnlyDataset(tree.cache, *BUILDERS)


def test_loader_workers_batch_it(tree):
    tree.build(builders=LIGHT)
    dataset = pickle.loads(pickle.dumps(CacheOnlyDataset(tree.cache, *BUILDERS)))
    ((features, targets),) = torch.utils.data.DataLoader(dataset, batch_size=9, num_workers=1)
    assert features["ego_status"].shape == (9, 8)
    assert_equal(
        targets["trajectory"][-1],
        plain_load(tree.cache / tree.logs[2] / dataset.tokens[-1] / "trajectory_target.gz")["trajectory"],
    )


def test_features_computed_on_the_fly_equal_the_cached_ones(tree):
    tree.build(max_scenes=1)
    builders = [TransfuserFeatureBuilder()], [TransfuserTargetBuilder()]
    sensors = SensorConfig(cam_l0=[3], cam_f0=[3], cam_r0=[3], lidar_pc=[3])
    assert_equal(Dataset(loader(tree, sensors, max_scenes=1), *builders)[0], CacheOnlyDataset(tree.cache, *builders)[0])
    with pytest.raises(ValueError, match="add it to the sensor_config"):
        Dataset(loader(tree), *builders)[0]


def test_dataset_fills_a_cache_of_its_own_once(tree):
    tree.cache = tree.folder / "own" / "cache"
    first = Dataset(loader(tree, max_scenes=4), *BUILDERS, str(tree.cache))
    assert_equal(first[3], Dataset(loader(tree), *BUILDERS)[3])
    with tree.watching() as written:
        Dataset(loader(tree), *BUILDERS, tree.cache)
    assert len(written) == 2 * 5
    with tree.watching() as written:
        Dataset(loader(tree), *BUILDERS, tree.cache, force_cache_computation=True)
    assert len(written) == 2 * 9


@pytest.mark.parametrize(("force", "below", "computed"), [(False, "", 5), (True, "", 9), (False, "inside", 9)])
def test_dataset_never_writes_into_a_managed_cache(tree, force, below, computed):
    tree.build(builders=LIGHT, max_scenes=4)
    before = published(tree.out)
    with pytest.warns(UserWarning, match=f"{computed} of 9 tokens"):
        dataset = Dataset(loader(tree), *BUILDERS, tree.cache / below, force)
    assert_equal(list(dataset), list(Dataset(loader(tree), *BUILDERS)))
    assert published(tree.out) == before


def test_dataset_takes_a_split_and_then_reads_only_the_cache(tree):
    tree.build(builders=LIGHT, val_groups=tree.logs[1:2])
    named_only = [SimpleNamespace(get_unique_name=lambda: "ego_status_feature")]
    dataset = Dataset(loader(tree), named_only, [], tree.cache, split="val")
    assert sorted(dataset.tokens) == tokens_of(tree, 1)
    assert_equal(dataset[0], (plain_load(tree.output(1, 3, "ego_status_feature")), {}))


def test_the_scene_loader_takes_navsims_own_filter_and_sensor_objects(tree):
    scene_filter = SimpleNamespace(
        num_history_frames=5, frame_interval=15, log_names=tree.logs[:2], tokens=None, other=1
    )
    scenes = SceneLoader(
        tree.logs_folder, tree.sensors_folder, scene_filter, SimpleNamespace(lidar_pc=[3, 4], cam_f0=False)
    )

    assert scenes.get_tokens_list_per_log() == {tree.logs[log]: [tree.token(log, 4)] for log in (0, 1)}
    lidars = scenes.get_agent_input_from_token(scenes[1]).lidars
    assert [None if lidar.lidar_pc is None else lidar.lidar_pc.shape for lidar in lidars] == [None] * 3 + [
        (6, 12_000)
    ] * 2
