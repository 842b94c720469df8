import pytest

from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.engine.errors import counted, first_few, nearest


@pytest.mark.parametrize(
    ("count", "plural", "text"),
    [
        (1, "episodes", "1 episode"),
        (0, "episodes", "0 episodes"),
        (2000, "episodes", "2,000 episodes"),
        (1, "entries", "1 entry"),
        (1, "batches", "1 batch"),
        (1, "boxes", "1 box"),
    ],
)
def test_a_noun_agrees_with_its_count(count, plural, text):
    assert counted(count, plural) == text


@pytest.mark.parametrize(
    ("found", "meant"),
    [("szie", "size"), ("Camera", "cameras"), ("preset", "x264_preset"), ("zoom", None), ("fps", None), ("", None)],
)
def test_only_a_near_name_is_suggested(found, meant):
    assert nearest(found, DroidSettings.offered()) == meant


def test_a_list_in_a_message_does_not_grow_with_the_data():
    topics = [f"/robot/arm_{number}/joint_states.position" for number in range(100)]
    assert first_few(list("abcde")) == "a, b, c and 2 more"
    assert first_few(list("abcde"), 40) == "a, b, c, d, e"
    assert first_few(topics, 40) == ", ".join(topics[:4]) + " and 96 more"


def test_a_reason_names_the_raw_data_and_no_staged_file(site):
    next(site.raw.glob("*/*.txt")).write_text("unwritable")
    [reject] = site.build().rejects
    assert reject.reason == f"the output for {reject.item} in {site.raw} came out empty"
