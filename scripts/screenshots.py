"""Retakes docs/images from a fresh demo. In the checkout: `make browser`, then `python -m scripts.screenshots`."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect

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
    expect(page.get_by_text("Materialized", exact=True)).to_have_count(5)
    expect(page.get_by_text("Loading")).to_have_count(0)
    save(page, "graph.png")


def take_preview(page: Page) -> None:
    page.set_viewport_size({"width": 1400, "height": 860})
    page.goto("/assets/droid/videos?view=partitions&partition=chunk-000")
    page.get_by_text("[Show Markdown]").click()
    page.get_by_alt_text("preview").wait_for()
    save(page, "preview.png")


def take_stale(page: Page, settings: Path) -> None:
    settings.write_text(settings.read_text().replace("[datasets.droid]", "[datasets.droid]\nsize = [96, 160]"))
    page.goto("/locations/robo_assets/asset-groups/droid")
    page.get_by_role("button", name="Reload definitions").click()
    page.get_by_text("2 / 3 Passed").first.wait_for()
    page.set_viewport_size({"width": 1400, "height": 720})
    page.goto("/assets/droid/videos?view=checks&checkDetail=up_to_date")
    page.get_by_text("rebuild just these").wait_for()
    save(page, "stale.png")


def main() -> None:
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        home = {"DAGSTER_HOME": str(folder / ".dagster")}
        subprocess.run([sys.executable, "-m", "robo_assets", "demo", folder], env=os.environ | home, check=True)
        with Server(folder, "robo_assets", "ui", **home) as server, open_page(server.url) as page:
            server.wait_until_up()
            take_graph(page)
            take_preview(page)
            take_stale(page, folder / "robo_assets.toml")


if __name__ == "__main__":
    main()
