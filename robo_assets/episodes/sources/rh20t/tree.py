"""The raw tree: what its folder names mean, and where a camera's files are. Nothing here opens a file."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from robo_assets.engine.files import list_folder

DEGREES_OF_FREEDOM = {1: 7, 2: 7, 3: 6, 4: 6, 5: 7, 6: 7, 7: 7}
ARMS = {1: "flexiv", 2: "flexiv", 3: "ur5", 4: "ur5", 5: "franka", 6: "kuka", 7: "kuka"}
FIRST_NON_COMMERCIAL_SCENE = 6
INSTRUCTIONS_FILE = "task_description.json"
RDT_INSTRUCTIONS_FILE = "instruction.json"
"""RDT's own script wants the task descriptions under this name, so its users have them so."""

_CONFIGURATION_FOLDER = re.compile(r"RH20T_cfg([1-7])")
_SCENE_FOLDER = re.compile(r"(task_\d+)_user_\d+_scene_(\d+)_cfg_(\d+)(_human\w*)?", re.ASCII)
_VIDEO_PLACES = ("color.mp4", "color/color.mp4")
_TIMESTAMPS = "timestamps.npy"


class SceneFolder(NamedTuple):
    folder: str
    """Relative to `raw`."""
    configuration: int
    named_configuration: int
    task: str
    number: int
    human: bool

    @property
    def name(self) -> str:
        return self.folder.rpartition("/")[2]

    @property
    def licence(self) -> str:
        return "CC BY-SA 4.0" if self.number < FIRST_NON_COMMERCIAL_SCENE else "CC BY-NC 4.0"

    @property
    def metadata_file(self) -> str:
        return f"{self.folder}/metadata.json"

    def log_file(self, log: str) -> str:
        return f"{self.folder}/transformed/{log}.npy"


class SceneCamera(NamedTuple):
    scene: SceneFolder
    serial: str | None
    """None stands for a scene without any camera folder, so that it too is accounted for."""
    video_file: str
    timestamps_file: str
    instruction: str | None
    rating: int | str | None
    """Read only when a filter needs it. Text says why it could not be read."""

    @property
    def folder(self) -> str:
        return self.scene.folder if self.serial is None else f"{self.scene.folder}/cam_{self.serial}"


@dataclass(frozen=True)
class Tree:
    scenes: dict[str, list[SceneFolder]]
    """By partition."""
    unrecognised: list[str]
    """Folders that may hold data under a name that is not RH20T's."""


def parse_scene(folder: str) -> SceneFolder | None:
    """From `RH20T_cfgN/<scene>`. Folders above those two say nothing about a scene."""
    parent, _, name = folder.partition("/")
    configuration, scene = _CONFIGURATION_FOLDER.fullmatch(parent), scene_named(name)
    return scene._replace(folder=folder, configuration=int(configuration[1])) if configuration and scene else None


def scene_named(name: str) -> SceneFolder | None:
    """With the folder that holds it for its `raw`, whatever that is called."""
    found = _SCENE_FOLDER.fullmatch(name)
    if found is None:
        return None
    return SceneFolder(name, int(found[3]), int(found[3]), found[1], int(found[2]), human=bool(found[4]))


def scenes_in(folder: Path) -> list[SceneFolder]:
    return list(filter(None, map(scene_named, _folders(folder))))


def scan(raw: Path) -> Tree:
    scenes, unrecognised = defaultdict(list), []
    for parent in _folders(raw):
        if not _CONFIGURATION_FOLDER.fullmatch(parent):
            if parent.lower().startswith(("rh20t", "task_")):
                unrecognised.append(parent)
            continue
        for name in _folders(f"{raw}/{parent}"):
            scene = parse_scene(f"{parent}/{name}")
            if scene:
                scenes[f"cfg{scene.configuration}_{scene.task}"].append(scene)
            elif name != "calib":
                unrecognised.append(f"{parent}/{name}")
    return Tree(dict(sorted(scenes.items())), unrecognised)


def list_videos(raw: Path, scene: SceneFolder) -> list[tuple[str | None, str, int]]:
    """For each camera folder: the serial, the video's path under `raw`, and its size, which is 0 if it is missing."""
    names = _folders(f"{raw}/{scene.folder}")
    return [(name[4:], *_find_video(raw, f"{scene.folder}/{name}")) for name in names if name.startswith("cam_")]


def find_timestamps(raw: Path, video_file: str) -> str:
    """In the camera's folder, or else beside the video, as in the 320x180 release."""
    beside = video_file.removesuffix("color.mp4") + _TIMESTAMPS
    above = video_file.removesuffix(_VIDEO_PLACES[1]) + _TIMESTAMPS
    return above if video_file.endswith(f"/{_VIDEO_PLACES[1]}") and os.path.lexists(f"{raw}/{above}") else beside


def _find_video(raw: Path, camera_folder: str) -> tuple[str, int]:
    for place in _VIDEO_PLACES:
        try:
            return f"{camera_folder}/{place}", os.stat(f"{raw}/{camera_folder}/{place}").st_size
        except (FileNotFoundError, NotADirectoryError):
            continue
    return f"{camera_folder}/{_VIDEO_PLACES[os.path.isdir(f'{raw}/{camera_folder}/color')]}", 0


def _folders(parent: str | Path) -> list[str]:
    return [entry.name for entry in list_folder(parent) if entry.is_dir()]
