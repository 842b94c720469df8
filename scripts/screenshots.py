"""Retakes docs/images from a fresh demo. In the checkout: `make browser`, then `python -m scripts.screenshots`."""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image
from playwright.sync_api import Page, expect

from robo_assets.datasets.droid.sample import droid_rows, episode_files, write_av1, write_meta
from robo_assets.datasets.droid.sample_scene import BLOCKS, draw, pick_and_place
from robo_assets_tests.orchestration.browser import open_page
from robo_assets_tests.orchestration.servers import CHECKOUT, Server

IMAGES = CHECKOUT / "docs/images"
_ANIMATION_MS = 1500


def save(page: Page, name: str) -> None:
    page.mouse.move(0, 0)
    page.wait_for_timeout(_ANIMATION_MS)
    page.screenshot(path=IMAGES / name)
    with Image.open(IMAGES / name) as image:
        image.convert("RGB").save(IMAGES / name, optimize=True)


def take_graph(page: Page) -> None:
    page.set_viewport_size({"width": 1600, "height": 1560})
    page.goto("/asset-groups")
    page.get_by_role("button", name="Hide navigation").click()
    page.get_by_text("5 assets").wait_for()
    page.keyboard.press("Alt+e")
    page.get_by_text("raw_episodes").wait_for()
    page.get_by_role("button", name="panel_show_right").click()
    page.wait_for_timeout(_ANIMATION_MS)
    page.mouse.dblclick(1450, 900)  # On the background, this fits the graph to the window.
    expect(page.get_by_text("Materialized", exact=True)).to_have_count(6)
    expect(page.get_by_text("Loading")).to_have_count(0)
    save(page, "graph.png")


def take_review(folder: Path) -> None:
    """Of the demo's simulated arm, in longer episodes, with faults."""
    entries = []
    for number in range(11):
        seed = 2 if number == 8 else number
        colour, rest = list(BLOCKS)[seed % len(BLOCKS)], {4: 36, 6: 130}.get(seed, 0)
        motion, text = (
            pick_and_place(100 + 3 * seed, np.random.default_rng(seed)),
            f"Put the {colour} block on the plate",
        )
        rows, (table, *videos) = (
            np.maximum(np.arange(-rest, len(motion.hand)), 0),
            episode_files(folder / "raw", number),
        )
        late = replace(motion, hand=motion.hand[rows], grip=motion.grip[rows])
        pq.write_table(droid_rows(number, late, (text, "")), table)
        for camera, video in enumerate(videos):
            shown = np.where((number, camera) == (4, 2), np.where((rows > 40) & (rows < 90), 40, rows), rows)
            write_av1(video, (draw(motion, row, camera, colour) * ((number, camera) != (3, 1)) for row in shown))
        entries.append({"episode_index": number, "tasks": [text], "length": len(rows)})
    write_meta(folder / "raw", entries)
    flags = ["arm", "--kind=episodes", "--raw=raw", "--out=out", "--set=limits={idle_share={max=0.5}}"]
    subprocess.run(
        [sys.executable, "-m", "robo_assets", "build", *flags, "--steps=rows,measures"], cwd=folder, check=True
    )
    with Server(folder, "robo_assets", "review", *flags) as server, open_page(server.url, 1400, 880) as page:
        server.wait_for("the page", lambda: server.url in server.log.read_text())
        page.goto("/?sort=frozen_seconds")
        expect(page.locator("figcaption").filter(has_not_text="loading")).to_have_count(3)
        page.locator("#axis").click(position={"x": 150, "y": 9})
        page.keyboard.press("s")
        page.locator("#axis").click(position={"x": 470, "y": 9})
        save(page, "review.png")
        page.set_viewport_size({"width": 1400, "height": 660})
        page.keyboard.press("x")
        page.keyboard.press("g")
        for key in ("ArrowRight", "ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight"):
            page.keyboard.press(key)
        expect(page.locator(".window").nth(9)).to_be_visible()
        save(page, "review_grid.png")


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        take_review(Path(temporary))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        home = {"DAGSTER_HOME": str(folder / ".dagster")}
        subprocess.run([sys.executable, "-m", "robo_assets", "demo", folder], env=os.environ | home, check=True)
        with Server(folder, "robo_assets", "ui", **home) as server, open_page(server.url) as page:
            server.wait_until_up()
            take_graph(page)


if __name__ == "__main__":
    main()
