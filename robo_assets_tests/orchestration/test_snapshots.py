"""Snapshots after backfills, and in the UI."""

from dagster._core.test_utils import create_run_for_test

from robo_assets.engine.maintenance.snapshots.store import Store
from robo_assets.engine.maintenance.snapshots.taking import take
from robo_assets.engine.running.progress import Progress
from robo_assets.orchestration.backfills import BACKFILL_TAG
from robo_assets.orchestration.partitions import COMMAND_LINE_TAG
from robo_assets_tests.engine.notes_kind import write_notes
from robo_assets_tests.orchestration.conftest import key
from robo_assets_tests.orchestration.test_automation import (
    SPLITS,
    STARTED,
    STEPS,
    BulkActionStatus,
    find_due,
    plan,
    tick,
)
from robo_assets_tests.support import build


def shown(lab):
    return [row["name"] for row in lab.shown("snapshots")[None].get("snapshots", ())]


def backfill_and_splits(lab, partition, **config):
    """Stands in for the daemon, which gives a backfill's tags to its runs."""
    job = lab.definitions.resolve_job_def("notes_backfill")
    planned = job.execute_in_process({"ops": {"notes_plan": {"config": config}}}, instance=lab.instance)
    backfill = lab.instance.get_backfill(lab.instance.get_run_by_id(planned.run_id).tags[BACKFILL_TAG])
    lab.materialize(STEPS, *partition, tags={"dagster/backfill": backfill.backfill_id, **backfill.tags})
    lab.instance.update_backfill(backfill.with_status(BulkActionStatus.COMPLETED_SUCCESS))
    (request,) = tick(lab, SPLITS).run_requests
    assert lab.materialize(["splits"], tags=request.tags).success


def test_a_scheduled_backfill_ends_in_a_snapshot_and_an_arrival_does_not(lab):
    lab.configure(keep_snapshots=1)
    backfill_and_splits(lab, "ac")
    (first,) = Store(lab.dataset).all()
    assert shown(lab) == [first.name] and sum(first.record.splits.values()) == 6 and not first.record.lacks
    write_notes(lab.raw, c=2)
    backfill_and_splits(lab, "c", partitions=["c"])
    assert Store(lab.dataset).all() == [first]


def test_a_tick_snapshots_what_is_current_tries_again_after_a_failure_and_leaves_a_renamed_one(lab):
    def night():
        outcome = plan(lab)[0]
        (request,) = tick(lab, SPLITS).run_requests
        return outcome, lab.materialize(["splits"], tags=request.tags | {"dagster/run_key": request.run_key}).success

    lab.configure(keep_snapshots=1)
    lab.build()
    store = Store(lab.dataset)
    store.folder.write_text("a file in the way")
    assert night() == ("only a snapshot is due", False)
    store.folder.unlink()
    assert night() == ("only a snapshot is due", True)
    assert not find_due(lab).only_snapshot

    (first,) = store.all()
    kept = first.folder.rename(first.folder.with_name(f"{first.name} for the paper"))
    assert night() == ("only a snapshot is due", True)
    assert len(store.all()) == 2 and store.get(str(kept)) == store.get(kept.name)
    assert not store.has(str(lab.out)) and not store.has("..")


def test_a_tick_that_finds_others_at_work_leaves_the_snapshot_to_their_splits(lab):
    lab.configure(keep_snapshots=1)
    build(lab.dataset)
    create_run_for_test(lab.instance, status=STARTED, tags={COMMAND_LINE_TAG: "notes"})
    assert plan(lab)[0].startswith("nothing launched")
    lab.materialize(["splits"])
    assert len(Store(lab.dataset).all()) == 1


def test_the_watch_shows_what_the_command_line_takes_and_deletes(lab):
    build(lab.dataset)
    tick(lab, "notes_watch")
    assert not lab.instance.has_asset_key(key("snapshots"))
    for name in ("v1", "v2"):
        take([lab.dataset], name, False, Progress())
    tick(lab, "notes_watch")
    tick(lab, "notes_watch")
    assert shown(lab) == ["v2", "v1"] and len(lab.instance.fetch_materializations(key("snapshots"), 9).records) == 1
    for name in ("v1", "v2"):
        Store(lab.dataset).delete(name)
    tick(lab, "notes_watch")
    assert shown(lab) == []
