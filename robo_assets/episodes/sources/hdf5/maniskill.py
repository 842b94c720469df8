"""The JSON file beside ManiSkill's trajectories, which alone says what their actions mean."""

import json
from pathlib import Path

from msgspec import structs

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import read_text
from robo_assets.episodes.record import ActionKind, Meaning, Schema
from robo_assets.episodes.sources.labels import as_record, find_rate

_MAX_MIB = 64
_WITH_A_GRIPPER = ("panda", "panda_wristcam")


def read_control(trajectories: Path) -> tuple[dict[str, str], float | None]:
    """Each group's control mode, and the rate if the recording set one. Nothing, if the file cannot be read."""
    try:
        stated = as_record(json.loads(read_text(trajectories.with_suffix(".json"), _MAX_MIB)))
    except (BadInput, FileNotFoundError, ValueError, RecursionError):
        return {}, None
    arguments = as_record(as_record(stated.get("env_info")).get("env_kwargs"))
    episodes = map(as_record, stated["episodes"] if isinstance(stated.get("episodes"), list) else ())
    modes = {f"traj_{episode.get('episode_id')}": str(episode.get("control_mode") or "") for episode in episodes}
    return modes, find_rate({"control_freq": as_record(arguments.get("sim_config")).get("control_freq")})


def with_mode(schema: Schema, mode: str) -> Schema:
    """In every mode the Panda's gripper, which is last, takes a position. Other robots' parts are not known."""
    if "actions" not in schema.columns:
        return schema
    kind: ActionKind = "unknown"
    if mode in ("pd_joint_pos", "pd_ee_pose"):
        kind = "absolute"
    elif mode.endswith(("delta_pos", "delta_pose")):
        kind = "delta"
    elif mode == "pd_joint_vel":
        kind = "velocity"
    width = schema.columns["actions"].width
    kinds: tuple[ActionKind, ...] = (*(kind,) * (width - 1), "absolute") if schema.robot_type in _WITH_A_GRIPPER else ()
    meanings = schema.meanings | {"actions": Meaning(kinds=kinds)}
    return structs.replace(schema, meanings=meanings, delta_actions=kind in ("delta", "velocity"))
