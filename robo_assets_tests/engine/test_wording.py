import pytest

from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.engine.errors import counted, nearest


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
    assert nearest(found, DroidSettings.model_fields) == meant
