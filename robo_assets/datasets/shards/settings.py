"""Settings that both kinds of image shard have."""

from pydantic import Field

from robo_assets.datasets.shards.shard import Pack
from robo_assets.engine.split_rule import SplitSettings

MAX_PIXELS = 50_000_000
MAX_LIST_MIB = 512
"""For each file of `import_splits`."""
PACK_DESCRIPTION = (
    "What `packed` keeps for reading in any order: the `encoded` bytes, the resized `pixels`, "
    "or `none`, in which case readers read the raw shards."
)


class ShardSettings(SplitSettings):
    pack: Pack = Field("none", description=PACK_DESCRIPTION)
    # The ceiling is Pillow's own limit, above which it refuses to open an image.
    max_pixels: int = Field(MAX_PIXELS, ge=1, le=178_000_000, description="A larger image is rejected undecoded.")
