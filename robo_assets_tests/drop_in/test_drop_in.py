"""Our outputs equal the old scripts', with no need of the scripts. `expected.py` says how theirs were recorded."""

import json

import pytest

from robo_assets.project.kinds import dataset_class
from robo_assets.readers.laion import LAIONBase
from robo_assets.readers.tactile import TactileParquetDataset
from robo_assets_tests.drop_in.expected import CROP, EXPECTED, episodes, frames, picture, unpack_raw
from robo_assets_tests.support import build, configure

THEIRS = json.loads(EXPECTED.read_text())


def built(kind, folder, **settings):
    build(configure(dataset_class(kind), unpack_raw(folder) / kind, folder / "out", **settings))
    return folder / "out"


def test_rh20t(tmp_path):
    assert episodes(built("rh20t", tmp_path) / "tfrecords") == THEIRS["rh20t"] != {}


@pytest.mark.parametrize("pack", ["none", "encoded"])
def test_laion(tmp_path, pack):
    reader = LAIONBase(built("laion", tmp_path, size=64, pack=pack), **CROP)
    assert [picture(reader[index]) for index in range(reader.file_lengths()[0])] == THEIRS["laion"]


@pytest.mark.parametrize("pack", ["none", "encoded", "pixels"])
def test_tactile(tmp_path, pack):
    out = built("tactile", tmp_path, image_size=48, pack=pack)
    assert frames(TactileParquetDataset(out, image_size=48)) == THEIRS["tactile"] != {}
