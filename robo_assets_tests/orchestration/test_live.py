"""The real servers, the real daemon and a real browser.

The daemon is slow by design, so one UI serves the whole module, and its schedule works while the other tests run.
"""

import json
import shutil
from types import SimpleNamespace

import dagster as dg
import psutil
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from robo_assets.datasets.droid.sample import episode_files
from robo_assets.orchestration import internals
from robo_assets.orchestration.instance import open_instance
from robo_assets.project import Choice, load_project
from robo_assets.project.demo import write_demo
from robo_assets_tests.orchestration.browser import open_page
from robo_assets_tests.orchestration.conftest import command_line_build, key
from robo_assets_tests.orchestration.servers import CHECKOUT, PATIENCE_SECONDS, Server

pytestmark = pytest.mark.timeout(3 * PATIENCE_SECONDS)

OVERRIDES = ["latents=false", "droid.schedule=* * * * *", "droid.schedule_enabled=true", "settle_seconds=0"]
LAUNCH = """mutation ($run: ExecutionParams!) { launchRun(executionParams: $run) { __typename } }"""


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


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """`robo-assets ui` on the demo. Only droid has been built, and its raw data has changed since."""
    folder = tmp_path_factory.mktemp("demo")
    project = load_project(write_demo(folder), Choice(assignments=OVERRIDES))
    command_line_build(project, "droid")
    add_a_chunk_and_change_a_file(folder / "raw/droid")
    with (
        Server(folder, "robo_assets", "ui", *(f"--set={each}" for each in OVERRIDES)) as server,
        open_instance(folder / ".dagster") as instance,
    ):
        server.wait_until_up()
        yield SimpleNamespace(folder=folder, server=server, instance=instance)


def test_a_user_materializes_a_partition_by_clicking_and_sees_its_picture_and_checks(demo):
    partition = "train-00001-of-00002"
    with open_page(demo.server.url) as page:
        page.goto("/locations/robo_assets/asset-groups/tactile")
        page.get_by_text("raw_shards", exact=True).click()
        page.get_by_text("index", exact=True).click(modifiers=["Shift"])
        page.get_by_role("button", name="Materialize selected (2)").click()
        page.get_by_text("Select a partition or create one").click()
        page.get_by_role("menuitem", name=partition).click()
        page.get_by_text("Launch runs to materialize").click()
        page.get_by_role("button", name="Launch 1 run").click()
        clicked = dg.RunsFilter(tags={"dagster/partition": partition})
        (run,) = demo.server.wait_for(
            "the run", lambda: [at for at in demo.instance.get_runs(clicked) if at.is_finished]
        )
        assert run.is_success

        page.goto(f"/assets/tactile/index?view=partitions&partition={partition}")
        page.get_by_text("[Show Markdown]").click()
        picture = page.get_by_role("dialog").get_by_alt_text("preview")
        expect(picture).to_be_visible()
        assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 100

        page.goto("/assets/tactile/index?view=checks")
        expect(page.get_by_text("few_rejects").first).to_be_visible()
        expect(page.get_by_text("Passed", exact=True)).to_be_visible()
    assert demo.instance.get_materialized_partitions(dg.AssetKey(["tactile", "index"])) == {partition}


def test_under_plain_dagster_dev_a_run_that_a_power_cut_killed_is_failed_and_retried(lab):
    asleep = lab.folder / "asleep"
    lab.note("b1").write_text(f"once {asleep} sleep {PATIENCE_SECONDS}")
    lab.configure(on_gpu=True)
    command = lab.folder, "dagster", "dev", "-w", str(CHECKOUT / "workspace.yaml")
    with Server(*command, DAGSTER_HOME=str(lab.home)) as server:
        server.wait_until_up()
        server.wait_for("the partitions", lambda: lab.instance.get_dynamic_partitions("notes") == ["a", "b", "c"])
        selector = {
            "repositoryLocationName": "robo_assets",
            "repositoryName": "__repository__",
            "jobName": "__ASSET_JOB",
        }
        selector["assetSelection"] = [{"path": key(asset).path} for asset in ("styled", "repeated")]
        tags = [{"key": "dagster/partition", "value": "b"}]
        launched = server.ask(LAUNCH, run={"selector": selector, "executionMetadata": {"tags": tags}})
        assert launched == {"launchRun": {"__typename": "LaunchRunSuccess"}}
        server.wait_for("the step to be under way", asleep.exists)
    (killed,) = lab.instance.get_runs()
    assert killed.status is dg.DagsterRunStatus.STARTED
    assert lab.instance.event_log_storage.claim_concurrency_slot("gpu", killed.run_id, "held").is_claimed

    with Server(*command, DAGSTER_HOME=str(lab.home)) as server:
        (retry,) = server.wait_for("the retry", lambda: [run for run in lab.instance.get_runs() if run.is_success])
    assert retry.parent_run_id == killed.run_id
    assert lab.instance.get_run_by_id(killed.run_id).is_failure
    assert lab.statuses("repeated")["b"] == "MATERIALIZED"
    assert internals.pool_limit(lab.instance, "gpu") >= 1


def test_the_schedule_backfills_exactly_the_new_and_the_changed_chunk_and_then_the_manifest(demo):
    instance, at_rest = demo.instance, dg.RunsFilter(tags={"outcome": "skipped: everything is current"})
    demo.server.wait_for("the schedule to find nothing to do", lambda: instance.get_runs(at_rest))
    (run,) = instance.get_runs(dg.RunsFilter(job_name="droid_splits"))
    demo.server.wait_for("the splits", lambda: instance.get_run_by_id(run.run_id).is_success)

    (backfill,) = instance.get_backfills()
    assert backfill.status.value == "COMPLETED_SUCCESS"
    subsets = backfill.asset_backfill_data.target_subset.partitions_subsets_by_asset_key
    assert {asset.path[1]: sorted(subset.get_partition_keys()) for asset, subset in subsets.items()} == {
        asset: ["chunk-000", "chunk-002"] for asset in ("raw_episodes", "videos", "annotations")
    }
    assert backfill.tags["dagster/schedule_name"] == "droid_schedule"
    latest = instance.fetch_materializations(dg.AssetKey(["droid", "videos"]), limit=2).records
    built = {record.partition_key: record.asset_materialization.metadata["built"].value for record in latest}
    assert built == {"chunk-000": 1, "chunk-002": 1}
    assert "2001" in pq.read_table(demo.folder / "out/droid/manifest")["id"].to_pylist()


def test_sigterm_stops_the_ui_and_its_servers(demo):
    assert f"The UI is at {demo.server.url}" in demo.server.log.read_text()
    servers = demo.server.process.children()
    demo.server.process.terminate()
    assert demo.server.process.wait(PATIENCE_SECONDS) == 0
    assert len(servers) >= 3
    _, alive = psutil.wait_procs(servers, timeout=60)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
