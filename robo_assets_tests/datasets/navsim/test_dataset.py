"""The kind as a whole: what is built, what is rebuilt, adoption, checks and pictures."""

import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from robo_assets.datasets.navsim import frame_store, listing
from robo_assets.datasets.navsim.dataset import NavsimDataset
from robo_assets.datasets.navsim.settings import BUILT_IN
from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.step import Job
from robo_assets.formats.tensor_writer import write_tensors
from robo_assets_tests import support
from robo_assets_tests.datasets.navsim.trees import LIGHT, plain_load
from robo_assets_tests.support import build, configure, outcomes, published


def test_the_sample_builds_a_clean_cache_with_no_sensors_for_future_frames(tmp_path):
    settings = NavsimDataset.write_sample(tmp_path / "raw")
    report = build(configure(NavsimDataset, tmp_path / "raw", tmp_path / "out", **settings))

    assert outcomes(report, "cache") == (9, 0, 0, 0)
    assert (report.splits.sizes, report.warnings) == ({"train": 6, "val": 3}, [])
    assert len(list((tmp_path / "raw").rglob("*.pcd"))) == 9
    entries = list((tmp_path / "out/cache").rglob("*"))
    assert len(entries) == 3 + 9 + 18
    assert {path.name for path in entries if path.is_file()} == {"transfuser_feature.gz", "transfuser_target.gz"}


def test_recognise(tree):
    assert NavsimDataset.recognise(tree.raw) == {}
    assert NavsimDataset.recognise(tree.raw / "maps") is None
    tree.logs_folder.rename(tree.logs_folder.with_name("mini"))
    assert NavsimDataset.recognise(tree.raw) == {"data_split": "mini"}
    with pytest.raises(UsageError, match="set data_split to one of mini"):
        tree.build()


def test_planning_imports_nothing_heavy(tree):
    script = f"""
import sys
from robo_assets.datasets.navsim.dataset import NavsimDataset as Kind
dataset = Kind("n", Kind.settings_model(kind="navsim", raw={str(tree.raw)!r}, out={str(tree.out)!r}))
(step,) = dataset.steps()
step.recipes(), step.checks(), step.columns(), dataset.splitter()
step.describe(dataset.items(dataset.partitions()[0])[0], {{}})
print(sys.modules.keys() & {{"torch", "cv2", "shapely", "pyproj", "pyarrow", "dagster"}})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_build_with_nothing_to_do_unpickles_nothing_even_with_another_filter(tree, monkeypatch):
    tree.build(builders=LIGHT)
    monkeypatch.setattr(listing, "read_log", None)
    assert outcomes(tree.build(builders=LIGHT), "cache") == (0, 9, 0, 0)
    assert outcomes(tree.build(builders=LIGHT, frame_interval=2), "cache") == (0, 6, 3, 0)


def test_a_moved_and_saved_again_tree_rebuilds_nothing(tree):
    tree.build()
    with tree.editing(0):
        pass
    tree.raw = shutil.copytree(tree.raw, tree.folder / "elsewhere", copy_function=shutil.copyfile)
    assert outcomes(tree.build(), "cache") == (0, 9, 0, 0)


def test_a_forced_build_gives_the_same_bytes(tree):
    tree.build(max_scenes=2)
    before = published(tree.out)
    assert tree.build({"force": True}, max_scenes=2).steps["cache"].built == 2
    assert published(tree.out) == before


def test_an_empty_cache_file_is_rebuilt(tree):
    tree.build(builders=LIGHT)
    emptied = tree.output(1, 4, "trajectory_target")
    emptied.write_bytes(b"")
    with tree.watching() as written:
        tree.build(builders=LIGHT)
    assert written == {emptied}
    assert plain_load(emptied)["trajectory"].shape == (8, 3)


@pytest.mark.parametrize(
    ("change", "rebuilt"),
    [
        ({"transfuser": {"use_ground_plane": True}}, {"transfuser_feature"}),
        ({"transfuser": {"bev_pixel_size": 0.5}}, {"transfuser_target"}),
        ({"transfuser": {"lidar_max_x": 40}}, {"transfuser_feature", "transfuser_target"}),
        ({"num_poses": 4}, {"trajectory_target", "transfuser_target"}),
        ({"transfuser": {"pixels_per_meter": 4.5, "max_height_lidar": 100}, "num_future_frames": 12}, set()),
    ],
)
def test_a_setting_rebuilds_only_the_builders_that_it_shapes(tree, change, rebuilt):
    tree.build(builders=BUILT_IN, max_scenes=1)
    with tree.watching() as written:
        tree.build(builders=BUILT_IN, max_scenes=1, **change)
    assert {path.stem for path in written} == rebuilt


def test_adding_a_builder_builds_only_it_and_removing_one_retires_its_files(tree):
    tree.build(builders=LIGHT[:1])
    with tree.watching() as written:
        tree.build(builders=LIGHT)
    assert [path.stem for path in written] == ["trajectory_target"] * 9
    tree.build(builders=LIGHT[1:])
    assert set(tree.cache.glob("*/*/*")) == written


def test_editing_a_frame_rebuilds_only_the_files_that_see_it(tree):
    settings = {"builders": BUILT_IN, "log_names": tree.logs[:1]}
    tree.build(**settings)
    with tree.editing(0) as frames:
        frames[13]["ego2global_translation"] = frames[13]["ego2global_translation"] + 1  # The last pose of frame 5.
        frames[3]["anns"]["gt_boxes"] = frames[3]["anns"]["gt_boxes"] + 1
        frames[6]["anns"]["gt_boxes"] = frames[6]["anns"]["gt_boxes"] + 1
    shutil.copyfile(tree.sensor_file(0, 3, "CAM_F0"), tree.sensor_file(0, 4, "CAM_F0"))
    with tree.watching() as written:
        tree.build(**settings)
    seen = [(5, "trajectory_target"), (5, "transfuser_target"), (3, "transfuser_target"), (4, "transfuser_feature")]
    assert written == {tree.output(0, frame, builder) for frame, builder in seen}


def test_a_new_map_rebuilds_the_targets_of_its_city(tree):
    tree.build(builders=["ego_status_feature", "transfuser_target"])
    with next((tree.raw / "maps/sg-one-north").glob("*/map.gpkg")).open("ab") as file:
        file.write(bytes(4096))
    with tree.watching() as written:
        tree.build(builders=["ego_status_feature", "transfuser_target"])
    assert written == {tree.output(1, frame, "transfuser_target") for frame in (3, 4, 5)}


@pytest.mark.parametrize("saved_frames", [True, False])
def test_a_worker_builds_only_from_the_frames_that_were_listed(tree, monkeypatch, saved_frames):
    dataset = tree.dataset(builders=LIGHT[:1])
    dataset.cache.writable = saved_frames
    (step,), item, output = dataset.steps(), dataset.items(tree.logs[0])[0], tree.folder / "one.gz"
    job = Job(item, step.describe(item, {}), {}, {"ego_status_feature": [output]}, output.parent)
    speed = np.float32(tree.frames(0)[3]["ego_dynamic_state"][0])
    with monkeypatch.context() as patch:
        if saved_frames:
            patch.setattr(frame_store, "read_log", None)
        step.build(job)
    assert plain_load(output)["ego_status"][0] == speed

    with tree.editing(0) as frames:
        frames[3]["ego_dynamic_state"][0] = 99.0
    os.utime(tree.log_file(0), (1, 1))
    later = dataset.fresh()
    later.cache.writable = saved_frames
    later.items(tree.logs[0])
    with pytest.raises(RunFailed, match="changed while it was being built"):
        step.build(job)


def test_adoption_keeps_sound_files_and_replaces_the_rest(tree):
    tree.build(log_names=tree.logs[:1])
    clean = published(tree.out)
    shutil.rmtree(tree.out / ".robo_assets")
    unsound = [tree.output(0, frame, "transfuser_target") for frame in (3, 4, 5)] + [
        tree.output(0, 3, "transfuser_feature")
    ]
    unsound[0].write_bytes(unsound[0].read_bytes()[:-9])
    write_tensors(unsound[1], plain_load(unsound[1]) | {"trajectory": np.zeros((10, 3))})
    write_tensors(unsound[2], plain_load(unsound[2]) | {"trajectory": np.full((8, 3), np.nan)})
    write_tensors(unsound[3], {"status_feature": np.zeros(8, np.float32)})

    with pytest.raises(UsageError, match="--adopt"):
        tree.build(log_names=tree.logs[:1])
    with tree.watching() as written:
        tree.build({"adopt": True}, log_names=tree.logs[:1])
    assert written == set(unsound)
    assert published(tree.out) == clean


def test_checks_fail_on_a_damaged_file_and_previews_show_three_panels(tree):
    tree.build(frame_interval=3)
    damaged = tree.output(1, 3, "transfuser_target")
    damaged.write_bytes(damaged.read_bytes()[:100])
    found = support.inspect(tree.dataset(frame_interval=3), "cache", tree.logs, pictures=1)

    assert [len(one.checks["cache_loads"].failures) for one in found.values()] == [0, 1, 0]
    picture = found[tree.logs[0]].picture
    assert picture.caption == f"{tree.token(0, 3)}: cameras, lidar, map with trajectory"
    assert Image.open(io.BytesIO(picture.data)).size == (480, 120 + 4 + 159)


def test_columns_and_the_estimate_follow_the_settings(tree):
    (step,) = tree.dataset(transfuser={"use_ground_plane": True}).steps()
    (light,) = tree.dataset(builders=LIGHT).steps()
    assert {column.name: column.type for column in step.columns()}[
        "transfuser_feature.lidar_feature"
    ] == "float32 [2, 256, 256]"
    assert light.estimate_bytes(None) < 2_000 < 900_000 < step.estimate_bytes(None) < 1_500_000


def test_many_new_logs_are_read_by_workers_and_a_corrupt_one_is_still_rejected_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("robo_assets.engine.running.build._FEWEST_CHORES", 2)
    settings = NavsimDataset.write_sample(tmp_path / "raw")
    corrupt = min((tmp_path / "raw").rglob("*.pkl"))
    corrupt.write_bytes(b"cut")
    read_here, read_log = set(), listing.read_log
    monkeypatch.setattr(listing, "read_log", lambda path: read_here.add(str(path)) or read_log(path))

    report = build(configure(NavsimDataset, tmp_path / "raw", tmp_path / "out", **settings))

    assert outcomes(report, "cache") == (6, 0, 0, 1)
    assert read_here == {str(corrupt)}
