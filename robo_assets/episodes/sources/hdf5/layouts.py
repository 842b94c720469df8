"""Tells the known writers' files apart, and holds what their conventions say: state, action, instruction, colours."""

import json
import math
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import h5py

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import read_text
from robo_assets.episodes.record import Meaning
from robo_assets.episodes.rotations import FORMS
from robo_assets.episodes.sources.hdf5.attributes import attributes
from robo_assets.episodes.sources.hdf5.file import where_is
from robo_assets.episodes.sources.hdf5.outline import ISAAC_LAB, LIBERO, MANISKILL, OTHER, ROBOTWIN, Hdf5Layout, leaf
from robo_assets.episodes.sources.labels import as_record, find_rate, is_colour_order
from robo_assets.episodes.sources.meanings import FINGERS, ROTVEC_POSE, SCALED_DELTAS, XYZ, all_of, numbered
from robo_assets.episodes.sources.pixels import says_bgr

QPOS = "observations/qpos"
PER_STEP = ("observations/qvel", "observations/effort", "base_action", "rewards", "dones")
"""With the state and the action, what the known writers give a row per step."""
INSTRUCTIONS = ("instruction", "language_instruction")
NEXT = "next_"
"""Before a column's path: that column, one row later."""

_MAX_METADATA_TEXT = 4096
_MAX_JOINTS = 256
_ISAAC_LAB_TYPE = 2
_ROBOTWIN_CAMERA = re.compile(r"observation/\w+/rgb")
_ROBOTWIN_JOINTS = (
    ("joint_action/vector",),
    tuple(f"joint_action/{side}_{part}" for side in ("left", "right") for part in ("arm", "gripper")),
)
# JFIF, and then at once the tables. Cameras, FFmpeg and editors leave marks of their own.
_OPENCV_JPEG = re.compile(rb"\xff\xd8\xff\xe0\0\x10JFIF\0.{9}\xff\xdb", re.DOTALL)
_ARM = ("eef_pos", "eef_quat", "gripper_qpos")
_ABSOLUTE = re.compile(r'"control_delta": false|"input_type": "absolute"')
_ALOHA_ARM = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
_ALOHA_JOINTS = tuple(f"{side}_{joint}" for side in ("left", "right") for joint in _ALOHA_ARM)
_ALOHA = (
    *((path, Meaning(_ALOHA_JOINTS)) for path in (QPOS, "observations/qvel", "observations/effort")),
    ("action", all_of("absolute", _ALOHA_JOINTS)),
    ("base_action", all_of("velocity", ("base_linear", "base_angular"))),
)
_LIBERO = (
    ("obs/ee_states", Meaning(ROTVEC_POSE)),
    ("obs/gripper_states", Meaning(FINGERS)),
    ("obs/joint_states", Meaning(numbered("joint", 7))),
    ("actions", SCALED_DELTAS),
)


def layout_of(
    group: h5py.Group, paths: Mapping[str, h5py.Dataset], has_cameras: bool, has_rdt_texts: bool
) -> Hdf5Layout:
    """`paths` has the episode's arrays."""
    if group.name.startswith("/data/demo_") and "actions" in paths:
        above = attributes(group.parent)
        if "obs/agentview_rgb" in paths:
            state = ("obs/ee_states", "obs/gripper_states")
            is_upright = above.get("macros_image_convention") == "opencv"
            return Hdf5Layout(LIBERO, state, ("actions",), True, "none" if is_upright else "vertical", _LIBERO, "panda")
        environment = _json(above, "env_args", group)
        if environment.get("type") == _ISAAC_LAB_TYPE and "obs/robot0_eef_pos" not in paths:
            return _isaac_lab(str(environment.get("env_name")), attributes(group.file) | above, paths)
        arguments = environment.get("env_kwargs")
        arms = [f"obs/robot{robot}_{key}" for robot in (0, 1) for key in _ARM]
        arms = [path for path in arms if path in paths]
        # As robomimic trains: a policy is told where the objects are only if it cannot see them.
        objects = ["obs/object"] if arms and not has_cameras and "obs/object" in paths else []
        is_delta = bool(arguments) and not _ABSOLUTE.search(json.dumps(arguments))
        meanings = _robosuite_meanings(as_record(arguments), is_delta, paths)
        robot = _robosuite_robot(arguments)
        return Hdf5Layout("robomimic", (*arms, *objects), ("actions",), is_delta, meanings=meanings, robot=robot)
    if group.name.startswith("/traj_") and {"actions", "terminated", "truncated"} <= paths.keys():
        return _maniskill(paths)
    if QPOS in paths and "action" in paths:
        if has_rdt_texts or ("instruction" in paths and "base_action" in paths):
            return Hdf5Layout("RDT", (QPOS,), ("action",), meanings=_ALOHA, robot="aloha")
        if "base_action" in paths:
            return Hdf5Layout("Mobile ALOHA", (QPOS,), ("action", "base_action"), True, meanings=_ALOHA, robot="aloha")
        return Hdf5Layout("ALOHA", (QPOS,), ("action",), meanings=_ALOHA, robot="aloha")
    if any(_ROBOTWIN_CAMERA.fullmatch(path) for path in paths):
        for joints in _ROBOTWIN_JOINTS:
            if all(path in paths for path in joints):
                # It stores no action. Its trainers take the joints of the next row.
                targets = {NEXT + path: _targets(paths[path]) for path in joints}
                return Hdf5Layout(ROBOTWIN, joints, tuple(targets), meanings=tuple(targets.items()))
    return Hdf5Layout(OTHER)


def _isaac_lab(task: str, found: Mapping[str, Any], paths: Mapping[str, h5py.Dataset]) -> Hdf5Layout:
    """Its tasks' ids say how the arm is controlled. `obs/actions` is the action before, and so no state."""
    hand = ("obs/eef_pos", "obs/eef_quat", "obs/gripper_pos")
    state = hand if paths.keys() >= {*hand} else tuple({"obs/joint_pos"} & paths.keys())
    quaternion = FORMS["quat_xyzw" if found.get("format_version") else "quat_wxyz"]
    meanings = dict(zip(hand, map(Meaning, (XYZ, quaternion, FINGERS)), strict=True))
    if "-IK-Rel" in task:
        meanings["actions"] = SCALED_DELTAS
    elif "-IK-Abs" in task:
        meanings["actions"] = all_of("absolute", (*XYZ, *quaternion, "gripper"))
    robot = "franka" if "-Franka" in task else None
    return Hdf5Layout(ISAAC_LAB, state, ("actions",), "-IK-Rel" in task, meanings=tuple(meanings.items()), robot=robot)


def _maniskill(paths: Mapping[str, h5py.Dataset]) -> Hdf5Layout:
    """Its own demonstrations have no observations until they are replayed, but have the robot's simulated state."""
    bodies = [path for path in paths if path.startswith("env_states/articulations/")]
    robots = [path for path in bodies if leaf(path).startswith("panda")] or bodies
    robots = robots if len(robots) == 1 else []
    choices = (path for path in ("obs/agent/qpos", "obs", *robots) if path in paths and paths[path].size)
    return Hdf5Layout(MANISKILL, tuple(islice(choices, 1)), ("actions",), robot=leaf(robots[0]) if robots else None)


def _robosuite_meanings(
    arguments: Mapping[str, Any], is_delta: bool, paths: Mapping[str, h5py.Dataset]
) -> tuple[tuple[str, Meaning], ...]:
    arms = [number for number in (0, 1) if f"obs/robot{number}_eef_pos" in paths]
    prefixes = [f"robot{number}_" for number in arms] if len(arms) > 1 else [""]
    meanings = {
        f"obs/robot{number}_{key}": Meaning(tuple(prefix + name for name in names))
        for number, prefix in zip(arms, prefixes, strict=False)
        for key, names in zip(_ARM, (XYZ, FORMS["quat_xyzw"], FINGERS), strict=True)
    }
    if "OSC_POSE" in json.dumps(arguments.get("controller_configs")):
        names = tuple(prefix + name for prefix in prefixes for name in SCALED_DELTAS.names)
        deltas = Meaning(names, SCALED_DELTAS.kinds * len(prefixes))
        meanings["actions"] = deltas if is_delta else all_of("absolute", names)
    return tuple(meanings.items())


def _robosuite_robot(arguments: object) -> str | None:
    robots = as_record(arguments).get("robots")
    return "+".join(map(str, robots if isinstance(robots, list) else [robots])).lower() if robots else None


def _targets(array: h5py.Dataset) -> Meaning:
    width = min(math.prod((array.shape or ())[1:]), _MAX_JOINTS)
    return Meaning(kinds=tuple("absolute" for _ in range(width)))


def simulator_rate(labels: Mapping[str, Any]) -> float | None:
    """From robosuite's or Isaac Lab's arguments."""
    arguments = as_record(labels.get("env_args"))
    control = as_record(arguments.get("env_kwargs")).get("control_freq")
    simulation = as_record(arguments.get("sim_args"))
    return find_rate({"control_freq": control}, simulation if "decimation" in simulation else {})


def instruction_of(group: h5py.Group) -> str:
    """From the attributes in which robomimic, LIBERO and their relatives have it."""
    found = attributes(group.parent) | attributes(group)
    texts = [found.get(name) for name in INSTRUCTIONS]
    texts += [_json(found, "ep_meta", group).get("lang")]
    stated = _json(found, "problem_info", group).get("language_instruction")
    # Some LIBERO files have it in pieces, and in quotes.
    texts += ["".join(map(str, stated)).strip('"') if isinstance(stated, str | list) else None]
    return next((text for text in texts if isinstance(text, str) and text.strip()), "")


def colour_order(array: h5py.Dataset, layout: Hdf5Layout, first_image: bytes | None) -> tuple[bool, str]:
    """Whether red and blue are exchanged in what a camera's frames decode to, and the evidence."""
    node = array
    while True:
        for name, value in attributes(node).items():
            if is_colour_order(name) and re.match("rgb|bgr", str(value), re.IGNORECASE):
                return says_bgr(value), f"the attribute {name} says {value}"
        if node.name == "/":
            break
        node = node.parent
    if first_image is None:
        return (True, "its name says BGR") if says_bgr(array.name) else (False, "")
    if not (layout.is_aloha or layout.name == ROBOTWIN):
        return False, "nothing in the files says that their images are other than ordinary"
    if first_image.startswith(b"\xff\xd8") and not _OPENCV_JPEG.match(first_image):
        return False, "the JPEGs' headers show that OpenCV did not write them"
    recorder = layout.name if layout.name == ROBOTWIN else "ALOHA"
    return True, f"these are images in {recorder}'s layout, whose recorder hands RGB to an encoder that takes BGR"


def read_rdt_texts(path: Path) -> dict[str, list[str]]:
    """Each wording of the task, by its key."""
    try:
        found = json.loads(read_text(path, 16))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid JSON: {error}") from None
    wordings = found.items() if isinstance(found, dict) else ()
    lists = {key: value if isinstance(value, list) else [value] for key, value in wordings}
    texts = {key: [str(text) for text in values if text] for key, values in lists.items()}
    if not texts.get("instruction"):
        raise BadInput(f'{path} has no "instruction"; wanted a text or a list of texts')
    return texts


def metadata_of(group: h5py.Group) -> dict[str, Any]:
    found = {name: value for name, value in attributes(group).items() if len(str(value)) <= _MAX_METADATA_TEXT}
    if "robot_serial_number" in found:  # Raw DROID names its operator.
        found = {name: value for name, value in found.items() if not name.startswith("user")}
    success = found.pop("success", None)
    if success in (0, 1):
        found["success"] = bool(success)
    return found


def _json(found: Mapping[str, Any], name: str, group: h5py.Group) -> dict[str, Any]:
    try:
        value = json.loads(found.get(name, "{}"))
    except (ValueError, TypeError) as error:
        raise BadInput(f"{where_is(group.file)}: the attribute {name} is not valid JSON: {error}") from None
    return value if isinstance(value, dict) else {}
