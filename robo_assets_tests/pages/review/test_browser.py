"""The page in Chromium, driven by keys and clicks as a person gives them. Nothing here sets a field's value."""

import re
import shutil
import socket
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from robo_assets.episodes.marks import Mark, read_marks
from robo_assets.orchestration.cards import serving_cards
from robo_assets.project import load_project
from robo_assets_tests.datasets.droid.trees import write_v2
from robo_assets_tests.episodes.hdf5_files import write_other
from robo_assets_tests.episodes.recordings import SOURCE, manifest_of, record
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.orchestration.browser import PATIENCE_MS, open_page
from robo_assets_tests.orchestration.servers import Server
from robo_assets_tests.pages.review.conftest import MARKUP, rebuild
from robo_assets_tests.support import build, shared_instance

pytestmark = pytest.mark.readers

PHONE, LAPTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 720}
PLAYING = "() => [...document.querySelectorAll('video')].filter(video => !video.paused).length == 2"
ROWS_SHOWN = """() => [...document.querySelectorAll('video')].map(video => {
    const canvas = new OffscreenCanvas(96, 64).getContext('2d');
    canvas.drawImage(video, 0, 0);
    const line = canvas.getImageData(0, 32, 96, 1).data;
    return video.seeking ? -1 : line.findIndex((at, n) => n % 4 == 1 && at > 170) >> 2;
}).join()"""
CUT_OFF = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.textContent)"
# By WCAG's formula, of each text against the nearest background behind it.
LEAST_CONTRAST = """() => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(each => each / 255)
        .map(each => each <= 0.04045 ? each / 12.92 : ((each + 0.055) / 1.055) ** 2.4)
        .reduce((sum, each, place) => sum + each * [0.2126, 0.7152, 0.0722][place], 0.05);
    const behind = each => {
        const colour = getComputedStyle(each).backgroundColor;
        return colour == 'rgba(0, 0, 0, 0)' ? behind(each.parentElement) : colour;
    };
    const texts = [...document.body.querySelectorAll('*')].filter(each => each.checkVisibility()
        && [...each.childNodes].some(node => node.nodeType == Node.TEXT_NODE && node.data.trim()));
    const pairs = texts.map(each => [light(getComputedStyle(each).color), light(behind(each))]);
    return Math.min(...pairs.map(pair => Math.max(...pair) / Math.min(...pair)));
}"""


@pytest.fixture(scope="module")
def browser():
    with open_page(None) as page:
        yield page.context.browser


@pytest.fixture
def visit(browser):
    """Opens a project's page, as the UI serves it. No script on it may fail."""
    errors = []
    with ExitStack() as stack:

        def visit(project, query="", viewport=LAPTOP, url=None):
            if url is None:
                listener = socket.create_server(("127.0.0.1", 0))
                stack.enter_context(
                    serving_cards(listener, lambda: project / "robo_assets.toml", shared_instance(), "")
                )
                url = f"http://127.0.0.1:{listener.getsockname()[1]}/review/"
            page = stack.enter_context(browser.new_page(viewport=viewport))
            page.set_default_timeout(PATIENCE_MS)
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(url + query)
            expect(page.locator("#count")).to_contain_text("episode")
            return page

        yield visit
    assert not errors


@pytest.fixture(scope="module")
def measured_many(tmp_path_factory):
    """130 episodes of 9 rows, each with two instructions. All are too short for the limit."""
    raw = tmp_path_factory.mktemp("many") / "raw"
    rows = record(raw, 0)
    for number in range(1, 130):
        shutil.copytree(raw / "0", raw / str(number))
        np.savez(raw / f"{number}/rows.npz", **rows | {"joints": rows["joints"] + number})
    table = f'kind = "episodes"\nsource = "{SOURCE}"\nraw = "raw"\nout = "out"\nmeasure_pictures = false\n'
    return built_in(raw.parent, table + "limits = { seconds = { min = 5 } }", ["rows", "measures"])


@pytest.fixture
def many(measured_many, tmp_path):
    return shutil.copytree(measured_many, tmp_path / "many")


def built_in(folder, table, steps=None):
    (folder / "robo_assets.toml").write_text(f"[datasets.arm]\n{table}\n")
    build(load_project(folder / "robo_assets.toml").datasets["arm"], steps=steps)
    return folder


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def says(page, where, text):
    expect(page.locator(where)).to_have_text(text)


def item(page, name):
    return page.get_by_role("listitem").filter(has=page.get_by_label(f"Select {name}", exact=True))


def test_from_a_flagged_episode_through_marks_and_a_build_to_what_lerobot_reads(project, visit):
    with Server(project, "robo_assets", "review") as server:
        server.wait_for("the page", lambda: server.url in server.log.read_text())
        listening = (each for each in server.process.net_connections() if each.status == psutil.CONN_LISTEN)
        assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
        page = visit(project, url=server.url)
        page.get_by_label("Show").select_option("flagged")
        page.get_by_label("Sort by").select_option("frozen_seconds")
        says(page, "#title", "2")
        expect(page.locator("#plots")).to_contain_text("frozen: wrist")
        press(page, "x")
        expect(page.locator("#badges")).to_contain_text("excluded in review")

        press(page, "ArrowDown")
        expect(page.locator("#badges")).to_contain_text("idle_share is over 0.4")
        says(page, "#instruction", MARKUP)
        assert page.locator("img").count() == 0
        page.wait_for_function(PLAYING)
        axis = page.locator("#axis")
        axis.click(position={"x": axis.bounding_box()["width"] * 60.5 / 90, "y": 8})
        press(page, "ArrowRight")
        expect(page.locator("#clock")).to_contain_text("row 61")
        page.wait_for_function(f"() => ({ROWS_SHOWN})() == '61,61'")
        press(page, "s", "Shift+ArrowRight", "e")
        says(page, "#kept", "Keeps rows 61 to 76, 1.1 s")

        second = visit(project, url=page.url)
        says(second, "#title", "1")
        press(second, "k")
        expect(second.locator("#badges")).to_contain_text("kept in review")
        press(page, "i")
        page.keyboard.type("fix the box\n")
        expect(page.locator("#badges")).to_contain_text("kept in reviewcorrectedtrimmed")
        server.crash()
        press(page, "x")
        expect(page.get_by_role("alert")).to_contain_text("The mark on episode 1 was not saved")
    rebuild(project)
    assert list(manifest_of(project / "out").index) == ["0", "1", "3"]
    read = read_with_lerobot(project / "out", every=20)
    assert read.episodes == 3 and read.rows["task"].tolist() == ["reach"] * 45 + ["fix the box"] * 16 + ["reach"] * 45


def test_by_keyboard_alone_the_boxes_take_typing_and_tab_reaches_every_control(project, visit):
    page = visit(project)
    press(page, "Tab")
    page.keyboard.type("& wait")
    says(page, "#count", "1 of 6 episodes.")
    press(page, *["Backspace"] * 6, "Tab", "Tab", "ArrowDown")
    expect(page.get_by_label("At least")).to_be_visible()
    press(page, "Tab", "Tab")
    page.keyboard.type("2.5")
    press(page, "Tab")
    page.keyboard.type("4\n")
    expect(page.locator("#count")).to_contain_text("3 of 6")
    press(page, "ArrowDown")
    says(page, "#title", "2")
    page.wait_for_function(PLAYING)
    reached = set()
    for _ in range(30):
        press(page, "Tab")
        reached.add(page.evaluate("document.activeElement.dataset.action ?? document.activeElement.id"))
    assert reached >= {"exclude", "position", "speed", "start", "numbers", "undo", "grid", "all", "scroller"}
    while page.evaluate("document.activeElement.id") != "scroller":
        press(page, "Shift+Tab")
    press(page, "?")
    expect(page.get_by_role("dialog")).to_be_visible()
    press(page, "x", "Escape", "/")
    expect(page.get_by_label("Search")).to_be_focused()
    assert not (project / "marks.txt").exists()


def test_a_link_opens_a_late_episode_and_marks_make_the_list_skip_none(many, visit):
    page = visit(many, "?episode=120")
    says(page, "#title", "120")
    expect(item(page, 120)).to_be_in_viewport()
    press(page, "ArrowDown")
    says(page, "#title", "121")
    page = visit(many, "?view=left+out&episode=96")
    press(page, *["k", "ArrowDown"] * 20)
    expect(page.get_by_label("Show")).to_contain_text("left out (110)")
    says(page, "#title", "116")
    assert re.findall(r"keep  # episode (\d+)", (many / "out.marks.txt").read_text()) == [*map(str, range(96, 116))]
    expect(visit(many, "?episode=999").get_by_role("alert")).to_have_text("There is no episode 999 in arm.")


def test_one_of_several_instructions_can_become_the_whole_episodes(many, visit):
    page = visit(many)
    expect(page.locator("#which")).to_contain_text("of 2")
    page.get_by_role("button", name="Instruction").click()
    says(page, "#correcting", "In place of all 2 instructions of episode 0")
    page.keyboard.type("Räum <b>0</b> auf\n")
    expect(page.locator("#badges")).to_contain_text("corrected")
    assert list(read_marks(many / "out.marks.txt").values()) == [Mark(instruction="Räum <b>0</b> auf")]


def test_a_grid_of_moving_thumbnails_marks_many_at_once_and_undoes_that(many, visit):
    page, marks = visit(many), many / "out.marks.txt"
    page.get_by_role("button", name="Grid").click()
    strip = item(page, 7).locator("img")
    start = strip.bounding_box()["x"]
    page.wait_for_function("([strip, x]) => strip.getBoundingClientRect().x != x", arg=[strip.element_handle(), start])
    item(page, 1).get_by_role("checkbox").click()
    item(page, 6).click(modifiers=["Shift"])
    item(page, 3).click()
    says(page, "#selected", "5 selected")
    page.get_by_role("button", name="Exclude").click()
    says(page, "#said", "Excluded 5 episodes.")
    assert re.findall(r"exclude  # episode (\d+)", marks.read_text()) == list("12456")
    five = read_marks(marks)
    press(page, "a", "k")
    says(page, "#said", "Kept 130 episodes.")
    assert list(read_marks(marks).values()) == [Mark("keep")] * 130
    press(page, "Control+z")
    says(page, "#said", "Undone: kept 130 episodes.")
    assert read_marks(marks) == five
    press(page, "u", "y")
    says(page, "#said", "Done again: excluded 5 episodes.")
    assert read_marks(marks) == five
    item(page, 1).hover()
    page.mouse.wheel(0, 2440)
    expect(item(page, 52)).to_be_in_viewport()
    press(page, "k")
    expect(page.locator("li[aria-current=true]")).to_be_in_viewport()
    press(page, "End", "Shift+ArrowLeft", "i")
    page.keyboard.type("wave\n")
    says(page, "#said", "Corrected 2 episodes.")
    assert [mark.verdict for mark in read_marks(marks).values()] == ["exclude"] * 5 + [None] * 2
    press(page, "Enter")
    says(page, "#title", "128")
    says(page, "#instruction", "wave")
    page.go_back()
    expect(item(page, 128).locator("img")).to_be_visible()


def test_excluding_a_copy_spares_its_original_and_says_so(project, visit):
    page = visit(project, "?episode=3")
    says(page, "#alike", "It has the same numbers as 0.")
    page.get_by_role("button", name="Exclude").click()
    says(page, "#said", "Excluded episode 3, but not episode 0 with the same numbers.")
    rebuild(project)
    assert list(manifest_of(project / "out").index) == ["0", "2"]
    page.get_by_role("button", name="Mark copies too").click()
    expect(page.get_by_role("listitem").filter(has_text="excluded in review")).to_have_count(2)
    assert list(read_marks(project / "marks.txt")) == [manifest_of(project / "out").fingerprint["0"]]


def test_it_plays_at_the_rate_of_the_build_without_the_builds_settings(tmp_path, visit):
    write_other(tmp_path / "raw/take.hdf5")
    table = 'kind = "episodes"\nraw = "raw"\nout = "out"\n'
    built_in(tmp_path, table + "fps = 20\nstate_columns = []\naction_columns = ['command']", ["rows", "measures"])
    (tmp_path / "robo_assets.toml").write_text(f"[datasets.arm]\n{table}")
    page = visit(tmp_path)
    expect(page.locator("#clock")).to_contain_text("of 0.4 s")
    page.wait_for_function("() => document.querySelector('video').duration > 0")
    assert page.evaluate("document.querySelector('video').duration") == pytest.approx(0.4, abs=0.01)


def test_names_are_whole_text_stands_out_and_no_code_reaches_the_screen(tmp_path, visit):
    write_v2(tmp_path / "raw", {0: 20, 1: 10})
    built_in(tmp_path, 'kind = "droid"\nraw = "raw"\nout = "out"\nlatents = false\nmeasures = true\nexclude = ["1"]')
    next(tmp_path.glob("raw/videos/*/*wrist_left/*0.mp4")).unlink()
    page = visit(tmp_path)
    expect(page.locator("figcaption").last).to_contain_text("000000.mp4: No such file")
    expect(page.locator("figcaption").first).to_have_text("observation.images.exterior_1_left")
    expect(item(page, 1)).to_contain_text("in exclude")
    for viewport, scheme in ((LAPTOP, "light"), (PHONE, "dark")):
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=scheme)
        assert page.eval_on_selector_all("html, main, figcaption, .name", CUT_OFF) == []
        assert page.evaluate(LEAST_CONTRAST) >= 4.5
    assert not re.search("`|Path\\(", page.inner_text("body"))


def test_on_a_phone_buttons_and_handles_do_what_keys_do(project, visit):
    page = visit(project, "?episode=2", PHONE)
    page.wait_for_function(PLAYING)
    page.get_by_role("button", name="Exclude").click()
    expect(item(page, 2)).to_contain_text("excluded in review")
    page.get_by_role("button", name="Undo").click()
    expect(item(page, 2)).not_to_contain_text("excluded in review")
    page.locator("#start-handle").hover()
    rail = page.locator("#rail").bounding_box()
    page.mouse.down()
    page.mouse.move(rail["x"] + rail["width"] / 3, rail["y"], steps=4)
    page.mouse.up()
    says(page, "#said", "Trimmed episode 2.")
    assert list(read_marks(project / "marks.txt").values()) == [Mark(trim=(15, 45))]
    page.get_by_role("button", name="Whole").click()
    says(page, "#kept", "")
    page.get_by_label("Search").click()
    page.keyboard.type("5")
    expect(page.locator("#fault")).to_contain_text("wrist.mp4")
    expect(page.get_by_role("button", name="Exclude")).to_be_disabled()
    assert page.eval_on_selector_all("html, main", CUT_OFF) == []
