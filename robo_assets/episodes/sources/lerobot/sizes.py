"""The size that a camera's frames really have. The one in `info.json` is often typed by hand."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import mode

from robo_assets.engine.errors import BadInput
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.remote.fetching import RawFile
from robo_assets.episodes.record import MAX_PIXELS
from robo_assets.media.images.decoding import Undecodable, read_header
from robo_assets.media.images.fitting import Size

_FILES_ASKED = 3


def real_size(camera: str, declared: Size | None, files: Iterable[Path], cache: ListingCache) -> Size | None:
    """`files` are its videos, or the tables that hold its images. One that has the declared size settles it."""
    paths = list(islice(files, _FILES_ASKED))

    def measure() -> Size | None:
        sizes = []
        for path in paths:
            with suppress(BadInput, FileNotFoundError, Undecodable, StopIteration):
                sizes.append(_image_size(path, camera) if path.suffix == ".parquet" else _video_size(path))
            if declared in sizes:
                break
        return mode(sizes) if sizes and declared not in sizes else declared

    return cache.get(f"size-{camera}", paths, declared, Size | None, measure)  # type: ignore[arg-type]


def _video_size(path: Path) -> Size:
    """Once it is upright, which only a decoded frame tells. Behind a URL just that frame is fetched."""
    import av

    from robo_assets.media.video.orientation import upright

    try:
        with RawFile(path) as file, av.open(file, "r", format="mp4", options={"max_pixels": str(MAX_PIXELS)}) as video:
            stream = video.streams.video[0]
            stream.codec_context.thread_count = 1
            stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
            frame = next(upright(video.decode(stream), path))
            return frame.height, frame.width
    except (av.FFmpegError, IndexError, AttributeError, ValueError, OSError) as error:
        # Its episode is rejected with the cause when it is read.
        raise BadInput(str(error)) from None


def _image_size(path: Path, column: str) -> Size:
    from robo_assets.episodes.sources.lerobot.images import image_of
    from robo_assets.episodes.sources.lerobot.parquet import open_parquet

    with open_parquet(path) as file:
        first = next(file.iter_batches(1, columns=[column], use_threads=False))
        first.validate(full=True)
        header = read_header(image_of(first.column(0)[0].as_py()) if first.num_columns else b"")
    return header.height, header.width
