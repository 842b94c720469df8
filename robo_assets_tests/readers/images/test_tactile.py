import io
import json
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from robo_assets.datasets.tactile.dataset import TactileDataset
from robo_assets.datasets.tactile.sample import write_frames
from robo_assets.readers.tactile import META_COLUMNS, ColorJitterConfig, TactileParquetDataset, default_image_transform
from robo_assets_tests.datasets.shards.fixtures import (
    encode,
    frame,
    manifest,
    picture,
    shard_name,
    tactile,
    write_tactile,
)
from robo_assets_tests.readers.images.baselines import load_reference, tactile_sample
from robo_assets_tests.support import SHARED, build, configure


def ids(dataset):
    return [dataset.sample_id(index) for index in range(len(dataset))]


@pytest.mark.parametrize("pack", ["none", "encoded", "pixels", "not built"])
def test_tensors_are_exact_packed_or_not(tmp_path, cache, pack):
    good = frame(0)
    write_frames(tmp_path / "raw" / shard_name(0), [*[good] * 298, good | {"image": None}, frame(1)])
    write_frames(tmp_path / "raw" / shard_name(1), [frame(2)])
    if pack == "not built":
        with pytest.warns(UserWarning, match="1 rows rejected: no image"):
            dataset = TactileParquetDataset(tmp_path / "raw", image_size=16)
    else:
        build(tactile(tmp_path, pack=pack))
        dataset = TactileParquetDataset(tmp_path / "out", image_size=16)
    assert (dataset.file_lengths(), dataset.num_files) == ([299, 1], 2)
    assert dataset.sample_id(-2) == "train-00000-of-00009:299"
    for index, seed in ((298, 1), (299, 2), (130, 0)):
        assert dataset[index].is_contiguous()
        assert torch.equal(dataset[index], tactile_sample(frame(seed)["image"], 16))
    # A large row group is mapped from one copy on disk, and never held by a worker.
    assert len(list(cache.glob("*.arrow"))) == (pack in ("none", "not built"))


@pytest.mark.parametrize("pack", ["none", "encoded", "pixels"])
def test_exif_rotation_odd_xmp_and_sixteen_bits_hold_on_every_path(tmp_path, pack):
    tags = Image.Exif()
    tags[274] = 6
    upright = picture(0, 64, 96).convert("L")
    images = [
        encode(upright, "PNG"),
        encode(upright.rotate(90, expand=True).convert("RGB"), quality=95, exif=tags),
        encode(upright.convert("RGB"), quality=95, xmp=b"\xff\xfe caf\xe9"),
        encode(Image.fromarray(np.asarray(upright, np.uint16) * 257), "PNG"),
    ]
    write_frames(tmp_path / "raw" / shard_name(0), [frame(0) | {"image": image} for image in images])
    build(tactile(tmp_path, pack=pack))
    for scaled_decode in (False, True):
        dataset = TactileParquetDataset(tmp_path / "out", image_size=16, scaled_decode=scaled_decode)
        assert all((dataset[row] - dataset[0]).abs().mean() < 3 / 255 for row in (1, 2, 3))


def test_every_level_becomes_the_float_that_torch_makes():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    assert torch.equal(default_image_transform(16)(Image.fromarray(levels))[0], torch.tensor(levels).float().div_(255))


def test_splits_agree_between_the_catalog_and_splits_json(frames):
    for split in ("train", "val", "test"):
        expected = [sample for sample, row in manifest(frames).items() if row["split"] == split]
        assert expected
        for root in (frames, frames.with_name("raw")):
            assert (
                ids(TactileParquetDataset(root, image_size=16, split=split, splits_path=frames / "splits.json"))
                == expected
            )
        assert ids(TactileParquetDataset(frames, image_size=16, split=split)) == expected
    assert len(TactileParquetDataset(frames, "train-00001-*", 16)) == 20


def test_splits_json_is_tied_to_the_shards(frames, tmp_path):
    raw = write_tactile(tmp_path / "raw", [140])
    with pytest.raises(FileNotFoundError, match=r"splits\.json"):
        TactileParquetDataset(raw, split="train")
    with pytest.warns(UserWarning, match="1 shard that the dataset lacks"):
        TactileParquetDataset(raw, split="train", splits_path=frames / "splits.json")
    write_frames(raw / shard_name(0), [frame(0)] * 140)
    with pytest.raises(ValueError, match="made for other images"):
        TactileParquetDataset(raw, split="train", splits_path=frames / "splits.json")
    (raw / "splits.json").write_text(json.dumps({"splits": {"train": {"other.parquet": [0]}}}))
    with pytest.raises(ValueError, match=r"other\.parquet"):
        TactileParquetDataset(raw, split="train")


def test_another_size_or_transform_gets_the_whole_frame(frames):
    with pytest.warns(UserWarning, match="reading raw shards"):
        assert torch.equal(TactileParquetDataset(frames, image_size=20)[1], tactile_sample(frame(1)["image"], 20))
        assert TactileParquetDataset(frames, transform=lambda image: image.size)[1] == (40, 30)


def test_metadata_is_numbers_or_text_and_empty_columns_are_pointed_out(tmp_path):
    write_frames(tmp_path / "raw" / shard_name(0), [frame(0, "clé", 3) | {"f_z": 1.5}, frame(1, None)])
    newer = {"image": [{"bytes": frame(2)["image"], "path": None}], "obj_name": ["key"], "gel_variant": ["plain"]}
    pq.write_table(pa.table(newer), tmp_path / "raw" / shard_name(1))
    columns = ["obj_name", "init_pose", "gel_variant", "markered"]
    dataset = TactileParquetDataset(tmp_path / "raw", return_meta=True, meta_columns=columns)
    _, meta = next(iter(DataLoader(pickle.loads(pickle.dumps(dataset)), batch_size=3)))
    assert (meta["obj_name"], meta["gel_variant"]) == (["clé", "", "key"], ["", "", "plain"])
    torch.testing.assert_close(meta["init_pose"], torch.tensor([3.0, 0.0, torch.nan]), equal_nan=True)
    with pytest.warns(UserWarning, match=r"\['x_mm'.*have no value"):
        _, meta = TactileParquetDataset(tmp_path / "raw", return_meta=True)[0]
    assert tuple(meta) == META_COLUMNS and meta["f_z"] == 1.5 and meta["f_x"].isnan()
    with pytest.raises(ValueError, match=r"no shard has \['object'\]"):
        TactileParquetDataset(tmp_path / "raw", return_meta=True, meta_columns=["object"])


@pytest.mark.parametrize(
    ("name", "measure", "low", "high"),
    [
        ("brightness", lambda pixels: pixels[0, 0, 0] / 150, 0.8, 1.2),
        ("contrast", lambda pixels: (pixels[0, 0, 0] - pixels[0, 1, 0]) / 100, 0.8, 1.2),
        ("saturation", lambda pixels: (pixels[0, 0, 1] - pixels[0, 0, 2]) / 100, 0.8, 1.2),
        (
            "hue",
            lambda pixels: np.asarray(Image.fromarray(pixels.astype("u1")).convert("HSV"))[0, 1, 0] / 255,
            0.3,
            0.7,
        ),
    ],
)
def test_each_jitter_spans_its_range(name, measure, low, high):
    image = Image.fromarray(np.array([[[150, 150, 50], [50, 150, 150]]], np.uint8))
    jitter = ColorJitterConfig(**{"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0, name: 0.2}).build()
    torch.manual_seed(0)
    found = [measure(np.asarray(jitter(image), int)) for _ in range(200)]
    assert (min(found), max(found)) == pytest.approx((low, high), abs=0.025)


def test_jitter_settings_are_checked():
    assert ColorJitterConfig(0, 0, 0, 0).build() is None
    with pytest.raises(ValueError, match=r"hue is 0\.6"):
        default_image_transform(color_jitter={"hue": 0.6})
    with pytest.raises(TypeError, match="color_jitter"):
        default_image_transform(color_jitter=0.2)


def foreign_jitter(image):
    return image.rotate(30 * (random.random() + np.random.rand() + torch.rand(()).item()))


@pytest.mark.parametrize("jitter", [ColorJitterConfig(), {"hue": 0}, foreign_jitter])
def test_jitter_follows_from_seed_and_epoch_and_leaves_global_generators_alone(frames, jitter):
    def draw(seed, epoch):
        dataset = TactileParquetDataset(frames, image_size=16, color_jitter=jitter, seed=seed)
        dataset.set_epoch(epoch)
        return dataset[3].numpy().tobytes()

    states = random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
    assert draw(0, 1) == draw(0, 1)
    assert len({draw(0, 0), draw(0, 1), draw(1, 0)}) == 3
    assert states == (random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist())
    unseeded = TactileParquetDataset(frames, image_size=16, color_jitter=jitter)
    assert not torch.equal(unseeded[3], unseeded[3])


def test_scaled_decoding_is_close(tmp_path):
    file = io.BytesIO()
    picture(0, 640, 480).save(file, "JPEG", quality=92)
    write_frames(tmp_path / "raw" / shard_name(0), [frame(0) | {"image": file.getvalue()}])
    scaled = TactileParquetDataset(tmp_path / "raw", scaled_decode=True)[0]
    assert 0 < 255 * (scaled - tactile_sample(file.getvalue(), 128)).abs().mean() < 1.5


@pytest.mark.reference
@pytest.mark.parametrize("pack", ["none", "encoded", "pixels"])
def test_tensors_ids_and_splits_equal_the_scripts(tmp_path, pack):
    raw, out = SHARED / "data/tactile", tmp_path / "out"
    build(configure(TactileDataset, raw, out, pack=pack))
    script = load_reference(SHARED / "reference/tactile_dataset.py").TactileParquetDataset
    for split in ("train", "val", "test"):
        theirs, ours = (
            script(raw, split=split, splits_path=out / "splits.json"),
            TactileParquetDataset(out, split=split),
        )
        assert ids(ours) == ids(theirs) != []
        assert (ours.files, ours.file_lengths()) == (theirs.files, theirs.file_lengths())
        assert all(torch.equal(ours[index], theirs[index]) for index in range(len(theirs)))
    if pack == "encoded":
        exact, scaled = (
            torch.stack(list(TactileParquetDataset(out, scaled_decode=choice))) for choice in (False, True)
        )
        error = 255 * (scaled - exact).abs()
        assert 0 < error.mean() < 0.5 and error.max() < 16
