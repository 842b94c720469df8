import json
import shutil

import numcodecs
import numpy as np
import pytest
import zarr

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.episodes.sample import push, write_replay_buffer
from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.episodes.sources.zarr_store import ZarrStore
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.recordings import manifest_of
from robo_assets_tests.support import build, configure, outcomes

EPISODES = [push(seed) for seed in range(3)]


@pytest.fixture
def raw(tmp_path):
    write_replay_buffer(tmp_path / "raw/a.zarr", EPISODES, 8)
    return tmp_path / "raw/a.zarr"


def convert(raw, out, **settings):
    return build(configure(EpisodesDataset, raw, out, **{"fps": 10} | settings))


@pytest.mark.parametrize(
    ("stored", "zipped"),
    [
        (lambda frames: frames, None),
        (lambda frames: frames.astype(np.float32), "."),
        (lambda frames: frames.transpose(0, 3, 1, 2) / 255, "a.zarr"),
    ],
)
def test_folders_and_zips_of_any_pixel_type_give_the_same_episodes(tmp_path, stored, zipped):
    write_replay_buffer(raw := tmp_path / "a.zarr", [each | {"top": stored(each["top"])} for each in EPISODES])
    if zipped:
        raw = shutil.make_archive(tmp_path / "a.zarr", "zip", raw if zipped == "." else tmp_path, zipped)
    for episode, wanted in zip(open_episodes(raw), EPISODES, strict=True):
        assert np.array_equal(episode.state, wanted["state"]) and np.array_equal(episode.action, wanted["action"])
        assert np.array_equal(list(episode.frames("top")), wanted["top"])


@pytest.mark.parametrize(("compressor", "level", "shuffle"), [("zstd", 1, 2), ("lz4", 5, 1), ("zstd", 0, 0)])
def test_any_rows_of_a_chunk_of_many_blocks_are_read_rightly(tmp_path, compressor, level, shuffle):
    values = np.random.default_rng(0).integers(0, 9, (50, 71, 37)).astype(np.float32)
    blosc = numcodecs.Blosc(compressor, level, shuffle, blocksize=1 << 14)
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    group.create_array("data/top", data=values, chunks=(29, 71, 37), compressors=blosc)
    store = ZarrStore(tmp_path)
    for start, stop in [(0, 29), (0, 1), (5, 17), (28, 29), (20, 40), (29, 50), (49, 50)]:
        assert np.array_equal(store.read("top", start, stop), values[start:stop])
    chunk = tmp_path / "data/top/0.0.0"
    chunk.write_bytes(chunk.read_bytes()[:100])
    with pytest.raises(BadInput, match="cannot be read"):
        store.read("top", 5, 17)


def test_pictures_that_are_measured_while_they_are_hashed_get_the_same_measures(tmp_path):
    frozen = EPISODES[0] | {"top": EPISODES[0]["top"][:1].repeat(len(EPISODES[0]["top"]), axis=0)}
    write_replay_buffer(tmp_path / "a.zarr", [frozen, EPISODES[1]])
    convert(tmp_path / "a.zarr", tmp_path / "together")
    convert(tmp_path / "a.zarr", tmp_path / "apart", measure_pictures=False)
    convert(tmp_path / "a.zarr", tmp_path / "apart")
    assert manifest_of(tmp_path / "together").equals(manifest_of(tmp_path / "apart"))
    assert manifest_of(tmp_path / "together").frozen_seconds["0"] > 1


def test_an_episode_that_is_appended_is_the_only_one_encoded(raw, tmp_path):
    convert(raw, tmp_path / "out")
    write_replay_buffer(raw, [*EPISODES, push(3)], 8)
    assert outcomes(convert(raw, tmp_path / "out"), "videos") == (1, 3, 0, 0)


@pytest.mark.parametrize(("damage", "cause"), [(None, "would read as zeros"), (b"junk", "cannot be read")])
def test_a_lost_or_damaged_chunk_costs_its_episode(raw, tmp_path, damage, cause):
    chunk = raw / "data/top/4.0.0.0"
    chunk.write_bytes(damage) if damage else chunk.unlink()
    (reject,) = convert(raw, tmp_path / "out").steps["rows"].rejects
    assert reject.item == "1" and str(raw) in reject.reason and cause in reject.reason
    assert manifest_of(tmp_path / "out").index.tolist() == ["0", "2"]


def test_a_huge_declared_shape_is_not_read(raw):
    header = raw / "data/state/.zarray"
    declared = json.loads(header.read_text())
    header.write_text(json.dumps(declared | {"shape": [declared["shape"][0], 1 << 24], "chunks": [8, 1 << 20]}))
    with pytest.raises(BadInput, match="declares the shape"):
        len(open_episodes(raw)[0])


def test_an_unknown_rate_is_asked_for(raw, tmp_path):
    with pytest.raises(UsageError, match="does not record its rate, so set `fps`"):
        convert(raw, tmp_path / "out", fps=None)


def test_merged_datasets_keep_their_episodes_apart_and_say_how_they_differ(raw, tmp_path):
    write_replay_buffer(raw.with_name("b.zarr"), [push(5) | {"extra": push(5)["distance"]}])
    (raw.parent / "latest").symlink_to("b.zarr")
    report = convert(raw.parent, tmp_path / "out")
    assert manifest_of(tmp_path / "out").index.tolist() == ["a.zarr/0", "a.zarr/1", "a.zarr/2", "b.zarr/0"]
    assert "Not carried: extra (the datasets that are merged differ in it)" in report.all_warnings
    odd = push(6)
    write_replay_buffer(raw.with_name("c.zarr"), [odd | {"state": odd["state"][:, :2], "top": odd["top"][:, :32]}])
    with pytest.raises(UsageError) as refusal:
        convert(raw.parent, tmp_path / "fresh")
    assert "width (`state_columns`) is 4 in a.zarr, b.zarr but 2 in c.zarr" in str(refusal.value)
    assert "[32, 64] in c.zarr" in str(refusal.value)
