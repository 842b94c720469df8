"""What the UI is told with no run. test_live_truth.py has the same in a browser."""

import shutil
import time

import dagster as dg
import pytest

from robo_assets.orchestration import looking, watch
from robo_assets.orchestration.waiting import A_BACKFILL_BY_HAND, FOLLOWS_TAG
from robo_assets_tests.engine.notes_kind import write_notes
from robo_assets_tests.orchestration.conftest import key, plain, verdicts
from robo_assets_tests.orchestration.test_automation import tick

ASSETS = ("styled", "repeated", "index", "splits")


@pytest.fixture
def built(lab, monkeypatch):
    monkeypatch.setattr(watch, "_SAME_SECOND", 0)
    lab.build()
    return lab


def latest(lab, asset, check="up_to_date"):
    history = lab.instance.event_log_storage.get_asset_check_execution_history(dg.AssetCheckKey(key(asset), check), 1)
    return history[0].evaluation


def marked(lab):
    """After a tick, the stale assets with their stale partitions."""
    tick(lab, "notes_watch")
    failing = {asset: plain(check.metadata) for asset in ASSETS if not (check := latest(lab, asset)).passed}
    return {asset: sorted({row["partition"] for row in at.get("failures", ())}) for asset, at in failing.items()}


def test_a_setting_a_raw_file_and_a_lost_output_mark_just_what_they_affect_and_a_revert_clears_it(built):
    lab = built
    assert marked(lab) == {}
    lab.configure(repeat=2)
    found = marked(lab)
    assert "styled" not in found and (found["repeated"], found["splits"]) == (["a", "b", "c"], [])
    assert "3 notes: repeat changed from 1 to 2" in latest(lab, "repeated").metadata["problem"].value
    lab.configure(repeat=1, val_groups=["b0"])
    assert marked(lab) == {"splits": []}
    assert latest(lab, "splits").metadata["problem"].value == 'val_groups changed from ["a0"] to ["b0"]'
    lab.configure(val_groups=["a0"])
    assert marked(lab) == {}

    lab.note("b0").write_text("another text")
    (lab.out / "index/c0.txt").unlink()
    assert marked(lab) == {"styled": ["b"], "repeated": ["b"], "index": ["c"], "splits": []}
    assert len(lab.instance.get_runs()) == 1
    lab.build()
    assert all(latest(lab, asset).passed for asset in ASSETS)


def test_a_result_that_landed_late_is_put_right(built):
    built.note("b0").write_text("another text")
    assert "styled" in marked(built)
    built.instance.report_runless_asset_event(dg.AssetCheckEvaluation(key("styled"), "up_to_date", passed=True))
    assert "styled" in marked(built)


@pytest.mark.parametrize("folder", ["raw", "out"])
def test_while_a_folder_is_away_every_asset_is_red_and_then_all_is_as_before(built, folder):
    lab, place = built, built.folder / folder
    before = {asset: lab.shown(asset) for asset in ASSETS}
    place.rename(away := lab.folder / "away")
    assert list(marked(lab)) == list(ASSETS)
    for check in (latest(lab, asset) for asset in ASSETS):
        assert f"{place} is missing" in check.metadata["problem"].value and check.severity.value == "ERROR"
    job = lab.definitions.resolve_job_def("notes_backfill")
    with pytest.raises(dg.Failure, match="is its disk mounted"):
        job.execute_in_process(instance=lab.instance, tags={"dagster/schedule_name": "notes_schedule"})
    assert not place.exists()
    away.rename(place)
    assert marked(lab) == {} and {asset: lab.shown(asset) for asset in ASSETS} == before


def test_a_partition_that_waits_marks_every_asset_until_it_goes(built):
    write_notes(built.raw, d=1)
    assert marked(built) == {"styled": ["d"], "repeated": ["d"], "index": ["d"], "splits": []}
    assert not latest(built, "splits", "nothing_left_out").passed
    shutil.rmtree(built.raw / "d")
    assert marked(built) == {} and latest(built, "splits", "nothing_left_out").passed


def test_what_a_run_withdraws_from_later_assets_keeps_its_events_and_is_waited_for(built):
    lab = built
    lab.note("b0").write_text("another text")
    before = {asset: lab.shown(asset) for asset in ("index", "splits")}
    lab.materialize(["styled"], "b")
    assert lab.materialize(["splits"], tags={FOLLOWS_TAG: A_BACKFILL_BY_HAND}).success
    assert not (lab.out / "index/b0.txt").exists() and not (lab.out / "train.txt").exists()
    assert marked(lab)["index"] == ["b"]
    assert {asset: lab.shown(asset) for asset in before} == before
    problem = latest(lab, "splits").metadata["problem"].value
    assert problem == "waiting for repeated, index; until then there is no manifest"


def test_a_build_of_some_steps_writes_the_splits_that_it_withdrew_and_says_what_they_leave_out(built):
    built.note("b0").write_text("another text")
    report = built.build(steps=["styled"])
    assert sum(report.splits.sizes.values()) == 5
    check = latest(built, "splits", "nothing_left_out")
    assert not check.passed and [row["notes"] for row in plain(check.metadata)["left out"]] == ["1"]


def test_one_check_runs_alone(built):
    built.note("b0").write_text("another text")
    result = built.materialize(dg.AssetSelection.checks(dg.AssetCheckKey(key("styled"), "up_to_date")))
    assert {name: check.passed for name, check in verdicts(result).items()} == {"up_to_date": False}
    assert built.work_done() == []


def test_a_slow_look_goes_on_at_once_and_a_dear_round_earns_a_rest_that_keeps_to_two_minutes(built, monkeypatch):
    lab, seconds = built, iter(range(0, 1000, 20))
    monkeypatch.setattr(time, "thread_time", lambda: next(seconds))
    monkeypatch.setattr(looking, "LOOKING_SECONDS", -1)
    lab.configure(repeat=2)
    cursor = tick(lab, "notes_watch", tick(lab, "notes_watch").cursor).cursor
    assert "2 of 3 partitions" in latest(lab, "repeated").metadata["problem"].value
    cursor = tick(lab, "notes_watch", cursor).cursor
    assert looking.Pace.read(cursor).rest_left() <= 70
    assert "Resting" in tick(lab, "notes_watch", cursor).skip_message
    lab.configure(repeat=3)
    assert tick(lab, "notes_watch", cursor).skip_message.startswith("Out of date: repeated")


def test_a_look_too_short_for_the_whole_dataset_still_sees_a_changed_split_setting(built, monkeypatch):
    monkeypatch.setattr(looking, "LOOKING_SECONDS", -1)
    assert tick(built, "notes_watch").skip_message == "Out of date: nothing. Partitions seen: 1 of 3."
    built.configure(val_groups=["b0"])
    assert marked(built) == {"splits": []}
