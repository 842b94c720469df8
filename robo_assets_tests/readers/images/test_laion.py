import io
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from robo_assets.datasets.laion.dataset import LaionDataset
from robo_assets.datasets.laion.sample import write_download
from robo_assets.readers.laion import LAIONBase, LAIONIterableBaseDataset, LAIONTrain, LAIONValidation
from robo_assets_tests.datasets.shards.fixtures import (
    download,
    encode,
    failed,
    jpeg,
    laion,
    manifest,
    picture,
    write_laion,
    write_tsv,
)
from robo_assets_tests.readers.images.baselines import load_reference
from robo_assets_tests.support import SHARED, build, configure, published


def ids(dataset):
    return [dataset.sample_id(index) for index in range(len(dataset))]


def levels(example):
    return np.rint((example["jpg"] + 1) * 127.5).astype(int)


def one_image(folder, image):
    write_download(folder / "raw", 0, [download(0, jpg=image)])
    return folder / "raw"


@pytest.mark.parametrize("pack", ["none", "encoded", "pixels"])
def test_sixteen_bits_and_odd_xmp_hold_on_every_path(tmp_path, pack):
    images = [
        encode(Image.fromarray(np.full((64, 64), 100 * 257, np.uint16)), "PNG"),
        encode(Image.new("RGB", (64, 64), (100, 100, 100)), xmp=b"\xff\xfe caf\xe9"),
    ]
    write_download(tmp_path / "raw", 0, [download(row, jpg=image) for row, image in enumerate(images)])
    build(laion(tmp_path, pack=pack))
    for scaled_decode in (False, True):
        dataset = LAIONBase(tmp_path / "out", size=16, scaled_decode=scaled_decode)
        assert [np.unique(levels(dataset[row])).tolist() for row in range(len(dataset))] == [[100], [100]]


@pytest.mark.parametrize("pack", ["none", "encoded", "pixels", "not built"])
def test_every_container_and_pack_gives_the_same_samples(tmp_path, pack):
    write_download(tmp_path / "raw/a", 0, [failed(200), *(download(seed) for seed in range(130))])
    write_download(tmp_path / "raw/b", 0, [download(130), failed(201), download(131)], as_tar=True)
    write_tsv(tmp_path, [(1, jpeg(132)), (0, jpeg(133))], ["picture 133", "picture 132"])
    before = published(tmp_path / "raw")
    if pack == "not built":
        dataset = LAIONBase(tmp_path / "raw", tmp_path / "captions", size=24)
    else:
        build(laion(tmp_path, size=24, pack=pack, captions=tmp_path / "captions"))
        dataset = LAIONBase(tmp_path / "out", size=24)
        assert ids(dataset) == list(manifest(tmp_path / "out"))
    assert len(dataset) == 134
    for seed in (133, 0, 129, 130, 5, 131, 132, -1):
        example, expected = dataset[seed], np.asarray(Image.open(io.BytesIO(jpeg(seed % 134))))
        assert example["txt"] == f"picture {seed % 134}"
        assert example["jpg"].dtype == np.float32
        assert np.array_equal(example["jpg"], (expected / 127.5 - 1).astype(np.float32))
    with pytest.raises(IndexError):
        dataset[134]
    assert published(tmp_path / "raw") == before


def test_crops_vary_within_their_bounds_and_are_never_enlarged(tmp_path):
    down, across = np.mgrid[:100, :120].astype(np.uint8)
    raw = one_image(tmp_path, encode(Image.fromarray(np.dstack([across, down, down])), "PNG"))
    dataset = LAIONBase(raw, size=60, do_flip=True, min_crop_f=0.2, max_crop_f=0.9)
    torch.manual_seed(0)
    crops = [levels(dataset[0]) for _ in range(200)]
    sides = [np.ptp(crop[..., 0]) + 1 for crop in crops]
    assert min(sides) == 60 and 88 <= max(sides) <= 90
    assert 70 < sum(crop[0, 0, 0] > crop[0, -1, 0] for crop in crops) < 130
    assert min(crop[..., 0].min() for crop in crops) == 0 and max(crop[..., 0].max() for crop in crops) == 119
    centred = LAIONBase(raw, size=60, random_crop=False, max_crop_f=0.6, first_stage_key="jpg", cond_stage_key="text")
    assert {tuple(levels(centred[0])[0, 0]) for _ in range(5)} == {(30, 20, 20)}
    assert centred[0]["text"] == "picture 0"


@pytest.mark.parametrize("pack", ["none", "encoded", "pixels"])
@pytest.mark.parametrize("scaled_decode", [False, True])
def test_exif_rotation_holds_on_every_path(tmp_path, pack, scaled_decode):
    tags = Image.Exif()
    tags[274] = 6
    upright = picture(0, 128, 192)
    one_image(tmp_path, encode(upright.rotate(90, expand=True), quality=95, exif=tags))
    build(laion(tmp_path, size=32, pack=pack))
    found = levels(LAIONBase(tmp_path / "out", size=32, random_crop=False, scaled_decode=scaled_decode)[0])
    assert np.abs(found - np.asarray(upright.crop((0, 32, 128, 160)).reduce(4))).mean() < 3


def test_bad_and_small_images_are_left_out_aloud_and_never_swapped(tmp_path):
    rows = [download(0, jpg=b"<html>"), download(1, jpg=jpeg(1, 8, 8)), download(2), download(3, caption=None)]
    write_download(tmp_path / "raw", 0, rows)
    write_download(tmp_path / "raw", 1, rows)
    (tmp_path / "raw/00001.parquet").write_bytes(b"PAR1")
    with pytest.warns(UserWarning) as caught:
        assert ids(LAIONBase(tmp_path / "raw", size=16)) == ["00000:000000002"]
    text = " ".join(str(warning.message) for warning in caught)
    assert all(part in text for part in ("00001.parquet", "1 rows rejected: undecodable", "1 of 2 images"))
    with pytest.raises(ValueError, match="at least 99"), pytest.warns(UserWarning):
        LAIONBase(tmp_path / "raw", size=99)


def test_a_raw_folder_is_indexed_once_and_later_shards_are_seen(tmp_path, cache):
    raw = write_laion(tmp_path / "scratch/raw", [3])
    assert len(LAIONBase(raw, size=16)) == 3
    stamps = {path: path.stat().st_mtime_ns for path in cache.iterdir()}
    write_download(raw, 1, [download(9)])
    assert len(LAIONBase(raw, size=20)) == 4
    assert stamps and all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())


def test_train_and_validation_part_the_data_alike_built_or_not(pictures, tmp_path):
    rows = manifest(pictures)
    for reader, split in ((LAIONTrain, "train"), (LAIONValidation, "val")):
        expected = [sample for sample, row in rows.items() if row["split"] == split]
        assert 0 < len(expected) < len(rows)
        for folder in (pictures, pictures.with_name("raw")):
            dataset = reader(tmp_path, folder, size=16)
            assert ids(dataset) == expected
            assert len(list(dataset)) == len(expected)
        assert len(list(LAIONIterableBaseDataset(pictures, size=16, split=split))) == len(expected)
    validation = LAIONValidation(tmp_path, pictures, size=16)
    assert all(np.array_equal(validation[index]["jpg"], validation[index]["jpg"]) for index in range(5))


def test_validation_learns_the_ratio_from_training(pictures, tmp_path):
    raw = pictures.with_name("raw")
    train, val = ids(LAIONTrain(tmp_path, raw, size=16, ratio=0.3)), ids(LAIONValidation(tmp_path, raw, size=16))
    assert sorted(train + val) == sorted(manifest(pictures)) and len(train) < len(val)
    with pytest.raises(ValueError, match=r"train_ratio\.txt says 0\.3"):
        LAIONTrain(tmp_path, raw, size=16, ratio=0.9)
    with pytest.warns(UserWarning, match="was split when it was built"):
        LAIONTrain(tmp_path, pictures, size=16, ratio=0.9)


def test_the_scripts_own_lists_are_honoured(tmp_path):
    raw = write_laion(tmp_path / "raw/part", [4]).parent
    (raw / "data_info.json").write_text(json.dumps([["/old/part/00000.parquet"] * 2 + [row] for row in range(4)]))
    (tmp_path / "train.txt").write_text("3\n0\n")
    (tmp_path / "val.txt").write_text("1\n")
    with pytest.warns(UserWarning, match=r"in neither list in .*: 1 image$"):
        assert [example["txt"] for example in LAIONTrain(tmp_path, raw, size=16)] == ["picture 0", "picture 3"]
        assert [example["txt"] for example in LAIONValidation(tmp_path, raw, size=16)] == ["picture 1"]


def test_out_may_move_alone_with_raw_or_without_any(tmp_path):
    write_laion(tmp_path / "here/raw", [2])
    build(laion(tmp_path / "here"))
    build(laion(tmp_path / "here", "packed", pack="encoded"))
    shutil.copytree(tmp_path / "here/out", tmp_path / "alone")
    assert LAIONBase(tmp_path / "alone", size=16)[1]["txt"] == "picture 1"
    (tmp_path / "here").rename(tmp_path / "there")
    assert LAIONBase(tmp_path / "there/out", size=16)[1]["txt"] == "picture 1"
    shutil.rmtree(tmp_path / "there/raw")
    assert LAIONBase(tmp_path / "there/packed", size=16)[1]["txt"] == "picture 1"
    with pytest.raises(FileNotFoundError, match=r"00000\.parquet is missing"):
        LAIONBase(tmp_path / "there/out", size=16)[1]


def test_opening_a_built_folder_touches_no_shard(pictures, tmp_path):
    shutil.copytree(pictures / "catalog", tmp_path / "catalog")
    dataset = LAIONBase(tmp_path, size=24)
    assert dataset.file_lengths() == [31, 0, 3, 19]
    with pytest.raises(ValueError, match="let `robo-assets build` finish"):
        dataset[0]


@pytest.mark.parametrize("as_tar", [False, True])
def test_a_raw_shard_that_changed_since_the_build_is_never_misread(tmp_path, as_tar):
    write_laion(tmp_path / "raw", [3], as_tar)
    build(laion(tmp_path))
    write_download(tmp_path / "raw", 0, [download(2), download(0)], as_tar)
    for index in (0, 2):
        with pytest.raises(ValueError, match=rf"00000\.\w+, row {index}, is not as it was indexed"):
            LAIONBase(tmp_path / "out", size=16)[index]


def test_pixels_packed_too_small_are_not_enlarged(tmp_path):
    write_laion(tmp_path / "raw", [1])
    build(laion(tmp_path, pack="pixels"))
    with pytest.warns(UserWarning, match="reading raw shards"):
        found = levels(LAIONBase(tmp_path / "out", size=24)[0])
    assert np.array_equal(found, Image.open(io.BytesIO(jpeg(0))))


def test_a_subclass_is_not_bypassed_by_batched_reads(pictures):
    class Shouting(LAIONBase):
        def __getitem__(self, index):
            return super().__getitem__(index)["txt"].upper()

    assert next(iter(DataLoader(Shouting(pictures, size=16), batch_size=2))) == ["PICTURE 0", "PICTURE 1"]


@pytest.mark.reference
def test_samples_equal_the_scripts(tmp_path):
    raw = SHARED / "data/laion"
    entries = [[str(raw / "00000.parquet")] * 2 + [row] for row in range(110)]
    (tmp_path / "data_info.json").write_text(json.dumps(entries))
    crop = {"size": 100, "random_crop": False, "min_crop_f": 0.75, "max_crop_f": 0.75}
    script = load_reference(SHARED / "reference/laion_dataset.py").LAIONBase(str(tmp_path), **crop)
    build(configure(LaionDataset, raw, tmp_path / "out"))
    ours = LAIONBase(tmp_path / "out", **crop)
    rows = [row["row"] for row in manifest(tmp_path / "out").values() if row["shard"] == "00000"]
    assert len(rows) > 90
    for index, row in enumerate(rows):
        mine, theirs = ours[index], script[row]
        assert mine["txt"] == theirs["txt"] and np.array_equal(mine["jpg"], theirs["jpg"])


@pytest.mark.reference
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scaled_decoding_stays_within_its_stated_error():
    exact, scaled = (
        np.stack([levels(example) for example in LAIONBase(SHARED / "data/laion_raw", size=64, seed=0, **options)])
        for options in ({"random_crop": False}, {"random_crop": False, "scaled_decode": True})
    )
    assert 0 < np.abs(exact - scaled).mean() < 5 and np.abs(exact - scaled).max() < 128
