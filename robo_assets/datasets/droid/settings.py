"""The settings of the `droid` kind."""

import os
import re
from typing import Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from robo_assets.engine.settings import SettingsPath, local_path, settings_folder
from robo_assets.engine.split_rule import SplitSettings
from robo_assets.media.encoders.vae_source import DEFAULT_VAE, STAND_IN

DROID_CAMERAS = tuple(f"observation.images.{name}" for name in ("exterior_1_left", "exterior_2_left", "wrist_left"))
DROID_STATE = ("observation.state.cartesian_position", "observation.state.gripper_position")

_ID_RULE_VAL_SHARE = 0.01

Preset = Literal[
    "turbo", "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow"
]


class DroidSettings(SplitSettings):
    speed_only = frozenset({"batch_size", "compile"})

    cameras: tuple[str, ...] = Field(
        DROID_CAMERAS, min_length=1, description="The video features to convert, in output order."
    )
    state_columns: tuple[str, ...] = Field(
        DROID_STATE, min_length=1, description="The columns that are joined to make `states`."
    )
    size: tuple[PositiveInt, PositiveInt] = Field(
        (192, 320), description="The height and width that frames are stretched to."
    )
    frame_step: PositiveInt = Field(3, description="Keep every nth frame. The output rate is the source's over this.")
    x264_preset: Preset = Field(
        "medium", description="One of x264's presets, or `turbo`: far faster than `medium`, at nearly its quality."
    )
    decode_all_frames: bool = Field(
        False, description="Decode the frames that no output needs too, so that any damage in them rejects the episode."
    )
    allow_extra_frames: bool = Field(
        False,
        description="Build an episode whose video has more frames than it has rows from the first frames, as when a "
        "discarded take follows it.",
    )

    latents: bool = Field(True, description="Encode VAE latents. Turning this on later rebuilds no video.")
    vae: str = Field(
        DEFAULT_VAE,
        min_length=1,
        description="A hub id, a folder, or `stand-in`: a small seeded model whose latents are not for training.",
    )
    precision: Literal["float32", "bfloat16", "float16"] = Field(
        "float32", description="What the VAE computes in. Files are always float32."
    )
    sample_posterior: bool = Field(True, description="Draw latents from the posterior; otherwise take its mean.")
    seed: int = Field(0, description="Seeds the posterior draw, together with the episode and the camera.")
    batch_size: PositiveInt | None = Field(None, description="Frames per VAE batch. By default, what suits the device.")
    compile: bool = Field(False, description="Compile the VAE with `torch.compile`, for long runs on a GPU.")

    successful_only: bool = Field(False, description="Leave out episodes that are marked as failed.")
    require_instruction: bool = Field(False, description="Leave out episodes that have no instruction.")
    min_frames: PositiveInt = Field(1, description="Leave out episodes with fewer output frames than this.")
    max_frames: PositiveInt | None = Field(None, description="Leave out episodes with more output frames than this.")

    group_by: str | None = Field(
        None,
        min_length=1,
        description="Split by seeded shares, keeping together the episodes that share this column's value, such as "
        "`building` or `episode_index`. By default, ids that end in 99 go to `val`.",
    )
    val_share: float = Field(
        _ID_RULE_VAL_SHARE, ge=0, le=1, description="With `group_by`, the expected share of groups in `val`."
    )
    split_seed: int = Field(
        0, ge=0, lt=2**63, description="Seeds the order of the sample lists and, with `group_by`, the splits."
    )
    stat_file: SettingsPath | None = Field(
        None,
        description="A `stat.json` to copy, such as a released checkpoint's. By default it is computed from train.",
    )

    @field_validator("cameras", "state_columns")
    @classmethod
    def _named_once(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice")
        return names

    @field_validator("vae")
    @classmethod
    def _anchor_folder(cls, vae: str, info: ValidationInfo) -> str:
        # "owner/name" is a hub id unless there is such a folder.
        folder = local_path(vae, settings_folder(info))
        could_be_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+", vae, re.ASCII) and not os.path.isdir(folder)
        return vae if vae == STAND_IN or could_be_id else str(folder)

    @model_validator(mode="after")
    def _agree_with_each_other(self) -> Self:
        multiple, user = (8, "the VAE") if self.latents else (2, "H.264")
        if any(side % multiple for side in self.size):
            raise ValueError(f"size is {list(self.size)}; {user} needs multiples of {multiple}")
        if self.max_frames is not None and self.max_frames < self.min_frames:
            raise ValueError(f"max_frames ({self.max_frames}) is below min_frames ({self.min_frames})")
        if self.group_by is None and (self.val_share != _ID_RULE_VAL_SHARE or self.test_share):
            raise ValueError('val_share and test_share need group_by; "episode_index" splits episode by episode')
        return self

    def split_of(self, group: str) -> str:
        """Without `group_by`, an episode is its own group, named by its id."""
        if self.group_by is None and group not in self.listed_groups:
            return id_rule_split(int(group))
        return super().split_of(group)

    @property
    def is_droid(self) -> bool:
        """Whether rows are read as DROID's, with all of its columns."""
        return self.state_columns == DROID_STATE

    def kept_frames(self, rows: int) -> int:
        return -(-rows // self.frame_step)


def id_rule_split(episode_id: int) -> str:
    return "val" if episode_id % 100 == 99 else "train"
