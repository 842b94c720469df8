"""img2dataset's default output: a folder of files for each shard, beside its table and its stats."""

import shutil
import tarfile

import numpy as np
import pytest

from robo_assets.datasets.laion.dataset import LaionDataset
from robo_assets.datasets.laion.sample import write_download
from robo_assets.readers.laion import LAIONBase
from robo_assets_tests.datasets.shards.fixtures import download, failed, jpeg, laion, manifest, row_counts
from robo_assets_tests.support import build, outcomes


def write_files(folder, number, rows):
    """The `files` output is the `webdataset` one, unpacked."""
    write_download(folder, number, rows, as_tar=True)
    (shard := folder / f"{number:05d}").mkdir()
    with tarfile.open(tar := shard.with_suffix(".tar")) as archive:
        archive.extractall(shard, filter="data")
    tar.unlink()
    return shard


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("pack", ["none", "encoded"])
def test_it_gives_what_the_same_download_gives_as_a_tar(tmp_path, monkeypatch, pack):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    files, tars = tmp_path / "files", tmp_path / "tars"
    rows = [download(0), download(1, caption=None), download(2, jpg=b"<html>"), failed(3), download(4)]
    for number, each in ((0, rows), (1, [failed(5)]), (200, [download(6)])):
        write_files(files / "raw", number, each)
        write_download(tars / "raw", number, each, as_tar=True)
    assert LaionDataset.recognise(files / "raw") == {}
    ours, theirs = build(laion(files, pack=pack)), build(laion(tars, pack=pack))
    assert (outcomes(ours, "index"), list(ours.partitions)) == ((3, 0, 0, 0), ["000", "002"])
    assert (row_counts(ours), manifest(files / "out")) == (row_counts(theirs), manifest(tars / "out"))
    for folder in ("out", "raw"):
        found, wanted = (list(LAIONBase(each / folder, size=16, seed=0)) for each in (files, tars))
        assert len(found) == 3
        np.testing.assert_equal(found, wanted)


def test_an_edit_to_any_file_rebuilds_its_shard_alone(tmp_path):
    shard, _ = (write_files(tmp_path / "raw", number, [download(0), download(1)]) for number in (0, 1))
    build(dataset := laion(tmp_path))
    (shard / "000000000.txt").write_text("PICTURE 0")
    assert outcomes(build(dataset), "index") == (1, 1, 0, 0)
    assert LAIONBase(tmp_path / "out", size=16)[0]["txt"] == "PICTURE 0"
    (shard / "000000000.jpg").write_bytes(jpeg(7))
    with pytest.raises(ValueError, match="its image has changed"):
        LAIONBase(tmp_path / "out", size=16)[0]
    (shard / "000000001.jpg").unlink()
    assert row_counts(build(dataset)) == {"kept": 3, "rejected: no image": 1}


def test_unfinished_bare_and_unpacked_folders(tmp_path):
    raw = tmp_path / "raw"
    for folder, number in ((raw, 0), (raw, 1), (raw / "bare", 0), (raw / "2024", 0)):
        shard = write_files(folder, number, [download(number)])
    (raw / "00001_stats.json").unlink()
    for file in (raw / "bare").glob("*.*"):
        file.unlink()
    write_download(raw, 2, [download(2)], as_tar=True)
    shutil.copytree(shard, raw / "00002")
    shutil.copytree(raw / "bare", raw / "lost+found")
    (reject,) = build(laion(tmp_path)).rejects
    assert reject.reason.startswith("00001 is unfinished")
    shards = {row["shard"] for row in manifest(tmp_path / "out").values()}
    assert shards == {
        "00000",
        "00002",
        "2024/00000",
        "bare/00000",
    }
