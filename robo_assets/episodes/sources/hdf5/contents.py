"""Goes through one file for the listing: its episodes, their outlines, and robomimic's masks."""

import re
from collections import defaultdict
from pathlib import Path

import h5py
import msgspec

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.source import Named
from robo_assets.episodes.sources.hdf5.file import find, is_text, open_file, read, reading, where_is
from robo_assets.episodes.sources.hdf5.outline import Contents, Entry, leaf
from robo_assets.episodes.sources.hdf5.recording import Recording

_EPISODE = re.compile(r"(?:(?:demo|episode|ep|trajectory|traj)[_-]?(\d{1,20})|(\d{1,6}))", re.ASCII | re.IGNORECASE)


def read_contents(path: Path, named: Named, has_rdt_texts: bool) -> Contents:
    contents, places = Contents([], []), dict[bytes, int]()
    try:
        with open_file(path) as file, reading(path):
            masks = _masks(file)
            for group in _episode_groups(file):
                try:
                    recording = open_recording(file, group, named, has_rdt_texts)
                    with reading(path):
                        outline = recording.outline()
                except BadInput as error:
                    contents.episodes.append(Entry(group, str(error)))
                    continue
                if (place := places.setdefault(msgspec.msgpack.encode(outline), len(places))) == len(contents.outlines):
                    contents.outlines.append(outline)
                contents.episodes.append(Entry(group, place, recording.rows, masks.get(leaf(group), [])))
    except FileNotFoundError:
        return Contents([], [Entry("", f"{path} is missing, or a link that leads nowhere")])
    except BadInput as error:
        return Contents([], [Entry("", str(error))])
    return contents


def open_recording(file: h5py.File, group: str, named: Named, has_rdt_texts: bool) -> Recording:
    with reading(where := f"{where_is(file)}: {group}" if group else where_is(file)):
        if not isinstance(found := find(file, group), h5py.Group):
            raise BadInput(f"{where} is not a group of arrays")
        return Recording(found, named, has_rdt_texts)


def _episode_groups(file: h5py.File) -> list[str]:
    """Numbered groups in `data` or at the top, by number; or else the file itself."""
    for above in ("data/", ""):
        if isinstance(parent := find(file, above), h5py.Group):
            numbered = [(int(at[1] or at[2]), name) for name in parent if (at := _EPISODE.fullmatch(name))]
            if numbered:
                return [above + name for _, name in sorted(numbered)]
    return [""]


def _masks(file: h5py.File) -> dict[str, list[str]]:
    """The masks that each episode is in."""
    masks = defaultdict(list)
    for name in group if isinstance(group := find(file, "mask"), h5py.Group) else ():
        if isinstance(mask := find(group, name), h5py.Dataset) and is_text(mask):
            for episode in read(mask).ravel():
                masks[episode].append(name)
    return masks
