"""For layouts that keep a video per episode and camera beside their numbers."""

from collections.abc import Iterable
from pathlib import Path

from robo_assets.engine.listing_cache import ListingCache
from robo_assets.episodes.cameras import VideoCamera
from robo_assets.episodes.record import View
from robo_assets.episodes.sources.lerobot.sizes import real_size


def views_of(videos: Iterable[tuple[str, Path]], cache: ListingCache) -> dict[str, View]:
    """From some episodes' videos, each with its camera."""
    by_camera: dict[str, list[Path]] = {}
    for camera, path in videos:
        by_camera.setdefault(camera, []).append(path)
    sizes = {camera: real_size(camera, None, paths, cache) for camera, paths in by_camera.items()}
    return {camera: View(*size) for camera, size in sizes.items() if size}


def whole_video(path: Path) -> tuple[VideoCamera, float]:
    """With the rate that it is labelled with."""
    from robo_assets.media.video.container import open_video
    from robo_assets.media.video.reader import Clip, probe

    with open_video(path) as stream:
        frames, rate = stream.frames, float(stream.average_rate or 0)
    return VideoCamera(Clip(path, frames or probe(path).frames)), rate
