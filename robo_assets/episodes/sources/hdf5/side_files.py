"""The JSON and text files that recorders leave beside HDF5 files, with the instruction or the rate."""

import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import list_folder
from robo_assets.episodes.sources.labels import SideFile, is_folder_file, own_file_names

_FOLDERS = ("instructions", "instruction", "annotations", "language", "meta", "metadata")
# RoboTwin has `instructions/episode0.json` beside `data/episode0.hdf5`.
_DATA_FOLDERS = ("data", "hdf5", "episodes")


class SideFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = Path(os.path.abspath(folder))
        self._read: dict[str, SideFile | None] = {}
        self.faults: list[str] = []

    @cached_property
    def paths(self) -> list[str]:
        tops = [self._folder, *([self._folder.parent] if self._folder.name.lower() in _DATA_FOLDERS else [])]
        entries = (entry for top in tops for name in (*_FOLDERS, "") for entry in list_folder(top / name))
        return [entry.path for entry in entries if entry.name.lower().endswith((".json", ".jsonl", ".txt"))]

    def records(self, name: str, group: str) -> list[Mapping[str, Any]]:
        """What they say of the episode in a file, or in that group of it. The most specific comes first."""
        stem, demo = name.rpartition(".")[0], group.rpartition("/")[2]
        own = self._open([file for file in own_file_names(stem.lower()) for file in self._by_name.get(file, ())])
        names = _names_of(demo) if demo else [name, *_names_of(stem)]
        # A number in a file for the whole folder could be that of any file's demo.
        shared_names = [f"{stem}/{demo}", name, stem] if demo else names
        return [
            *(file.about(names) for file in own),
            *(file.shared for file in own),
            *(file.about(shared_names) for file in self._shared),
            *(file.shared for file in self._shared),
        ]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.paths:
            found.setdefault(os.path.basename(path).lower(), []).append(path)
        return found

    @cached_property
    def _shared(self) -> list[SideFile]:
        return self._open([path for name, paths in self._by_name.items() if is_folder_file(name) for path in paths])

    def _open(self, paths: list[str]) -> list[SideFile]:
        for path in paths:
            if path not in self._read:
                try:
                    self._read[path] = SideFile(Path(path))
                except BadInput as error:
                    self._read[path] = None
                    self.faults.append(str(error))
        return list(filter(None, map(self._read.get, paths)))


def _names_of(episode: str) -> list[str]:
    number = re.search(r"\d{1,20}$", episode, re.ASCII)
    return [episode, *([str(int(number[0])), f"episode_{int(number[0])}"] if number else [])]
