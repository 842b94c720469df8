"""The settings of the `tactile` kind."""

from collections.abc import Sequence

from pydantic import Field

from robo_assets.datasets.shards.settings import PACK_DESCRIPTION, ShardSettings
from robo_assets.datasets.shards.shard import Pack
from robo_assets.engine.errors import UsageError, first_few, unknown
from robo_assets.engine.settings import SettingsPath


class TactileSettings(ShardSettings):
    image_size: int = Field(128, ge=1, le=4096, description='The side of the square that `pack = "pixels"` keeps.')
    pack: Pack = Field("pixels", description=PACK_DESCRIPTION)
    group_by: tuple[str, ...] = Field(
        ("obj_name", "init_pose"),
        min_length=1,
        description="Frames that agree in these columns share a split. A group's name is their values, joined by `/`.",
    )
    test_share: float = Field(0.1, ge=0, le=1, description="The expected share of groups in `test`.")
    import_splits: SettingsPath | None = Field(None, description="An existing `splits.json`, whose split is kept.")

    def require_group_columns(self, shard: str, columns: Sequence[str]) -> None:
        for name in self.group_by:
            if name not in columns:
                raise UsageError(f"group_by: {unknown('column', name, columns)}. {shard} has {first_few(columns, 40)}")
