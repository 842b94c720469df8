robo-assets inspect raw/episodes     # format, cameras, columns, and the settings that it needs
robo-assets convert raw/episodes out/pushing --to lerobot --set fps=10 --limit 2     # a trial
robo-assets convert raw/episodes out/pushing --to lerobot --set fps=10               # goes on from there

printf %s '# lab_logs.py
from contextlib import contextmanager

import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import read_text
from robo_assets.episodes.cameras import ImageCamera
from robo_assets.episodes.record import Episode, Feature, Schema, View
from robo_assets.episodes.source import Ref, Source


class LabLogs(Source):
    @classmethod
    def recognises(cls, root):
        return any(root.glob("*/log.csv"))

    def schema(self):
        columns = {"joints": Feature("float32", (3,)), "command": Feature("float32", (3,))}
        return Schema(30, columns, {"front": View(48, 64)}, state=("joints",), action=("command",))

    def episodes(self, partition):
        for log in sorted(self.root.glob("*/log.csv")):
            files = [log, *sorted(log.parent.glob("*.jpg"))]
            yield Ref(log.parent.name, [str(file.relative_to(self.root)) for file in files])

    @contextmanager
    def open(self, ref, columns):
        log, *images = (self.root / file for file in ref.files)
        try:
            rows = np.loadtxt(read_text(log).splitlines(), delimiter=",", ndmin=2)
        except ValueError as error:
            raise BadInput(f"{log}: {error}") from None
        camera = ImageCamera(lambda row: images[row].read_bytes(), len(images), str(log.parent))
        yield Episode({"joints": rows[:, :3], "command": rows[:, 3:]}, [""] * len(rows), {"front": camera})
' > lab_logs.py
python -c 'from robo_assets.readers.episodes import open_episodes

episodes = open_episodes("raw/episodes", fps=10)  # any source, with the settings that say how to read it
print(episodes.table())  # pandas: a row per episode, with its metadata, or its fault
episode = episodes["monday.zarr/2"]  # by id or by position
print(episode.state.shape, episode.action.shape, episode.columns["distance"][-1], episode.fingerprint)
first = next(episode.frames("top"))  # RGB, one at a time
episode.show()  # in a notebook, plays the cameras side by side
from pathlib import Path

import numpy as np
from PIL import Image

Path("lab/first").mkdir(parents=True)
np.savetxt("lab/first/log.csv", np.random.default_rng(0).normal(size=(5, 6)), delimiter=",")
for row in range(5):
    Image.new("RGB", (64, 48), (40 * row, 90, 90)).save(f"lab/first/{row:04}.jpg")
'
PYTHONPATH="$PWD" robo-assets convert lab out/lab --to lerobot --set source=lab_logs:LabLogs
