"""Tells the known writers' files apart, and holds what their conventions say: rate, state, action and instruction."""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import read_text
from robo_assets.episodes.sources.hdf5.file import where_is
from robo_assets.episodes.sources.hdf5.outline import OTHER, Layout

QPOS = "observations/qpos"
PER_STEP = ("observations/qvel", "observations/effort", "base_action", "rewards", "dones")
"""With the state and the action, what the known writers give a row per step."""
INSTRUCTIONS = ("instruction", "language_instruction")

_MAX_METADATA_TEXT = 4096
_ARM = ("eef_pos", "eef_quat", "gripper_qpos")
_ABSOLUTE = re.compile(r'"control_delta": false|"input_type": "absolute"')


def layout_of(group: h5py.Group, paths: Collection[str], has_cameras: bool, has_rdt_texts: bool) -> Layout:
    """`paths` are the episode's arrays."""
    above = attributes(group.parent)
    recorded = _rate((above | attributes(group)).get("fps"))
    if group.name.startswith("/data/demo_") and "actions" in paths:
        arguments = _json(above, "env_args", group).get("env_kwargs")
        fps = (_rate(arguments.get("control_freq")) if isinstance(arguments, dict) else None) or recorded
        if "obs/agentview_rgb" in paths:
            state, is_upright = (
                ("obs/ee_states", "obs/gripper_states"),
                above.get("macros_image_convention") == "opencv",
            )
            return Layout("LIBERO", fps or 20.0, state, ("actions",), True, "none" if is_upright else "vertical")
        arms = [path for robot in (0, 1) for key in _ARM if (path := f"obs/robot{robot}_{key}") in paths]
        # As robomimic trains: a policy is told where the objects are only if it cannot see them.
        objects = ["obs/object"] if arms and not has_cameras and "obs/object" in paths else []
        is_delta = bool(arguments) and not _ABSOLUTE.search(json.dumps(arguments))
        return Layout("robomimic", fps, (*arms, *objects), ("actions",), is_delta)
    if QPOS in paths and "action" in paths:
        if has_rdt_texts or "instruction" in paths:
            return Layout("RDT", recorded or 25.0, (QPOS,), ("action",))
        if "base_action" in paths:
            return Layout("Mobile ALOHA", recorded or 50.0, (QPOS,), ("action", "base_action"), delta_actions=True)
        return Layout("ALOHA", recorded or 50.0, (QPOS,), ("action",))
    return Layout(OTHER, recorded)


def instruction_of(group: h5py.Group, layout: Layout, path: Path) -> str:
    """From attributes, or else the name of a LIBERO file."""
    found = attributes(group.parent) | attributes(group)
    texts = [found.get(name) for name in INSTRUCTIONS]
    texts += [_json(found, "ep_meta", group).get("lang")]
    told = _json(found, "problem_info", group).get("language_instruction")
    # Some LIBERO files have it in pieces, and in quotes.
    texts += ["".join(map(str, told)).strip('"') if isinstance(told, str | list) else None]
    if layout.name == "LIBERO":
        texts += [re.sub(r"^.*SCENE[^_]*_|_demo$", "", path.stem).replace("_", " ")]
    return next((text for text in texts if isinstance(text, str) and text.strip()), "")


def read_rdt_texts(path: Path) -> dict[str, list[str]]:
    """Each wording of the task, by its key."""
    try:
        found = json.loads(read_text(path, 16))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from None
    wordings = found.items() if isinstance(found, dict) else ()
    texts = {key: [str(text) for text in (at if isinstance(at, list) else [at]) if text] for key, at in wordings}
    if not texts.get("instruction"):
        raise BadInput(f'{path} has no "instruction"; wanted a text or a list of texts')
    return texts


def metadata_of(group: h5py.Group) -> dict[str, Any]:
    found = {name: value for name, value in attributes(group).items() if len(str(value)) <= _MAX_METADATA_TEXT}
    if (success := found.pop("success", None)) in (0, 1):
        found["success"] = bool(success)
    return found


def attributes(node: h5py.HLObject) -> dict[str, Any]:
    """Those that are one number or one text."""
    found = {}
    for name in node.attrs:
        if name != "model_file" and node.attrs.get_id(name).shape == ():
            value = np.asarray(node.attrs[name]).item()
            if isinstance(value, str):
                value = value.encode(errors="surrogateescape")
            if isinstance(value, bytes | int | float):
                found[name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return found


def _json(found: Mapping[str, Any], name: str, group: h5py.Group) -> dict[str, Any]:
    try:
        value = json.loads(found.get(name, "{}"))
    except (ValueError, TypeError) as error:
        raise BadInput(f"{where_is(group.file)}: the attribute {name} is not valid JSON: {error}") from None
    return value if isinstance(value, dict) else {}


def _rate(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0.01 <= value <= 10_000 else None
