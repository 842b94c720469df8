"""TensorFlow Datasets itself says what the RLDS source should read, and whether the RLDS output is right."""

import numpy as np
import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.episodes.outputs.rlds import writer
from robo_assets.episodes.outputs.rlds.names import TFDS_OWN, tfds_name
from robo_assets.media.images.decoding import decode
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.recordings import decoded, record, recordings
from robo_assets_tests.episodes.rlds_files import droid_episode, jpeg, moving_frames, write_rlds
from robo_assets_tests.judges.tfds import names_in_tfds, read_with_tfds, write_with_tfds
from robo_assets_tests.support import SHARED, build, configure

pytestmark = pytest.mark.readers
BRIDGE = SHARED / "data/rlds_bridge"


def texts(values):
    return [value.decode() for value in values]


def assert_read_as_tfds_reads(data_dir, name):
    episodes, splits = open_episodes(data_dir), read_with_tfds(data_dir, name)["splits"]
    wanted = [theirs for split in sorted(splits) for theirs in splits[split]]
    assert [episode.listed.ref.split for episode in episodes] == [at for at in sorted(splits) for _ in splits[at]]
    for ours, theirs in zip(episodes, wanted, strict=True):
        for column, values in ours.columns.items():
            found = theirs[f"steps/{column}"]
            assert values.tolist() == (texts(found) if values.dtype == object else found.tolist()), column
        assert ours.instructions == texts(next(values for key, values in theirs.items() if key.endswith("instruction")))
        for camera in episodes.schema.cameras:
            # TensorFlow's JPEG decoder is less exact.
            assert np.abs(np.array(list(ours.frames(camera)), int) - theirs[f"steps/observation/{camera}"]).mean() < 3
        for key, value in ours.metadata.items():
            found = theirs.get(f"episode_metadata/{key}", theirs.get(key))
            assert value == (found.decode() if isinstance(found, bytes) else found.tolist())
    return episodes


def assert_converted_unchanged(data_dir, name, out, as_name, splits=None, **settings):
    """Returns the fields that are not in the output under their own names."""
    model = configure(EpisodesDataset, data_dir, out, output="rlds", fps=5, **settings).settings
    build(EpisodesDataset(as_name, model))
    before, after = (read_with_tfds(*where)["splits"] for where in ((data_dir, name), (out, tfds_name(as_name))))
    assert after.keys() == (splits or before.keys())
    for split in after:
        for source, made in zip(before[split], after[split], strict=True):
            source["steps/is_last"] = source["steps/is_first"][::-1]  # The Bridge sample's episodes were cut short.
            assert [key for key in source.keys() & made if not np.array_equal(source[key], made[key])] == []
    return source.keys() - made.keys()


def test_what_tfds_writes_is_read_as_it_reads_it_and_can_be_written_again(tmp_path):
    write_with_tfds(tmp_path / "raw")
    schema = assert_read_as_tfds_reads(tmp_path / "raw", "odd_features").schema
    assert schema.left_out.keys() == {"contacts", "depth"} and len(schema.cameras) == 3
    settings = {"cameras": ["image", "any_size"]}
    assert assert_converted_unchanged(tmp_path / "raw", "odd_features", tmp_path / "out", "again", **settings) == {
        *("steps/contacts", "steps/observation/depth", "steps/observation/packed_image"),
        *("steps/action/world_vector", "steps/action/rotation_delta", "steps/observation/natural_language_instruction"),
        *("episode_id", "episode_metadata/extrinsics"),
    }


@pytest.mark.reference
@pytest.mark.skipif(not BRIDGE.exists(), reason="needs the reference data")
def test_real_bridge_is_read_as_tfds_reads_it_and_comes_out_with_every_value_and_pixel(tmp_path):
    assert len(assert_read_as_tfds_reads(BRIDGE, "bridge_dataset")) == 50
    # The sample's val repeats its train, and so is left out.
    assert not assert_converted_unchanged(BRIDGE, "bridge_dataset", tmp_path, "bridge", {"train"})


def test_every_name_that_tfds_has_taken_is_avoided():
    assert set(names_in_tfds()) - {"odd_features"} == TFDS_OWN  # That one is the judge's own.


def test_droid_keeps_the_fields_that_its_loaders_ask_for_and_may_mix_jpeg_and_png(tmp_path):
    written = [droid_episode(seed) for seed in range(3)]
    written[1]["steps/observation/wrist_image_left"] = [jpeg(frame, "PNG") for frame in moving_frames(0, 6)]
    write_rlds(tmp_path / "raw", {"train": written}, "droid_100")
    assert not assert_converted_unchanged(tmp_path / "raw", "droid_100", tmp_path / "out", "fewer")


@pytest.mark.parametrize("skip_decoding", [False, True])
def test_tfds_opens_the_output_without_builder_code(tmp_path, monkeypatch, skip_decoding):
    monkeypatch.setattr(writer, "SHARD_BYTES", 80_000)
    raw, out = tmp_path / "raw", tmp_path / "out"
    written = [record(raw, number) for number in range(5)]
    settings = {"output": "rlds", "state_columns": ["grip"], "rename": {"pose": "observation/arm/pose.left"}}
    build(recordings(raw, out, **settings))
    read = read_with_tfds(out, "episodes", skip_decoding)
    assert len(list(out.glob("episodes/1.0.0/*.tfrecord-*"))) > 1 and read["metadata"]["robo_assets"]["fps"] == 15
    for number, (found, rows) in enumerate(zip(read["splits"]["train"], written, strict=True)):
        is_last = np.arange(len(rows["grip"])) == len(rows["grip"]) - 1
        wanted = {"observation/state": rows["grip"][:, None], "action": rows["command"], "contact": rows["contact"]}
        wanted |= {"observation/arm/pose.left": rows["pose"], "is_first": is_last[::-1], "is_last": is_last}
        wanted |= {
            "joints": np.array([at.tobytes() for at in rows["joints"]], object) if skip_decoding else rows["joints"]
        }
        for key, values in wanted.items():
            np.testing.assert_array_equal(found[f"steps/{key}"], values, strict=True)
        assert texts(found["steps/language_instruction"]) == rows["task"].tolist()
        frames = found["steps/observation/front"]
        frames = np.array(list(map(decode, frames)) if skip_decoding else frames, int)
        assert np.abs(frames - decoded(raw / f"{number}/front.mp4")).mean() < 3
        metadata = {key: value for key, value in found.items() if not key.startswith("steps/")}
        assert metadata["episode_metadata/success"] == (number % 2 == 0) and not any(map(np.ndim, metadata.values()))
        assert metadata["episode_metadata/source_id"].decode() == str(number)
    (out / "episodes/1.0.0/dataset_info.json").unlink()
    with pytest.raises(AssertionError, match=r"FileNotFoundError.*dataset_info\.json"):
        read_with_tfds(out, "episodes")
