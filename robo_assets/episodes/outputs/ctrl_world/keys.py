"""Which of a source's columns an annotation holds, and under which keys."""

import numpy as np

from robo_assets.engine.errors import UsageError
from robo_assets.episodes.edits import renamed
from robo_assets.episodes.outputs.ctrl_world.annotation import (
    DROID_WIDTHS,
    GRIPPER,
    JOINTS,
    OWN_KEYS,
    POSE,
    AnnotatedRows,
)
from robo_assets.episodes.record import Episode, Schema
from robo_assets.episodes.settings import EpisodeSettings


class Keys:
    """The trainer parses a whole annotation for each sample, so a column goes in only if there is a call for it."""

    def __init__(self, schema: Schema, settings: EpisodeSettings) -> None:
        numeric = [name for name, feature in schema.columns.items() if feature.dtype != "string"]
        defaults = [f"source.{name}" if name in OWN_KEYS else name for name in numeric]
        keys = dict(zip(numeric, renamed(defaults, settings.rename, OWN_KEYS).values(), strict=True))
        asked = settings.annotated_columns(schema)
        carried = {
            key: name
            for (name, key), default in zip(keys.items(), defaults, strict=True)
            if name in asked or key in DROID_WIDTHS or key != default
        }
        # DROID's own come first, in the order of the published annotations.
        self.carried = {key: carried[key] for key in DROID_WIDTHS if key in carried} | carried
        self.left_out = [name for name in schema.columns if name not in self.carried.values()]
        odd = [key for key in self.carried if not key.isascii()]
        if odd:
            raise UsageError(f"the trainer reads annotations in its locale's encoding; `rename` {odd[0]!r} to ASCII")
        widths = {key: schema.columns[name].width for key, name in self.carried.items()}
        has_droids = all(widths.get(key) == DROID_WIDTHS[key] for key in (POSE, GRIPPER, JOINTS))
        droids = (self.carried[POSE], self.carried[GRIPPER]) if has_droids else None
        # The trainer scales the pose and the gripper by the range of `states`.
        self.state = droids if droids and settings.state_columns is None else schema.state
        self.is_droid = self.state == droids

    def states(self, episode: Episode) -> np.ndarray:
        return np.hstack([episode.columns[name].reshape(len(episode), -1) for name in self.state], dtype=np.float64)

    def trajectory(self, episode: Episode) -> AnnotatedRows:
        columns = {key: episode.columns[name].reshape(len(episode), -1) for key, name in self.carried.items()}
        return AnnotatedRows(columns, self.states(episode), bool(episode.metadata.get("success", True)))
