import re
from contextlib import contextmanager

import psutil
import pytest
from playwright.sync_api import expect

from robo_assets_tests.episodes.recordings import manifest_of
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.orchestration.browser import open_page
from robo_assets_tests.orchestration.servers import Server
from robo_assets_tests.pages.review.conftest import MARKUP, rebuild

pytestmark = pytest.mark.readers

PLAYING = "() => [...document.querySelectorAll('video')].filter(video => !video.paused).length == 2"
ROWS_SHOWN = """() => [...document.querySelectorAll('video')].map(video => {
    const canvas = new OffscreenCanvas(96, 64).getContext('2d');
    canvas.drawImage(video, 0, 0);
    const line = canvas.getImageData(0, 32, 96, 1).data;
    return video.seeking ? -1 : line.findIndex((at, n) => n % 4 == 1 && at > 170) >> 2;
}).join()"""


@contextmanager
def reviewing(project, **size):
    with Server(project, "robo_assets", "review") as server, open_page(server.url, **size) as page:
        server.wait_for("the page", lambda: server.url in server.log.read_text())
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto("/")
        yield server, page
        assert not errors


def test_from_a_flagged_episode_through_marks_and_a_build_to_what_lerobot_reads(project):
    with reviewing(project) as (server, page):
        listening = (at for at in server.process.net_connections() if at.status == psutil.CONN_LISTEN)
        assert [at.laddr.ip for at in listening] == ["127.0.0.1"]
        page.get_by_label("Show").select_option("flagged")
        page.get_by_label("Sort by").select_option("frozen_seconds")
        expect(page.locator("#title")).to_have_text("2")
        expect(page.locator("#plots")).to_contain_text("frozen: wrist")
        page.keyboard.press("x")
        expect(page.locator("#badges")).to_contain_text("excluded in review")

        page.keyboard.press("ArrowDown")
        expect(page.locator("#badges")).to_contain_text("idle_share is over 0.4")
        expect(page.locator("#instruction")).to_have_text(MARKUP)
        assert page.locator("img").count() == 0
        page.wait_for_function(PLAYING)
        axis = page.locator("#axis")
        axis.click(position={"x": axis.bounding_box()["width"] * 60.5 / 90, "y": 30})
        page.keyboard.press("ArrowRight")
        expect(page.locator("#clock")).to_contain_text("row 61")
        page.wait_for_function(f"() => ({ROWS_SHOWN})() == '61,61'")

        second = page.context.browser.new_page()
        second.goto(page.url)
        expect(second.locator("#title")).to_have_text("1")
        second.keyboard.press("k")
        expect(second.locator("#badges")).to_contain_text("kept in review")
        page.keyboard.press("i")
        page.keyboard.type("fix the box")
        page.keyboard.press("Enter")
        expect(page.locator("#badges")).to_contain_text("kept in reviewcorrected")
        server.crash()
        page.keyboard.press("x")
        expect(page.get_by_role("alert")).to_contain_text("The mark on 1 was not saved")
    rebuild(project)
    assert list(manifest_of(project / "out").index) == ["0", "1", "3"]
    read = read_with_lerobot(project / "out", every=20)
    assert read.episodes == 3 and read.rows["task"].tolist() == ["reach"] * 45 + ["fix the box"] * 90 + ["reach"] * 45


def test_on_a_phone_nothing_runs_off_the_side_and_buttons_do_what_keys_do(project):
    with reviewing(project, width=360, height=740) as (_, page):
        page.wait_for_function(PLAYING)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.get_by_role("button", name="Exclude").click()
        expect(page.get_by_role("listitem").filter(has_text="excluded in review")).to_have_count(2)
        page.get_by_role("button", name="Exclude").click()
        expect(page.get_by_role("listitem").filter(has_text="excluded in review")).to_have_count(0)
        page.get_by_label("Search").fill("5")
        expect(page.locator("#fault")).to_have_text(re.compile("wrist.mp4"))
        expect(page.get_by_role("button", name="Exclude")).to_be_disabled()
