import pytest

from robo_assets.engine.errors import UsageError
from robo_assets.engine.settings import Compute
from robo_assets.project import Project
from robo_assets.project.selection import Share, select
from robo_assets_tests.engine.notes_kind import NotesDataset, write_notes
from robo_assets_tests.support import configure


@pytest.fixture
def project(tmp_path):
    write_notes(tmp_path / "one", **{"a": 1, "b": 1, "c, d": 1})
    write_notes(tmp_path / "two", **{f"p{number:02}": 1 for number in range(40)})
    datasets = {name: configure(NotesDataset, tmp_path / name, tmp_path / f"{name}_out") for name in ("one", "two")}
    return Project(datasets, Compute(), tmp_path)


def test_a_dataset_with_none_of_the_named_partitions_is_left_out(project):
    (only,) = select(project, ["b, a", "c, d"], ["splits,styled"])
    assert only.dataset is project.datasets["one"]
    assert (only.partitions, only.steps) == (["a", "b", "c, d"], ["styled", "splits"])


def test_shards_share_out_every_partition_once_and_write_no_splits(project):
    shares = [select(project, shard=Share(index, 3))[1] for index in range(3)]
    assert sorted(key for share in shares for key in share.partitions) == project.datasets["two"].partitions()
    assert all(share.partitions and not share.has_splits for share in shares)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"steps": ["style"]}, "unknown step 'style'; the nearest is 'styled'"),
        ({"partitions": ["p399"]}, "unknown partition 'p399'; the nearest is 'p39'"),
        ({"partitions": [""]}, "unknown partition ''"),
        ({"steps": ["splits"], "shard": Share(0, 2)}, "a shard writes no splits"),
    ],
)
def test_what_cannot_be_selected(project, arguments, complaint):
    with pytest.raises(UsageError, match=complaint):
        select(project, **arguments)


@pytest.mark.parametrize("text", ["2/2", "1", "-1/2", "0/0", "a/b", "/8"])
def test_a_shard_counts_from_zero(text):
    with pytest.raises(UsageError, match="wanted I/N"):
        Share.parse(text)
