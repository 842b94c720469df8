"""Under the real daemon: a backfill from a URL ends in a snapshot, which a browser finds."""

import pytest
from playwright.sync_api import expect

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.maintenance.snapshots.store import Store
from robo_assets.project import load_project
from robo_assets_tests.orchestration.browser import open_page
from robo_assets_tests.orchestration.live import Deployment

pytestmark = pytest.mark.live


def test_the_schedules_job_ends_in_a_snapshot_that_the_ui_shows(tmp_path):
    with Deployment(tmp_path) as site:
        site.add_sample("cups", EpisodesDataset, keep_snapshots=2, raw_cache="cache", cameras=[])
        site.configure("cups", raw=f"file://{tmp_path}/raw/cups")
        site.serve()
        site.launch("cups", job="cups_backfill")
        (taken,) = site.wait_for("a snapshot", Store(load_project(site.file).datasets["cups"]).all)
        assert site.ended(job_name="cups_splits").is_success
        assert (sum(taken.record.splits.values()), taken.record.lacks) == (8, [])
        assert taken.record.raw == f"file://{tmp_path}/raw/cups"
        with open_page(site.server.url) as page:
            page.goto("/assets/cups/snapshots")
            expect(page.get_by_text(taken.record.id).first).to_be_visible()
