"""The settings of the `episodes` kind."""

from fractions import Fraction
from typing import Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from robo_assets.engine.settings import Settings, SettingsPath
from robo_assets.engine.split_rule import Group, SplitSettings
from robo_assets.episodes.quality import QualitySettings
from robo_assets.episodes.record import MAX_PIXELS, Flip, Schema
from robo_assets.episodes.source import Named
from robo_assets.media.encoders.settings import TextSettings, VaeSettings
from robo_assets.media.images.fitting import Fit

Size = tuple[PositiveInt, PositiveInt]
Preset = Literal[
    "turbo", "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow"
]
_OF_CTRL_WORLD = ("x264_preset", "stat_file")
_WITH_LATENTS = ("lerobot_v21", "ctrl_world")


class Openpi(Settings):
    action_horizon: int = Field(ge=1, le=1000, description="The length of an action chunk.")
    delta_mask: tuple[bool, ...] = Field(
        (), description="For each of the action's first dimensions, whether the chunk's first state is subtracted."
    )


class Groot(Settings):
    state: dict[str, tuple[int, int]] = Field(
        {}, description="The state's groups, each with its start and its excluded end. By default, a group per column."
    )
    action: dict[str, tuple[int, int]] = Field({}, description="The action's groups, likewise.")


class EpisodeSettings(VaeSettings, TextSettings, QualitySettings, SplitSettings):
    takes_urls = True

    raw: SettingsPath = Field(description="One dataset, or a folder of several to merge. It is only ever read.")
    output: Literal["lerobot", "lerobot_v21", "rlds", "ctrl_world"] = Field(
        "lerobot", description="The trainer's format."
    )

    source: str | None = Field(
        None, min_length=1, description="The input format, or your own `module:Class`. By default it is recognised."
    )
    fps: float | None = Field(None, ge=0.01, le=10_000, description="The source's rate, where it records none.")
    cameras: tuple[str, ...] | None = Field(None, description="The cameras to convert. By default, all colour ones.")
    state_columns: tuple[str, ...] | None = Field(
        None, description="The columns that are joined to make the state. By default, the format's convention."
    )
    action_columns: tuple[str, ...] | None = Field(None, description="Likewise for the action.")
    other_columns: tuple[str, ...] | None = Field(None, description="The other columns to carry. By default, all.")
    swap_colours: bool | tuple[str, ...] | None = Field(
        None, description="Exchange red and blue, in all cameras or those listed. By default, as the layout needs."
    )
    flip: Flip | None = Field(
        None, description="Turn frames upside down, or by 180 degrees. By default, as the layout needs."
    )
    instruction: str = Field("", description="The task in words, for episodes that have none.")
    allow_extra_frames: bool = Field(
        False, description="Take a LeRobot episode whose video has more frames than it has rows from the first frames."
    )

    rename: dict[str, str] = Field({}, description="From a default output name to the wanted one.")
    size: Size | None = Field(None, description="The frames' height and width.")
    fit: Fit = Field("stretch", description="How frames of another shape get to `size`.")
    frame_step: PositiveInt = Field(1, description="Keep every nth row and frame.")
    codec: Literal["av1", "h264"] | None = Field(
        None, description="By default video is copied where it can be, and otherwise is `h264`."
    )
    exclude: tuple[Group, ...] = Field((), description="The ids or fingerprints of episodes to leave out.")

    group_by: str | None = Field(
        None, min_length=1, description="A column or metadata key whose equal values share a split."
    )
    split_names: dict[str, Literal["train", "val", "test"]] = Field(
        {}, description="From the name of a source's split, or of a folder, to the split that it stands for."
    )
    val_share: float = Field(0.0, ge=0, le=1, description="The expected share of groups in `val`.")

    openpi: Openpi | None = Field(None, description="Write openpi's `norm_stats.json`.")
    groot: Groot | None = Field(
        None,
        description="With `lerobot_v21`, write GR00T's `modality.json` and its form of `stats.json`. `{}` will do.",
    )

    latents: bool = Field(True, description="With `ctrl_world`, encode latents. Unless `vae` is set, they are SVD's.")
    x264_preset: Preset = Field("medium", description="With `ctrl_world`, one of x264's presets, or `turbo`.")
    stat_file: SettingsPath | None = Field(
        None, description="With `ctrl_world`, a `stat.json` to copy. By default it is computed from train."
    )

    latent_frame_step: PositiveInt = Field(
        1, description="With `lerobot_v21`, encode every nth frame of the output, whose rows all stay."
    )
    latent_size: Size | dict[str, Size] | None = Field(
        None,
        description="With `lerobot_v21`, the height and width that the VAE sees, or a table of them by camera. By "
        "default, the videos' own.",
    )

    @field_validator("cameras", "state_columns", "action_columns", "other_columns")
    @classmethod
    def _named_once(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if twice := [name for name in names or () if names and names.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} is listed twice")
        return names

    @model_validator(mode="after")
    def _agree_with_each_other(self) -> Self:
        if self.size and self.size[0] * self.size[1] > MAX_PIXELS:
            raise ValueError(f"size is {list(self.size)}; wanted at most {MAX_PIXELS:,} pixels")
        if self.raw.resolve().is_relative_to(self.out.resolve()):
            raise ValueError(f"raw ({self.raw}) lies inside out ({self.out}), which must be the trainer's alone")
        if self.groot and self.output != "lerobot_v21":
            raise ValueError('GR00T reads LeRobot 2.1, so `groot` needs output = "lerobot_v21"')
        if self.vae and self.output not in _WITH_LATENTS:
            raise ValueError(f'`vae` needs output = "lerobot_v21" or "ctrl_world"; {self.output} holds no latents')
        if self.text_encoder and not (self.vae and self.output == "lerobot_v21"):
            raise ValueError('`text_encoder` fills latent files, so it needs `vae` and output = "lerobot_v21"')
        if self.output != "ctrl_world":
            names = (*_OF_CTRL_WORLD, *(["latents"] if self.vae else []))
            if idle := [name for name in names if getattr(self, name) != type(self).model_fields[name].default]:
                raise ValueError(f'`{idle[0]}` needs output = "ctrl_world"')
        elif self.codec == "av1":
            raise ValueError("Ctrl-World's videos are H.264; leave `codec` out")
        elif self.size and (self.size[0] % 2 or self.size[1] % 2):
            raise ValueError(f"size is {list(self.size)}; H.264 needs multiples of 2")
        return self

    def rate(self, schema: Schema) -> Fraction:
        """The output's rows a second."""
        return Fraction(schema.fps or 0).limit_denominator(1001) / self.frame_step

    @property
    def named(self) -> Named:
        columns, finds_colours = (self.state_columns, self.action_columns), self.swap_colours is None
        return Named(self.cameras, *columns, self.instruction, self.allow_extra_frames, finds_colours)
