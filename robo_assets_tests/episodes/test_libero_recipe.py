"""The program on the manual's LIBERO page."""

import re

import h5py
import numpy as np

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets_tests.episodes.hdf5_files import write_libero
from robo_assets_tests.episodes.recordings import manifest_of, rows_of
from robo_assets_tests.support import ROOT, build, configure


def test_the_copy_pairs_each_observation_with_the_next_action_and_is_not_warned_of(tmp_path, monkeypatch):
    path = write_libero(tmp_path / "libero_10/a_demo.hdf5", demos=[0])
    (program,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/trainers/libero.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(program, {})
    for raw, is_late in (("libero_10", True), ("libero_aligned", False)):
        out = tmp_path / "out" / raw
        report = build(configure(EpisodesDataset, tmp_path / raw, out))
        assert ("libero.md" in "".join([*report.all_warnings, *report.splits.notes])) == is_late
    rows = rows_of(out)
    with h5py.File(path) as file:
        assert np.array_equal(rows["action"], file["data/demo_0/actions"][1:].astype("f4"))
        assert np.array_equal(rows["observation.state"][:, :6], file["data/demo_0/obs/ee_states"][:-1].astype("f4"))
    assert manifest_of(out).instruction.tolist() == ["open the top drawer"]
