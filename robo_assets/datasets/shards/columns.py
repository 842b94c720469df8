"""The columns of the index and of packed shards. Their schemas are made from these."""

from robo_assets.engine.step import Column

SOURCE_PREFIX = "source_"
"""Goes before the names of the shard's own columns, where the index keeps them."""

INDEX_COLUMNS = (
    Column("id", "string", "The shard's name, a colon, and the row's key or position."),
    Column("row", "int32", "Its position in this file, from 0. For a Parquet shard, also its position there."),
    Column("outcome", "string", "kept, filtered or rejected."),
    Column("reason", "string", "Why it was not kept, in a few words."),
    Column("detail", "string", "What the downloader or the decoder said."),
    Column("width", "int32", "In pixels, once upright."),
    Column("height", "int32", "In pixels, once upright."),
    Column("bytes", "int64", "The size of the encoded image."),
    Column("content_hash", "string", "XXH3-128 of the encoded image."),
    Column("perceptual_hash", "string", "64 bits that most re-encoded and rescaled copies share."),
    Column("caption", "string", "Null if there is none."),
    Column("offset", "int64", "Where the image begins in a tar or TSV shard, or 0 in a file of its own."),
    Column("length", "int64", "How many bytes it takes there."),
)

PACKED_COLUMNS = (
    Column("image", "large_binary", "Encoded bytes, or height x width x RGB pixels. Null unless the row was kept."),
    Column("height", "int32", "Of `image`, in pixels."),
    Column("width", "int32", "Of `image`, in pixels."),
    Column("caption", "string", "As in the index."),
    Column("id", "string", "As in the index, whose rows these are, in the same order."),
    Column("hash", "string", "XXH3-128 of `image`."),
)
