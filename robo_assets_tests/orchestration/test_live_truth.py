"""What a user sees in a real browser."""

import re

import dagster as dg
import pytest
from playwright.sync_api import expect

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.navsim.dataset import NavsimDataset
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.project import load_project
from robo_assets_tests.orchestration.browser import open_page
from robo_assets_tests.orchestration.live import Deployment
from robo_assets_tests.orchestration.servers import PATIENCE_SECONDS

pytestmark = [pytest.mark.live, pytest.mark.timeout(3 * PATIENCE_SECONDS)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("truth")) as site:
        site.add_sample("droid", DroidDataset)
        site.add_sample("navsim", NavsimDataset)
        site.add_notes("edited")
        site.add_notes("costly", costly=True)
        site.add_notes("first_in_line", on_gpu=True)
        site.add_notes("second_in_line", on_gpu=True)
        for name in site.tables:
            site.build(name)
        site.add_notes("by_hand")
        site.note("by_hand", "b1").write_text("bad")
        site.note("by_hand", "c0").write_text("dull")
        site.configure("costly", repeat=2)
        site.add_sample("no_rate", EpisodesDataset)
        del site.tables["no_rate"]["fps"]
        site.configure("no_rate")
        site.serve(CUDA_VISIBLE_DEVICES="")
        yield site


@pytest.fixture(scope="module")
def page(site):
    # In a narrower window, the graph of droid's six assets shrinks to boxes without their checks.
    with open_page(site.server.url, width=1900) as page:
        yield page


def wait_until_marked(site, asset, passed=False):
    check = dg.AssetCheckKey(dg.AssetKey(asset.split("/")), "up_to_date")

    def is_so():
        latest = site.instance.event_log_storage.get_asset_check_execution_history(check, 1)
        return latest and latest[0].status.value == ("SUCCEEDED" if passed else "FAILED")

    site.wait_for(f"the check of {asset}", is_so)


def expect_in_graph(page, name, **wanted):
    """For each asset, how many of its checks its node shows as not passed."""
    page.goto(f"/locations/robo_assets/asset-groups/{name}")
    for asset, count in wanted.items():
        row = page.locator(f'a[href="/assets/{name}/{asset}?view=checks"]')
        expect(row).to_have_text(re.compile("|".join(f"{total - count} / {total} Passed" for total in range(2, 6))))


def expect_partitions(page, asset, materialized, missing):
    page.goto(f"/assets/{asset}?view=partitions")
    expect(page.get_by_text(f"Materialized ({materialized})")).to_be_visible()
    expect(page.get_by_text(f"Missing ({missing})")).to_be_visible()


def in_overview(site, page, name):
    page.goto(site.overview)
    return page.get_by_role("region", name=name)


def open_check(page, asset, check):
    page.goto(f"/assets/{asset}?view=checks&checkDetail={check}")


def materialize(page, asset, partition, config):
    page.goto(f"/assets/{asset}")
    page.get_by_role("button", name="Materialize…").first.click()
    page.get_by_text("Select a partition or create one").click()
    page.get_by_role("menuitem", name=re.compile(rf"\b{partition}$")).click()
    page.get_by_text("Launch runs to materialize").click()
    page.get_by_role("dialog").get_by_text("Config", exact=True).click()
    page.get_by_role("button", name="Add config").click()
    page.locator(".CodeMirror").click()
    page.keyboard.insert_text(config)
    page.wait_for_timeout(2000)  # The editor hands its text on after a pause.
    page.get_by_role("button", name="Save config").click()
    page.get_by_role("button", name="Launch 1 run").click()


def test_a_changed_setting_marks_the_graph_and_the_columns_keep_the_size_of_the_files(site, page):
    expect_in_graph(page, "droid", videos=0, annotations=0, splits=0)
    site.configure("droid", size=[96, 160])
    page.get_by_role("button", name="Reload definitions").click()
    wait_until_marked(site, "droid/splits")
    expect_in_graph(page, "droid", videos=1, annotations=0, splits=1)
    open_check(page, "droid/videos", "up_to_date")
    expect(page.get_by_role("row", name=re.compile(r"^chunk-001 2 episodes: size changed"))).to_be_visible()
    page.goto("/assets/droid/videos")
    expect(page.get_by_text("H.264 [frames, 192, 320]")).to_have_count(3)
    assert len(site.instance.get_runs()) == 6, "only the builds"

    expect(in_overview(site, page, "droid")).to_contain_text("size changed from [192, 320] to [96, 160]")
    page.goto("/assets/droid/videos")
    page.get_by_role("button", name="Materialize…").first.click()
    page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name=re.compile("^Launch .*(backfill|run)")).click()
    site.wait_for("the backfill", site.instance.get_backfills)
    # The other cases go on while the daemon works.


def test_a_forgotten_setting_and_a_folder_that_is_away_are_red_with_the_cause(site, page):
    away = [(site.folder / name, site.folder / f"{name}-away") for name in ("out/navsim", "raw/costly")]
    for place, elsewhere in away:
        place.rename(elsewhere)
    expect(in_overview(site, page, "no_rate")).to_contain_text(re.compile("Stuck.*so set fps", re.DOTALL))
    expect(page.get_by_role("region", name="navsim")).to_contain_text("out/navsim is missing")
    expect(page.get_by_role("region", name="costly")).to_contain_text("raw/costly is missing")
    open_check(page, "no_rate/videos", "up_to_date")
    expect(page.get_by_text("so set `fps`")).to_be_visible()
    page.goto("/locations/robo_assets/sensors/no_rate_discovery")
    expect(page.get_by_text("Failure", exact=True).first).to_be_visible()

    for place, elsewhere in away:
        elsewhere.rename(place)
    expect(in_overview(site, page, "navsim")).to_contain_text("Current")
    expect(page.get_by_role("region", name="costly")).to_contain_text("Out of date")
    assert len(site.instance.fetch_materializations(dg.AssetKey(["navsim", "splits"]), 9).records) == 1


def test_the_launchpad_refuses_no_workers(site, page):
    runs = dg.RunsFilter(tags={"dagster/partition": "c"})
    materialize(page, "costly/styled", "c", config="resources: {robo_assets_compute: {config: {workers: 0}}}")
    expect(page.get_by_text("workers is 0").first).to_be_visible()
    assert site.instance.get_runs(runs) == []


def test_a_gpu_run_queues_for_the_one_device_and_a_cpu_run_passes_it(site):
    instance, layout = site.instance, load_project(site.file).datasets["first_in_line"].layout
    with PartitionLock(layout, "a"):  # It keeps the first run on the device.
        first = site.launch("first_in_line", ["repeated"], "a", {"force": True})
        site.wait_for("the slot", lambda: instance.event_log_storage.get_concurrency_info("gpu").active_slot_count)
        second = site.launch("second_in_line", ["repeated"], "a", {"force": True})
        assert site.ended(run_ids=[site.launch("second_in_line", ["styled"], "b")]).is_success
        assert instance.get_run_by_id(second).status is dg.DagsterRunStatus.QUEUED
    assert site.ended(run_ids=[first]).is_success and site.ended(run_ids=[second]).is_success
    (ahead,), (behind,) = instance.get_run_step_stats(first), instance.get_run_step_stats(second)
    assert ahead.end_time <= behind.start_time


def test_after_the_stale_videos_alone_the_splits_wait_and_no_event_is_lost(site, page):
    assert site.ended(job_name="droid_splits").tags["outcome"] == "waiting for earlier steps"
    assert not list((site.folder / "out/droid").glob("manifest/*"))
    page.goto("/assets/droid/annotations?view=events")
    expect(page.get_by_text("chunk-001").first).to_be_visible()
    droid = in_overview(site, page, "droid")
    expect(droid).to_contain_text("waiting for latents, annotations; until then there is no manifest")
    droid.get_by_role("link", name="Build what is missing or stale").press("Enter")
    page.get_by_role("button", name="Launch Run").click()
    assert site.ended(job_name="droid_backfill").is_success


def test_a_changed_raw_file_and_a_lost_output_are_named_and_one_action_rebuilds_just_those(site, page):
    site.note("edited", "a1").write_text("another text")
    (site.folder / "out/edited/index/c0.txt").unlink()
    wait_until_marked(site, "edited/index")
    wait_until_marked(site, "edited/styled")
    open_check(page, "edited/styled", "up_to_date")
    expect(page.get_by_text(re.compile(r"^1 of 3 partitions, such as a: 1 note"))).to_be_visible()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="edited_backfill").click()
    opened.value.set_default_timeout(1000 * PATIENCE_SECONDS)
    opened.value.get_by_role("button", name="Launch Run").click()
    assert site.ended(job_name="edited_backfill").tags["outcome"] == "backfill of 2 partitions"
    opened.value.close()
    # The other cases go on while the daemon works.


def test_only_a_whole_partition_counts_and_checks_hide_nothing(site, page):
    assert site.ended(run_ids=[site.launch("by_hand", ["styled"], "c")]).is_success
    open_check(page, "by_hand/styled", "upper_case")
    expect(page.get_by_text("nothing is built, so nothing was checked")).to_be_visible()

    assert site.ended(run_ids=[site.launch("by_hand", ["styled"], "b")]).is_success
    assert site.ended(run_ids=[site.launch("by_hand", ["styled"], "a", {"items": ["a0"]})]).is_success
    expect_partitions(page, "by_hand/styled", materialized=2, missing=1)
    page.goto("/assets/by_hand/styled")
    expect(page.get_by_text("Latest check results").locator("..").get_by_label("cancel")).to_be_visible()
    expect_in_graph(page, "by_hand", styled=2)  # The reject in b, and the note that is left in a.
    open_check(page, "by_hand/styled", "few_rejects")
    expect(page.get_by_text(re.compile(r"^1 of 3 partitions, such as b: rejected 1 of 2 notes"))).to_be_visible()


def test_one_check_is_executed_alone_and_a_build_leaves_no_skipped_row(site, page):
    open_check(page, "navsim/cache", "few_rejects")
    page.get_by_role("button", name=re.compile("Execute$")).click()
    wanted = {dg.AssetCheckKey(dg.AssetKey(["navsim", "cache"]), "few_rejects")}
    (run,) = site.wait_for("it", lambda: [at for at in site.instance.get_runs() if at.asset_check_selection == wanted])
    assert site.ended(run_ids=[run.run_id]).is_success and not run.asset_selection
    page.reload()
    page.get_by_text("Execution history").click()
    expect(page.get_by_role("cell", name="Passed")).to_have_count(2)
    expect(page.get_by_text("Skipped")).to_have_count(0)


def test_a_partition_that_needs_replace_fails_with_the_line_that_allows_it(site, page):
    run = site.ended(run_ids=[site.launch("costly", ["repeated"], "b")])
    page.goto(f"/runs/{run.run_id}?logs=type:STEP_FAILURE")
    text = page.get_by_text("repeat changed from 1 to 2, so 2 costly or adopted notes").first.inner_text()
    materialize(page, "costly/repeated", "b", config=re.search(r"ops: \{.*\}", text)[0])
    file = site.folder / "out/costly/repeated/b0.txt"
    site.wait_for("the new file", lambda: file.exists() and file.read_text() == "note b0" * 2)


def test_the_card_opens_from_the_splits_and_a_preview_fits_its_dialog(page):
    page.goto("/assets/navsim/splits")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="dataset_card.html").click()
    expect(opened.value).to_have_title(re.compile("navsim"))
    opened.value.close()

    page.goto("/assets/navsim/cache")
    page.get_by_text("[Show Markdown]").click()
    picture = page.get_by_role("dialog").get_by_alt_text("preview")
    expect(picture).to_be_visible()
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 100
    assert picture.evaluate("image => image.offsetWidth <= image.parentElement.offsetWidth")


def test_the_rebuild_clears_the_marks(site, page):
    assert site.ended(job_name="edited_splits").is_success
    wait_until_marked(site, "edited/splits", passed=True)
    expect_in_graph(page, "edited", styled=0, repeated=0, index=0, splits=0)
    records = site.instance.fetch_materializations(dg.AssetKey(["edited", "index"]), limit=10).records
    assert sorted(record.partition_key for record in records) == ["a", "a", "b", "c", "c"]


def test_the_overviews_button_has_made_the_dataset_whole(site, page):
    expect(in_overview(site, page, "droid")).to_contain_text("Current")
    records = site.instance.fetch_materializations(dg.AssetKey(["droid", "splits"]), 9).records
    now, before = (record.asset_materialization.metadata["dagster/row_count"].value for record in records)
    assert now == before > 0
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
