"""A few frames of a clip, to look at or to count colours in. Keyframes cost one decode each, however long the clip."""

from collections.abc import Iterator, Sequence
from itertools import islice

import av
import numpy as np

from robo_assets.media.images.pictures import Pixels
from robo_assets.media.video.container import Packet, decode_packets, open_video, read_packets
from robo_assets.media.video.orientation import upright
from robo_assets.media.video.reader import Clip, as_rgb, clip_packets, decode_rows


def spread_keyframes(clip: Clip, count: int) -> Iterator[Pixels]:
    """Up to `count`, from the clip's start to its end."""
    with open_video(clip.path) as stream:
        wanted = list(np.linspace(0, clip.frames - 1, count))
        own = (packet for packet, is_own in clip_packets(clip, stream) if is_own)
        chosen, latest = [], None
        for number, packet in enumerate(own):
            if packet.is_keyframe:
                latest = packet
            if wanted and number >= wanted[0]:
                del wanted[0]
                if latest is not None and latest not in chosen:
                    chosen.append(latest)
        for packet in chosen:
            yield from as_rgb(upright(decode_packets(stream, [packet]), clip.path))
            stream.codec_context.flush_buffers()
    if not chosen:  # It lies between two keyframes of a shared file.
        yield from as_rgb(decode_rows(clip, [0]))


def keyframe_packets(stream: av.VideoStream, places: Sequence[float]) -> list[Packet]:
    """Those at or before these shares of a whole file, each once. Nothing else of it is read."""
    keyframes = {}
    for place in places:
        for packet in islice(read_packets(stream, place * (stream.duration or 0)), 1):
            keyframes[packet.pts] = packet
    return list(keyframes.values())
