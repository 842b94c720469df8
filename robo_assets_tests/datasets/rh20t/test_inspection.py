import io

import numpy as np
import pytest
from PIL import Image

from robo_assets.formats.tfrecord import read_records, write_record
from robo_assets_tests import support
from robo_assets_tests.datasets.rh20t.scenes import INSTRUCTIONS, A, clock
from robo_assets_tests.support import build


def inspect(dataset, pictures=0):
    (inspection,) = support.inspect(dataset, "tfrecords", dataset.partitions(), pictures).values()
    return inspection


def test_a_sound_episode_passes_and_is_pictured_from_first_step_to_last(tree):
    tree.scene(task="task_0002", times={A: clock(21)})
    build(tree.dataset())
    inspection = inspect(tree.dataset(), pictures=1)
    check = inspection.checks["accepted_by_loader"]
    assert (check.checked, check.failures) == (1, [])
    assert inspection.picture.caption.startswith(INSTRUCTIONS["task_0002"])
    sheet = np.asarray(Image.open(io.BytesIO(inspection.picture.data)))
    assert [round(sheet[at, at].mean() / 5) for at in (50, -50)] == [0, 20]


@pytest.mark.parametrize(
    ("change", "first", "message"),
    [
        ({"joint": np.zeros(14)}, 0, "joint has 14 values"),
        ({"joint": np.full(6, np.nan)}, 0, "not finite"),
        ({"image": b"\xff\xd8 nothing \xff\xd9"}, 0, "cannot be decoded"),
        ({}, 1, "has 3 steps; wanted the 4"),
    ],
)
def test_the_check_fails(tree, change, first, message):
    path = tree.record_file(tree.scene())
    build(tree.dataset())
    steps = list(read_records(path))
    with open(path, "wb") as file:
        for step in steps[first:]:
            write_record(file, step | change)
    (failure,) = inspect(tree.dataset()).checks["accepted_by_loader"].failures
    assert message in failure
