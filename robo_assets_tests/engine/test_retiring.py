import shutil

import pyarrow.parquet as pq
import pytest

from robo_assets.engine.errors import UsageError
from robo_assets.engine.maintenance.prune import prune
from robo_assets_tests.support import outcomes, published


def manifest_ids(site):
    return set(pq.read_table(site.out / "manifest")["id"].to_pylist())


def test_a_filtered_item_is_retired_and_comes_back_without_work(built):
    before = published(built.out)
    built.settings["leave_out"] = ["a1"]
    assert outcomes(built.build(), "styled") == (0, 13, 1, 0)
    assert built.retired() == ["index/a1.txt", "repeated/a1.txt", "styled/a1/reversed.txt", "styled/a1/upper.txt"]
    assert not (built.out / "styled/a1").exists()
    assert "a1" not in manifest_ids(built)
    built.settings["leave_out"] = []
    assert built.build().steps["styled"].restored == 1
    assert (built.work_done(), built.retired()) == ([], [])
    assert published(built.out) == before


def test_a_reject_is_counted_once_and_retried_only_when_its_input_changes(built):
    built.note("a2").write_text("bad note")
    report = built.build()
    assert (outcomes(report, "styled"), outcomes(report, "index")) == ((0, 13, 0, 1), (0, 13, 0, 0))
    assert [(each.step, each.item) for each in report.rejects] == [("styled", "a2")]
    assert not [path for path in published(built.out) if "a2" in path]
    again = built.build()
    assert again.rejects == report.rejects and again.partitions_with_work() == []
    built.note("a2").write_text("note a2")
    assert outcomes(built.build(), "index") == (0, 14, 0, 0)
    assert built.work_done() == []


def test_a_dropped_part_is_retired(built):
    built.settings["styles"] = ["upper", "title"]
    built.build()
    assert {line.split()[-1] for line in built.work_done() if line.startswith("styled")} == {"title"}
    assert not (built.out / "styled/a0/reversed.txt").exists()
    assert "styled/a0/reversed.txt" in built.retired()


def test_one_removed_item_of_many_is_retired(built):
    built.note("a7").unlink()
    assert built.build().steps["styled"].retired == 1
    assert "a7" not in manifest_ids(built)


@pytest.mark.parametrize("lost", [["b0", "b1"], ["a1", "a2"]])
def test_vanished_raw_data_keeps_its_outputs_until_the_user_says_otherwise(built, lost):
    before = published(built.out)
    for name in lost:
        built.note(name).unlink()
    if lost[0] == "b0":
        (built.raw / "b").rmdir()
    report = built.build()
    assert report.steps["index"].held == 2
    assert any("--retire-missing" in warning for warning in report.all_warnings)
    assert published(built.out) == before
    built.build(retire_missing=True)
    assert len(manifest_ids(built)) == 12 and len(built.retired()) == 8


def test_an_empty_raw_folder_is_an_error(built):
    shutil.rmtree(built.raw)
    built.raw.mkdir()
    with pytest.raises(UsageError, match="is empty"):
        built.build(retire_missing=True)
    assert built.retired() == []


def test_a_partition_that_cannot_be_listed_is_rejected_alone(built):
    (built.raw / "b/unreadable").touch()
    report = built.build()
    assert outcomes(report, "styled") == (0, 12, 0, 1)
    assert report.rejects[0].item == "b"
    (built.raw / "b/unreadable").unlink()
    assert outcomes(built.build(), "styled") == (0, 14, 0, 0)


def test_costly_outputs_are_replaced_only_when_asked_and_then_retired(site):
    site.settings["costly"] = True
    site.build()
    site.settings["repeat"] = 2
    with pytest.raises(UsageError, match=r"repeat changed from 1 to 2, so 14 costly or adopted notes .* --replace"):
        site.build()
    assert site.work_done() == []
    assert site.build(replace=True).steps["repeated"].built == 14
    site.settings["repeat"] = 1
    site.build()
    assert site.work_done() == []
    assert (site.out / "repeated/a0.txt").read_text() == "note a0"


def test_prune_deletes_retired_files_and_nothing_else(built):
    built.settings["leave_out"] = ["a1"]
    built.build()
    before = published(built.out)
    assert len(prune(built.dataset()).deleted) == 4
    assert built.retired() == [] and published(built.out) == before
    built.settings["leave_out"] = []
    assert built.build().steps["styled"].built == 1


def test_foreign_files_stop_a_build_until_they_are_adopted(site):
    (site.out / "styled/a0").mkdir(parents=True)
    (site.out / "styled/a0/upper.txt").write_text("NOTE A0")
    (site.out / "styled/a0/reversed.txt").write_text("half")
    with pytest.raises(UsageError, match="--adopt"):
        site.build()
    assert len(published(site.out)) == 2
    assert site.build(adopt=True).steps["styled"].adopted == 1
    assert "styled a0 upper" not in site.work_done() and "styled a0 reversed" in site.work_done()
    assert site.retired() == ["styled/a0/reversed.txt"]
    site.settings["ending"] = "!"
    with pytest.raises(UsageError, match="--replace"):
        site.build()


def test_adoption_is_the_way_back_from_a_deleted_ledger(built):
    before = published(built.out)
    shutil.rmtree(built.out / ".robo_assets")
    assert outcomes(built.build(adopt=True), "styled") == (0, 14, 0, 0)
    assert published(built.out) == before
    assert built.build().partitions_with_work() == []


def test_a_users_own_split_file_is_not_overwritten(site):
    site.out.mkdir()
    (site.out / "train.txt").write_text("mine")
    with pytest.raises(UsageError, match=r"train\.txt.*--adopt"):
        site.build()
    assert (site.out / "train.txt").read_text() == "mine"
    site.build(adopt=True)
    assert site.retired() == ["train.txt"]


def test_a_file_put_where_a_retired_one_would_return_needs_adoption(built):
    built.settings["leave_out"] = ["a1"]
    built.build()
    (built.out / "repeated/a1.txt").write_text("mine")
    built.settings["leave_out"] = []
    with pytest.raises(UsageError, match="--adopt"):
        built.build()
    built.build(adopt=True)
    assert (built.out / "repeated/a1.txt").read_text() == "note a1"
