"""Damaged, missing and hostile raw data costs only the tokens that need it."""

import os
import pickle
import shutil
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from robo_assets.datasets.navsim.frame_store import to_records
from robo_assets.datasets.navsim.logs import read_log
from robo_assets.datasets.navsim.sample.tree import drive
from robo_assets.engine.errors import BadInput, UsageError
from robo_assets_tests.datasets.navsim.trees import LIGHT, plain_load
from robo_assets_tests.support import outcomes


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def claim_a_huge_size(path):
    path.write_bytes(path.read_bytes().replace(struct.pack(">HH", 1080, 1920), struct.pack(">HH", 60_000, 60_000), 1))


@pytest.mark.parametrize(
    ("sensor", "damage", "message"),
    [
        ("lidar", os.unlink, "is missing"),
        ("lidar", halve, "is cut short"),
        ("CAM_L0", halve, "is not a whole JPEG"),
        ("CAM_F0", lambda path: path.write_bytes(b""), "is not a whole JPEG"),
        ("CAM_F0", claim_a_huge_size, "60000x60000 pixels"),
        ("CAM_R0", lambda path: Image.new("RGB", (640, 480)).save(path), "640x480 pixels, too few"),
        ("CAM_R0", lambda path: Image.new("RGB", (1920, 1200)).save(path), "differ in their number of rows"),
        ("CAM_R0", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
    ],
)
def test_a_bad_sensor_file_rejects_only_its_token_until_it_is_mended(tree, sensor, damage, message):
    file = tree.sensor_file(0, 4, sensor)
    sound = file.read_bytes()
    damage(file)
    report = tree.build(max_scenes=2)

    (reject,) = report.rejects
    assert reject.item == tree.token(0, 4)
    assert message in reject.reason
    assert file.name in reject.reason
    assert tree.cached_tokens() == {tree.token(0, 3)}
    file.write_bytes(sound)
    assert outcomes(tree.build(max_scenes=2), "cache") == (1, 1, 1, 0)


def test_sensors_and_maps_that_no_builder_needs_may_be_absent(tree):
    tree.sensor_file(0, 3, "lidar").unlink()
    shutil.rmtree(tree.raw / "maps")
    report = tree.build(builders=["transfuser_feature"], transfuser={"latent": True}, max_scenes=1)
    assert (report.steps["cache"].built, report.rejects) == (1, [])
    shutil.rmtree(tree.raw / "sensor_blobs")
    tree.out = tree.folder / "another out"
    assert outcomes(tree.build(builders=LIGHT), "cache") == (9, 0, 0, 0)


@pytest.mark.parametrize(("folder", "message"), [("maps", "set `maps`"), ("sensor_blobs", "missing or empty")])
def test_a_dropped_mount_stops_the_build_and_retires_nothing(tree, folder, message):
    tree.build(max_scenes=1)
    shutil.rmtree(tree.raw / folder)
    with pytest.raises(UsageError, match=message):
        tree.build(max_scenes=1)
    assert tree.cached_tokens() == {tree.token(0, 3)}


def test_a_map_index_that_cannot_be_read_is_named(tree):
    (index,) = (tree.raw / "maps").glob("*.json")
    for text in ("{\n,}", "[" * 100_000, "1" * 5000):
        index.write_text(text)
        with pytest.raises(UsageError, match=f"{index.name}.* not valid JSON"):
            tree.build(max_scenes=1)


def test_a_bad_map_rejects_only_its_city(tree):
    maps = shutil.move(tree.raw / "maps", tree.folder / "other maps")
    halve(next(maps.glob("sg-one-north/*/map.gpkg")))
    with tree.editing(2) as frames:
        frames[3]["map_location"] = "atlantis"
    report = tree.build(builders=["transfuser_target"], maps=maps)

    reasons = {reject.item: reject.reason for reject in report.rejects}
    assert outcomes(report, "cache") == (5, 0, 0, 4)
    assert "no version for the city 'atlantis'" in reasons[tree.token(2, 3)]
    assert "map.gpkg" in reasons[tree.token(1, 3)]


def test_frames_without_annotations_serve_builders_that_need_none(tree):
    with tree.editing(0) as frames:
        for frame in (frames[3], *frames[6:]):
            del frame["anns"]
    assert outcomes(tree.build(builders=[*LIGHT, "transfuser_feature"], max_scenes=3), "cache") == (3, 0, 0, 0)
    (reject,) = tree.build(builders=["transfuser_target"]).rejects
    assert reject.item == tree.token(0, 3)
    assert f"{tree.logs[0]}.pkl: frame {reject.item} has no annotations" in reject.reason


def test_impossible_values_reject_the_tokens_that_use_them(tree):
    with tree.editing(0) as frames:
        frames[3]["anns"]["gt_names"] = np.array(["unicorn"] * 24)
        frames[4]["anns"]["gt_boxes"] = np.full((24, 7), 1e30)
        frames[13]["ego2global_rotation"] = np.zeros(4)
    with tree.editing(1) as frames:
        frames[3]["ego_dynamic_state"][0] = float("nan")
        frames[4]["anns"] = {key: np.array([]) for key in frames[4]["anns"]}
    report = tree.build(builders=["ego_status_feature", "transfuser_target"])

    reasons = {reject.item: reject.reason for reject in report.rejects}
    wanted = {(0, 3): "'unicorn'", (0, 4): "1e+30", (0, 5): "ego poses give nan", (1, 3): "ego_dynamic_state"}
    assert len(reasons) == len(wanted)
    for place, message in wanted.items():
        assert message in reasons[tree.token(*place)]
    assert not plain_load(tree.output(1, 4, "transfuser_target"))["agent_labels"].any()


def test_a_corrupt_log_rejects_only_that_log_until_it_is_mended(tree):
    tree.build(builders=LIGHT)
    sound = tree.log_file(1).read_bytes()
    halve(tree.log_file(1))
    report = tree.build(builders=LIGHT)

    assert outcomes(report, "cache") == (0, 6, 0, 1)
    assert report.rejects[0].item == tree.logs[1]
    assert f"{tree.logs[1]}.pkl is cut short" in report.rejects[0].reason
    tree.log_file(1).write_bytes(sound)
    assert outcomes(tree.build(builders=LIGHT), "cache") == (0, 9, 0, 0)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("token", "../../escape", "token is '../../escape'"),
        ("log_name", "../escape", "frames of the log '../escape'"),
        ("map_location", "../..", "map_location is"),
        ("lidar_path", "../../../secret.pcd", "stays inside"),
        ("lidar_path", "/secret.pcd", "stays inside"),
        ("lidar_path", "x" * 300, "wanted the name of a file"),
        ("ego2global_rotation", np.zeros(3), r"frame 2: ego2global_rotation is float64 \(3,\); wanted .*\(4,\)"),
        ("timestamp", 1 << 70, "timestamp is not as in an OpenScene log"),
        ("cams", None, "cams is not"),
    ],
)
def test_a_malformed_frame_is_named(tree, key, value, message):
    with tree.editing(0) as frames:
        frames[2][key] = value
    with pytest.raises(BadInput, match=f"{tree.logs[0]}.pkl.*{message}"):
        tree.dataset().items(tree.logs[0])


def test_a_log_cannot_run_code_or_repeat_a_token(tree):
    tree.log_file(0).write_bytes(pickle.dumps([Payload(tree.folder / "ran")]))
    with tree.editing(1) as frames:
        frames[4]["token"] = frames[3]["token"]
    first, second = tree.build(builders=LIGHT).rejects
    assert "was not run" in first.reason
    assert "occurs twice" in second.reason
    assert not (tree.folder / "ran").exists()


_FRAME = next(drive(0, 1, 2, np.random.default_rng(0)))
_PLACES = [(None, key) for key in _FRAME] + [("anns", key) for key in _FRAME["anns"]] + [("cams", "CAM_F0")]
_ANYTHING = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.binary()
    | arrays(st.sampled_from(["f8", "i1", "?", "U2", "c8"]), array_shapes(min_dims=0, min_side=0, max_side=4)),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=6,
)  # fmt: skip


@given(_ANYTHING)
def test_any_value_in_any_field_is_read_or_rejected(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / f"{_FRAME['log_name']}.pkl"
    for parent, key in _PLACES:
        change = {parent: _FRAME[parent] | {key: value}} if parent else {key: value}
        path.write_bytes(pickle.dumps([_FRAME | change], 5))
        try:
            assert len(to_records(read_log(path))) == 2
        except BadInput as error:
            assert path.name in str(error)


@pytest.mark.parametrize("marker", [b"\xff\xdb", b"\xff\xda", b"\xff\xd9"])
def test_stray_bytes_in_a_jpeg_change_nothing_and_hide_no_cut(tree, marker):
    file = tree.sensor_file(0, 3, "CAM_F0")
    tree.build(max_scenes=1)
    sound = tree.output(0, 3, "transfuser_feature").read_bytes()
    file.write_bytes(file.read_bytes().replace(marker, bytes(range(1, 40)) + marker, 1))
    assert tree.build(max_scenes=1).steps["cache"].built == 1
    assert tree.output(0, 3, "transfuser_feature").read_bytes() == sound
    halve(file)
    assert "is not a whole JPEG" in tree.build(max_scenes=1).rejects[0].reason


def test_a_log_or_a_map_that_is_an_lfs_pointer_is_named(tree):
    for file in (tree.log_file(0), *tree.raw.glob("maps/*/*/map.gpkg")):
        file.write_text("version https://git-lfs.github.com/spec/v1\n")
    reasons = [reject.reason for reject in tree.build(builders=["transfuser_target"]).rejects]
    assert len(reasons) == 7 and all("is a Git LFS pointer" in reason for reason in reasons)


@pytest.mark.parametrize("setting", ["scene_filter", "split_file"])
def test_a_yaml_file_of_gigabytes_is_refused_unread(tree, setting):
    (file := tree.folder / "huge.yaml").touch()
    os.truncate(file, 1 << 40)
    with pytest.raises(UsageError, match=r"huge\.yaml holds .* at most 16 MiB$"):
        tree.build(builders=["trajectory_target"], **{setting: file})
    assert not tree.cached_tokens()


def test_a_latent_cache_warns_of_the_release_that_cannot_read_it(tree):
    assert "NAVSIM 1.1" in tree.dataset(transfuser={"latent": True}).warnings()[0]
    assert not tree.dataset(transfuser={"latent": True}, builders=["transfuser_target"]).warnings()
