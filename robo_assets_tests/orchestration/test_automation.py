"""Discovery, planning and the splits that follow, tick by tick. test_live.py has them under the real daemon."""

import os
import re
import shutil
import time

import dagster as dg
import pytest
from dagster._core.events import StepMaterializationData
from dagster._core.execution.backfill import BulkActionStatus
from dagster._core.test_utils import create_run_for_test

from robo_assets.cli.build import run_builds
from robo_assets.engine.planning.options import Options
from robo_assets.orchestration import due, internals, looking
from robo_assets.orchestration.partitions import COMMAND_LINE_TAG
from robo_assets.orchestration.waiting import A_PLAN, FOLLOWS_TAG
from robo_assets.project import load_project
from robo_assets.project.selection import select
from robo_assets_tests.engine.notes_kind import write_notes
from robo_assets_tests.orchestration.conftest import FLAT_NOTES, key
from robo_assets_tests.support import build

STEPS, SPLITS = ["raw_notes", "styled", "repeated", "index"], "splits_after_backfills"
STARTED = dg.DagsterRunStatus.STARTED


def tick(lab, sensor="notes_discovery", cursor=None):
    """Evaluates a sensor, and registers partitions as the daemon would."""
    definitions = lab.definitions
    with dg.build_sensor_context(instance=lab.instance, definitions=definitions, cursor=cursor) as context:
        result = definitions.resolve_sensor_def(sensor).evaluate_tick(context)
    for request in result.dynamic_partitions_requests:
        lab.instance.add_dynamic_partitions(request.partitions_def_name, request.partition_keys)
    return result


def registered(lab):
    return sorted(lab.instance.get_dynamic_partitions("notes"))


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on."""

    def wait(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return wait


def backdate(folder):
    """As `rsync -a` and tar leave what they have only just copied."""
    for file in (folder, *folder.rglob("*")):
        os.utime(file, (time.time() - 7200,) * 2)


def run_backfill(lab, backfill, partition, status="COMPLETED_SUCCESS"):
    """Stands in for the daemon. Returns the run's id."""
    result = lab.materialize(STEPS, partition, tags={"dagster/backfill": backfill.backfill_id})
    assert tick(lab, SPLITS).run_requests == []
    lab.instance.update_backfill(backfill.with_status(BulkActionStatus[status]))
    return result.run_id


def start(lab, request):
    job = lab.definitions.resolve_job_def(request.job_name)
    return lab.instance.create_run_for_job(job, tags={"dagster/run_key": request.run_key}, status=STARTED)


def plan(lab, run_config=None):
    """Runs the schedule's job. Returns its outcome and its log."""
    result = lab.definitions.resolve_job_def("notes_backfill").execute_in_process(run_config, instance=lab.instance)
    log = "\n".join(entry.user_message for entry in lab.instance.all_logs(result.run_id))
    return lab.instance.get_run_by_id(result.run_id).tags["outcome"], log


def find_due(lab):
    look = looking.Look(lab.dataset)
    return due.find_due(lab.instance, lab.dataset, [], look.whole_plan, look.current_splits)


def targets(backfill, asset="index"):
    subsets = backfill.asset_backfill_data.target_subset.partitions_subsets_by_asset_key
    return sorted(subsets[key(asset)].get_partition_keys())


def test_discovery_and_the_schedule_wait_until_files_are_still_whatever_their_dates(lab, wait):
    lab.configure(settle_seconds=3600)
    backdate(lab.raw)
    assert tick(lab).skip_message == "New partitions: 0. Still being written: 3."
    assert find_due(lab).skipped == {due.BEING_WRITTEN: ["a", "b", "c"]}

    wait(3601)
    write_notes(lab.raw, b=3)
    assert tick(lab).run_requests == []
    assert registered(lab) == ["a", "c"]
    wait(3601)
    tick(lab)
    assert registered(lab) == find_due(lab).partitions == ["a", "b", "c"]
    assert not lab.out.exists()


def test_data_whose_run_failed_is_offered_again_after_growing_pauses(lab, wait):
    lab.configure(build_on_arrival=True)
    assert tick(lab).run_requests
    lab.materialize(STEPS, "a", "b")
    for pause in (60, 120):
        assert re.search(rf"last run: c\. Next try in ({pause}|{pause - 1}) seconds", tick(lab).skip_message)
        wait(pause - 30)
        assert tick(lab).run_requests == []
        wait(30)
        (request,) = tick(lab).run_requests
        assert request.run_config["ops"]["notes_plan"]["config"]["partitions"] == ["c"]
    lab.materialize(STEPS, "c")
    assert tick(lab).skip_message == "New partitions: 0. Still being written: 0."


def test_discovery_fails_with_the_reason_while_the_disk_is_away(lab):
    shutil.rmtree(lab.raw)
    with pytest.raises(dg.Failure, match="is its disk mounted"):
        tick(lab)


def test_a_tick_out_of_time_registers_all_and_the_next_looks_further(lab, monkeypatch):
    lab.configure(build_on_arrival=True)
    monkeypatch.setattr(looking, "LOOKING_SECONDS", -1)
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

    lab.note("d0").write_text("full")
    failed = run_backfill(lab, backfill, "d", "COMPLETED_FAILED")
    assert plan(lab, {"ops": {"notes_plan": {"config": {"partitions": ["b"]}}}})[0].endswith("already on their way")
    (request,) = tick(lab, SPLITS).run_requests
    assert request.job_name == "notes_splits"
    lab.instance.report_run_canceled(start(lab, request))
    assert tick(lab, SPLITS).run_requests == []

    again = create_run_for_test(lab.instance, root_run_id=failed, parent_run_id=failed, status=STARTED)
    lab.instance.report_dagster_event(materialized("index", "d"), again.run_id)
    assert tick(lab, SPLITS).run_requests == []
    lab.instance.report_run_failed(again)
    assert [request.run_key for request in tick(lab, SPLITS).run_requests] == [again.run_id]


def materialized(asset, partition):
    data = StepMaterializationData(dg.AssetMaterialization(key(asset), partition=partition))
    return dg.DagsterEvent("ASSET_MATERIALIZATION", "job", event_specific_data=data)


def test_no_splits_follow_a_cancelled_backfill_or_a_run_by_hand(lab):
    plan(lab)
    run_backfill(lab, lab.instance.get_backfills()[0], "c", "CANCELED")
    lab.materialize(STEPS, "b")
    assert tick(lab, SPLITS).run_requests == []


def test_a_changed_split_setting_runs_the_splits_alone(lab):
    lab.build()
    lab.configure(val_groups=["b0"])
    assert plan(lab)[0] == "only the splits are due"
    assert lab.instance.get_backfills() == []
    assert [request.job_name for request in tick(lab, "splits_after_backfills").run_requests] == ["notes_splits"]


def test_splits_that_are_on_their_way_are_not_asked_for_again_until_they_have_failed(lab):
    lab.build()
    lab.configure(val_groups=["b0"])
    plan(lab)
    assert plan(lab)[0] == "skipped: the splits are already on their way"
    run = start(lab, tick(lab, SPLITS).run_requests[0])
    assert tick(lab, SPLITS).run_requests == []
    assert plan(lab)[0] == "skipped: the splits are already on their way"
    lab.instance.report_run_failed(run)
    assert plan(lab)[0] == "only the splits are due"


def test_splits_that_someone_launched_by_hand_are_left_to_their_run(lab):
    lab.build()
    lab.configure(val_groups=["b0"])
    job = lab.definitions.resolve_implicit_global_asset_job_def().get_subset(asset_selection={key("splits")})
    lab.instance.create_run_for_job(job, status=STARTED)
    assert plan(lab)[0] == "skipped: the splits are already on their way"


def test_automation_skips_obstacles_and_says_why_until_the_launchpad_allows_them(lab):
    lab.configure(costly=True)
    build(lab.dataset)
    lab.configure(repeat=2)
    write_notes(lab.raw, d=1)
    outcome, log = plan(lab)
    assert outcome == "backfill of 1 partition; skipped 3 partitions, see the log"
    assert "Skipped 3 partitions, such as a: repeated: repeat changed from 1 to 2, so 6 costly or adopted" in log
    plan(lab, {"ops": {"notes_plan": {"config": {"replace": True}}}})
    allowed, first = lab.instance.get_backfills()
    assert (targets(first), targets(allowed)) == (["d"], ["a", "b", "c"])
    assert allowed.run_config["ops"]["notes__repeated"]["config"]["replace"]


def test_a_plan_that_only_meets_obstacles_fails_and_an_arrival_does_not_shrink_the_manifest(lab):
    lab.configure(costly=True)
    build(lab.dataset)
    lab.configure(repeat=2)
    with pytest.raises(dg.Failure, match="`replace: true`"):
        plan(lab)
    write_notes(lab.raw, d=1)
    lab.materialize(STEPS, "d")
    result = lab.materialize(["splits"], tags={FOLLOWS_TAG: A_PLAN})
    assert result.success and not result.get_asset_materialization_events()
    assert len((lab.out / "train.txt").read_text().split()) == 5


def test_a_dataset_that_reads_anothers_out_is_linked_built_after_it_and_follows_it(lab):
    lab.others["copies"] = {"kind": FLAT_NOTES, "raw": "out/repeated", "out": "copies"}
    lab.configure()
    parents = lab.definitions.resolve_asset_graph().get(dg.AssetKey(["copies", "raw_notes"])).parent_keys
    assert parents == {key("splits")}
    project = load_project(lab.file)
    assert [each.name for each in run_builds(project, select(project, ()), Options())] == ["notes", "copies"]

    lab.note("c0").write_text("another text")
    plan(lab)
    waiting = lab.definitions.resolve_job_def("copies_backfill").execute_in_process(instance=lab.instance)
    assert "being built by notes" in lab.instance.get_run_by_id(waiting.run_id).tags["outcome"]
    run_backfill(lab, lab.instance.get_backfills()[0], "c")
    lab.definitions.resolve_job_def("notes_splits").execute_in_process(instance=lab.instance)
    assert [request.job_name for request in tick(lab, SPLITS).run_requests] == ["copies_backfill"]
    lab.definitions.resolve_job_def("copies_backfill").execute_in_process(instance=lab.instance)
    assert internals.keys_in_active_backfills(lab.instance, [dg.AssetKey(["copies", "index"])]) == {"all"}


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


def test_an_idle_tick_of_the_schedule_launches_nothing_and_says_so(lab):
    lab.build()
    schedule, context = lab.definitions.resolve_schedule_def("notes_schedule"), dg.build_schedule_context(lab.instance)
    assert schedule.evaluate_tick(context).skip_message == "Nothing to do: everything is current."
    shutil.rmtree(lab.raw)
    assert schedule.evaluate_tick(context).run_requests, "the run shows the error"


def test_the_schedule_waits_for_its_last_run(lab):
    schedule = lab.definitions.resolve_schedule_def("notes_schedule")
    context = dg.build_schedule_context(lab.instance)
    (request,) = schedule.evaluate_tick(context).run_requests
    create_run_for_test(lab.instance, job_name="notes_backfill", status=STARTED, tags=request.tags)
    assert "still planning" in schedule.evaluate_tick(context).skip_message
