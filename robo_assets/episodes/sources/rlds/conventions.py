"""What RLDS datasets do not declare: which fields are the state, the action, the instruction and the cameras."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from robo_assets.episodes.clock import clock_among
from robo_assets.episodes.depth import depth_view
from robo_assets.episodes.record import ActionKind, Feature, Meaning, Schema, View
from robo_assets.episodes.rotations import FORMS
from robo_assets.episodes.source import Named
from robo_assets.episodes.sources.labels import instruction_names
from robo_assets.episodes.sources.meanings import (
    EULER_POSE,
    FINGERS,
    ROTVEC_POSE,
    SCALED_DELTAS,
    XYZ,
    all_of,
    commands_among,
    fitting,
    has_steps,
    kinds_by_name,
    numbered,
)
from robo_assets.episodes.sources.pixels import NO_COLOUR, camera_size, is_depth, is_named_as_camera, is_picture
from robo_assets.formats.tfds import EPISODE_METADATA, STEPS, Leaf, Legend

OBSERVATION = "observation/"
# Of each list, the first that a dataset has whole. They cover Open X-Embodiment, DROID and LIBERO.
_STATES = (
    ("state",),
    ("cartesian_position", "gripper_position"),
    ("base_pose_tool_reached", "gripper_closed"),
    ("clip_function_input/base_pose_tool_reached", "gripper_closed"),
    ("present/xyz", "present/axis_angle", "present/sensed_close"),
    ("joint_states", "gripper_states"),
    ("robot_state",),
    ("robot_obs",),
    ("proprio",),
    ("end_effector_cartesian_pos",),
    ("effector_translation",),
)
_DELTA_ACTIONS = (
    ("world_vector", "rotation_delta", "gripper_closedness_action"),
    ("world_vector", "rotation_delta", "open_gripper"),
    ("world_vector", "rotation_delta"),
    ("world_vector", "gripper_closedness_action"),
    ("rel_actions_world",),
)
_INSTRUCTIONS = ("language_instruction", "natural_language_instruction", "instruction")
_EULER_AND_GRIPPER = (*EULER_POSE, "gripper")
_TURN: tuple[ActionKind, ...] = ("delta_euler_xyz",) * 3
_USUAL = {
    "action/world_vector": all_of("delta", XYZ),
    "action/rotation_delta": Meaning(FORMS["euler_xyz"], _TURN),
    "action/open_gripper": all_of("absolute", ["gripper"]),
    "action/gripper_closedness_action": Meaning(("gripper",)),  # A target in some datasets, and a change in others.
    "action/rel_actions_world": Meaning(_EULER_AND_GRIPPER, SCALED_DELTAS.kinds),
}


class _Builder(NamedTuple):
    """One that many datasets come from, under any name. It is known by fields that no other writes together."""

    fields: tuple[str, ...]
    robot: str
    meanings: dict[str, Meaning]


_BUILDERS = (
    _Builder(  # Bridge V2
        ("observation/image_0", "observation/state", "episode_metadata/has_image_0"),
        "widowx",
        {
            "observation/state": Meaning(_EULER_AND_GRIPPER),
            "action": Meaning(_EULER_AND_GRIPPER, ("delta", "delta", "delta", *_TURN, "absolute")),
        },
    ),
    _Builder(  # LIBERO
        ("observation/image", "observation/wrist_image", "observation/state", "observation/joint_state"),
        "panda",
        {
            "observation/state": Meaning((*ROTVEC_POSE, *FINGERS)),
            "observation/joint_state": Meaning(numbered("joint", 7)),
            "action": SCALED_DELTAS,
        },
    ),
    _Builder(  # Language Table
        ("observation/effector_translation", "observation/effector_target_translation"),
        "xarm",
        {"observation/effector_translation": Meaning(XYZ[:2]), "action": all_of("delta", XYZ[:2])},
    ),
    _Builder(  # DROID
        ("observation/cartesian_position", "action_dict/cartesian_position", "action_dict/joint_velocity"),
        "franka",
        {
            "observation/cartesian_position": Meaning(EULER_POSE),
            "observation/gripper_position": Meaning(("gripper",)),
            "action": all_of("absolute", _EULER_AND_GRIPPER),
        },
    ),
)
_MOST_METADATA_VALUES = 4096


class SourceFields:
    """A dataset's features, sorted by what they become. Names are paths from `steps`."""

    def __init__(self, leaves: Mapping[str, Leaf], legend: Legend | None) -> None:
        self.legend = legend
        self.steps = {path.removeprefix(STEPS): leaf for path, leaf in leaves.items() if path.startswith(STEPS)}
        usual = [under + name for name in _INSTRUCTIONS for under in ("", OBSERVATION)]
        texts = [name for name, leaf in self.steps.items() if _is_instruction(leaf)]
        self.instruction = next((name for name in ([legend.instruction] if legend else usual) if name in texts), None)
        self.columns = dict[str, Leaf]()
        self.cameras = dict[str, str]()
        self.metadata = dict[str, Leaf]()
        self.depth: dict[str, str] = {}
        self.left_out: dict[str, str] = {}
        for path, leaf in leaves.items():
            name = path.removeprefix(STEPS)
            if name == self.instruction or (legend and name in legend.filled):
                continue
            if name != path and _is_camera(name, leaf):
                self.cameras[name.removeprefix(OBSERVATION)] = name
            elif name != path and _is_depth(name, leaf, legend):
                self.depth[name.removeprefix(OBSERVATION)] = name
            elif _why_not(leaf, name != path):
                self.left_out[name] = _why_not(leaf, name != path)
            else:
                (self.metadata if name == path else self.columns)[name] = leaf
        self.spares = [] if legend else instruction_names(texts)
        """Where else a step may have its instruction."""
        self.spares += [name for name in texts if re.fullmatch(r"language_instruction_\d", name) and not legend]

    def schema(self, views: dict[str, View], named: Named) -> Schema:
        names = self.legend.names if self.legend else {}
        columns = {name: Feature(leaf.dtype, leaf.shape, names.get(name)) for name, leaf in self.columns.items()}
        depth = {camera: depth_view(self.steps[name].shape) for camera, name in self.depth.items()}
        schema = Schema(None, columns, views, left_out=self.left_out, depth=depth)
        numeric = {name for name, feature in columns.items() if feature.dtype != "string"}
        legend = self.legend
        if legend:
            state, action = _first([legend.state], numeric), _first([legend.action], numeric)
            stated = {name: getattr(legend, name) for name in ("fps", "delta_actions", "robot_type", "clock")}
            meanings = {name: Meaning(kinds=tuple(kinds)) for name, kinds in legend.kinds.items()}
            return structs.replace(schema, state=state, action=action, meanings=fitting(meanings, columns), **stated)
        known = {*self.steps, *self.metadata}
        builders = (each for each in _BUILDERS if fitting(each.meanings, columns) == each.meanings)
        builder = next((each for each in builders if known.issuperset(each.fields)), _Builder((), "", {}))
        commands = commands_among(columns)
        meanings = {name: Meaning(kinds=kinds_by_name(name, schema.labels([name]))) for name in commands}
        meanings |= fitting(_USUAL, columns) | builder.meanings
        velocities = named.action if named.action and any("velocity" in name for name in named.action) else ()
        deltas = _first([velocities], numeric) or _first(_DELTA_ACTIONS, numeric, "action/")
        return structs.replace(
            schema,
            state=_first(_STATES, numeric, OBSERVATION),
            action=deltas or _first([["action"]], numeric),
            delta_actions=bool(deltas) or has_steps(meanings.get("action", Meaning()).kinds),
            robot_type=builder.robot or None,
            has_inferred_robot=True,
            meanings=meanings,
            clock=clock_among(columns),
        )


def with_success(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Under names without `episode_metadata/`. DROID says in its paths whether an episode succeeded."""
    found = {path.removeprefix(EPISODE_METADATA): value for path, value in metadata.items()}
    folders = str(found.get("file_path")).split("/") if "recording_folderpath" in found else ()
    if isinstance(found.get("success"), int | float):
        found["success"] = bool(found["success"])
    elif "success" in folders or "failure" in folders:
        found.setdefault("success", "success" in folders)
    return found


def _first(choices: Sequence[Sequence[str]], known: Collection[str], under: str = "") -> tuple[str, ...]:
    paths = (tuple(under + name for name in names) for names in choices)
    return next((names for names in paths if all(name in known for name in names)), ())


def _is_instruction(leaf: Leaf) -> bool:
    # Language Table keeps its text as 512 integers.
    return leaf in (Leaf("string"), Leaf("string", (1,)), Leaf("int32", (512,)))


def _is_camera(name: str, leaf: Leaf) -> bool:
    if leaf.dtype in ("", "string") or len(leaf.shape) not in (2, 3) or leaf.suffix:
        return False
    if leaf.is_image:  # Its size may be left open, and one of floats is packed depth.
        shape = (*(side if side > 16 else 256 for side in leaf.shape[:2]), *leaf.shape[2:])
        is_colour = leaf.shape[2:] == (3,) or camera_size(name, np.dtype(leaf.dtype), shape) is not None
        return is_colour and leaf.dtype == "uint8"
    is_small_column = leaf.encoding == "none" and not is_picture(leaf.shape) and not is_named_as_camera(name)
    return min(leaf.shape) > 0 and not is_small_column and bool(camera_size(name, np.dtype(leaf.dtype), leaf.shape))


def _is_depth(name: str, leaf: Leaf, legend: Legend | None) -> bool:
    """In our own, a depth camera may have any name."""
    if leaf.dtype in ("", "string") or leaf.suffix or min(leaf.shape, default=0) < 1:
        return False
    if legend and leaf.is_image:
        return True
    return (leaf.is_image or is_picture(leaf.shape)) and is_depth(name, np.dtype(leaf.dtype), leaf.shape)


def _why_not(leaf: Leaf, is_per_step: bool) -> str:
    if not leaf.dtype or 0 in leaf.shape:
        return "it holds neither numbers nor text"
    if not is_per_step and (leaf.is_image or math.prod(leaf.shape) > _MOST_METADATA_VALUES):
        return "it is too large for an episode's metadata"
    if leaf.is_image or is_picture(leaf.shape):
        return NO_COLOUR
    return "its shape varies" if min(leaf.shape, default=1) < 0 else ""
