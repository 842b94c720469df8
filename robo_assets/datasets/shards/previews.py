"""Contact sheets of a shard's kept images."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from robo_assets.datasets.shards.index_file import read_index
from robo_assets.datasets.shards.packed_file import open_packed, stored_image
from robo_assets.datasets.shards.rows import read_rows
from robo_assets.datasets.shards.shard import KEPT, Packing, Rules, Shard
from robo_assets.engine.errors import counted
from robo_assets.engine.step import Built, Picture
from robo_assets.media.images.decoding import decode
from robo_assets.media.images.pictures import Pixels, still, tile

_COLUMNS, _ROWS, _SIDE = 6, 4, 76


def source_sheet(raw: Path, shard: Shard, rules: Rules, built: Built) -> Picture | None:
    outcomes = read_index(built.output(), ["outcome"])["outcome"].to_pylist()
    rows = zip(read_rows(raw, shard, rules.captioned), outcomes, strict=False)
    return _sheet((row.image for row, outcome in rows if outcome == KEPT and row.image), built.id)


def packed_sheet(built: Built, packing: Packing) -> Picture | None:
    file = open_packed(built.output())
    batches = map(file.get_batch, range(file.num_record_batches))
    rows = ((batch, number) for batch in batches for number in range(batch.num_rows) if batch[0][number].is_valid)
    return _sheet((stored_image(batch, number, packing) for batch, number in rows), built.id)


def _sheet(images: Iterable[bytes | Pixels], shard_id: str) -> Picture | None:
    first = (decode(image) if isinstance(image, bytes) else image for image in islice(images, _COLUMNS * _ROWS))
    squares = [np.asarray(ImageOps.fit(Image.fromarray(pixels), (_SIDE, _SIDE))) for pixels in first]
    if not squares:
        return None
    return still(tile(squares, _COLUMNS, _SIDE), f"The first {counted(len(squares), 'images')} kept from {shard_id}")
