import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from robo_assets.datasets.laion.sample import write_download
from robo_assets.datasets.rh20t.sample import write_instructions
from robo_assets.engine.errors import UsageError
from robo_assets.engine.planning.reports import Reject
from robo_assets.media.images.pictures import still
from robo_assets.pages.card import ensure_card, split_sizes_picture, write_card
from robo_assets.pages.card import page as card_page
from robo_assets.pages.card.recorded import RejectGroups
from robo_assets.pages.card.units import byte_size
from robo_assets_tests.datasets.rh20t.scenes import A, B, RawTree, clock
from robo_assets_tests.datasets.shards.fixtures import download, failed, laion
from robo_assets_tests.engine.notes_kind import NotesDataset, Styled, write_notes
from robo_assets_tests.episodes.recordings import record, recordings
from robo_assets_tests.orchestration.browser import open_page
from robo_assets_tests.support import build, configure, shared_workers

HOSTILE = '"><img src=x onerror=alert(1)><b>größe'


class Pictured(Styled):
    notice = "not for training"

    def preview(self, item, built):
        return still(np.full((8, 12, 3), 200, np.uint8), f"{item.id} {HOSTILE}")


class PicturedNotes(NotesDataset):
    first_step = Pictured


def notes_in(folder, **settings):
    write_notes(folder / "raw", a=4, b=2)
    for name, text in {"a0": f"bad {HOSTILE}", "a1": f"bad {HOSTILE}", "a2": "dull"}.items():
        (folder / f"raw/a/{name}.txt").write_text(text, encoding="utf-8")
    settings |= {"val_share": 0, "val_groups": ["b0", HOSTILE], "log": str(folder / "log")}
    return configure(PicturedNotes, folder / "raw", folder / "out", **settings)


def card_of(dataset):
    return ensure_card(dataset, shared_workers(), build(dataset).splits)


def test_a_browser_shows_the_counts_and_users_text_as_text(tmp_path):
    card, requests = card_of(notes_in(tmp_path)), []
    with open_page(card.as_uri()) as page:
        page.on("request", lambda request: requests.append(request.url))
        page.goto(card.as_uri())
        assert page.locator(".figures b").all_inner_texts()[:4] == ["3", "3", "1", "2"]
        assert page.inner_text("#splits").split() == ["train", "2", "66.7%", "val", "1", "33.3%"]
        assert page.inner_text(".warning") == "styled: not for training"
        assert page.locator("#rejects td.count").all_inner_texts() == ["2 notes"]
        assert all(HOSTILE in page.inner_text(where) for where in ("#rejects", "figcaption"))
        assert HOSTILE[1:] in page.text_content("#settings")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [12, 12]
    assert requests == [card.as_uri()]


def test_rows_and_what_the_manifest_leaves_out_are_counted_by_reason(tmp_path, monkeypatch):
    write_download(tmp_path / "raw", 0, [download(0), download(1, jpg=b"<html>"), failed(2), failed(3)])
    left_out = {f"{HOSTILE} changed; run `build`": 2}
    splits = replace(build(dataset := laion(tmp_path)).splits, left_out=left_out)
    monkeypatch.setattr(card_page, "last_splits", lambda _: splits)
    with open_page(write_card(dataset, shared_workers()).as_uri()) as page:
        page.goto((tmp_path / "out/dataset_card.html").as_uri())
        figures = " ".join(page.inner_text(".figures").split())
        assert "1 usable sample 1 shard built" in figures
        assert "2 rows filtered out 1 row rejected 2 shards left out" in figures
        assert page.locator("#rejects td").all_inner_texts() == ["1 row", "index", "undecodable"]
        assert page.locator("#filtered td").all_inner_texts() == ["2 rows", "index", "failed download"]
        assert page.locator("#left-out td").all_inner_texts() == ["2 shards", f"{HOSTILE} changed; run build"]


@pytest.mark.parametrize("output", ["lerobot", "rlds"])
def test_episodes_show_their_dropped_copies_their_packed_size_and_large_frames(tmp_path, output):
    raw, out = tmp_path / "raw", tmp_path / "out"
    for split, number, seed in (("train", 0, 0), ("train", 1, 1), ("train", 2, 1), ("val", 3, 0), ("val", 4, 4)):
        record(raw / split, number, seed)
    card = card_of(recordings(raw, out, output=output, drop_duplicates=True, size=(240, 320)))
    trainers = (path for path in out.rglob("*") if path.is_file() and "/." not in str(path.relative_to(tmp_path)))
    packed = byte_size(sum(path.stat().st_size for path in trainers if path != card))
    with open_page(card.as_uri(), 1280, 800) as page:
        page.goto(card.as_uri())
        figures = " ".join(page.inner_text(".figures").split())
        assert "2 episodes filtered out" in figures and f"{packed} packed for the trainer" in figures
        assert all(
            pair in page.inner_text("#filtered") for pair in ("train/2: a copy of train/1", "val/3: a copy of train/0")
        )
        assert "`" not in page.inner_text("body") and "episode_index" not in page.inner_text("#distributions")
        assert page.locator("#distributions .panel", has_text="failed").locator(
            ".bars > .small:not(.count)"
        ).all_inner_texts() == ["0", "1"]
        sizes = page.evaluate("[...document.images].map(image => [image.naturalWidth, image.clientWidth >= 320])")
        assert sizes == [[320, True]] * 6
        page.set_viewport_size({"width": 360, "height": 740})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_on_a_phone_nothing_is_clipped_or_squeezed(tmp_path):
    tree, opening = RawTree(tmp_path), "Take the cup from the shelf and put it down " * 4
    write_instructions(tree.raw, {"task_0001": f"{opening}on the left", "task_0002": f"{opening}on the right"})
    for task in ("task_0001", "task_0002", "task_0003"):
        tree.scene(task=task, times={A: clock(4), B: clock(5)})
    card = card_of(tree.dataset())
    with open_page(card.as_uri()) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(card.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        clipped = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.innerText)"
        assert page.eval_on_selector_all("html, .panel", clipped) == []
        wordy = "all => all.filter(each => each.innerText.length > 40).map(each => each.clientWidth)"
        assert min(page.eval_on_selector_all("td, figcaption, .bars > span", wordy)) > 250
        shown = " ".join(page.inner_text("#distributions").split())
        assert "on the left 2 50.0%" in shown and "on the right 2 50.0%" in shown and "4 2 50.0% 5 2 50.0%" in shown


def test_equal_data_gives_equal_bytes_whatever_the_folder_and_history(tmp_path):
    card_of(notes_in(tmp_path / "one", ending="!", leave_out=["b1"]))
    one, other = (card_of(notes_in(tmp_path / name)).read_text(encoding="utf-8") for name in ("one", "other"))
    assert one == other and str(tmp_path) not in one


def test_the_card_is_written_again_only_when_it_is_stale_or_cut(tmp_path):
    dataset = notes_in(tmp_path)
    card = card_of(dataset)
    whole, written = card.read_bytes(), card.stat().st_mtime_ns
    assert card_of(dataset).stat().st_mtime_ns == written
    card.write_bytes(whole[:20])
    assert card_of(dataset).read_bytes() == whole
    write_notes(tmp_path / "raw", c=1)
    build(dataset)  # As if killed between the splits and the card.
    assert card_of(dataset).read_bytes() != whole


def test_the_card_needs_no_raw_data_and_overwrites_nobodys_page(tmp_path):
    dataset = notes_in(tmp_path)
    card = card_of(dataset)
    shutil.rmtree(tmp_path / "raw")
    assert b"data:image/jpeg" in write_card(dataset.fresh(), shared_workers()).read_bytes()
    card.write_text("<html>mine</html>")
    with pytest.raises(UsageError, match="not written by robo_assets"):
        write_card(dataset, shared_workers())
    assert card.read_text() == "<html>mine</html>"


def test_rejects_are_grouped_by_cause_in_bounded_memory():
    groups = RejectGroups()
    groups.add(Reject("videos", "p", str(n), f"x/{n}.mp4 has {n} frames; wanted an MP4 of 97") for n in range(1000))
    groups.add(Reject("videos", "p", "odd", "a" * length) for length in range(1, 500))
    largest, *others = groups.largest_first()
    assert (largest.cause, largest.count, len(largest.examples)) == ("… has … frames; wanted an MP4 of …", 1000, 3)
    assert len(others) <= 50 and sum(group.count for group in others) == 499


def test_split_sizes_are_drawn_to_scale():
    pixels = np.asarray(Image.open(io.BytesIO(split_sizes_picture({"train": 800, "val": 200, "test": 0}).data)))
    coloured = (np.ptp(pixels, axis=2) > 50).sum(axis=1)
    train, val, test = (rows.max() for rows in np.split(coloured, 3))
    assert train == pytest.approx(4 * val, rel=0.03) and test <= 2
