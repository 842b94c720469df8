"""Millimetres come back exactly, holes included, from each source and each output."""

import json
from fractions import Fraction

import av
import h5py
import numpy as np
import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.episodes.sample import write_replay_buffer
from robo_assets.engine.errors import UsageError
from robo_assets.episodes.depth import in_colour, millimetres
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.hdf5_files import numbers, write_aloha
from robo_assets_tests.episodes.rlds_files import jpeg, plain_episode, write_rlds
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.judges.tfds import read_with_tfds
from robo_assets_tests.support import build, configure

DEPTH = np.random.default_rng(0).choice(np.array([0, 1, 437, 4096, 12_001, 65_535], "u2"), (6, 64, 96))
METRES = np.where(DEPTH, DEPTH / 1000, np.nan).astype("f4")


def record(raw, stored=DEPTH):
    with h5py.File(write_aloha(raw / "episode_0.hdf5", 6, cameras=["top"]), "a") as file:
        file["observations/top_depth"] = stored
    return raw


def convert(tmp_path, **settings):
    build(configure(EpisodesDataset, record(tmp_path / "raw"), tmp_path / "out", fps=10, depth=True, **settings))
    return tmp_path / "out"


def depth_of(raw):
    episodes = open_episodes(raw, depth=True)
    return np.array(list(episodes[0].frames(*episodes.schema.depth)))


def test_what_is_no_reading_becomes_a_hole_and_is_shown_black():
    frame = millimetres(np.array([[np.nan, np.inf, -np.inf, -1, 70, 0.4, 3]]))
    assert frame.tolist() == [[0, 0, 0, 0, 0, 400, 3000]]
    hole, near, far = in_colour(frame)[0, -3:]
    assert not hole.any() and near[0] > near[2] and far[2] > far[0]


@pytest.mark.parametrize("stored", [DEPTH, METRES[..., None], DEPTH.astype("f8")], ids=["mm", "m", "float mm"])
def test_hdf5_zarr_and_rlds_give_millimetres(tmp_path, stored):
    write_replay_buffer(tmp_path / "a.zarr", [{"state": numbers(0, 6, 2), "action": numbers(1, 6, 2), "depth": stored}])
    values = [jpeg(frame, "PNG") for frame in stored] if stored is DEPTH else stored
    rlds = write_rlds(tmp_path, {"train": [plain_episode(0) | {"steps/observation/depth": values}]})
    for raw in (record(tmp_path / "hdf5", stored), tmp_path / "a.zarr", rlds):
        assert np.array_equal(depth_of(raw), DEPTH)


@pytest.mark.parametrize("output", ["lerobot", "rlds"])
def test_depth_is_thinned_and_resized_without_blending(tmp_path, output):
    found = depth_of(convert(tmp_path, output=output, frame_step=2, size={"top_depth": [128, 192]}))
    assert np.array_equal(found, DEPTH[::2].repeat(2, axis=1).repeat(2, axis=2))


def test_lerobots_depth_video_is_read_by_its_scale(tmp_path):
    out = tmp_path / "out"
    build(configure(EpisodesDataset, record(tmp_path / "raw"), out, fps=10, output="lerobot_v21"))
    levels, (path,) = DEPTH % 4096, out.glob("videos/*/*/*.mp4")
    path.unlink()
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx265", Fraction(10), options={"x265-params": "lossless=1:log-level=none"})
        stream.height, stream.width, stream.pix_fmt = 64, 96, "gray12le"
        for frame in (*(av.VideoFrame.from_ndarray(frame, "gray12le") for frame in levels), None):
            file.mux(stream.encode(frame))
    info = json.loads((out / "meta/info.json").read_text())
    scale = {"video.depth_min": 0, "video.depth_max": 4.095, "video.use_log": False, "video.pix_fmt": "gray12le"}
    info["features"]["observation.images.top"] |= {"shape": [64, 96, 1], "info": {"is_depth_map": True} | scale}
    (out / "meta/info.json").write_text(json.dumps(info))
    assert np.array_equal(depth_of(out), levels)


def test_depth_is_named_unless_asked_for_and_other_outputs_refuse_it(tmp_path):
    raw = record(tmp_path / "raw")
    assert "top_depth (depth, which `depth`" in str(
        configure(EpisodesDataset, raw, tmp_path / "out", fps=10).warnings()
    )
    with pytest.raises((UsageError, ValueError), match="`depth` needs output"):
        convert(tmp_path, output="lerobot_v21")


@pytest.mark.readers
def test_the_newest_lerobot_reads_exact_millimetres(tmp_path):
    found = read_with_lerobot(convert(tmp_path), newest=True)
    assert np.array_equal(found.rows["observation.images.top_depth"][:, 0], DEPTH)
    assert found.stats["observation.images.top_depth"]["mean"].item() == pytest.approx(DEPTH.mean())


@pytest.mark.readers
def test_tfds_reads_exact_millimetres(tmp_path):
    out = convert(tmp_path, output="rlds")
    (episode,) = read_with_tfds(out, next(out.glob("*/1.0.0")).parent.name)["splits"]["train"]
    assert np.array_equal(episode["steps/observation/top_depth"][..., 0], DEPTH)
