import base64
import re

import numpy as np
import pytest

from robo_assets.engine.errors import UsageError
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.recordings import SOURCE, decoded, manifest_of, record, recordings
from robo_assets_tests.support import build, published


def test_the_table_agrees_with_a_build_and_names_what_cannot_be_read(tmp_path):
    rows = [record(raw := tmp_path / "raw", number) for number in (2, 10)]
    record(raw, 11, grip=np.full(10, np.inf))
    before, episodes = published(tmp_path), open_episodes(raw, source=SOURCE)
    table = episodes.table()
    assert np.array_equal(episodes["10"].columns["pose"], rows[1]["pose"]) and episodes[-1].id == "11"
    assert np.array_equal(list(episodes[0].frames("wrist", step=2)), decoded(raw / "2/wrist.mp4")[::2])
    assert "grip is inf" in table.fault["11"] and table.success["2"] and published(tmp_path) == before
    build(recordings(raw, tmp_path / "out"))
    shared = ["frames", "instruction", "fingerprint"]
    assert table[shared][:2].values.tolist() == manifest_of(tmp_path / "out")[shared].values.tolist()
    with pytest.raises(UsageError, match="front, wrist"):
        next(episodes[0].frames("top"))


def test_a_notebook_gets_a_video_of_each_camera(tmp_path, monkeypatch):
    record(tmp_path, 0)
    shown = []
    monkeypatch.setattr("IPython.display.display_html", lambda html, raw: shown.append(html))
    monkeypatch.setenv("PATH", "")
    open_episodes(tmp_path, source=SOURCE)[0].show()
    _, wrist = re.findall(r"base64,([^\"]+)", shown[0])
    (tmp_path / "shown.mp4").write_bytes(base64.b64decode(wrist))
    assert np.abs(decoded(tmp_path / "shown.mp4") - decoded(tmp_path / "0/wrist.mp4").astype(int)).mean() < 3
