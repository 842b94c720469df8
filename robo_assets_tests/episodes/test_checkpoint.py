"""Episodes that are added at the end cost only their own partition, and give what a build from nothing gives."""

import shutil

import pytest

from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.state import ledger_cache
from robo_assets_tests.episodes.recordings import manifest_of, record, recordings
from robo_assets_tests.support import build, published


@pytest.mark.parametrize("output", ["lerobot", "rlds"])
def test_going_on_from_the_checkpoint_gives_the_same_files_and_report(tmp_path, monkeypatch, output):
    raw, out, read, usable = tmp_path / "raw", tmp_path / "out", set(), Planner.usable
    monkeypatch.setattr(Planner, "usable", lambda planner, key: read.add(key) or usable(planner, key))
    monkeypatch.setattr(ledger_cache, "_FEWEST_BYTES", 0)
    settings = {"output": output, "cameras": ["front"], "openpi": {"action_horizon": 2}, "group_by": "success"}
    settings |= {"val_groups": ["False", "nobody"], "exclude": ["4", "stranger"], "marks": tmp_path / "marks.txt"}

    def partitions_read():
        """By a build, whose result must be that of one without a cache."""
        read.clear()
        report, chunks = build(recordings(raw, out, **settings)).splits, sorted(key[-1] for key in read)
        files, anew = published(out), shutil.copytree(out, tmp_path / "anew")
        shutil.rmtree(anew / ".robo_assets/cache")
        assert build(recordings(raw, anew, **settings), steps=["splits"], force=True).splits == report
        assert published(anew) == files
        shutil.rmtree(anew)
        return "".join(chunks)

    for number in (0, 1, 4, 1000):
        record(raw, number)
    build(recordings(raw, out, **settings))
    record(raw, 2002)
    assert partitions_read() == "12"
    record(raw, 2003)
    assert partitions_read() == "2"
    if output == "rlds":
        return
    record(raw, 2005, seed=0)
    assert partitions_read() == "012", "a copy of episode 0, which takes it into val"
    (tmp_path / "marks.txt").write_text(f'{manifest_of(out).fingerprint["1"]} instruction "Stack them"\n')
    assert partitions_read() == "012"
    (out / "data/chunk-000/file-000.parquet").unlink()
    assert partitions_read() == "012"
    record(raw, 3)
    assert partitions_read() == "012"
