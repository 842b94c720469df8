"""The settings of `episodes`, with DROID's defaults."""

import re
from collections.abc import Collection, Sequence
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from robo_assets.episodes.outputs.ctrl_world.annotation import DROID_WIDTHS, GRIPPER, POSE
from robo_assets.episodes.outputs.ctrl_world.layout import id_rule_split
from robo_assets.episodes.record import Schema
from robo_assets.episodes.settings import EpisodeSettings, Reading, Size
from robo_assets.media.encoders.settings import Model
from robo_assets.media.encoders.vae_source import DEFAULT_VAE

DROID_CAMERAS = tuple(f"observation.images.{name}" for name in ("exterior_1_left", "exterior_2_left", "wrist_left"))
DROID_STATE = (POSE, GRIPPER)
_READING = {"cameras", "state_columns", "swap_colours", "flip", "allow_extra_frames", "action_kinds"}
_OF_OTHER_OUTPUTS = {"codec", "openpi", "groot", "text_encoder", "text_precision", "latent_frame_step", "latent_size"}
_FINGERPRINT = re.compile(r"[0-9a-f]{16}")


class DroidSettings(EpisodeSettings):
    fixed = {*Reading.model_fields, *_OF_OTHER_OUTPUTS, "output", "rename", "inputs", "keep_ranges_column"} - _READING

    source: Literal["lerobot"] = "lerobot"
    output: Literal["ctrl_world"] = "ctrl_world"
    cameras: tuple[str, ...] = Field(DROID_CAMERAS, min_length=1, description="The cameras, in output order.")
    size: Size = Field((192, 320), description="The height and width of the output's frames.")
    frame_step: PositiveInt = Field(3, description="Keep every nth frame. The annotations keep every row.")
    vae: Model = Field(DEFAULT_VAE, description=EpisodeSettings.model_fields["vae"].description)
    measures: bool = Field(False, description="Measure each episode, for the manifest, `limits` and the review page.")
    group_by: str | None = Field(
        None,
        min_length=1,
        description="Split by seeded shares, keeping together the episodes that share this column's value, such as "
        "`building` or `episode_index`. By default, ids that end in 99 go to `val`.",
    )
    split_by_fingerprint: bool = Field(False, description="Split by seeded shares of fingerprints, and not by id.")
    val_share: float = Field(0.01, ge=0, le=1, description="With seeded shares, the expected share of groups in `val`.")

    @field_validator("state_columns")
    @classmethod
    def _droids_are_the_default(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """So naming them changes no fingerprint."""
        return None if names == DROID_STATE else names

    @field_validator("exclude")
    @classmethod
    def _name_episodes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if not (re.fullmatch(r"(0|[1-9][0-9]*)(/[0-9]+)?", name) or _FINGERPRINT.fullmatch(name)):
                raise ValueError(f"{name!r} is neither an episode's number, such as 17, nor a fingerprint")
        return names

    @model_validator(mode="after")
    def _can_act(self) -> Self:
        changed = {name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default}
        for name in sorted(changed & self.fixed):
            raise ValueError(f'`{name}` needs kind = "episodes", whose output = "ctrl_world" has the same layout')
        for name in () if self.measures else sorted(changed & {"measure_pictures", "limits", "marks"}):
            raise ValueError(f"`{name}` needs measures = true")
        if self.latents and any(side % 8 for side in self.size):
            raise ValueError(f"size is {list(self.size)}; the VAE needs multiples of 8")
        if self.group_by and self.split_by_fingerprint:
            raise ValueError("group_by and split_by_fingerprint are two ways to split; set one")
        if self.splits_by_id and changed & {"val_share", "test_share"}:
            raise ValueError('val_share and test_share need group_by; "episode_index" splits episode by episode')
        return self

    @property
    def stores_rows(self) -> bool:
        """Only where fingerprints are used or numbers are edited, so that `out` is otherwise the trainer's alone."""
        uses_numbers = self.measures or self.trim_idle or self.has_transforms
        uses_copies = self.drop_duplicates or self.split_by_fingerprint
        return uses_numbers or uses_copies or any(map(_FINGERPRINT.fullmatch, self.exclude))

    @property
    def splits_by_id(self) -> bool:
        return not (self.group_by or self.split_by_fingerprint)

    def split_of(self, group: str) -> str:
        is_by_rule = self.splits_by_id and group not in self.listed_groups
        return id_rule_split(int(group)) if is_by_rule else super().split_of(group)

    def group_name(self, values: Sequence[Any]) -> str:
        return str(values[0] if len(values) == 1 else values)

    def default_columns(self, schema: Schema) -> Collection[str]:
        return schema.columns if self.has_transforms else self.annotated_columns(schema)

    def annotated_columns(self, schema: Schema) -> Collection[str]:
        return {*DROID_WIDTHS, *self.other_robots_actions(schema), *(self.state_columns or ())}

    def other_robots_actions(self, schema: Schema) -> list[str]:
        if self.state_columns is None and POSE in schema.columns:
            return []
        return [name for name in schema.columns if name.partition(".")[0] in ("action", "actions")]
