"""Goes through one file for the listing: its episodes, their outlines, and robomimic's masks."""

import re
from collections import defaultdict
from pathlib import Path

import h5py
import msgspec

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.source import Named
from robo_assets.episodes.sources.hdf5.attributes import labels_of
from robo_assets.episodes.sources.hdf5.file import find, is_text, open_file, read, reading, where_is
from robo_assets.episodes.sources.hdf5.layouts import simulator_rate
from robo_assets.episodes.sources.hdf5.outline import LIBERO, Contents, Hdf5Entry, leaf
from robo_assets.episodes.sources.hdf5.recording import Hdf5Recording
from robo_assets.episodes.sources.labels import (
    INSTRUCTION_NAMES,
    RATE_NAMES,
    SECTIONS,
    find_instruction,
    find_rate,
    last_word,
)

_EPISODE = re.compile(r"(?:(?:demo|episode|ep|trajectory|traj)[_-]?(\d{1,20})|(\d{1,6}))", re.ASCII | re.IGNORECASE)
_LABELS = (*INSTRUCTION_NAMES, *RATE_NAMES, *SECTIONS)
_LATE_OBSERVATIONS = (
    "observations come one step after their actions, as in all of LIBERO's own files, so a policy would learn the "
    "action that has just been taken. The transform `line_up` in docs/transforms.md mends that"
)


def read_contents(path: Path, named: Named, has_rdt_texts: bool) -> Contents:
    contents, places = Contents([], []), dict[bytes, int]()
    try:
        with open_file(path) as file, reading(path):
            masks = _masks(file)
            groups, contents.passed_over = _episode_groups(file)
            above = [file] if groups[0] else []
            if groups[0].startswith("data/"):
                above.insert(0, find(file, "data"))
            shared = list(map(labels_of, above))
            for group in groups:
                try:
                    recording = open_recording(file, group, named, has_rdt_texts)
                    with reading(path):
                        outline, labels = recording.outline(), [labels_of(recording.group), *shared]
                        has_usual_task = bool(recording.usual_instructions())
                except BadInput as error:
                    contents.episodes.append(Hdf5Entry(group, str(error)))
                    continue
                if outline.layout.name == LIBERO and any("problem_info" in each for each in shared):
                    outline.notes.append(_LATE_OBSERVATIONS)
                place = places.setdefault(msgspec.msgpack.encode(outline), len(places))
                if place == len(contents.outlines):
                    contents.outlines.append(outline)
                fps = next(filter(None, map(simulator_rate, labels)), None) or find_rate(*labels)
                task = "" if has_usual_task else find_instruction(*labels)
                entry = Hdf5Entry(group, place, recording.rows, masks.get(leaf(group), []), fps, task, has_usual_task)
                contents.episodes.append(entry)
    except FileNotFoundError:
        return Contents([], [Hdf5Entry("", f"{path} is missing, or a link that leads nowhere")])
    except BadInput as error:
        return Contents([], [Hdf5Entry("", str(error))])
    return contents


def open_recording(file: h5py.File, group: str, named: Named, has_rdt_texts: bool) -> Hdf5Recording:
    where = f"{where_is(file)}: {group}" if group else where_is(file)
    with reading(where):
        found = find(file, group)
        if not isinstance(found, h5py.Group):
            raise BadInput(f"{where} is not a group of arrays")
        return Hdf5Recording(found, named, has_rdt_texts)


def _episode_groups(file: h5py.File) -> tuple[list[str], list[str]]:
    """Numbered groups in `data` or at the top, by number, or else the file itself. Then what lies beside them."""
    for above in ("data/", ""):
        parent = find(file, above)
        names = list(parent) if isinstance(parent, h5py.Group) else []
        matches = [_EPISODE.fullmatch(name) for name in names if isinstance(name, str)]
        numbered = sorted((int(match[1] or match[2]), match[0]) for match in matches if match)
        if numbered:
            groups = [above + name for _, name in numbered]
            beside = {*(f"{above}{name}" for name in names), *map(str, file)} - {*groups, above[:-1], "mask"}
            return groups, sorted(name for name in beside if last_word(name) not in _LABELS)
    return [""], []


def _masks(file: h5py.File) -> dict[str, list[str]]:
    """The masks that each episode is in."""
    masks = defaultdict(list)
    group = find(file, "mask")
    for name in group if isinstance(group, h5py.Group) else ():
        mask = find(group, name)
        if isinstance(mask, h5py.Dataset) and is_text(mask):
            for episode in read(mask).ravel():
                masks[episode].append(name)
    return masks
