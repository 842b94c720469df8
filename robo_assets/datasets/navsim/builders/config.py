"""How builders are set up in a settings file."""

import re
from typing import Annotated, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from robo_assets.datasets.navsim.sensors import SensorConfig
from robo_assets.engine.settings import Settings

Limit = Annotated[int, Field(ge=-1000, le=1000)]
MAX_GRID_SIDE = 4096


class TransfuserConfig(Settings):
    """The fields of NAVSIM's class of this name that shape the cache."""

    latent: bool = Field(False, description="Leave out `lidar_feature`, and read no point cloud. Not for NAVSIM 1.1.")
    lidar_min_x: Limit = Field(-32, description="The rear limit of the lidar grid and of the agents, in metres.")
    lidar_max_x: Limit = Field(32, description="Their front limit. The largest of the four is the map's radius.")
    lidar_min_y: Limit = Field(-32, description="Their right limit.")
    lidar_max_y: Limit = Field(32, description="Their left limit.")
    pixels_per_meter: float = Field(4, ge=1, description="Lidar cells per metre, rounded down.")
    hist_max_per_pixel: int = Field(5, ge=1, description="The number of points at which a lidar cell reads 1.")
    max_height_lidar: float = Field(100, description="Points at or above this height in metres are dropped.")
    lidar_split_height: float = Field(0.2, description="Points at or below this height in metres are ground.")
    use_ground_plane: bool = Field(False, description="Put a channel of ground points before the other one.")
    num_bounding_boxes: int = Field(30, ge=1, le=10_000, description="How many of the nearest vehicles are kept.")
    bev_pixel_width: int = Field(256, ge=1, le=MAX_GRID_SIDE, description="Map pixels from right to left.")
    bev_pixel_height: int = Field(128, ge=1, le=MAX_GRID_SIDE, description="Map pixels ahead of the vehicle.")
    bev_pixel_size: float = Field(0.25, ge=0.01, description="The side of a map pixel, in metres.")

    @model_validator(mode="after")
    def _grid_is_possible(self) -> Self:
        for axis, cells in zip("xy", self.lidar_cells, strict=True):
            if not 0 < cells <= MAX_GRID_SIDE:
                limits = f"lidar_min_{axis}, lidar_max_{axis} and pixels_per_meter"
                raise ValueError(f"{limits} give {cells} cells; wanted 1 to {MAX_GRID_SIDE}")
        return self

    @property
    def lidar_limits(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in ("lidar_min_x", "lidar_max_x", "lidar_min_y", "lidar_max_y")}

    @property
    def lidar_cells(self) -> tuple[int, int]:
        scale = int(self.pixels_per_meter)
        return (self.lidar_max_x - self.lidar_min_x) * scale, (self.lidar_max_y - self.lidar_min_y) * scale


class UserBuilder(Settings):
    """A table in `builders`. A plain `"module:Class"` stands for one with no arguments and no sensors."""

    name: str = Field(description="The builder's class, as `module:Class`.")
    args: dict[str, JsonValue] = Field(
        {}, description='Keyword arguments. A table with `_target_ = "module:Class"` becomes an object of that class.'
    )
    sensors: SensorConfig = Field(SensorConfig(), description="The sensors to load for it. By default, none.")
    version: int = Field(0, description="Change it to rebuild after editing code that the builder imports.")

    @field_validator("name")
    @classmethod
    def _names_a_class(cls, name: str) -> str:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
            raise ValueError(
                f"found {name!r}; wanted 'module:Class'. A built-in builder is named by a plain string, "
                "and set up by `transfuser` and `num_poses`"
            )
        return name
