"""Schedules and sensors under the real daemon. All the cases are set going at once, and each test waits for one."""

import json
import os
import re
import shutil
import time

import dagster as dg
import psutil
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.droid.sample import episode_files
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.episodes.sample import push, write_replay_buffer
from robo_assets.engine.maintenance.snapshots.store import Store
from robo_assets.project import load_project
from robo_assets_tests.orchestration.browser import open_page
from robo_assets_tests.orchestration.conftest import FLAT_NOTES
from robo_assets_tests.orchestration.live import Deployment
from robo_assets_tests.orchestration.servers import PATIENCE_SECONDS
from robo_assets_tests.remote.servers import TOKEN, Hub

pytestmark = [pytest.mark.live, pytest.mark.timeout(3 * PATIENCE_SECONDS)]

SETTLE_SECONDS = 100
REEXECUTE = """mutation ($run: String!) {
    launchRunReexecution(reexecutionParams: {parentRunId: $run, strategy: ALL_STEPS}) { __typename }
}"""


def add_a_chunk_and_change_a_file(raw):
    for old, new in zip(episode_files(raw, 1), episode_files(raw, 2001), strict=True):
        shutil.copyfile(old, new)
    table = pq.read_table(episode_files(raw, 2001)[0])
    column = table.schema.get_field_index("episode_index")
    pq.write_table(table.set_column(column, "episode_index", [[2001] * len(table)]), episode_files(raw, 2001)[0])
    with open(raw / "meta/episodes.jsonl", "a") as listing:
        print(json.dumps({"episode_index": 2001, "tasks": ["Once more"], "length": len(table)}), file=listing)
    _, one_camera, another, _ = episode_files(raw, 0)
    shutil.copyfile(one_camera, another)


def write_day(raw, name, side):
    episode = push(seed=len(name) + 10)
    write_replay_buffer(raw / f"{name}.zarr", [episode | {"top": episode["top"][:, :side, :side]}])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Deployment(folder := tmp_path_factory.mktemp("automation")) as site:
        site.add_sample("droid", DroidDataset, latents=False, schedule="* * * * *", schedule_enabled=True)
        site.add_notes("again")
        site.configure("reader", kind=FLAT_NOTES, raw="out/again/repeated")
        site.add_sample("days", EpisodesDataset, build_on_arrival=True)
        site.add_notes("kept", schedule="* * * * *", schedule_enabled=True, keep_snapshots=1, build_on_arrival=True)
        for name in site.tables:
            site.build(name)
        add_a_chunk_and_change_a_file(folder / "raw/droid")
        site.note("again", "c1").write_text(f"once {folder / 'failed_once'} full")
        site.add_notes("arrival", build_on_arrival=True)
        site.note("arrival", "c0").write_text(f"once {folder / 'failed_on_arrival'} full")
        site.add_notes("copied", build_on_arrival=True, settle_seconds=SETTLE_SECONDS)
        for file in (folder / "raw/copied").rglob("*"):
            os.utime(file, (time.time() - 7200,) * 2)
        site.add_sample("cups", EpisodesDataset, raw_cache="cache", cameras=[], build_on_arrival=True)
        site.hub = site.enter_context(Hub())
        site.hub.commit(folder / "raw/cups")
        site.configure("cups", raw="hf://datasets/lab/cups")
        for day in ("odd", "wednesday"):
            write_day(folder / "raw/days", day, side=32 if day == "odd" else 64)
        site.serve(HF_ENDPOINT=site.hub.url, HF_TOKEN=TOKEN, HF_HOME=str(folder / "hf"), HF_HUB_OFFLINE="0")
        site.launch("again", job="again_backfill")
        yield site


def skip_reasons(site, name):
    (state,) = (each for each in site.instance.all_instigator_state() if each.instigator_name == name)
    return [tick.skip_reason or "" for tick in site.instance.get_ticks(state.instigator_origin_id, state.selector_id)]


def backfill_of(site, name):
    launched = site.ended(job_name=f"{name}_backfill").tags["robo_assets/launched_backfill"]
    return site.instance.get_backfill(launched)


def test_after_the_re_execution_of_a_failed_run_the_splits_follow_and_then_the_dataset_that_reads_them(site):
    assert site.ended(job_name="again_splits").is_success and "c1" not in site.listed("again")
    failed = site.ended(tags={"dagster/backfill": backfill_of(site, "again").backfill_id})
    assert failed.is_failure
    site.server.ask(REEXECUTE, run=failed.run_id)
    site.wait_for("the splits", lambda: "c1" in site.listed("again"))
    site.wait_for("the reader", lambda: "c1" in site.listed("reader"))


def test_data_whose_first_run_failed_is_named_and_offered_again(site):
    site.wait_for("the retry", lambda: site.listed("arrival") == ["a0", "a1", "b0", "b1", "c0"])
    assert any("Not built by their last run" in reason for reason in skip_reasons(site, "arrival_discovery"))


def test_a_copy_with_old_dates_is_left_to_settle(site):
    site.wait_for("the build", lambda: len(site.listed("copied")) == 5)
    first = site.instance.get_run_records(dg.RunsFilter(job_name="copied_backfill"))[-1]
    copied_at = site.note("copied", "a0").stat().st_ctime
    assert first.start_time - copied_at >= SETTLE_SECONDS - 1


def test_the_schedule_backfills_exactly_the_new_and_the_changed_chunk_and_then_its_ticks_are_skipped(site):
    instance, idle = site.instance, "Nothing to do: everything is current."
    site.wait_for("an idle tick", lambda: idle in skip_reasons(site, "droid_schedule"))
    (run,) = instance.get_runs(dg.RunsFilter(job_name="droid_splits"))
    assert run.is_success and len(instance.get_runs(dg.RunsFilter(job_name="droid_backfill"))) == 1
    backfill = backfill_of(site, "droid")
    assert backfill.status.value == "COMPLETED_SUCCESS"
    subsets = backfill.asset_backfill_data.target_subset.partitions_subsets_by_asset_key
    assert {asset.path[1]: sorted(subset.get_partition_keys()) for asset, subset in subsets.items()} == {
        asset: ["chunk-000", "chunk-002"] for asset in ("raw_episodes", "rows", "videos", "annotations")
    }
    assert backfill.tags["dagster/schedule_name"] == "droid_schedule"
    latest = instance.fetch_materializations(dg.AssetKey(["droid", "videos"]), limit=2).records
    built = {record.partition_key: record.asset_materialization.metadata["built"].value for record in latest}
    assert built == {"chunk-000": 1, "chunk-002": 0}, "the new episode is a copy, and is linked"
    assert "2001" in pq.read_table(site.folder / "out/droid/manifest")["id"].to_pylist()


def test_a_url_is_built_on_arrival(site):
    assert site.ended(job_name="cups_splits").is_success
    assert pq.read_table(site.folder / "out/cups/manifest").num_rows == 8
    assert site.hub.served("GET", "^/cdn")


def test_a_day_of_another_size_is_red_beside_the_good_ones_and_a_current_dataset_gets_its_snapshot(site):
    assert site.ended(job_name="days_splits").is_success
    assert "wednesday.zarr/0" in pq.read_table(site.folder / "out/days/manifest")["id"].to_pylist()
    (taken,) = site.wait_for("a snapshot", Store(load_project(site.file).datasets["kept"]).all)
    with open_page(site.server.url) as page:
        page.goto(site.overview)
        days = page.get_by_role("region", name="days")
        expect(days).to_contain_text("Failing")
        expect(days).to_contain_text(re.compile(r"such as odd\.zarr.*\[32, 32\]"))
        page.goto("/assets/kept/snapshots")
        expect(page.get_by_text(taken.record.id).first).to_be_visible()


def test_the_terminal_stays_quiet_and_sigterm_stops_every_server(site):
    _, announcement, _ = site.server.log.read_text().splitlines()
    assert announcement.startswith(f"The UI is at {site.overview}") and site.server.url in announcement
    (dev,) = site.server.process.children()
    servers = [dev, *dev.children()]
    site.server.process.terminate()
    assert site.server.process.wait(PATIENCE_SECONDS) == 0
    assert len(servers) >= 3
    _, alive = psutil.wait_procs(servers, timeout=60)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
