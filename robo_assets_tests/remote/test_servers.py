"""The real command against servers on loopback. Run by `make test-remote`."""

import json
import os
import shutil
import subprocess
import threading
from collections import Counter
from itertools import count

import numpy as np
import psutil
import pytest

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.droid.settings import DROID_CAMERAS
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.state.layout import SNAPSHOT_RECORD
from robo_assets_tests.datasets.droid.trees import edit_info, write_v2, write_v3
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.remote.servers import KEY, LAYER, SECRET, TOKEN, Gate, Google, Hub, Seaweed
from robo_assets_tests.support import ROOT, build, configure, published
from robo_assets_tests.system.commands import run, start, wait_until
from robo_assets_tests.system.test_cluster import ADDRESS, cluster  # noqa: F401

pytestmark = pytest.mark.remote

VIDEO = r"\.mp4"
EPISODES = {number: 6 + number % 4 for number in (0, 1, 2, 3, 1000, 1001)}


@pytest.fixture(scope="module", autouse=True)
def only_loopback():
    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert interfaces == ["lo"], "these clients may reach for outside addresses; run this through `make test-remote`"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def environment(tmp_path, monkeypatch):
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "HF_HUB_OFFLINE", "http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    settings = {"XDG_CACHE_HOME": tmp_path / "cache", "HF_HOME": tmp_path / "hf", "HF_HUB_DISABLE_TELEMETRY": 1}
    settings |= {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    # So that it is our retries that are tested, and not botocore's.
    for name, value in (settings | {"AWS_MAX_ATTEMPTS": 1}).items():
        monkeypatch.setenv(name, str(value))


def write_lerobot(raw, lengths):
    features = json.loads((write_v2(raw, lengths) / "meta/info.json").read_bytes())["features"]
    edit_info(raw, features=features | {camera: {"dtype": "video", "shape": [30, 48, 3]} for camera in DROID_CAMERAS})


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A LeRobot 2.1 dataset in `raw`, and what it converts to from there."""
    folder = tmp_path_factory.mktemp("lab")
    write_lerobot(folder / "raw", EPISODES)
    assert build(configure(EpisodesDataset, folder / "raw", folder / "out")).splits.sizes == {"train": len(EPISODES)}
    return folder


@pytest.fixture(scope="module")
def s3(tmp_path_factory, lab):
    server = Seaweed(tmp_path_factory.mktemp("s3"))
    server.start()
    try:
        server.client.mkdir("lab")
        server.upload(lab / "raw", "lab/cups")
        # S3 lists 1,000 keys a page, and these come before the metadata and the videos.
        server.client.pipe({f"lab/cups/logs/{number}.bin": b"x" for number in range(1000)}, batch_size=8)
        yield server
    finally:
        server.kill()


@pytest.fixture
def gate(s3, monkeypatch):
    with Gate() as gate:
        monkeypatch.setenv("AWS_ENDPOINT_URL", gate.url)
        yield gate


def converting(url, *flags):
    return "convert", url, "out", "--to=lerobot", "--workers=2", "--json", *flags


def convert(url, *flags, cwd, status=0, **options):
    process = start(*converting(url, *flags), cwd=cwd, stderr=subprocess.PIPE, **options)
    output, said = process.communicate()
    assert process.returncode == status, said
    return json.loads(output)["datasets"]["out"] if status in (0, 3) else said


def assert_as_local(out, local):
    """The card bears the dataset's name."""
    assert {at: data for at, data in published(out).items() if at != "dataset_card.html"} == published(local)


def assert_no_secret_in(folder):
    secrets = [text.encode() for text in (KEY, SECRET, TOKEN)]
    assert not [at for at in folder.rglob("*") if at.is_file() and any(map(at.read_bytes().__contains__, secrets))]


def test_a_plan_a_trial_a_build_and_a_second_one_each_fetch_only_what_they_need(lab, s3, gate, tmp_path):
    def videos():
        found, gate.log[:] = Counter(path[-10:-4] for path, _ in gate.served("GET", VIDEO)), []
        return {int(number): times for number, times in found.items()}

    url, small = "s3://lab/cups", f"--set=raw_cache_gb={0.85 * size_of(lab / 'raw') / 1e9}"
    run("plan", "--kind=episodes", f"--raw={url}", "--out=out", cwd=tmp_path)
    assert gate.served("GET", "continuation-token") and not gate.served("GET", r"\.bin$")
    assert videos() == {0: 3}, "each camera's first frame, for its size"
    assert not (tmp_path / "out").exists()
    convert(url, "--limit=1", small, cwd=tmp_path)
    assert videos().keys() == {0}
    convert(url, small, cwd=tmp_path)
    assert videos() == dict.fromkeys(list(EPISODES)[1:], 3), "each once, though the cache cannot hold them all"
    assert 0 < len(list((tmp_path / "cache").glob("*/*/*/held/*"))) < 4 * len(EPISODES)
    assert_as_local(tmp_path / "out", lab / "out")

    shutil.rmtree(tmp_path / "cache")
    s3.upload(lab / "raw/videos", "lab/cups/videos")
    assert convert(url, cwd=tmp_path)["steps"]["videos"]["current"] == len(EPISODES)
    assert not gate.served("GET", r"cups/(videos|data)/")
    assert_no_secret_in(tmp_path)


def size_of(folder):
    return sum(
        path.stat().st_size for top in ("data", "videos") for path in (folder / top).rglob("*") if path.is_file()
    )


def test_throttling_dropped_connections_and_a_killed_server_change_nothing(lab, s3, gate, tmp_path):
    numbers, midway, killed = count(), threading.Event(), threading.Event()

    def fault(request):
        if len(gate.served("GET", VIDEO)) >= 7 and not midway.is_set():
            midway.set()
            killed.wait()
        return {1: "throttle", 3: "drop"}.get(next(numbers) % 7)

    gate.fault = fault
    process = start(*converting("s3://lab/cups"), cwd=tmp_path)
    wait_until(lambda: midway.is_set() or process.poll() is not None)
    s3.kill()
    killed.set()
    s3.start()
    output = process.communicate()[0]
    assert midway.is_set() and process.returncode == 0, output
    assert_as_local(tmp_path / "out", lab / "out")


def test_a_server_that_stays_away_or_refuses_fails_the_run_and_costs_no_item(lab, gate, tmp_path):
    url, brief = "s3://lab/cups", "--set=retry_seconds=0"
    gate.fault = lambda request: "drop" if "001001.mp4" in request.path else None
    assert "episode_001001.mp4" in convert(url, brief, cwd=tmp_path, status=1)
    assert b"rejected" not in b"".join(path.read_bytes() for path in tmp_path.glob("out/.robo_assets/ledger/*/*"))
    gate.fault = lambda request: None
    convert(url, cwd=tmp_path)
    gate.fault = lambda request: "drop" if "continuation-token" in request.path else None
    assert "tried for 0 seconds" in convert(url, brief, "--retire-missing", cwd=tmp_path, status=1)
    said = convert(url, "--retire-missing", cwd=tmp_path, status=1, env={"AWS_SECRET_ACCESS_KEY": "hunter2"})
    assert url in said and "hunter2" not in said and "Traceback" not in said
    assert_as_local(tmp_path / "out", lab / "out")


def test_ray_converts_from_it_as_the_local_pool_does_from_a_disk(lab, gate, cluster, tmp_path):  # noqa: F811
    cluster.add_node(gpus=0)
    cluster.add_node(gpus=0)
    flags = "--set=compute.backend=ray", f"--set=compute.address={ADDRESS}"
    convert("s3://lab/cups", *flags, cwd=tmp_path, env=cluster.env)
    assert len(gate.served("GET", VIDEO)) == 3 * len(EPISODES) + 3, "each video, and each camera's first frame"
    assert_as_local(tmp_path / "out", lab / "out")


def test_the_droid_kind_fetches_a_file_that_episodes_share_once(s3, gate, tmp_path):
    write_v3(tmp_path / "raw", [7] * 6, per_file=(6, 3, 6, 2))
    s3.upload(tmp_path / "raw", "lab/shared")
    build(configure(DroidDataset, tmp_path / "raw", tmp_path / "local", latents=False, size=(32, 48)))
    flags = "--set=latents=false", "--set=size=[32, 48]", "--workers=2"
    run("build", "--kind=droid", "--raw=s3://lab/shared", "--out=out", *flags, cwd=tmp_path)
    fetches = Counter(path for path, _ in gate.served("GET", VIDEO))
    assert sorted(fetches.values()) == [1, 1, 1, 2, 2, 2], "each file once, and each camera's first frame"
    assert_as_local(tmp_path / "out", tmp_path / "local")


def test_a_push_that_is_killed_goes_on_and_lerobot_reads_what_arrived(lab, s3, gate, tmp_path):
    shutil.copytree(lab / "out", tmp_path / "out")
    dataset, record = ("--kind=episodes", f"--raw={lab / 'raw'}", "--out=out"), f"lab/v1/{SNAPSHOT_RECORD}"
    run("snapshot", "v1", *dataset, cwd=tmp_path)
    puts, killed = count(), threading.Event()
    gate.fault = lambda request: request.command == "PUT" and next(puts) >= 6 and killed.wait() and "throttle"
    process = start("push", "v1", "s3://lab/v1", *dataset, cwd=tmp_path)
    wait_until(lambda: len(gate.served("PUT", "")) == 6 or process.poll() is not None)
    process.kill()
    process.communicate()
    killed.set()
    assert len(s3.client.find("lab/v1")) == 6 and not s3.client.exists("lab/v1/meta/info.json")
    gate.fault = lambda request: None
    run("push", "v1", "s3://lab/v1", *dataset, cwd=tmp_path)
    sent = [path for path, _ in gate.served("PUT", "")]
    assert len(sent) == len(set(sent)) and sent[-2:] == ["/lab/v1/meta/info.json", f"/{record}"]
    s3.client.get("lab/v1", str(tmp_path / "download"), recursive=True)
    found, wanted = (read_with_lerobot(folder) for folder in (tmp_path / "download", lab / "out"))
    np.testing.assert_equal(found.rows, wanted.rows)
    assert len(found.rows["index"]) == sum(EPISODES.values())


def test_a_hub_dataset_is_read_at_one_commit_which_is_recorded(lab, tmp_path):
    with Hub() as hub:
        first, url = hub.commit(lab / "raw"), "hf://datasets/lab/cups"
        later = shutil.copytree(lab / "raw", tmp_path / "later")
        write_lerobot(later, EPISODES | {1001: 5})
        environment, numbers = {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN}, count()

        def move_the_branch(request):
            if "/tree/" in request.place:
                hub.commit(later)
            return {2: "throttle", 9: "drop"}.get(next(numbers) % 20)

        hub.fault = move_the_branch
        convert(url, cwd=tmp_path, env=environment)
        assert_as_local(tmp_path / "out", lab / "out")
        assert hub.served("GET", "cursor") and len(hub.served("GET", "^/api/(?!.*/tree/)")) < 12
        dataset = "--kind=episodes", f"--raw={url}", "--out=out"
        assert json.loads(run("snapshot", "v1", *dataset, "--json", cwd=tmp_path))["datasets"]["episodes"]["raw"] == (
            f"{url}@{first}"
        )
        hub.fault = lambda request: None
        assert convert(url, cwd=tmp_path, env=environment)["steps"]["videos"]["built"] == 1
        traced = run("trace", next(tmp_path.glob("out/.episodes/*/1001/rows.msgpack")), cwd=tmp_path)
        assert f"{url}@{hub.main}/data/" in traced
        found = json.loads(run("inspect", f"{url}@{first}", "--json", cwd=tmp_path, env=environment))
        assert found["episodes"] == len(EPISODES)
        assert "401" in convert(url, cwd=tmp_path, env=environment | {"HF_TOKEN": "hf_other"}, status=1)
    assert_no_secret_in(tmp_path)


def test_a_hub_dataset_is_read_at_the_tag_of_its_format_unless_a_revision_is_named(lab, tmp_path):
    def episodes(url):
        environment = {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN}
        return json.loads(run("inspect", url, "--json", cwd=tmp_path, env=environment))["episodes"]

    with Hub() as hub:
        hub.tags[json.loads((lab / "raw/meta/info.json").read_text())["codebase_version"]] = hub.commit(lab / "raw")
        write_lerobot(shutil.copytree(lab / "raw", tmp_path / "later"), EPISODES | {1002: 5})
        hub.commit(tmp_path / "later")
        assert episodes("hf://datasets/lab/cups") == len(EPISODES)
        assert episodes("hf://datasets/lab/cups@main") == len(EPISODES) + 1


def test_a_google_bucket_is_read_page_by_page_and_its_back_end_is_named_if_missing(lab, tmp_path, monkeypatch):
    with Google(lab) as google:
        numbers = count()
        google.fault = lambda request: {2: "throttle", 9: "drop"}.get(next(numbers) % 40)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", google.url)
        # Otherwise gcsfs looks for credentials at a metadata address, and asks Google for the bucket's type.
        monkeypatch.setenv("FSSPEC_GS_TOKEN", "anon")
        monkeypatch.setenv("NO_GCE_CHECK", "true")
        monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")
        monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        assert "`pip install gcsfs`" in convert("gs://lab/raw", cwd=tmp_path, status=2)
        (packages,) = LAYER.glob("lib/python3*/site-packages")
        convert("gs://lab/raw", cwd=tmp_path, env={"PYTHONPATH": f"{ROOT}:{packages}"})
        assert google.served("GET", "pageToken")
        refused = []
        google.THROTTLED = 403, {}, b'{"error": {"code": 403, "message": "No access"}}'
        google.fault = lambda request: refused.append(request.path) or "throttle"
        said = convert("gs://lab/raw", cwd=tmp_path, env={"PYTHONPATH": f"{ROOT}:{packages}"}, status=1)
        assert "No access" in said and len(refused) == 1
    assert_as_local(tmp_path / "out", lab / "out")
