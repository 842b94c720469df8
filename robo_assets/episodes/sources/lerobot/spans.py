"""Which frames of a shared v3.0 video are whose."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from robo_assets.episodes.sources.lerobot.metadata import Listed


def settle_spans(episodes: Sequence[Listed], cameras: Sequence[str], fps: float) -> list[Listed]:
    """Faults the episodes that claim each other's frames, and mends spans that end at their last frame's own time."""
    settled = {entry.id: entry for entry in episodes}
    for place, camera in enumerate(cameras, 1):
        videos: dict[tuple[int, int], list[tuple[float, float, int]]] = defaultdict(list)
        for entry in episodes:
            span = entry.spans[place] if entry.spans else None
            if span is not None and entry.length > 0 and span.end >= span.start:
                # In frames. Whatever a span holds beyond the episode's length is never used.
                start, end = span.start * fps, span.end * fps
                videos[span.chunk, span.file].append((start, min(end, start + entry.length), entry.id))
        for claims in videos.values():
            claims.sort()
            reach, reached_by, has_slipped = float("-inf"), 0, False
            following = [*(start for start, _, _ in claims[1:]), float("inf")]
            for (start, end, number), next_start in zip(claims, following, strict=True):
                entry = settled[number]
                if start < reach - 0.5:
                    seconds = f"{start / fps:.3f} s to {min(end, reach) / fps:.3f} s of one video of {camera}"
                    fault = f"meta/episodes gives both episode {reached_by} and episode {number} {seconds}"
                    for each in (number, reached_by):
                        settled[each] = replace(settled[each], fault=f"{fault}; wanted each to have its own frames")
                elif abs(entry.length - 1 - (end - start)) < 0.25:
                    # If the next episode starts on that frame, this one lacks it, or short spans were summed.
                    has_slipped |= next_start < end + 0.5
                    if not has_slipped:
                        spans = list(entry.spans)
                        spans[place] = replace(spans[place], end=spans[place].start + entry.length / fps)
                        settled[number] = replace(entry, spans=tuple(spans))
                if end > reach:
                    reach, reached_by = end, number
    return list(settled.values())
