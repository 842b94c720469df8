"""The settings of an `rh20t` dataset."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, model_serializer

from robo_assets.engine.settings import SettingsPath
from robo_assets.engine.split_rule import SplitSettings
from robo_assets.episodes.sources.rh20t.tree import INSTRUCTIONS_FILE
from robo_assets.media.encoders.settings import TextSettings

Side = Annotated[int, Field(ge=1, le=4096)]
Configuration = Annotated[int, Field(ge=1, le=7)]
Serial = Annotated[str, AfterValidator(lambda name: name.removeprefix("cam_"))]


class Rh20tSettings(TextSettings, SplitSettings):
    takes_urls = True

    instructions: SettingsPath | None = Field(
        None, description=f"The JSON file of task descriptions. By default, `<raw>/{INSTRUCTIONS_FILE}`."
    )
    width: Side = Field(640, description="The width of the stored images, in pixels.")
    height: Side = Field(360, description="The height of the stored images, in pixels.")
    jpeg_quality: int = Field(95, ge=1, le=100, description="The JPEG quality of the stored images.")
    quaternion_order: Literal["wxyz", "xyzw"] = Field(
        "wxyz", description="`wxyz` keeps poses as RH20T stores them. `xyzw` moves w last, where RDT's loader reads it."
    )
    max_unmatched_share: float = Field(
        0.05,
        ge=0,
        le=1,
        description="Frames without joints and joints without a frame are dropped up to this share of an episode. "
        "Beyond it the camera is rejected.",
    )
    min_rating: int | None = Field(
        None,
        ge=0,
        le=9,
        description="Leave out scenes rated below this, and unrated ones. 2 leaves out robot faults and failed tasks.",
    )
    include_non_commercial: bool = Field(True, description="Build scenes 6 to 10, which are under CC BY-NC 4.0.")
    include_undescribed: bool = Field(False, description="Build tasks whose instruction is only `?`, or empty.")
    configurations: tuple[Configuration, ...] | None = Field(
        None, min_length=1, description="Build only these robot configurations, such as `[3, 4]`."
    )
    cameras: tuple[Serial, ...] | None = Field(
        None, min_length=1, description='Build only the cameras with these serials, such as `["036422060909"]`.'
    )
    split_by: Literal["scene", "task"] = Field(
        "scene", description="The group that shares a split: a scene's folder name, or a task id such as `task_0001`."
    )

    @model_serializer(mode="wrap")
    def _without_unused_text_settings(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Splits go by a hash of the settings, and those of releases that had no text encoder stay current."""
        unused = () if self.text_encoder else ("text_encoder", "text_precision")
        return {key: value for key, value in dump(self).items() if key not in unused}

    @property
    def instructions_file(self) -> Path:
        return self.instructions or self.raw / INSTRUCTIONS_FILE
