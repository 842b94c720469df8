"""What a file says about an episode outside its rows: attributes, and small arrays of text or of one number."""

from typing import Any

import h5py
import numpy as np

from robo_assets.episodes.sources.hdf5 import file
from robo_assets.episodes.sources.labels import INSTRUCTION_NAMES, RATE_NAMES, SECTIONS, last_word

_OBSERVATIONS = ("obs", "observation", "observations")
_TEXT_GROUPS = (*SECTIONS, *INSTRUCTION_NAMES, "annotations", "ep_meta")
_MAX_LISTED_TEXTS = 1000


def attributes(node: h5py.HLObject) -> dict[str, Any]:
    """Those that are one number or one text."""
    found = {}
    for name in node.attrs:
        if name != "model_file" and node.attrs.get_id(name).shape == ():
            value = _plain(np.asarray(node.attrs[name]).item())
            if isinstance(value, str | int | float):
                found[name] = value
    return found


def labels_of(group: h5py.Group, depth: int = 2) -> dict[str, Any]:
    """All in a group that may be the instruction or the rate, nested as `labels` takes it."""
    found = attributes(group)
    for name in group.attrs:
        is_label = last_word(name) in (*INSTRUCTION_NAMES, *RATE_NAMES)
        if is_label and name not in found and 0 < np.prod(group.attrs.get_id(name).shape or 0) <= _MAX_LISTED_TEXTS:
            found[name] = list(map(_plain, np.ravel(group.attrs[name]).tolist()))
    for name in group:
        word = last_word(name) if isinstance(name, str) else ""
        node = file.find(group, name) if word in (*_TEXT_GROUPS, *RATE_NAMES, *_OBSERVATIONS) else None
        if isinstance(node, h5py.Group) and depth:
            inner = labels_of(node, depth - 1)
            found = inner | found if word in _OBSERVATIONS else found | {name: inner}
        elif isinstance(node, h5py.Dataset) and node.size and file.is_filled(node):
            if file.is_text(node):
                found[name] = next(filter(str.strip, file.read(node).ravel()), "")
            elif node.size == 1 and node.dtype.kind in "iuf":
                found[name] = file.read(node).item()
    return found


def _plain(value: object) -> object:
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    return value.decode(errors="replace") if isinstance(value, bytes) else value
