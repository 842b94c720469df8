"""Finds the datasets in `raw`, at any depth, and names every recording there that belongs to none of them."""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from robo_assets.engine.files import list_folder
from robo_assets.episodes.sources.droid_raw import EPISODE_FOLDER
from robo_assets.episodes.sources.ros.recordings import is_bag_file, is_recording
from robo_assets.episodes.sources.table import SOURCES, source_class
from robo_assets.episodes.sources.zarr_layouts import REAL_ROBOT
from robo_assets.episodes.split_names import plain_split

# The folders in which a format keeps its own files. Any other may hold a dataset.
_OWN_FOLDERS = {
    "lerobot": re.compile(r"data|videos|images|meta|latents|manifest"),
    "rlds": re.compile(r"manifest"),
    "zarr": re.compile(r"data|meta|videos"),
    "rh20t": re.compile(r"task_\d+_user_.*|calib"),
    "agibot": re.compile(r"task_info|observations|proprio_stats|parameters"),
    "droid_raw": re.compile(f"recordings|{EPISODE_FOLDER}"),
    "hdf5": re.compile(r"(?!)"),
}
_ARCHIVE = re.compile(r"\.(zip|7z|rar|tgz|tar|tar\.(gz|bz2|xz|zst))$", re.IGNORECASE)
_MAYBE_DATA = re.compile(r"\.(parquet|npz|npy|pkl|pickle|pt|mp4|avi|mkv|mov|svo2?|hdf5|h5)$", re.IGNORECASE)


class Search:
    """Everything goes by its path from `raw`, which is "" for `raw` itself."""

    def __init__(self, raw: Path, source_of: Callable[[str], str | None] = lambda key: None) -> None:
        """`source_of` gives the source that the settings name for a path, if they do."""
        self.datasets: dict[str, str] = {}
        """Each with the name of its source."""
        self.nested: set[str] = set()
        """The datasets that lie in the folder of one whose format does not provide for that."""
        self.faults: dict[str, str] = {}
        """What is surely a recording, or may hold some, and why it cannot be read."""
        self.others: list[str] = []
        """Files outside every dataset that may be recordings, in no format that we know. One for each folder."""
        self._raw, self._source_of = raw, source_of
        self._seen: set[str] = set()
        self._visit("", None)

    def _visit(self, key: str, around: str | None) -> None:
        """`around` is the source of the dataset in whose folder this one lies."""
        root = self._raw / key
        # A link such as `latest` would give its episodes twice.
        real = os.path.realpath(root)
        if real in self._seen:
            return
        self._seen.add(real)
        entries = list_folder(root)
        names = self._sources_recognising(key)
        if names:
            self._add(key, names, around)
        if names == ["ros"]:
            # Bags lie anywhere, and whatever else is beside them is looked at as if they were not there.
            entries, names = [entry for entry in entries if not _is_listed_bag(entry)], []
        if not names:
            entries = self._without_dataset(key, entries, around)
        if any(entry.name == REAL_ROBOT for entry in entries):
            entries = [entry for entry in entries if entry.name != "videos"]  # They are its cameras.
        for entry in sorted(entries, key=lambda entry: entry.is_symlink()):
            if not (names and self._is_own(names[0], entry.name)):
                self._look_at(key, entry, names[0] if names else around)

    def _without_dataset(self, key: str, entries: list[os.DirEntry[str]], around: str | None) -> list[os.DirEntry[str]]:
        """Names what a folder holds that is no dataset, and gives the entries that may still hold one."""
        fault = _why_unreadable(self._raw / key, entries)
        if fault:
            self.faults[key] = f"{self._raw / key} {fault}"
            return [entry for entry in entries if not _OWN_FOLDERS["lerobot"].fullmatch(entry.name)]
        if around is None:
            self.others += [under(key, entry.name) for entry in entries if _MAYBE_DATA.search(entry.name)][:1]
        return entries

    def _sources_recognising(self, key: str) -> list[str]:
        named = self._source_of(key)
        names = [name for name in ([named] if named else SOURCES) if source_class(name).recognises(self._raw / key)]
        if "droid_raw" in names:
            names = [name for name in names if name != "hdf5"]
        # In the folder of another format's dataset, each bag is a dataset of its own.
        return [name for name in names if name != "ros"] or names

    def _add(self, key: str, names: list[str], around: str | None) -> None:
        self.datasets[key] = names[0]
        if around is not None and not source_class(around).nests and not plain_split(key.rpartition("/")[2]):
            self.nested.add(key)
        for other in names[1:]:
            self.faults[under(key, other)] = (
                f"{self._raw / key} is read as {names[0]}, and also holds {other} data. "
                "Move that into a folder of its own"
            )

    def _is_own(self, source: str, name: str) -> bool:
        if source in _OWN_FOLDERS:
            return bool(_OWN_FOLDERS[source].fullmatch(name))
        # Only its author knows which folders a source of one's own reads.
        return not (source_class(source).nests or plain_split(name))

    def _look_at(self, parent: str, entry: os.DirEntry[str], around: str | None) -> None:
        key, path = under(parent, entry.name), Path(entry.path)
        if entry.is_symlink() and not os.path.exists(path):
            # A dataset answers for a missing file of its own, such as one HDF5 episode.
            if not (around and _MAYBE_DATA.search(entry.name)):
                self.faults[key] = f"{path} is a link to {os.readlink(path)}, which is not there. Is its disk mounted?"
        elif not (entry.is_dir() or _ARCHIVE.search(entry.name) or is_bag_file(entry.name)):
            return
        elif not _is_text(entry.name):
            readable = os.fsencode(key).decode(errors="backslashreplace")
            self.faults[readable] = f"the name of {self._raw / readable} is not UTF-8 text. Rename it"
        elif entry.is_dir() or (is_bag_file(entry.name) and self._sources_recognising(key)):
            self._visit(key, around)
        elif is_bag_file(entry.name):
            self.faults[key] = f"{path} is a ROS bag, and `source` names another format"
        elif path.with_name(_ARCHIVE.sub("", entry.name)).is_dir():
            return  # It has been unpacked.
        elif entry.name.endswith(".zip") and self._sources_recognising(key):
            self._visit(key, around)
        else:
            self.faults[key] = f"{path} is an archive. Unpack it, or name it in `exclude`"


def under(key: str, name: str) -> str:
    return f"{key}/{name}" if key else name


def _is_listed_bag(entry: os.DirEntry[str]) -> bool:
    """Whether the `ros` source of its folder answers for it."""
    return _is_text(entry.name) and is_recording(Path(entry.path))


def _is_text(name: str) -> bool:
    """In another locale no name but an ASCII one can be judged, and the engine asks for UTF-8."""
    return sys.getfilesystemencoding() != "utf-8" or not re.search("[\ud800-\udfff]", name)


def _why_unreadable(root: Path, entries: list[os.DirEntry[str]]) -> str | None:
    """For a folder that no source recognises: what it lacks, if it was meant as a dataset."""
    names = {entry.name for entry in entries}
    if not (root / "meta" / "info.json").exists():
        has_chunks = any(next(root.glob(f"{name}/chunk-*"), None) for name in names & {"data", "videos"})
        if has_chunks or ("meta" in names and next(root.glob("meta/episodes*"), None)):
            return "has a LeRobot dataset's files, but no meta/info.json"
    if any(".tfrecord" in name for name in names):
        return "has TFRecords, but no features.json that describes them as RLDS episodes"
    if "data" in names and any((root / name).exists() for name in (".zgroup", "zarr.json")):
        return "is a Zarr store with no meta/episode_ends"
    return None
