"""LeRobot 3.0's packs: clips joined into a video, and depth images beside their rows in a table."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from robo_assets.engine.errors import BadInput
from robo_assets.engine.splitter import Match
from robo_assets.engine.state.receipts import Output
from robo_assets.episodes.outputs.depth import Depth, stored_depth
from robo_assets.episodes.outputs.lerobot.pack import Pack
from robo_assets.formats.large_example import Entries

_DEPTH_ROWS_PER_GROUP = 64
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


@dataclass
class JoinedClips:
    members: Sequence[Output]
    rate: Fraction

    def write(self, files: Mapping[Output, Path], pack: Path) -> None:
        from robo_assets.media.video.copying import join_videos

        join_videos([files[clip] for clip in self.members], pack, self.rate)

    def locate(self, files: Mapping[Output, Path], pack: Path) -> Iterator[tuple[Output, list[Match]]]:
        in_pack = _packets(pack).start
        for clip in self.members:
            packets = _packets(files[clip])
            yield clip, [Match(packets.start, in_pack, len(packets))]
            in_pack += len(packets)


def _packets(path: Path) -> range:
    """The bytes of an MP4 file's `mdat` box."""
    with open(path, "rb") as file:
        start = 0
        while len(head := file.read(16)) == 16:
            size, kind, large_size = struct.unpack(">I4sQ", head)
            head_size, size = (16, large_size) if size == 1 else (8, size)
            if kind == b"mdat":
                return range(start + head_size, start + size)
            start = file.seek(start + max(size, head_size))
    raise BadInput(f"{path} holds no video")


class RowsWithDepth:
    def __init__(self, rows: Pack) -> None:
        self._rows = rows
        self._columns = {
            key: [episode.upstream[Depth.name].receipts[name].outputs[0] for episode in rows.episodes]
            for key, name in rows.features[0].depth.items()
        }

    @property
    def members(self) -> Sequence[Output]:
        return list(chain(*self._columns.values()))

    def write(self, files: Mapping[Output, Path], pack: Path) -> None:
        table = self._rows.table
        schema, images = table.schema, {}
        for key, members in self._columns.items():
            schema = schema.append(pa.field(key, _IMAGE))
            images[key] = chain.from_iterable(stored_depth(files[member]) for member in members)
        # PNGs do not shrink, and this way each stands in the file as it is.
        with pq.ParquetWriter(pack, schema, compression="none", use_dictionary=False) as writer:
            for start in range(0, len(table), _DEPTH_ROWS_PER_GROUP):
                rows = table.slice(start, _DEPTH_ROWS_PER_GROUP)
                for key, pngs in images.items():
                    column = pa.array([{"bytes": png} for png in islice(pngs, len(rows))], _IMAGE)
                    rows = rows.append_column(key, column)
                writer.write_table(rows)

    def locate(self, files: Mapping[Output, Path], pack: Path) -> Iterator[tuple[Output, list[Match]]]:
        for key, members in self._columns.items():
            chunks, row = _column_chunks(pack, f"{key}.bytes"), 0
            for member in members:
                matches = []
                for in_file, png in _images(files[member]):
                    if row % _DEPTH_ROWS_PER_GROUP == 0:
                        (chunk_start, chunk), searched = next(chunks), 0
                    found = chunk.index(png, searched)
                    matches.append(Match(in_file, chunk_start + found, len(png)))
                    row, searched = row + 1, found + len(png)
                yield member, matches


def _images(path: Path) -> Iterator[tuple[int, bytes]]:
    with open(path, "rb") as file:
        entries = Entries(file, 0, path.stat().st_size, str(path))
        for row in range(len(entries)):
            yield entries.start(row), entries[row]


def _column_chunks(path: Path, column: str) -> Iterator[tuple[int, bytes]]:
    """For each row group, where the column starts in the file, and its bytes."""
    metadata = pq.read_metadata(path)
    number = [metadata.schema.column(each).path for each in range(metadata.num_columns)].index(column)
    with open(path, "rb") as file:
        for group in range(metadata.num_row_groups):
            chunk = metadata.row_group(group).column(number)
            yield file.seek(chunk.data_page_offset), file.read(chunk.total_compressed_size)
