"""The names in a LeRobot dataset that its reader and its writer must agree on."""

MODALITY, SUBTASKS = "meta/modality.json", "meta/subtasks.parquet"
KINDS = "meta/action_kinds.json"
"""Our own output's. Another key in `info.json` would draw a warning from LeRobot, or keep it from merging."""
USUAL_COLUMNS = {"state": "observation.state", "action": "action"}
"""Those of a group in `modality.json` that names none."""
# Of an episode's entry, with all that have a slash in their names. Outputs make them anew.
_LEROBOT_FIELDS = frozenset(
    (
        "episode_index",
        "length",
        "tasks",
        "stats",
        "dataset_from_index",
        "dataset_to_index",
        "source_id",
        "source_metadata",
    )
)


def is_own_field(name: str) -> bool:
    """Whether a field of an episode's entry is its dataset's addition to LeRobot's."""
    return name not in _LEROBOT_FIELDS and "/" not in name
