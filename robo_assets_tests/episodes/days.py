"""A source whose days differ in whatever a test says. Each frame shows the number of its row."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from robo_assets.episodes.cameras import ArrayCamera
from robo_assets.episodes.record import Episode, Feature, Meaning, Schema, View
from robo_assets.episodes.source import Ref, Source

SOURCE = f"{__name__}:Days"
DAYS, ROWS, NAMES = ("monday", "tuesday"), 12, ["shoulder", "elbow", "grip"]
_TO_RADIANS = [{"use": "scale", "column": column, "by": np.pi / 180} for column in ("state", "action")]
MERGED = {
    "rate": 12,
    "inputs": {"monday": {"transforms": _TO_RADIANS}, "tuesday": {"rename": {"fixed": "top"}}},
    "transforms": [{"use": "delta", "dims": ["shoulder", "elbow"]}],
}
"""For `write_week`."""


class Days(Source):
    @classmethod
    def recognises(cls, root):
        return (root / "day.json").is_file()

    def schema(self):
        day = json.loads((self.root / "day.json").read_text())
        columns = dict.fromkeys(("joints", "command"), Feature("float32", (len(day["names"]),), day["names"]))
        columns |= {"said": Feature("string"), "language_embedding": Feature("float32", (8,))}
        told = {"robot_type": day["robot"], "meanings": {"command": Meaning(kinds=tuple(day["kinds"]))}}
        return Schema(day["fps"], columns, {day["camera"]: View(32, 32)}, ("joints",), ("command",), **told)

    def episodes(self, partition):
        return [
            Ref(file.parent.name, [f"{file.parent.name}/rows.npz"]) for file in sorted(self.root.glob("*/rows.npz"))
        ]

    @contextmanager
    def open(self, ref, columns):
        rows = dict(np.load(self.root / ref.files[0]))
        seed = int(rows.pop("seed"))
        task = f"Pik {seed}"
        rows |= {"said": np.array([task] * ROWS, object), "language_embedding": np.full((ROWS, 8), seed)}
        camera = ArrayCamera(lambda row: np.full((32, 32, 3), (20 * row, 5 * seed, 128), np.uint8), ROWS)
        yield Episode(rows, [task] * ROWS, dict.fromkeys(self.schema().cameras, camera), {"goal": task})


def write_day(folder, first_seed, count, **day):
    return write_episodes(folder, range(first_seed, first_seed + count), **day)


def write_episodes(folder, seeds, order=(0, 1, 2), names=NAMES, unit=1, **day):
    """Returns the episodes' columns, in the usual order and unit."""
    folder.mkdir(parents=True, exist_ok=True)
    usual = {"fps": 30, "camera": "top", "robot": "arm", "kinds": ["absolute"] * len(order)}
    (folder / "day.json").write_text(json.dumps(usual | day | {"names": [names[place] for place in order]}))
    episodes = []
    for number, seed in enumerate(seeds):
        joints, command = np.random.default_rng(seed).normal(size=(2, ROWS, 3)).astype("f4")
        (folder / str(number)).mkdir(exist_ok=True)
        np.savez(
            folder / f"{number}/rows.npz", joints=unit * joints[:, order], command=unit * command[:, order], seed=seed
        )
        episodes.append({"joints": joints, "command": command})
    return episodes


def write_week(raw):
    """A day at 30 Hz in degrees, and one at 20 in radians with other names. Returns what `MERGED` makes of them."""
    monday = write_day(raw / "monday", 0, 2, unit=180 / np.pi)
    tuesday = write_day(raw / "tuesday", 2, 2, order=(2, 0, 1), fps=20, camera="fixed")
    picked = [(episode, [0, 2, 5, 7, 10]) for episode in monday] + [
        (episode, [0, 1, 3, 5, 6, 8, 10]) for episode in tuesday
    ]
    state, command = (np.vstack([episode[name][rows] for episode, rows in picked]) for name in ("joints", "command"))
    rows = [row for _, rows in picked for row in rows]
    return SimpleNamespace(state=state, action=command - state * [1, 1, 0], source_rows=rows)


def numbers_shown(frames):
    return [round(frame[..., 0].mean() / 20) for frame in frames]
