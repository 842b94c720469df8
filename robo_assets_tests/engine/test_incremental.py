import os
import shutil

import pyarrow.parquet as pq

from robo_assets.engine.planning.listing import list_partition
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets_tests.support import outcomes, published, shared_workers


def test_a_first_build_makes_everything_and_a_second_nothing(site):
    first = site.build()
    assert [outcomes(first, step) for step in ("styled", "repeated", "index")] == [(14, 0, 0, 0)] * 3
    assert (site.out / "styled/a3/upper.txt").read_text() == "NOTE A3"
    assert first.steps["styled"].counts == {"files": 28}
    assert pq.read_table(site.out / "manifest").num_rows == sum(first.splits.sizes.values()) == 14
    second = site.build()
    assert outcomes(second, "styled") == (0, 14, 0, 0)
    assert site.work_done() == []
    assert first.splits.rebuilt and not second.splits.rebuilt


def test_touched_files_rebuild_nothing_and_are_hashed_only_once(built):
    for file in built.raw.rglob("*.txt"):
        os.utime(file, (1, 1))
    assert plan_dataset(built.dataset(), Options()).steps["styled"].pending == 14
    assert outcomes(built.build(), "repeated") == (0, 14, 0, 0)
    assert built.work_done() == []
    assert plan_dataset(built.dataset(), Options()).partitions_with_work() == []


def test_a_copied_tree_rebuilds_nothing(built):
    for name in ("raw", "out"):
        copy = built.folder / "copy [1]" / name
        setattr(built, name, shutil.copytree(getattr(built, name), copy, copy_function=shutil.copy))
    built.build()
    assert built.work_done() == []


def test_new_content_of_the_same_size_rebuilds_that_item_only(built):
    built.note("a3").write_text("nope a3")
    report = built.build()
    assert built.work_done() == ["repeated a3", "styled a3 reversed", "styled a3 upper"]
    assert outcomes(report, "index") == (0, 14, 0, 0)
    assert (built.out / "index/a3.txt").exists()
    assert built.retired() == []


def test_a_setting_rebuilds_only_the_part_that_it_shapes(built):
    built.settings["ending"] = "!"
    assert plan_dataset(built.dataset(), Options()).steps["styled"].why_pending == {'ending changed from "" to "!"': 14}
    built.build()
    assert {line.split()[-1] for line in built.work_done()} == {"upper"}
    assert (built.out / "styled/b1/upper.txt").read_text() == "NOTE B1!"


def test_an_optional_input_that_appears_rebuilds_its_readers(built):
    (built.raw / "shared.txt").write_text("now there")
    report = built.build()
    assert (report.steps["styled"].built, report.steps["repeated"].built) == (14, 0)


def test_missing_and_resized_outputs_are_rebuilt(built):
    before = published(built.out)
    (built.out / "styled/a1/upper.txt").unlink()
    (built.out / "repeated/b0.txt").write_text("")
    (built.out / "train.txt").unlink()
    built.build()
    assert built.work_done() == ["repeated b0", "styled a1 upper"]
    assert published(built.out) == before


def test_force_with_chosen_items_rebuilds_just_those(built):
    built.note("a5").unlink()
    built.build(force=True, items=frozenset({"b1"}))
    assert built.work_done() == ["index b1", "repeated b1", "styled b1 reversed", "styled b1 upper"]
    assert (built.out / "index/a5.txt").exists()


def test_an_item_is_out_of_sight_from_its_first_changed_file_until_its_last_step(built):
    built.note("b0").write_text("longer than before")
    built.build(steps=["styled"])
    assert not (built.out / "index/b0.txt").exists()
    assert built.build(steps=["index"]).steps["index"].built == 0 and not (built.out / "index/b0.txt").exists()
    built.build()
    assert (built.out / "index/b0.txt").exists()


def test_a_plan_writes_nothing_and_says_what_is_new(site):
    plan = plan_dataset(site.dataset(), Options())
    assert [step.why_pending for step in plan.steps.values()] == [{"new": 14}] * 3
    assert plan.steps["styled"].estimated_bytes == 1400
    assert not site.out.exists()


def test_a_listing_changes_with_its_files(site):
    before = list_partition(site.dataset(), "b")
    assert (before.items, before.files, before.bytes) == (2, 2, 14)
    site.note("b0").write_text("other")
    assert list_partition(site.dataset(), "b").data_version != before.data_version


def test_a_run_lists_a_partition_as_a_sensor_does(built):
    built.note("a1").write_text("bad note")
    built.settings["leave_out"] = ["a2"]
    built.build()
    built.note("a3").write_text("changed since")
    with Build(built.dataset(), shared_workers()) as one:
        assert dict(one.list_raw(["a"], Progress())) == {"a": list_partition(built.dataset(), "a")}
