"""Raw data behind a URL, with a folder as the server. test_servers.py has real connections."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.remote import storage
from robo_assets.engine.remote.fetching import RawFile, fetched
from robo_assets.engine.remote.storage import Storage
from robo_assets.project import load_project, project_of_one
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.cli.conftest import run
from robo_assets_tests.datasets.droid.trees import SIZE, write_v2
from robo_assets_tests.support import build, configure, outcomes, published


def content(name):
    return name.encode() * 10_000


@pytest.fixture
def server(tmp_path):
    (tmp_path / "server").mkdir()
    for name in "abcdef":
        (tmp_path / "server" / name).write_bytes(content(name))
    return tmp_path / "server"


@pytest.fixture
def requests(monkeypatch):
    """The name and size of each read in this process."""
    seen, read = [], Storage.read

    def noting(self, path, start, stop, size):
        seen.append((path, stop - start))
        return read(self, path, start, stop, size)

    monkeypatch.setattr(Storage, "read", noting)
    return seen


def listed(server, limit=35_000):
    cache = {"raw_cache": server.parent / "cache", "raw_cache_gb": limit / 1e9}
    (dataset := configure(DroidDataset, f"file://{server}", server.parent / "out", **cache)).list_remote()
    return dataset.settings.raw


def whole(raw):
    return "".join(name for name in "abcdef" if (raw / name).read_bytes() == content(name))


def use(raw, names):
    with fetched(raw, names):
        assert set(names) <= set(whole(raw))


def test_a_listing_fetches_only_metadata_and_follows_the_server(server, requests):
    for name in ("meta/episodes/0.parquet", "x/.zarray", ".git/big.json"):
        (server / name).parent.mkdir(parents=True)
        (server / name).write_text(name)
    raw = listed(server)
    assert sorted(path for path, _ in requests) == ["meta/episodes/0.parquet", "x/.zarray"] and whole(raw) == ""
    assert (raw / "x/.zarray").read_text() == "x/.zarray" and not (raw / ".git").exists()
    assert ((raw / "a").stat().st_size, (raw / "a").stat().st_blocks) == (10_000, 0)
    use(raw, "ab")
    shutil.rmtree(server / "x")
    (server / "a").write_bytes(content("z"))
    requests.clear()
    listed(server)
    assert whole(raw) == "b" and not (raw / "x").exists() and requests == []
    with fetched(raw, ["a", "gone"]):
        assert (raw / "a").read_bytes() == content("z")


def test_the_cache_lets_go_of_what_was_used_longest_ago_and_never_of_what_is_in_use(server):
    raw = listed(server)
    dates = [path.stat().st_mtime_ns for path in (raw, raw / "a")]
    for name in "abcad":
        use(raw, name)
    assert whole(raw) == "acd"
    with fetched(raw, "c"):
        use(raw, "abef")
        assert whole(raw) == "abcef"
    use(raw, "d")
    assert len(whole(raw)) == 3 and [path.stat().st_mtime_ns for path in (raw, raw / "a")] == dates


def test_a_killed_reader_holds_nothing_for_ever(server):
    raw = listed(server, 15_000)
    if not (child := os.fork()):
        with fetched(raw, "a"):
            os._exit(0)
    os.waitpid(child, 0)
    assert whole(raw) == "a"
    use(raw, "b")
    assert whole(raw) == "b"


def test_readers_at_once_share_a_download_and_never_meet_a_hole(server, requests):
    raw = listed(server)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda _: use(raw, "ab"), range(12)))
        assert sorted(requests) == [("a", 10_000), ("b", 10_000)]
        list(threads.map(lambda number: use(raw, ["abcdef"[number * step % 6] for step in (1, 5)]), range(60)))


def test_a_file_that_changes_or_goes_after_the_listing_fails_the_run(server):
    raw = listed(server)
    (server / "a").write_bytes(content("z"))
    (server / "b").unlink()
    for name in "ab":
        with pytest.raises(RunFailed, match=f"server/{name} has changed since it was listed"):
            use(raw, name)
    with pytest.raises(RunFailed, match="server/c has changed"), fetched(raw, "c"):
        (server / "c").write_bytes(content("z"))
        listed(server)


def test_a_raw_file_requests_only_what_is_read_and_its_failure_cannot_be_swallowed(server, requests):
    (server / "big").write_bytes(data := os.urandom((1 << 20) + 10))
    raw = listed(server)
    with RawFile(raw / "big") as file:
        file.seek(-10, os.SEEK_END)
        assert (file.read(), file.read(5), file.pread(8, 16380)) == (data[-10:], b"", data[16380:16388])
    assert sum(size for _, size in requests) == 10 + (2 << 14)
    (server / "big").unlink()
    with pytest.raises(RunFailed, match="is not there"), RawFile(raw / "big") as file, pytest.raises(RunFailed):
        file.read(1)


def test_passing_faults_are_tried_again_and_no_message_holds_a_signed_address(monkeypatch):
    now, tries = [0.0], count(1)
    monkeypatch.setattr(storage.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(storage.time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))

    def fail(error):
        next(tries)
        raise error

    place = Storage("s3://bucket", 300)
    with pytest.raises(RunFailed, match=r"^s3://bucket/a: reset by https://cdn/a \(tried for 300 seconds\)$"):
        place._try("a", lambda: fail(ConnectionResetError("reset by https://me:hunter2@cdn/a?Signature=hunter2")))
    assert now[0] == pytest.approx(300) and 12 < next(tries) < 30
    with pytest.raises(RunFailed, match="Access Denied"):
        place._try("a", lambda: fail(PermissionError("Access Denied")))
    assert now[0] == pytest.approx(300)


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("s3://me:hunter2@bucket/a", "no user, password"),
        ("s3://bucket/a?Signature=hunter2", "no user, password"),
        ("https://me:hunter2@example.org/a", "cannot be listed"),
        ("s3://bucket/../a", r"a \. or \.\."),
        ("hf://lab/cups", "wanted hf://datasets/OWNER/NAME"),
    ],
)
def test_a_url_that_cannot_be_used_is_refused_without_its_secret(url, said):
    for kind, key in (("droid", "raw"), ("droid", "out"), ("navsim", "raw")):
        with pytest.raises(UsageError, match=said if (kind, key) == ("droid", "raw") else "is a URL") as refusal:
            project_of_one(kind, {"raw": "raw", "out": "out", key: url})
        assert "hunter2" not in str(refusal.value)


def test_a_missing_back_end_an_empty_place_and_a_source_that_knows_no_urls_are_named(server, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(server.parent / "cache"))
    monkeypatch.setitem(sys.modules, "adlfs", None)
    with pytest.raises(UsageError, match="`pip install adlfs`"):
        open_episodes("az://container/a")
    with pytest.raises(UsageError, match=f"nothing at file://{server}/typo"):
        build(configure(EpisodesDataset, f"file://{server}/typo", server.parent / "out"))
    with pytest.raises(UsageError, match="reads_urls"):
        open_episodes(f"file://{server}", source="robo_assets_tests.episodes.recordings:Recordings")


def test_a_dataset_moves_behind_a_url_and_only_what_changes_there_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    write_v2(raw := tmp_path / "raw", {0: 9, 1: 9, 1000: 9})
    settings = {"latents": False, "size": SIZE, "x264_preset": "ultrafast"}
    build(configure(DroidDataset, raw, tmp_path / "out/droid", **settings))
    before = published(tmp_path / "out")
    run("init", url := f"file://{raw}")
    assert f'raw = "{url}"' in (tmp_path / "robo_assets.toml").read_text()
    assert load_project("robo_assets.toml").datasets["droid"].settings.raw.is_relative_to(tmp_path / "cache")

    remote = configure(DroidDataset, url, tmp_path / "out/droid", raw_cache_gb=1e-9, **settings)
    assert outcomes(build(remote), "videos") == (0, 3, 0, 0) and published(tmp_path / "out") == before
    next(raw.glob("videos/*/*wrist*/episode_000001.mp4")).write_bytes(b"no video")
    assert outcomes(build(remote), "rows") == (0, 2, 0, 1)
    said = run(
        "status", "--set=latents=false", f"--set=size={list(SIZE)}", "--set=x264_preset=ultrafast", status=3
    ).stdout
    assert f" {url}/videos/" in said and "mirrors" not in said
    assert f"{url}/videos/" in run("trace", next((tmp_path / "out").rglob("0/0.mp4"))).stdout
