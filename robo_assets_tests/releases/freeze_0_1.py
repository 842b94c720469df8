"""Made `0.1.0/`: `PYTHONPATH=RELEASE python freeze_0_1.py RELEASE TO`, where RELEASE is a checkout of commit bce9c28.

Everything in it was written by that release, whose modules these are. It is never made again.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import textwrap
from pathlib import Path

import numpy as np

from robo_assets.datasets.droid import sample as droid
from robo_assets.datasets.laion import sample as laion
from robo_assets.datasets.navsim.sample import tree as navsim
from robo_assets.datasets.rh20t import sample as rh20t
from robo_assets.datasets.tactile import sample as tactile

BLOCK = re.compile(r"^( *)```(bash|python)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SETTINGS = """
[datasets.droid]
kind = "droid"
raw = "raw/droid"
out = "out/droid"
vae = "stand-in"
size = [32, 64]
successful_only = true

[datasets.rh20t]
kind = "rh20t"
raw = "raw/rh20t"
out = "out/rh20t"
width = 64
height = 36
val_share = 0.0
val_groups = ["task_0002_user_0001_scene_0002_cfg_0005"]

[datasets.navsim]
kind = "navsim"
raw = "raw/navsim"
out = "out/navsim"
frame_interval = 1
val_share = 0.0
val_groups = ["2021.06.02.12.00.00_veh-36_00100_00190"]
builders = [
    "transfuser_feature",
    "transfuser_target",
    { name = "my_builder:Front", args = { rows = 4 }, sensors = { cam_f0 = [3] } },
    "my_builder:Lanes",
]

[datasets.laion]
kind = "laion"
raw = "raw/laion"
out = "out/laion"
size = 64

[datasets.tactile]
kind = "tactile"
raw = "raw/tactile"
out = "out/tactile"
val_share = 0.2
test_share = 0.2

[datasets.logs]
kind = "sensor_logs:SensorLogs"
raw = "logs"
out = "out/logs"
val_groups = ["tuesday"]
row_step = 2
"""
BUILDER = """
from types import SimpleNamespace


class Front:
    def __init__(self, rows):
        self.rows = rows

    def get_unique_name(self):
        return "front"

    def compute_features(self, agent_input):
        corner = agent_input.cameras[-1].cam_f0.image[: self.rows, : self.rows]
        return {"corner": corner, "velocity": agent_input.ego_statuses[-1].ego_velocity}


class Lanes:
    def get_unique_name(self):
        return "lanes"

    def compute_targets(self, scene):
        x, y, _ = scene.frames[scene.scene_metadata.num_history_frames - 1].ego_status.ego_pose
        near = scene.map_api.get_proximal_map_objects(SimpleNamespace(x=x, y=y), 20, ["LANE"])
        return {"lanes": sorted(lane.id for lanes in near.values() for lane in lanes), "city": scene.map_api.map_name}
"""


def write_raw(raw):
    """The demo's generators, with fewer and plainer pictures."""
    droid._LENGTHS, drawn = {0: 24, 2: 6, 99: 12, 1000: 12}, droid.draw
    droid.draw = lambda *what: drawn(*what) & 0xC0
    rh20t._STEPS, scene = 6, rh20t._draw
    rh20t._draw = lambda *what: scene(*what)[::4, ::4]
    laion._ROWS = 12
    tactile._FRAMES, pressed = 1, tactile.press
    tactile.press = lambda *what: np.kron(pressed(*what[:4], 4, 4), np.ones((32, 32, 1), np.uint8))
    for module in (droid, rh20t, laion):
        module.write_sample(raw / module.__name__.split(".")[2])
    for number, side in enumerate(("left", "right")):
        poses = [(name, pose) for name in tactile.OBJECTS for pose in range(4)]
        rows = [tactile.frame_row(tactile.press(*pose, side, 1), *pose, side) for pose in poses]
        tactile.write_frames(raw / f"tactile/train-0000{number}-of-00002.parquet", rows)
    navsim.write_maps(raw / "navsim", navsim.CITIES[:2])
    for number in range(2):
        random = np.random.default_rng(number)
        log = list(navsim.drive(number, 14, 4, random))
        blocks = np.ones((120, 120, 1), np.uint8)
        navsim.write_sensors(raw / "navsim", log[3], 500, random, lambda at: np.kron(at[::120, ::120], blocks))  # noqa: B023
        navsim.write_log(raw / "navsim", log)


def main(release, to):
    project, programs = Path(tempfile.mkdtemp()) / "project", to / "manual"
    programs.mkdir(parents=True)
    for page in [release / "README.md", *sorted(release.glob("docs/*.md"))]:
        for number, (_, language, code) in enumerate(BLOCK.findall(page.read_text()), 1):
            (programs / f"{page.stem}.{number}.{language}").write_text(textwrap.dedent(code))
    write_raw(project / "raw")
    os.chdir(project)
    Path("robo_assets.toml").write_text(SETTINGS.lstrip())
    Path("my_builder.py").write_text(BUILDER.lstrip())
    shutil.copy(programs / "adding-a-kind.1.python", "sensor_logs.py")
    subprocess.run(["bash", "-ec", (programs / "adding-a-kind.2.bash").read_text().split("export")[0]], check=True)
    sys.path.insert(0, str(project))
    environment = os.environ | {"PYTHONPATH": f"{release}:{project}", "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([sys.executable, "-m", "robo_assets", "build"], env=environment, check=True)
    with tarfile.open(to / "project.tar.xz", "w:xz", preset=9) as archive:
        for name in ("robo_assets.toml", "my_builder.py", "sensor_logs.py", "logs", "raw", "out"):
            archive.add(name, filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
