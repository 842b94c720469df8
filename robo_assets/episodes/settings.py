"""The settings of the `episodes` kind."""

import posixpath
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from robo_assets.engine.settings import Settings, SettingsPath, local_path, settings_folder
from robo_assets.engine.split_rule import Group, SplitSettings
from robo_assets.episodes.output_table import OUTPUTS
from robo_assets.episodes.quality import QualitySettings
from robo_assets.episodes.record import MAX_PIXELS, ActionKind, Flip, Schema, View, as_fraction
from robo_assets.episodes.source import Named
from robo_assets.media.encoders.settings import TextSettings, VaeSettings
from robo_assets.media.images.fitting import Fit, Framing

Size = tuple[PositiveInt, PositiveInt]
Box = tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]
Preset = Literal[
    "turbo", "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow"
]
_OF_CTRL_WORLD = ("x264_preset", "decode_all_frames", "stat_file")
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


class Transform(BaseModel):
    """Its other keys are the function's arguments."""

    model_config = ConfigDict(frozen=True, extra="allow")

    use: str | Callable[..., Any] = Field(description="A built-in's name, `file.py:function` or `module:function`.")

    @model_validator(mode="before")
    @classmethod
    def _may_be_bare(cls, value: Any) -> Any:
        return {"use": value} if isinstance(value, str) or callable(value) else value

    @field_validator("use")
    @classmethod
    def _anchor_a_file(cls, use: Any, info: ValidationInfo) -> Any:
        file, _, function = use.rpartition(":") if isinstance(use, str) else ("", "", "")
        return f"{local_path(file, settings_folder(info))}:{function}" if file.endswith(".py") else use

    @field_serializer("use")
    def _as_text(self, use: Any) -> str:
        return use if isinstance(use, str) else f"{use.__module__}:{self.label}"

    @property
    def label(self) -> str:
        """The same wherever its file lies."""
        return self.use.rpartition("/")[2] if isinstance(self.use, str) else getattr(self.use, "__name__", "function")

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Reading(Settings):
    """The settings that say how to read a dataset, and what its numbers mean."""

    source: str | None = Field(
        None, min_length=1, description="The input format, or your own `module:Class`. By default it is recognised."
    )
    fps: float | None = Field(None, ge=0.01, le=10_000, description="The source's rate, where it records none.")
    cameras: tuple[str, ...] | None = Field(None, description="The cameras to convert. By default, all colour ones.")
    depth: bool | tuple[str, ...] = Field(
        False, description="Carry all [depth](sources.md#depth) cameras, or those listed, into `lerobot` or `rlds`."
    )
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

    max_age_ms: float | None = Field(
        None,
        gt=0,
        description="How old a stream's latest sample may be at a row. By default, three of its periods or 100, "
        "whichever is more.",
    )
    on_gap: Literal["reject", "cut"] = Field(
        "reject", description="Whether a gap in a bag rejects the episode, or cuts it into episodes."
    )
    on_change_topics: tuple[str, ...] = Field(
        (), description="A bag's topics that speak only when their value changes, and so are never too old."
    )
    marker_topic: str | None = Field(
        None, min_length=1, description="The topic, or `TOPIC.FIELD`, whose messages start and stop a bag's episodes."
    )
    instruction_topic: str | None = Field(
        None, min_length=1, description="The topic, or `TOPIC.FIELD`, that has the task in words."
    )
    message_definitions: SettingsPath | None = Field(
        None, description="A folder with `PACKAGE/msg/*.msg`, for custom types in a bag that does not define them."
    )

    state_names: tuple[str, ...] | None = Field(None, description="A name for each of the state's dimensions.")
    action_names: tuple[str, ...] | None = Field(None, description="A name for each of the action's dimensions.")
    action_kinds: ActionKind | tuple[ActionKind, ...] | None = Field(
        None,
        description="Whether the action is `absolute`, a `delta` or a `velocity`, or a list with one for each "
        "dimension. By default, what the format says.",
    )
    robot: str | None = Field(None, min_length=1, description="The robot's name. By default, what the files say.")

    @field_validator("cameras", "state_columns", "action_columns", "other_columns")
    @classmethod
    def _named_once(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            if names and names.count(name) > 1:
                raise ValueError(f"{name!r} is listed twice")
        return names


class InputSettings(Reading):
    rename: dict[str, str] = Field({}, description="From its own name for a camera or column to the shared one.")
    transforms: tuple[Transform, ...] = Field((), description="Applied before those of the whole dataset.")
    split: Literal["train", "val", "test"] | None = Field(None, description="The split of all its episodes.")


class EpisodeSettings(VaeSettings, TextSettings, QualitySettings, SplitSettings, Reading):
    takes_urls = True

    raw: SettingsPath = Field(description="One dataset, or a folder of several to merge. It is only ever read.")
    output: Literal[tuple(OUTPUTS)] = Field("lerobot", description="The trainer's format.")  # type: ignore[valid-type]

    rename: dict[str, str] = Field({}, description="From a default output name to the wanted one.")
    size: Size | dict[str, Size] | None = Field(
        None, description="The frames' height and width, or a table of them by camera."
    )
    fit: Fit | dict[str, Fit] = Field(
        "stretch", description="How frames of another shape get to `size`, or a table by camera."
    )
    crop: Box | dict[str, Box] | None = Field(
        None, description="The `[top, left, height, width]` to keep of each frame before `size`, or a table by camera."
    )
    frame_step: PositiveInt = Field(1, description="Keep every nth row and frame. Deltas between them are added up.")
    rate: float | None = Field(None, ge=0.01, le=10_000, description="The output's rows a second.")
    transforms: tuple[Transform, ...] = Field(
        (), description="[Functions](transforms.md) that edit each episode, in order."
    )
    inputs: dict[str, InputSettings] = Field(
        {}, description="From a dataset's path under `raw`, or a glob, to settings for that dataset alone."
    )
    instructions: dict[str, str] = Field({}, description="From an instruction to its correction.")
    codec: Literal["av1", "h264"] | None = Field(
        None, description="By default video is copied where it can be, and otherwise is `h264`."
    )
    copy_video: bool = Field(
        True, description="With LeRobot, `false` encodes even video that could be copied, so that it loads fast."
    )
    exclude: tuple[Group, ...] = Field((), description="The ids or fingerprints of episodes, or folders, to leave out.")
    successful_only: bool = Field(False, description="Leave out episodes that are marked as failed.")
    require_instruction: bool = Field(False, description="Leave out episodes that have no instruction.")
    min_frames: PositiveInt = Field(1, description="Leave out episodes with fewer output frames than this.")
    max_frames: PositiveInt | None = Field(None, description="Leave out episodes with more output frames than this.")

    group_by: str | None = Field(
        None, min_length=1, description="A column, a metadata key or `input`, whose equal values share a split."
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
    decode_all_frames: bool = Field(
        False, description="With `ctrl_world`, decode the frames that it skips too, so that damage in them is rejected."
    )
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

    @model_validator(mode="after")
    def _agree_with_each_other(self) -> Self:
        for size in filter(None, self.size.values() if isinstance(self.size, dict) else [self.size]):
            if size[0] * size[1] > MAX_PIXELS:
                raise ValueError(f"size is {list(size)}; wanted at most {MAX_PIXELS:,} pixels")
        if self.raw.resolve().is_relative_to(self.out.resolve()):
            raise ValueError(f"raw ({self.raw}) lies inside out ({self.out}), which must be the trainer's alone")
        if self.max_frames is not None and self.max_frames < self.min_frames:
            raise ValueError(f"max_frames ({self.max_frames}) is below min_frames ({self.min_frames})")
        if self.rate and self.frame_step > 1 and self.thins_actions:
            raise ValueError("`rate` and `frame_step` both set the output's rate; keep one")
        if self.groot and self.output != "lerobot_v21":
            raise ValueError('GR00T reads LeRobot 2.1, so `groot` needs output = "lerobot_v21"')
        if self.has_depth and self.output not in ("lerobot", "rlds"):
            raise ValueError(f'`depth` needs output = "lerobot" or "rlds"; the readers of {self.output} have no depth')
        if self.vae and self.output not in _WITH_LATENTS:
            raise ValueError(f'`vae` needs output = "lerobot_v21" or "ctrl_world"; {self.output} holds no latents')
        if self.text_encoder and not (self.vae and self.output == "lerobot_v21"):
            raise ValueError('`text_encoder` fills latent files, so it needs `vae` and output = "lerobot_v21"')
        if self.output != "ctrl_world":
            names = (*_OF_CTRL_WORLD, *(["latents"] if self.vae else []))
            idle = [name for name in names if getattr(self, name) != type(self).model_fields[name].default]
            if idle:
                raise ValueError(f'`{idle[0]}` needs output = "ctrl_world"')
        elif self.codec == "av1":
            raise ValueError("Ctrl-World's videos are H.264; leave `codec` out")
        elif isinstance(self.size, dict):
            raise ValueError("Ctrl-World stacks its cameras, so `size` is one [height, width] for all of them")
        elif self.size and (self.size[0] % 2 or self.size[1] % 2):
            raise ValueError(f"size is {list(self.size)}; H.264 needs multiples of 2")
        return self

    def framing(self, camera: str | None = None) -> Framing:
        """Without a camera, that of those which no table names."""
        size, fit, crop = (
            setting.get(camera or "") if isinstance(setting, dict) else setting
            for setting in (self.size, self.fit, self.crop)
        )
        return Framing(size, fit or "stretch", crop)  # type: ignore[arg-type]

    def frame_size(self, camera: str, view: View) -> tuple[int, int]:
        """In the output."""
        return self.framing(camera).size_from(view.height, view.width)

    @property
    def framed_cameras(self) -> dict[str, str]:
        """Those that a table names, each with the setting that does."""
        tables = {"size": self.size, "fit": self.fit, "crop": self.crop}
        return {camera: setting for setting, table in tables.items() if isinstance(table, dict) for camera in table}

    def output_rate(self, schema: Schema) -> Fraction:
        return as_fraction(self.rate or schema.fps) / self.frame_step

    @property
    def thins_actions(self) -> bool:
        """Ctrl-World's annotations keep every row, whatever `frame_step` does to the frames."""
        return bool(self.output != "ctrl_world")

    @property
    def has_depth(self) -> bool:
        return bool(self.depth or any(each.depth for each in self.inputs.values()))

    @property
    def has_transforms(self) -> bool:
        return bool(self.rate or self.transforms or any(each.transforms for each in self.inputs.values()))

    @property
    def stores_rows(self) -> bool:
        """Without their files, `rows` only checks episodes and records facts."""
        return True

    @property
    def splits_by_id(self) -> bool:
        """Whether an episode's group is its id, and not its fingerprint or its value of `group_by`."""
        return False

    def group_name(self, values: Sequence[Any]) -> str:
        """From the first row of the column `group_by`. Stored splits depend on this never changing."""
        return ",".join(map(str, values))

    def default_columns(self, schema: Schema) -> Collection[str]:
        """Those that are carried unless `other_columns` is set."""
        return schema.columns

    def annotated_columns(self, schema: Schema) -> Collection[str]:
        """Those in Ctrl-World's annotations, beside DROID's own."""
        return {*schema.state, *schema.action, *(self.other_columns or ())}

    def input_of(self, path: str) -> InputSettings:
        """For a dataset or an episode, by its path under `raw`. Of the tables that match, later ones win."""
        merged = InputSettings()
        for pattern, own in self.inputs.items():
            if is_named_by(path, pattern):
                given = {name: value for name, value in own if value != InputSettings.model_fields[name].default}
                merged = merged.model_copy(update=given | {"transforms": (*merged.transforms, *own.transforms)})
        return merged

    def excludes(self, episode_id: str) -> bool:
        return bool(self.exclude) and not self._excluded.isdisjoint(paths_above(episode_id))

    def split_by_name(self, episode_id: str) -> str | None:
        """The split that `inputs`, or a list of groups, gives to the episode's folder."""
        listed = (self.listed_groups.get(path) for path in paths_above(episode_id)[1:])
        return next(filter(None, listed), None) or (self.input_of(episode_id).split if self._has_splits else None)

    @cached_property
    def _excluded(self) -> frozenset[str]:
        return frozenset(self.exclude)

    @cached_property
    def _has_splits(self) -> bool:
        return any(each.split for each in self.inputs.values())

    @property
    def named(self) -> Named:
        return Named(
            cameras=self.cameras,
            state=self.state_columns,
            action=self.action_columns,
            instruction=self.instruction,
            allow_extra_frames=self.allow_extra_frames,
            finds_colours=self.swap_colours is None,
            depth=self.depth,
            other=self.other_columns,
            fps=self.fps or self.rate,
            max_age_ms=self.max_age_ms,
            cuts_at_gaps=self.on_gap == "cut",
            on_change_topics=self.on_change_topics,
            marker_topic=self.marker_topic,
            instruction_topic=self.instruction_topic,
            message_definitions=self.message_definitions,
        )


def paths_above(path: str) -> list[str]:
    """The path itself, and then each folder that it lies in."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts), 0, -1)]


def is_named_by(path: str, pattern: str) -> bool:
    pattern = posixpath.normpath(pattern)
    return pattern == "." or any(each == pattern or fnmatchcase(each, pattern) for each in paths_above(path))
