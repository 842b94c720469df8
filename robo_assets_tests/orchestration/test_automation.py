"""Discovery, planning and the splits that follow, tick by tick. test_live.py has them under the real daemon."""

import os
import shutil
import time

import dagster as dg
from dagster._core.execution.backfill import BulkActionStatus
from dagster._core.test_utils import create_run_for_test

from robo_assets.engine.running.build import Build
from robo_assets.orchestration import discovery, due
from robo_assets.orchestration.partitions import COMMAND_LINE_TAG
from robo_assets_tests.engine.notes_kind import write_notes
from robo_assets_tests.orchestration.conftest import key
from robo_assets_tests.support import build, shared_workers

STARTED = dg.DagsterRunStatus.STARTED


def tick(lab, sensor="notes_discovery"):
    """Evaluates a sensor, and registers partitions as the daemon would."""
    definitions = lab.definitions
    with dg.build_sensor_context(instance=lab.instance, definitions=definitions) as context:
        result = definitions.resolve_sensor_def(sensor).evaluate_tick(context)
    for request in result.dynamic_partitions_requests:
        lab.instance.add_dynamic_partitions(request.partitions_def_name, request.partition_keys)
    return result


def registered(lab):
    return sorted(lab.instance.get_dynamic_partitions("notes"))


def age(*paths):
    for path in paths:
        for file in (path, *path.rglob("*")):
            os.utime(file, (time.time() - 7200,) * 2)


def plan(lab, run_config=None):
    """Runs the schedule's job. Returns its outcome and its log."""
    result = lab.definitions.resolve_job_def("notes_backfill").execute_in_process(run_config, instance=lab.instance)
    log = "\n".join(entry.user_message for entry in lab.instance.all_logs(result.run_id))
    return lab.instance.get_run_by_id(result.run_id).tags["outcome"], log


def find_due(lab):
    with Build(lab.dataset, shared_workers()) as one:
        return due.find_due(lab.instance, one)


def targets(backfill, asset="index"):
    subsets = backfill.asset_backfill_data.target_subset.partitions_subsets_by_asset_key
    return sorted(subsets[key(asset)].get_partition_keys())


def test_discovery_waits_until_files_are_still(lab, monkeypatch):
    lab.configure(settle_seconds=3600)
    (lab.raw / "c/unreadable").touch()
    age(lab.raw / "a", lab.raw / "c")
    assert tick(lab).skip_message == "New partitions: 1. Still being written: 2."
    assert registered(lab) == ["a"]

    write_notes(lab.raw, b=3)
    age(lab.raw / "b")  # As rsync leaves a file that it has only just copied.
    tick(lab)
    assert registered(lab) == ["a"]

    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert tick(lab).run_requests == []
    assert registered(lab) == ["a", "b", "c"]
    assert not lab.out.exists()


def test_discovery_skips_with_the_reason_while_the_disk_is_away(lab):
    shutil.rmtree(lab.raw)
    assert "is its disk mounted?" in tick(lab).skip_message


def test_a_tick_out_of_time_registers_all_and_the_next_looks_further(lab, monkeypatch):
    lab.configure(build_on_arrival=True)
    monkeypatch.setattr(discovery, "LOOKING_SECONDS", -1)
    for partition in "abc":
        (request,) = tick(lab).run_requests
        assert request.run_config["ops"]["notes_plan"]["config"]["partitions"] == [partition]
        assert registered(lab) == ["a", "b", "c"]
    assert tick(lab).run_requests == []


def test_data_that_arrives_is_built_once_and_waits_for_work_in_flight(lab):
    lab.configure(build_on_arrival=True)
    tick(lab)
    write_notes(lab.raw, c=2, d=1)
    run = create_run_for_test(lab.instance, status=STARTED, tags={COMMAND_LINE_TAG: "notes"})
    assert tick(lab).run_requests == []
    lab.instance.report_run_canceled(run)

    (request,) = tick(lab).run_requests
    assert plan(lab, request.run_config)[0] == "backfill of 2 partitions"
    assert [targets(backfill) for backfill in lab.instance.get_backfills()] == [["c", "d"]]
    assert tick(lab).run_requests == []


def test_a_backfill_has_just_the_stale_and_missing_and_splits_follow_even_a_failed_one(lab):
    lab.build()
    assert plan(lab)[0] == "skipped: everything is current"
    lab.note("a1").write_text("another text")
    write_notes(lab.raw, d=1)
    assert plan(lab)[0] == "backfill of 2 partitions"
    outcome, log = plan(lab)
    assert outcome.startswith("nothing launched") and due.BUSY in log
    (backfill,) = lab.instance.get_backfills()
    assert targets(backfill, "raw_notes") == targets(backfill) == ["a", "d"]

    assert tick(lab, "splits_after_backfills").run_requests == []
    lab.instance.update_backfill(backfill.with_status(BulkActionStatus.COMPLETED_FAILED))
    (request,) = tick(lab, "splits_after_backfills").run_requests
    assert request.job_name == "notes_splits"
    create_run_for_test(lab.instance, tags=request.tags)
    assert tick(lab, "splits_after_backfills").run_requests == []


def test_a_changed_split_setting_runs_the_splits_alone(lab):
    lab.build()
    lab.configure(val_groups=["b0"])
    assert plan(lab)[0] == "only the splits are due"
    assert lab.instance.get_backfills() == []
    assert [request.job_name for request in tick(lab, "splits_after_backfills").run_requests] == ["notes_splits"]


def test_splits_that_are_on_their_way_are_not_asked_for_again_until_they_have_failed(lab):
    lab.build()
    lab.note("a1").write_text("another text")
    assert plan(lab)[0] == "backfill of 1 partition"
    lab.build(steps=["raw_notes", *(step.name for step in lab.dataset.steps())])
    (backfill,) = lab.instance.get_backfills()
    lab.instance.update_backfill(backfill.with_status(BulkActionStatus.COMPLETED_SUCCESS))
    assert plan(lab)[0] == "skipped: the splits are already on their way"

    (request,) = tick(lab, "splits_after_backfills").run_requests
    job = lab.definitions.resolve_job_def("notes_splits")
    run = lab.instance.create_run_for_job(job, tags=request.tags, status=STARTED)
    assert tick(lab, "splits_after_backfills").run_requests == []
    assert plan(lab)[0] == "skipped: the splits are already on their way"

    lab.instance.report_run_failed(run)
    assert plan(lab)[0] == "only the splits are due"


def test_splits_that_someone_launched_by_hand_are_left_to_their_run(lab):
    lab.build()
    lab.configure(val_groups=["b0"])
    job = lab.definitions.resolve_implicit_global_asset_job_def().get_subset(asset_selection={key("splits")})
    lab.instance.create_run_for_job(job, status=STARTED)
    assert plan(lab)[0] == "skipped: the splits are already on their way"


def test_backfills_that_end_together_share_one_run_of_the_splits(lab):
    lab.build()
    for partition in "de":
        write_notes(lab.raw, **{partition: 1})
        plan(lab)
    first, second = lab.instance.get_backfills()
    for backfill in (first, second):
        lab.instance.update_backfill(backfill.with_status(BulkActionStatus.COMPLETED_SUCCESS))
    (request,) = tick(lab, "splits_after_backfills").run_requests
    create_run_for_test(lab.instance, tags=request.tags)
    assert tick(lab, "splits_after_backfills").run_requests == []


def test_automation_skips_obstacles_and_unsettled_files_and_says_why(lab):
    lab.configure(costly=True, settle_seconds=3600)
    build(lab.dataset)
    lab.configure(repeat=2)
    write_notes(lab.raw, d=1, e=1)
    age(lab.raw / "d")
    outcome, log = plan(lab)
    assert outcome == "backfill of 1 partition; skipped 4 partitions, see the log"
    assert "Skipped 3 partitions, such as a: repeated: repeat changed, so 6 costly or adopted notes" in log
    assert f"such as e: {due.BEING_WRITTEN}" in log
    (backfill,) = lab.instance.get_backfills()
    assert targets(backfill) == ["d"]

    lab.instance.update_backfill(backfill.with_status(BulkActionStatus.CANCELED))
    assert tick(lab, "splits_after_backfills").run_requests == []


def test_a_partition_in_a_queued_run_is_left_to_it(lab):
    lab.instance.add_dynamic_partitions("notes", ["a", "b", "c"])
    job = lab.definitions.resolve_implicit_global_asset_job_def()
    lab.instance.create_run_for_job(job, tags={"dagster/partition": "b"}, status=STARTED)
    found = find_due(lab)
    assert (found.partitions, found.skipped) == (["a", "c"], {due.BUSY: ["b"]})


def test_a_command_line_build_holds_automation_off_until_it_has_long_been_silent(lab, monkeypatch):
    run = create_run_for_test(lab.instance, status=STARTED, tags={COMMAND_LINE_TAG: "notes"})
    lab.instance.report_engine_event("still building", run)
    assert find_due(lab).partitions == []
    tomorrow = time.time() + 24 * 3600
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert find_due(lab).partitions == ["a", "b", "c"]


def test_the_schedule_waits_for_its_last_run(lab):
    schedule = lab.definitions.resolve_schedule_def("notes_schedule")
    context = dg.build_schedule_context(lab.instance)
    (request,) = schedule.evaluate_tick(context).run_requests
    create_run_for_test(lab.instance, job_name="notes_backfill", status=STARTED, tags=request.tags)
    assert "still planning" in schedule.evaluate_tick(context).skip_message
