"""Builds as the command line runs them."""

import os
import shutil
import signal
import threading

import dagster as dg
import pytest
from dagster._core.test_utils import create_run_for_test

from robo_assets import build_definitions
from robo_assets.cli.summary import exit_status
from robo_assets.engine.errors import RunFailed
from robo_assets.engine.running.progress import Progress
from robo_assets.orchestration.instance import open_instance
from robo_assets.orchestration.recovery import mark_alive
from robo_assets_tests.engine.notes_kind import write_notes
from robo_assets_tests.orchestration.conftest import key
from robo_assets_tests.support import build, outcomes, published


def test_a_build_shows_in_the_ui_and_later_ones_run_only_what_has_work(lab, capfd):
    report = lab.build()
    assert outcomes(report, "index") == (6, 0, 0, 0)
    assert lab.statuses("index") == dict.fromkeys("abc", "MATERIALIZED")
    splits = lab.shown("splits")[None]
    assert (splits["train samples"], splits["val samples"]) == (5, 1)
    assert splits["preview"].startswith("![preview](data:image/")
    assert os.path.isfile(splits["dataset card"])

    report = lab.build()
    assert (outcomes(report, "index"), report.splits.sizes) == ((0, 6, 0, 0), {"train": 5, "val": 1})
    assert len(lab.instance.get_runs()) == 1

    for name in ("a0", "c0"):
        lab.note(name).write_text("another text")
    assert outcomes(lab.build(), "styled") == (2, 4, 0, 0)
    assert {key: each["current"] for key, each in lab.shown("styled").items()} == {"a": 2, "b": 0, "c": 0}
    assert len(lab.instance.get_runs()) == 2
    assert capfd.readouterr() == ("", "")


def test_a_deleted_instance_is_restored_with_no_file_rebuilt(lab):
    build(lab.dataset)
    (lab.out / "styled/c0/upper.txt").write_text("note c0")
    before = published(lab.out)
    shutil.rmtree(lab.home)
    report = lab.build()

    lab.instance = lab.enter_context(open_instance(lab.home))
    assert lab.work_done() == [] and before.items() <= published(lab.out).items()
    assert lab.statuses("raw_notes") == lab.statuses("index") == dict.fromkeys("abc", "MATERIALIZED")
    assert lab.shown("splits")[None]["dagster/row_count"] == 6
    (failure,) = report.failed_checks
    assert "upper_case fails in 1 of 3 partitions" in failure and exit_status([report]) == 3
    assert lab.build().failed_checks == [failure], "a build with nothing to do has mended nothing"
    assert exit_status([lab.build(force=True)]) == 0


def test_a_shard_leaves_no_record_and_no_splits(lab):
    report = lab.build(steps=["styled", "repeated", "index"], is_shard=True)
    assert outcomes(report, "index") == (6, 0, 0, 0)
    assert report.splits is None and not (lab.out / "manifest").exists()
    assert lab.instance.get_runs() == lab.instance.get_dynamic_partitions("notes") == []


def test_a_step_that_waits_for_one_left_out_is_not_shown_as_built(lab):
    assert lab.build(steps=["index"]).steps["index"].pending == 6
    assert lab.shown("index") == lab.shown("splits") == {}


def test_a_folder_name_that_dagster_refuses_still_builds(lab):
    write_notes(lab.raw, **{"wait...100%\n": 1})
    lab.build(steps=["styled"])
    assert lab.shown("styled")["wait%2E..100%25%0A"]["built"] == 1
    lab.materialize(["styled"], "wait%2E..100%25%0A")
    assert lab.shown("styled")["wait%2E..100%25%0A"]["current"] == 1


class Interrupting(Progress):
    def advance(self, step, items):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(("error", "progress"), [(RunFailed, None), (KeyboardInterrupt, Interrupting())])
def test_a_failure_or_ctrl_c_ends_the_run_and_comes_out_as_it_went_in(lab, capfd, error, progress):
    lab.note("a0").write_text("full")
    with pytest.raises(error):
        lab.build(progress=progress)
    (run,) = lab.instance.get_runs()
    assert run.is_finished and not run.is_success
    assert run.tags.get("dagster/will_retry") != "true"
    assert capfd.readouterr() == ("", "")


def test_scattered_partitions_share_one_run_which_declares_the_first_range(lab):
    write_notes(lab.raw, d=1)
    lab.build()
    for name in ("a0", "b0", "d0"):
        lab.note(name).write_text("another text")
    lab.build()
    run = lab.instance.get_runs()[0]
    assert [run.tags[f"dagster/asset_partition_range_{end}"] for end in ("start", "end")] == ["a", "b"]
    records = lab.instance.fetch_materializations(key("index"), limit=100).records
    assert sorted(record.partition_key for record in records if record.run_id == run.run_id) == ["a", "b", "d"]


class Waiting(Progress):
    """Calls `then` when the build says that it waits for the pool."""

    def __init__(self, then):
        self.then, self.notes = then, []

    def note(self, text):
        if "pool" in text:
            self.notes.append(text)
            self.then()


@pytest.fixture
def holder(lab):
    """A run that has the only slot of the gpu pool, and the lock that says it is alive."""
    lab.configure(on_gpu=True)
    run, storage = create_run_for_test(lab.instance, status=dg.DagsterRunStatus.STARTED), lab.instance.event_log_storage
    storage.set_concurrency_slots("gpu", 1)
    assert storage.claim_concurrency_slot("gpu", run.run_id, "latents").is_claimed
    alive = mark_alive(lab.instance, run.run_id)
    yield run, alive
    alive.release()


@pytest.mark.parametrize("fate", ["dies", "ends without freeing it"])
def test_a_build_waits_for_the_gpu_pool_until_the_holder_is_gone(lab, holder, monkeypatch, fate):
    run, alive = holder
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def let_go():
        assert (lab.out / "styled").exists() and not (lab.out / "repeated").exists()
        alive.release() if fate == "dies" else lab.instance.report_run_canceled(run)

    progress = Waiting(let_go)
    assert outcomes(lab.build(progress=progress), "repeated") == (6, 0, 0, 0)
    (note,) = progress.notes
    assert run.run_id in note
    assert lab.instance.event_log_storage.get_concurrency_info("gpu").pending_steps == []


def test_ctrl_c_ends_the_wait_for_the_gpu_pool(lab, holder):
    with pytest.raises(KeyboardInterrupt):
        lab.build(progress=Waiting(threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start))
    steps = lab.instance.event_log_storage.get_concurrency_info("gpu").pending_steps
    assert [step.run_id for step in steps] == [holder[0].run_id]


def job_as_the_ui_runs_it(file):
    job = dg.Definitions(jobs=[dg.define_asset_job("all")])
    return dg.Definitions.merge(build_definitions(file), job).resolve_job_def("all")


def test_a_run_of_the_ui_keeps_its_steps_in_one_process_and_waits_for_the_gpu_pool_too(lab, holder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    holder[1].release()
    lab.instance.add_dynamic_partitions("notes", ["b"])
    job = dg.build_reconstructable_job(__name__, "job_as_the_ui_runs_it", (str(lab.file),))
    with dg.execute_job(job, lab.instance, tags={"dagster/partition": "b"}) as result:
        assert result.success and {event.pid for event in result.all_events} == {os.getpid()}
    assert any(f"behind the run {holder[0].run_id}" in at.user_message for at in lab.instance.all_logs(result.run_id))
