"""Where Ctrl-World's files stand. Its episodes go by whole numbers."""

import xxhash

VIDEOS, LATENTS = ("videos", ".mp4"), ("latent_videos", ".pt")
SAMPLES = "_sample.json"

Media = tuple[str, str]
"""A folder and a suffix."""

_FIRST_HASHED = 10**15


def episode_number(episode_id: str) -> int:
    """The id, if that is a number. Otherwise a hash, which no other episode's coming or going changes."""
    if episode_id.isdecimal() and len(episode_id) < 16 and str(int(episode_id)) == episode_id:
        return int(episode_id)
    # Below 2^53, so that any JSON reader holds it exactly, and never ending in 99.
    return _FIRST_HASHED + xxhash.xxh3_64_intdigest(episode_id.encode(errors="surrogatepass")) % (8 * 10**14) * 10


def id_rule_split(number: int) -> str:
    return "val" if number % 100 == 99 else "train"


def media_path(media: Media, number: int, camera: int) -> str:
    # Media stay in the id rule's folder whatever the split, so that changing the split moves none.
    return f"{media[0]}/{id_rule_split(number)}/{number}/{camera}{media[1]}"


def annotation_path(split: str, number: int) -> str:
    return f"annotation/{split}/{number}.json"
