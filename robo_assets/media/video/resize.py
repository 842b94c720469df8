"""Stretches a video's frames to another size: as torch would, or faster and nearly so."""

from collections.abc import Callable, Iterable, Iterator

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from robo_assets.media.images.pictures import Pixels

Size = tuple[int, int]
Resize = Callable[[Pixels], Pixels]


def resized(frames: Iterable[Pixels], size: Size) -> Iterator[Pixels]:
    """RGB frames of one size at another (height, width). Each result is valid only until the next is asked for.

    Bilinear, with half-pixel centres and no antialiasing, and cut (not rounded) to 8 bits. That is within one level
    of torch's `interpolate` followed by `astype(uint8)`, with the same bias.
    """
    resize = None
    for frame in frames:
        resize = resize or _resizer((frame.shape[0], frame.shape[1]), size)
        yield resize(frame)


def resized_planes(frames: Iterable[av.VideoFrame], size: Size) -> Iterator[Pixels]:
    """Like `resized`, but as BT.601 yuv420p planes, never made RGB. Where it shrinks a frame, it antialiases."""
    converter, (height, width) = VideoReformatter(), size
    for frame in frames:
        scaled = converter.reformat(
            frame,
            width,
            height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        # A copy, because a frame that needs no change is the decoder's own.
        planes = np.array(scaled.to_ndarray(), np.uint8)
        # The way through RGB cuts fractions off, which darkens by about one level. Match it.
        planes[:height] -= planes[:height] > 0
        yield planes


def _resizer(source: Size, size: Size) -> Resize:
    if source == size:
        return np.ascontiguousarray
    return _blend_rows(source[0], size) if source[1] == size[1] else _interpolate(source, size)


def _blend_rows(source_height: int, size: Size) -> Resize:
    """Where only the height changes, as for DROID, each new row is a blend of two in 8.8 fixed point."""
    height, width = size
    centres = np.clip((np.arange(height) + 0.5) * source_height / height - 0.5, 0, source_height - 1)
    upper_rows = centres.astype(np.intp)
    lower_rows = np.minimum(upper_rows + 1, source_height - 1)
    lower_weights = np.rint((centres - upper_rows) * 256).astype(np.uint16)[:, None, None]
    # Fresh arrays of this size would cost more in page faults than in arithmetic.
    upper, lower = np.empty((2, height, width, 3), np.uint16)
    result = np.empty((height, width, 3), np.uint8)
    terms = (upper, upper_rows, 256 - lower_weights), (lower, lower_rows, lower_weights)

    def resize(frame: Pixels) -> Pixels:
        for term, rows, weights in terms:
            term[:] = frame.take(rows, axis=0, out=result, mode="clip")
            term *= weights
        result[:] = np.right_shift(np.add(upper, lower, out=upper), 8, out=upper)
        return result

    return resize


def _interpolate(source: Size, size: Size) -> Resize:
    import cv2

    cv2.setNumThreads(1)
    before, after = np.empty((*source, 3), np.float32), np.empty((*size, 3), np.float32)
    result = np.empty((*size, 3), np.uint8)

    def resize(frame: Pixels) -> Pixels:
        before[:] = frame
        result[:] = cv2.resize(before, size[::-1], dst=after, interpolation=cv2.INTER_LINEAR)
        return result

    return resize
