"""The settings of the `droid` kind."""

import re
from typing import Any, Literal, Self

from pydantic import (
    Field,
    PositiveInt,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from robo_assets.engine.settings import SettingsPath
from robo_assets.engine.split_rule import Group, SplitSettings
from robo_assets.episodes.outputs.ctrl_world.layout import id_rule_split
from robo_assets.episodes.quality import Limit
from robo_assets.episodes.record import ActionKind, Flip
from robo_assets.episodes.settings import Box, EpisodeSettings, Preset, Transform
from robo_assets.media.encoders.settings import Model
from robo_assets.media.encoders.vae_source import DEFAULT_VAE
from robo_assets.media.images.fitting import Fit

DROID_CAMERAS = tuple(f"observation.images.{name}" for name in ("exterior_1_left", "exterior_2_left", "wrist_left"))
DROID_STATE = ("observation.state.cartesian_position", "observation.state.gripper_position")

_ID_RULE_VAL_SHARE = 0.01
_FINGERPRINT = re.compile(r"[0-9a-f]{16}")
_OF_MEASURES = ("measure_pictures", "limits", "marks")
_EDITS = ("trim_idle", "transforms", "rate", "crop", "flip", "swap_colours")
_OF_EPISODES = (*_EDITS, "trim_margin_seconds", "action_kinds", "instructions", "split_names")
_LATER = ("fit", "exclude", "measures", *_OF_MEASURES, "drop_duplicates", "split_by_fingerprint", *_OF_EPISODES)
_PASSED_ON = (
    *("raw", "out", "cameras", "size", "fit", "frame_step", "x264_preset", "allow_extra_frames", "latents", "vae"),
    *("precision", "sample_posterior", "seed", "batch_size", "compile", "drop_duplicates", "limits", "marks"),
    *_OF_EPISODES,
)


def _as_in_episodes(name: str) -> Any:
    field = EpisodeSettings.model_fields[name]
    return Field(field.default, description=field.description)


class DroidSettings(SplitSettings):
    takes_urls = True

    speed_only = frozenset({"batch_size", "compile"})

    cameras: tuple[str, ...] = Field(
        DROID_CAMERAS, min_length=1, description="The cameras to convert, in output order."
    )
    state_columns: tuple[str, ...] = Field(
        DROID_STATE, min_length=1, description="The columns that are joined to make `states`."
    )
    size: tuple[PositiveInt, PositiveInt] = Field(
        (192, 320), description="The height and width of the output's frames."
    )
    fit: Fit = Field("stretch", description="How frames of another shape get to `size`.")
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

    trim_idle: bool = _as_in_episodes("trim_idle")
    trim_margin_seconds: float = _as_in_episodes("trim_margin_seconds")
    transforms: tuple[Transform, ...] = _as_in_episodes("transforms")
    rate: float | None = Field(None, description="The annotations' rows a second, before `frame_step`.")
    action_kinds: ActionKind | tuple[ActionKind, ...] | None = _as_in_episodes("action_kinds")
    instructions: dict[str, str] = _as_in_episodes("instructions")
    crop: Box | dict[str, Box] | None = _as_in_episodes("crop")
    flip: Flip | None = Field(None, description="Turn frames upside down, or by 180 degrees.")
    swap_colours: bool | tuple[str, ...] | None = Field(
        None, description="Exchange red and blue, in all cameras or those listed."
    )

    latents: bool = Field(True, description="Encode VAE latents. Turning this on later rebuilds no video.")
    vae: Model = Field(
        DEFAULT_VAE,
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
    exclude: tuple[Group, ...] = Field((), description="The ids or fingerprints of episodes to leave out.")
    drop_duplicates: bool = Field(False, description="Of the episodes with one fingerprint, list only the first.")

    measures: bool = Field(False, description="Measure each episode, for the manifest, `limits` and the review page.")
    measure_pictures: bool = Field(True, description="With `measures`, measure sampled frames too.")
    limits: dict[str, Limit] = Field({}, description="With `measures`, from a measure to its `min`, its `max` or both.")
    marks: SettingsPath | None = Field(
        None, description="With `measures`, the text file of the review page's marks. By default `<out>.marks.txt`."
    )

    group_by: str | None = Field(
        None,
        min_length=1,
        description="Split by seeded shares, keeping together the episodes that share this column's value, such as "
        "`building` or `episode_index`. By default, ids that end in 99 go to `val`.",
    )
    split_by_fingerprint: bool = Field(
        False,
        description="Split by seeded shares of fingerprints, so that renumbering moves nothing.",
    )
    split_names: dict[str, Literal["train", "val", "test"]] = _as_in_episodes("split_names")
    val_share: float = Field(
        _ID_RULE_VAL_SHARE,
        ge=0,
        le=1,
        description="With `group_by` or `split_by_fingerprint`, the expected share of groups in `val`.",
    )
    split_seed: int = Field(0, ge=0, lt=2**63, description="Seeds the order of the sample lists and any shares.")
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

    @field_validator("exclude")
    @classmethod
    def _name_episodes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if odd := [
            name for name in names if not (re.fullmatch(r"0|[1-9][0-9]*", name) or _FINGERPRINT.fullmatch(name))
        ]:
            raise ValueError(
                f"{odd[0]!r} is neither an episode's number, such as 17, nor a fingerprint's 16 hex digits"
            )
        return names

    @model_validator(mode="after")
    def _agree_with_each_other(self) -> Self:
        multiple, user = (8, "the VAE") if self.latents else (2, "H.264")
        if any(side % multiple for side in self.size):
            raise ValueError(f"size is {list(self.size)}; {user} needs multiples of {multiple}")
        if self.max_frames is not None and self.max_frames < self.min_frames:
            raise ValueError(f"max_frames ({self.max_frames}) is below min_frames ({self.min_frames})")
        if self.group_by and self.split_by_fingerprint:
            raise ValueError("group_by and split_by_fingerprint are two ways to split; set one")
        if not self.has_seeded_splits and (self.val_share != _ID_RULE_VAL_SHARE or self.test_share):
            raise ValueError('val_share and test_share need group_by; "episode_index" splits episode by episode')
        if not self.measures and (idle := [name for name in _OF_MEASURES if not self._is_default(name)]):
            raise ValueError(f"`{idle[0]}` needs measures = true")
        try:
            _ = self.as_episodes
        except ValidationError as error:
            problem = error.errors()[0]
            where = "".join(f"{name}: " for name in problem["loc"][:1])
            raise ValueError(where + problem["msg"].removeprefix("Value error, ")) from None
        return self

    @model_serializer(mode="wrap")
    def _without_later_defaults(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Splits go by a hash of the settings, and those of releases that lacked some stay current."""
        return {key: value for key, value in dump(self).items() if not (key in _LATER and self._is_default(key))}

    def _is_default(self, name: str) -> bool:
        return bool(getattr(self, name) == type(self).model_fields[name].default)

    @property
    def as_episodes(self) -> EpisodeSettings:
        """For the code that this kind shares with `episodes`, where these settings give the same fingerprints."""
        return EpisodeSettings(
            kind="episodes",
            source="lerobot",
            output="ctrl_world",
            state_columns=None if self.is_droid else self.state_columns,
            other_columns=None if self.has_edits else (),
            exclude=self.exclude if self.has_edits else tuple(filter(_FINGERPRINT.fullmatch, self.exclude)),
            measure_pictures=self.measures and self.measure_pictures,
            **{name: getattr(self, name) for name in _PASSED_ON},
        )

    @property
    def excluded_ids(self) -> list[str]:
        return [name for name in self.exclude if not _FINGERPRINT.fullmatch(name)]

    @property
    def has_edits(self) -> bool:
        """Edits go by what `rows` stores, so that step then comes first."""
        return not all(map(self._is_default, _EDITS))

    @property
    def needs_fingerprints(self) -> bool:
        """The `rows` step takes them."""
        asked = self.has_edits or self.measures or self.drop_duplicates or self.split_by_fingerprint
        return asked or any(map(_FINGERPRINT.fullmatch, self.exclude))

    @property
    def has_seeded_splits(self) -> bool:
        return self.group_by is not None or self.split_by_fingerprint

    def split_of(self, group: str) -> str:
        """By default an episode is its own group, named by its id."""
        if not self.has_seeded_splits and group not in self.listed_groups:
            return id_rule_split(int(group))
        return super().split_of(group)

    @property
    def is_droid(self) -> bool:
        """Whether rows are read as DROID's, with all of its columns."""
        return self.state_columns == DROID_STATE

    def kept_frames(self, rows: int) -> int:
        return -(-rows // self.frame_step)
