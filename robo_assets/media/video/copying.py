"""Moves video from file to file as ranges of bytes. What it writes starts at 0, at a constant rate."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

from robo_assets.engine.errors import BadInput
from robo_assets.media.video.mp4_header import mp4_header
from robo_assets.media.video.mp4_index import Packets, UnusualIndex, read_index
from robo_assets.media.video.reader import Clip
from robo_assets.media.video.scanning import Scan, read_blocks


def copy_clip(clip: Clip, found: Scan, path: Path, rate: Fraction) -> bool:
    """For a clip that `stands_alone`. False if it must be decoded after all, because it may be damaged."""
    if found.has_hole:
        return False
    _write(path, found.description, [(clip.path, found.packets)], rate)
    return True


def join_videos(paths: Sequence[Path], path: Path, rate: Fraction) -> None:
    """Files of ours with equal `parameters`, one after another."""
    indexes = []
    for clip in paths:
        try:
            indexes.append(read_index(clip))
        except UnusualIndex as error:
            raise BadInput(f"{clip} is truncated or corrupt ({error}); wanted an MP4 video") from None
    clips = [(clip, index.packets) for clip, index in zip(paths, indexes, strict=True)]
    _write(path, indexes[0].description, clips, rate)


def _write(path: Path, description: bytes, clips: Sequence[tuple[Path, Packets]], rate: Fraction) -> None:
    with open(path, "wb") as file:
        file.write(mp4_header(description, [packets for _, packets in clips], rate))
        for source, packets in clips:
            for block, _ in read_blocks(source, packets):
                file.write(block)
