"""The page that `ui` opens on. test_live_truth.py presses its buttons."""

import time

from robo_assets.orchestration import watch
from robo_assets.orchestration.overview import State, overview_page, standing_of
from robo_assets_tests.orchestration.test_automation import tick


def test_it_is_green_only_for_what_was_checked_lately_with_these_settings_and_found_whole(lab, monkeypatch):
    def checked():
        tick(lab, "notes_watch")
        return standing_of(lab.instance, lab.dataset)

    monkeypatch.setattr(watch, "_SAME_SECOND", 0)
    lab.configure(costly=True)
    assert checked().state is State.UNBUILT
    lab.build()
    assert checked().state is State.CURRENT
    assert standing_of(lab.instance, lab.dataset, since=time.time()).state is State.UNCHECKED

    lab.configure(repeat=2)
    assert standing_of(lab.instance, lab.dataset).action[0] == "Reload definitions"
    stale = checked()
    assert stale.state is State.STALE and "replace%3A+true" in stale.action[1]

    lab.configure(repeat=1)
    lab.note("c0").write_text("bad <img src=x>")
    lab.build()
    failing = checked()
    page = overview_page([failing], "")
    assert failing.state is State.FAILING and "bad &lt;img src=x&gt;" in page and "<img" not in page
