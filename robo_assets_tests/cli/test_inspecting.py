import json

import numpy as np
from PIL import Image

from robo_assets.datasets.droid.sample import episode_files
from robo_assets_tests.cli.conftest import run
from robo_assets_tests.episodes.hdf5_files import write_aloha_task
from robo_assets_tests.episodes.test_lerobot_source import write_videos
from robo_assets_tests.support import published


def test_the_contact_sheet_shows_the_colours_that_a_build_gives_and_lies_outside_raw(folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
    raw = write_aloha_task(folder / "fold_towel", 1, jpeg="padded")
    before = published(raw)

    def upper_half(*flags):
        sheet = json.loads(run("inspect", raw, "--json", *flags).stdout)["contact_sheet"]
        return np.asarray(Image.open(sheet))[60, 160]

    assert upper_half().argmax() == 0 and upper_half("--set", "swap_colours=false").argmax() == 2
    text = " ".join(run("inspect", raw, "--sheet", "look.png").stdout.split())
    assert "contact sheet: look.png" in text and "Red and blue are swapped" in text and (folder / "look.png").exists()
    assert "only ever read" in " ".join(run("inspect", raw, "--sheet", raw / "look.png", status=2).stderr.split())
    assert published(raw) == before


def test_episodes_that_are_not_downloaded_are_counted(folder):
    for path in episode_files(raw := write_videos(folder / "raw", 2), 1):
        path.unlink()
    assert "1 more that its metadata lists" in run("inspect", raw, "--sheet", "look.jpg").stdout
