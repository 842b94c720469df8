"""Files that would take gigabytes to read, through the real command, with every process under a memory cap."""

import json
import os
import re
import shutil
import struct
import subprocess
import zlib

import av
import numpy as np
import pytest

from robo_assets.datasets.droid.sample import episode_files
from robo_assets.datasets.laion.sample import write_download
from robo_assets.datasets.tactile.sample import write_frames
from robo_assets_tests.datasets.shards import fixtures as shards
from robo_assets_tests.system.commands import run

GIB = 1 << 30
CAPPED = {
    "prefix": ["prlimit", f"--data={GIB * 3 // 4}"],
    # The cap counts reserved memory too, and these would reserve by the core or by the gigabyte.
    "env": {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"},
}


def black_png(side):
    """A sound file of one bit a pixel."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header, rows = struct.pack(">2I5B", side, side, 1, 0, 0, 0, 0), zlib.compress(bytes((side // 8 + 1) * side), 1)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def write_huge_video(path, side=8192):
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", 15, {"preset": "ultrafast"}, width=side, height=side)
        planes = np.zeros((side * 3 // 2, side), np.uint8)
        video.mux([*stream.encode(av.VideoFrame.from_numpy_buffer(planes, "yuv420p")), *stream.encode()])


def add_an_endless_line(path, start):
    with open(path, "ab") as file:
        file.write(start)
    os.truncate(path, GIB)  # A hole, which takes no disk.


def spoil_videos(raw):
    video = episode_files(raw / "droid", 1)[1]
    write_huge_video(video)
    min((raw / "rh20t").rglob("color.mp4")).write_bytes(video.read_bytes())


def spoil_sensor_files(raw):
    logs = sorted((raw / "navsim/sensor_blobs/trainval").iterdir())
    for path in logs[0].glob("CAM_F0/*.jpg"):
        data = bytearray(path.read_bytes())
        struct.pack_into(">2H", data, data.index(b"\xff\xc0") + 5, 60_000, 60_000)
        path.write_bytes(data)
    for path in logs[1].rglob("*.pcd"):
        path.write_bytes(re.sub(rb"POINTS \d+", b"POINTS 4000000000", path.read_bytes(), count=1))


def spoil_images(raw):
    bomb = black_png(32_000)
    write_download(raw / "laion/bombs", 0, [shards.download(1, jpg=bomb), shards.download(2)], as_tar=True)
    tsv = shards.write_tsv(raw / "laion", [(0, shards.jpeg(3))], ["fine", "endless"])
    add_an_endless_line(tsv, b"1\t")
    rows = [shards.frame(1) | {"image": bomb}, shards.frame(2)]
    write_frames(raw / "tactile" / shards.shard_name(7), rows)


@pytest.fixture(scope="module")
def project(raw_demo, tmp_path_factory):
    return shutil.copytree(raw_demo, tmp_path_factory.mktemp("hostile") / "demo")


def test_each_is_refused_by_its_limit_and_the_rest_is_built(project):
    for spoil in (spoil_videos, spoil_sensor_files, spoil_images):
        spoil(project / "raw")
    settings = "--set=latents=false", f"--set=laion.captions={project}/raw/laion/captions"
    output = run("build", "--json", *settings, cwd=project, status=3, stderr=subprocess.DEVNULL, **CAPPED)
    reports = json.loads(output)["datasets"]
    limits = {
        kind: {reject["reason"].partition("; ")[2] for reject in report["rejects"]} for kind, report in reports.items()
    }
    assert limits["droid"] == limits["rh20t"] == {"wanted at most 16,777,216 pixels"}
    assert limits["navsim"] == {"wanted at most 40,000,000", "wanted a number up to 5,000,000"}
    laion, tactile = (reports[kind]["steps"]["index"]["counts"] for kind in ("laion", "tactile"))
    assert laion["rows rejected: too many pixels"] == laion["rows rejected: too many bytes"] == 1
    assert tactile["rows rejected: too many pixels"] == 1
    kept = {kind: sum(report["splits"].values()) for kind, report in reports.items()}
    assert kept == {"droid": 5, "rh20t": 7, "navsim": 3, "laion": 91, "tactile": 145, "episodes": 8}


def test_an_endless_line_of_metadata_is_named(project):
    add_an_endless_line(project / "raw/droid/meta/episodes.jsonl", b'{"tasks": "')
    output = run("plan", "droid", "--set=latents=false", cwd=project, status=2, **CAPPED)
    assert "episodes.jsonl, line 7" in output and "at most 1,048,576" in output
