"""Made `0.2.0/`: `PYTHONPATH=RELEASE python freeze_0_2.py TO`, where RELEASE is a checkout of commit a4a3e82.

Everything in it was written by that release, whose modules these are. It is never made again.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from robo_assets.cli.main import app
from robo_assets.datasets.droid import sample as droid
from robo_assets.datasets.episodes.sample import write_sample
from robo_assets_tests import test_docs as manual
from robo_assets_tests.episodes import hdf5_files, rlds_files

SETTINGS = """
[datasets.pushing]
kind = "episodes"
raw = "raw/pushing"
out = "out/pushing"
fps = 10
instruction = "Push the block."
val_share = 0.25
trim_idle = true
trim_margin_seconds = 0.1
openpi = { action_horizon = 4 }

[datasets.copied]
kind = "episodes"
raw = "raw/droid"
out = "out/copied"
output = "lerobot_v21"
groot = {}

[datasets.cups]
kind = "episodes"
raw = "raw/cups"
out = "out/cups"
output = "rlds"
fps = 5

[datasets.world]
kind = "episodes"
raw = "raw/lift.hdf5"
out = "out/world"
output = "ctrl_world"
size = [32, 32]
vae = "stand-in"

[datasets.lingbot]
kind = "episodes"
raw = "raw/pushing"
out = "out/lingbot"
output = "lerobot_v21"
fps = 10
instruction = "Push the block."
val_share = 0.25
size = [32, 32]
vae = "thumbnails:Thumbnails"

[datasets.lab]
kind = "episodes"
raw = "lab"
out = "out/lab"
source = "lab_logs:LabLogs"

[datasets.droid]
kind = "droid"
raw = "raw/droid"
out = "out/droid"
vae = "stand-in"
size = [32, 64]
measures = true
split_by_fingerprint = true
val_share = 0.3
"""


def run(*arguments):
    assert not app(list(arguments), standalone_mode=False), arguments


def write_raw():
    droid._LENGTHS, drawn = {0: 24, 2: 6, 99: 12, 1000: 12}, droid.draw
    droid.draw = lambda *what: drawn(*what) & 0xC0
    droid.write_sample(Path("raw/droid"))
    write_sample(Path("raw/pushing"))
    episodes = [rlds_files.plain_episode(seed) for seed in range(4)]
    rlds_files.write_rlds(Path("raw/cups"), {"train": episodes[:3], "val": episodes[3:]})
    hdf5_files.write_robomimic(Path("raw/lift.hdf5"))
    for seed in range(6):
        path = Path("raw/towel", ("monday", "tuesday")[seed // 3], f"episode_{seed % 3}.hdf5")
        hdf5_files.write_aloha(path, seed=seed, jpeg="padded")
    for page in ("episodes", "latents"):
        for _, code in manual.blocks_of(manual.ROOT / f"docs/{page}.md"):
            if name := manual.FILE_NAME.match(code):
                Path(name[1]).write_text(code)
            elif "lab/first" in code:
                exec(code, {})


def main(to):
    (to / "manual").mkdir(parents=True)
    for page in manual.PAGES:
        if script := manual.script_of(page):
            (to / f"manual/{page.stem}.bash").write_text(script + "\n")
    os.chdir(project := tempfile.mkdtemp())
    sys.path.insert(0, project)
    os.environ |= {"PYTHONPATH": f"{manual.ROOT}:{project}", "PYTHONDONTWRITEBYTECODE": "1"}
    write_raw()
    Path("robo_assets.toml").write_text(SETTINGS.lstrip())
    run("build", "pushing")
    first, second = pq.read_table("out/pushing/manifest")["fingerprint"].to_pylist()[:2]
    Path("out/pushing/marks.txt").write_text(f"{first} exclude\n{second} instruction {json.dumps('Nudge it.')}\n")
    run("build")
    run("snapshot", "v1")
    towel = ("convert", "raw/towel", "out/towel", "--to", "lerobot", "--set", "val_share=0.4")
    run(*towel, "--set", 'exclude=["tuesday/episode_1"]')
    shutil.rmtree("raw/towel/monday")
    run(*towel, "--set", 'exclude=["tuesday/episode_1"]')
    with tarfile.open(to / "project.tar.xz", "w:xz", preset=9) as archive:
        for name in ("robo_assets.toml", "lab_logs.py", "thumbnails.py", "lab", "raw", "out"):
            archive.add(name, filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
