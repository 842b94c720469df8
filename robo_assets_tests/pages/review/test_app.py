import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlencode

import numpy as np
import pytest

from robo_assets.episodes.copies import LEAK
from robo_assets.episodes.marks import Mark, read_marks
from robo_assets.media.images.decoding import decode
from robo_assets.orchestration.assets import CARDS_URL
from robo_assets.orchestration.cards import serving_cards
from robo_assets.orchestration.definitions import project_definitions
from robo_assets.project import load_project
from robo_assets_tests.datasets.droid.trees import write_v2
from robo_assets_tests.episodes import test_depth
from robo_assets_tests.episodes.faults import record_reach, rows_shown
from robo_assets_tests.episodes.recordings import SOURCE, decoded, manifest_of, record
from robo_assets_tests.pages.review.conftest import rebuild
from robo_assets_tests.support import build, shared_instance

JSON = {"Content-Type": "application/json"}


class Client:
    def __init__(self, port):
        self.port = port

    def ask(self, path, body=None, headers=JSON, **query):
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request("POST" if body else "GET", f"/review/{path}?{urlencode(query)}", body, headers)
        with connection.getresponse() as response:
            return response.status, response.read()

    def get(self, what, **query):
        status, data = self.ask(f"api/{what}", **query)
        assert status == 200, data
        return json.loads(data)

    def rows(self, **query):
        ids = [name for name, _ in self.get("episodes", **query)["order"]]
        return {row["id"]: row for row in self.get("rows", body=json.dumps(ids))["rows"]}

    def mark(self, row, field, value, headers=JSON):
        change = {"id": row["id"], "key": row["key"], "field": field, "value": value}
        return self.ask("api/marks", json.dumps([change]), headers)


@pytest.fixture
def client(project):
    """As the UI serves the page."""
    listener = socket.create_server(("127.0.0.1", 0))
    with serving_cards(listener, lambda: project / "robo_assets.toml", shared_instance(), ""):
        yield Client(listener.getsockname()[1])


def test_the_measures_asset_links_to_the_page(project, client, monkeypatch):
    monkeypatch.setenv(CARDS_URL, "http://127.0.0.1:1")
    specs = project_definitions(load_project(project / "robo_assets.toml")).resolve_all_asset_specs()
    (link,) = (
        (at.key.path, at.metadata["review the episodes"].url) for at in specs if "review the episodes" in at.metadata
    )
    assert link == (["arm", "measures"], "http://127.0.0.1:1/review/?dataset=arm")
    status, page = client.ask("", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, dataset="arm")
    assert status == 200 and b"review.js" in page


def test_episodes_are_sorted_and_filtered_and_follow_settings_and_builds(project, client):
    rows = client.rows()
    assert (rows["1"]["left_out"], rows["4"]["left_out"]) == ("idle_share is over 0.4", "in `exclude`")
    assert rows["2"]["flags"] == ["frozen"] and rows["3"]["copy_of"] == "0" and "wrist.mp4" in rows["5"]["fault"]
    assert list(client.rows(sort="frozen_seconds")) == ["2", "0", "1", "3", "4", "5"]
    assert list(client.rows(sort="seconds", min=4)) == list(client.rows(text="& WAIT")) == ["1"]
    assert list(client.rows(sort="seconds", ascending="true", max=99)) == ["0", "2", "3", "1"]
    assert list(client.rows(view="copies")) == ["0", "3"] and list(client.rows(view="left out")) == ["1", "4"]
    settings = project / "robo_assets.toml"
    settings.write_text(settings.read_text().replace("max = 0.4", "max = 0.9") + "drop_duplicates = true\n")
    assert list(client.rows(view="left out")) == ["3", "4"]
    record_reach(project / "raw", 1001)
    rebuild(project)
    assert "1001" in client.rows()


def test_filtered_episodes_play_and_plots_outlive_the_raw_data(project, client):
    for name, options, rows in (("1", {}, 90), ("4", {"encoded": 1}, 45)):
        (project / "seen.mp4").write_bytes(client.ask("api/video", id=name, camera="front", **options)[1])
        assert rows_shown(decoded(project / "seen.mp4")) == list(range(rows))
        assert len(client.get("episode", id=name)["plots"]["state"]["lanes"][0][1]) == rows
    shutil.rmtree(project / "raw/2")
    assert client.get("episode", id="2")["spans"] == [["frozen", "wrist", 0, 41]]
    status, text = client.ask("api/video", id="2", camera="front")
    assert status == 422 and text.endswith(b"raw/2/rows.npz: No such file or directory")


def test_marks_made_at_once_all_stay_and_a_stale_one_is_refused(project, client):
    rows = client.rows()
    changes = [(rows[name], *change) for name in "0123" for change in (("verdict", "keep"), ("instruction", "é"))]
    with ThreadPoolExecutor(6) as tabs:
        assert {status for status, _ in tabs.map(lambda change: client.mark(*change), changes)} == {200}
    assert read_marks(project / "marks.txt") == {rows[name]["key"]: Mark("keep", "é") for name in "012"}
    assert list(client.rows(view="marked")) == ["0", "1", "2", "3"] and client.rows()["1"]["left_out"] is None
    assert client.mark(rows["0"] | {"id": "2"}, "verdict", "exclude")[0] == 409
    (project / "marks.txt").write_text("<<<<<<< HEAD\n")
    status, text = client.mark(rows["0"], "verdict", "exclude")
    assert status == 422 and b"marks.txt, line 1" in text and (project / "marks.txt").read_text() == "<<<<<<< HEAD\n"


def test_an_old_mark_covers_every_copy_until_one_is_marked_otherwise(project, client):
    rows = client.rows()
    (project / "marks.txt").write_text(f"{rows['0']['key']} exclude\n")
    assert list(client.rows(view="marked")) == ["0", "3"]
    client.mark(rows["0"], "verdict", None)
    assert read_marks(project / "marks.txt") == {f"{rows['0']['key']}@3": Mark("exclude")}
    assert not any("names" in note for note in rebuild(project).splits.notes)
    assert list(manifest_of(project / "out").index) == ["0", "2"]


def test_a_held_out_copy_of_a_training_episode_is_shown_as_left_out(project, client):
    for split in ("train", "val"):
        record(project / "both" / split, 0)
    table = f'kind = "episodes"\nsource = "{SOURCE}"\nraw = "both"\nout = "other"\n'
    (project / "robo_assets.toml").write_text(f"[datasets.arm]\n{table}")
    rebuild(project)
    (row,) = client.rows(view="left out").values()
    assert (row["id"], row["split"], row["copy_of"], row["left_out"]) == ("val/0", "val", "train/0", LEAK)


def test_a_thumbnail_runs_from_an_episodes_start_to_its_end(client):
    strip = decode(client.ask("api/thumbnail", id="1", camera="front")[1])
    rows = rows_shown(np.stack(np.split(strip, 16, axis=1)))
    assert rows == pytest.approx(np.linspace(0, 89, 16), abs=2)


def test_other_sites_other_files_and_bad_marks_are_refused(project, client):
    row = client.rows()["0"]
    for headers in ({"Origin": "http://a.example"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "a.example"}):
        assert client.ask("api/episodes", headers=headers)[0] in (400, 403)
        assert client.mark(row, "verdict", "exclude", JSON | headers)[0] in (400, 403)
    assert client.mark(row, "verdict", "exclude", {"Content-Type": "text/plain"})[0] == 415
    for field, value in (("verdict", "maybe"), ("other", "keep"), ("instruction", "a" * 10_001), ("trim", [5, 5])):
        assert client.mark(row, field, value)[0] == 422
    assert not (project / "marks.txt").exists()
    assert client.ask("../../robo_assets.toml")[0] == client.ask("api/video", id="../raw/0", camera="front")[0] == 404
    assert client.ask("api/video", id="0", camera="../1/front")[0] == 422


def test_a_droid_dataset_with_measures_is_reviewed_with_what_its_own_filters_leave_out(project, client):
    write_v2(project / "droid", {0: 20, 1: 10, 2: 20})
    table = 'kind = "droid"\nraw = "droid"\nout = "prepared"\nlatents = false\nmeasures = true\nexclude = ["1"]\n'
    (project / "robo_assets.toml").write_text(f"[datasets.droid]\n{table}")
    build(dataset := load_project(project / "robo_assets.toml").datasets["droid"])
    rows = client.rows()
    assert [row["left_out"] for row in rows.values()] == [None, "in `exclude`", None]
    camera = next(iter(client.get("episode", id="1")["cameras"]))
    assert client.ask("api/video", id="1", camera=camera)[0] == client.mark(rows["2"], "verdict", "exclude")[0] == 200
    assert client.mark(rows["0"], "trim", [2, 9])[0] == 200
    assert build(dataset).splits.sizes["train"] == 1
    assert json.loads((project / "prepared/annotation/train/0.json").read_text())["raw_length"] == 7


def test_the_page_shows_what_transforms_make_and_a_trim_keeps_its_moment_at_another_rate(project, client, tmp_path):
    (project / "lab.py").write_text("def halves(e):\n    return [e[:6], e[6:].replace(state=e.state[6:] + 100)]\n")
    settings = project / "robo_assets.toml"
    usual = settings.read_text()
    settings.write_text(usual + 'rate = 5\ntransforms = ["lab.py:halves"]\n')
    rebuild(project)
    rows = client.rows()
    assert (rows["0/1"]["copy_of"], rows["3/1"]["copy_of"]) == (None, "0/1")
    details = client.get("episode", id="2/1")
    assert details["fps"] == 5 and details["rows"] == 9
    (tmp_path / "front.mp4").write_bytes(client.ask("api/video", id="2/1", camera="front")[1])
    assert len(decoded(tmp_path / "front.mp4")) == 9
    assert client.mark(rows["2/1"], "trim", [1, 4])[0] == 200
    assert client.rows()["2/1"]["trim"] == [1, 4]
    assert [mark.trim for mark in read_marks(project / "marks.txt").values()] == [(21, 28)]
    rebuild(project)
    assert manifest_of(project / "out").frames[["2/0", "2/1"]].tolist() == [6, 3]


def test_depth_is_shown_in_colour(project, client):
    test_depth.record(project / "deep", np.repeat(np.array([300, 5000], "u2"), 48) * np.ones((6, 64, 1), "u2"))
    table = 'kind = "episodes"\nraw = "deep"\nout = "prepared"\nfps = 10\ndepth = true\n'
    (project / "robo_assets.toml").write_text(f"[datasets.deep]\n{table}")
    build(load_project(project / "robo_assets.toml").datasets["deep"])
    assert list(client.get("episode", id="episode_0")["cameras"]) == ["top", "top_depth"]
    (project / "seen.mp4").write_bytes(client.ask("api/video", id="episode_0", camera="top_depth")[1])
    near, far = decoded(project / "seen.mp4")[0][10, [5, -5]].astype(int)
    assert near[0] > near[2] + 50 and far[2] > far[0] + 50
