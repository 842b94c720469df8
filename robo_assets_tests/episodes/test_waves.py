"""Raw data that exceeds the memory is built in waves, so that it is read from its disk once."""

import shutil
from itertools import groupby

import pytest

from robo_assets.datasets.droid.sample import episode_files
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.planning import waves
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.engine.running.progress import Progress
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.support import build, configure, outcomes, published

STEPS = ["rows", "measures", "videos"]


class Steps(Progress):
    def __init__(self):
        self._seen = []

    def advance(self, step, items):
        self._seen += [step] * items

    def in_order(self):
        return [step for step, _ in groupby(self._seen) if step in STEPS]


@pytest.fixture
def raw(tmp_path):
    return trees.write_v2(tmp_path / "raw", {0: 7, 1: 8, 1000: 7, 2000: 9})


def test_later_steps_follow_the_first_while_its_files_are_in_memory(raw, tmp_path, monkeypatch):
    at_once, in_waves, again = Steps(), Steps(), Steps()
    build(configure(EpisodesDataset, raw, tmp_path / "at_once", output="lerobot"), progress=at_once)
    assert at_once.in_order() == STEPS

    # Enough for the first two partitions, and not for the third.
    first_two = sum(file.stat().st_size for number in (0, 1, 1000) for file in episode_files(raw, number))
    monkeypatch.setattr(waves, "available_memory", lambda: 4 * first_two)
    dataset = configure(EpisodesDataset, raw, tmp_path / "in_waves", output="lerobot")
    report = build(dataset, progress=in_waves)
    assert in_waves.in_order() == 2 * STEPS
    assert [outcomes(report, step) for step in STEPS] == [(4, 0, 0, 0)] * 3
    assert published(tmp_path / "in_waves") == published(tmp_path / "at_once")
    assert not plan_dataset(dataset.fresh(), Options()).partitions_with_work()

    build(dataset.fresh(), progress=again, force=True)
    assert again.in_order() == STEPS


def test_a_copy_is_not_encoded_although_its_original_is_in_a_later_partition(raw, tmp_path, monkeypatch):
    shutil.copyfile(episode_files(raw, 0)[0], episode_files(raw, 1000)[0])
    trees.edit_info(raw, splits={"val": "0:2", "train": "2:3000"})
    monkeypatch.setattr(waves, "available_memory", lambda: 1)
    report = build(configure(EpisodesDataset, raw, tmp_path / "out", output="lerobot"))
    assert report.splits.sizes == {"train": 2, "val": 1}
    assert outcomes(report, "videos") == (3, 0, 1, 0)
