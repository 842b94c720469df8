"""Chooses each camera's one codec: the source's, unless `codec` is set.

A camera that has clips keeps their codec, so that new data never has the old encoded again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from robo_assets.engine.errors import BadInput
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.remote.mirror import Mirror
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.receipts import Receipt
from robo_assets.engine.step import ANY_PART, unnumbered
from robo_assets.episodes.cameras import Picked, VideoCamera
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.output import Datasets
from robo_assets.episodes.record import Camera

DEFAULT = "h264"
# Training fetches single frames at random, so every second one is a keyframe, as in LeRobot's own videos.
ENCODERS = {
    # `fastdecode` does without arithmetic coding and deblocking, and `psnr` wins back what that costs.
    "h264": ("libx264", {"preset": "veryfast", "tune": "psnr,fastdecode", "crf": "22.2", "g": "2", "bf": "0"}),
    "av1": ("libsvtav1", {"preset": "12", "crf": "30", "g": "2", "svtav1-params": "lp=1"}),
    "hevc": (
        "libx265",
        {
            "preset": "veryfast",
            "crf": "24",
            "x265-params": "keyint=2:bframes=0:open-gop=0:pools=none:frame-threads=1:info=0:log-level=none",
        },
    ),
}
UNTUNED_H264 = "libx264", {"preset": "veryfast", "crf": "22", "g": "2", "bf": "0"}
"""Release 0.2.0's. Its clips cannot share a file with today's, so a camera that has them gets more of them."""
TUNED = "is_tuned"
"""Among the facts of a clip that `ENCODERS` made."""
_DATASETS_ASKED, _EPISODES_ASKED = 16, 3


class Codecs:
    """For the clips that `step` makes by `recipes`."""

    def __init__(
        self,
        step: str,
        recipes: Mapping[str, Mapping[str, Any]],
        layout: Layout,
        cache: ListingCache,
        datasets: Datasets,
    ) -> None:
        self._step, self._recipes, self._layout, self._cache, self._datasets = step, recipes, layout, cache, datasets
        self._chosen: dict[str, str] = {}

    def of(self, listed: ListedEpisode) -> Mapping[str, str]:
        """By camera. It is the same for every episode."""
        cameras = sorted(listed.member.schema.cameras)
        recipe = self._recipes[ANY_PART]
        asked = recipe["codec"] if recipe.get("copy_video", True) else recipe["codec"] or DEFAULT
        if asked or not cameras:
            return dict.fromkeys(cameras, asked)
        if not self._chosen:
            key = [self._recipes, cameras]
            self._chosen = self._cache.get("codecs", [], key, dict[str, str], lambda: self._choose(listed, cameras))
        return self._chosen

    def untuned_cameras(self) -> set[str]:
        """Those that have clips of `UNTUNED_H264`. New clips follow the old, so one partition tells."""
        for partition in recorded_partitions(self._layout, self._step):
            clips = list(self._current_clips(partition))
            if clips:
                encoded = [(camera, clip.facts) for camera, clip in clips if "encoded_frames" in clip.counts]
                return {camera for camera, facts in encoded if facts["codec"] == "h264" and TUNED not in facts}
        return set()

    def _choose(self, listed: ListedEpisode, cameras: Iterable[str]) -> dict[str, str]:
        votes = self._of_clips()
        if not all(camera in votes for camera in cameras):
            votes = self._of_source(listed) | votes
        return {camera: _commonest(votes.get(camera)) for camera in cameras}

    def _of_clips(self) -> dict[str, Counter[str]]:
        """Where a camera's clips differ, those that were copied have the source's."""
        copied, encoded = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
        for partition in recorded_partitions(self._layout, self._step):
            for camera, clip in self._current_clips(partition):
                votes = copied if "copied_frames" in clip.counts else encoded
                votes[camera][clip.facts["codec"]] += 1
        return {**encoded, **copied}

    def _current_clips(self, partition: str) -> Iterator[tuple[str, Receipt]]:
        """Each with its camera."""
        ledger = Ledger(self._layout, self._step, partition)
        for receipt in chain.from_iterable(entry.published for entry in ledger.entries.values()):
            camera, recipe = unnumbered(receipt.part)[0], ledger.recipes.get(receipt.recipe)
            is_current = recipe and recipe.settings == self._recipes.get(camera, self._recipes[ANY_PART])
            if is_current and "codec" in receipt.facts:
                yield camera, receipt

    def _of_source(self, listed: ListedEpisode) -> dict[str, Counter[str]]:
        votes = defaultdict[str, Counter[str]](Counter)
        # A remote episode would have to be fetched, and this one has just been.
        for asked in [listed] if Mirror.around(listed.member.root) else self._sample():
            with suppress(BadInput, FileNotFoundError), asked.open(()) as episode:
                for name, camera in episode.cameras.items():
                    votes[name][_stored_codec(camera)] += 1
        return dict(votes)

    def _sample(self) -> Iterable[ListedEpisode]:
        datasets = self._datasets()
        for items in datasets[:: -(-len(datasets) // _DATASETS_ASKED)]:
            present = (item.source for item in items if not item.absent and not item.source.ref.fault)
            yield from islice(present, _EPISODES_ASKED)


def _stored_codec(camera: Camera) -> str:
    from robo_assets.media.video.container import codec_of, open_video

    while isinstance(camera, Picked):
        camera = camera.camera
    if not isinstance(camera, VideoCamera):
        return DEFAULT
    with open_video(camera.stretch.path) as stream:
        return codec_of(stream) if codec_of(stream) in ENCODERS else DEFAULT


def _commonest(votes: Counter[str] | None) -> str:
    """A tie goes to the first of `ENCODERS`."""
    return max(ENCODERS, key=votes.__getitem__) if votes else DEFAULT
