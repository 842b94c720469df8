"""The group and the split of one episode, from what `rows` recorded of it."""

from robo_assets.engine.step import WHOLE, Built
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.transforms.pieces import PIECE


def own_group(rows: Built, settings: EpisodeSettings) -> str:
    """Without regard to its copies. A fingerprint cannot tell motionless episodes apart, so they go by id."""
    facts = rows.facts()
    recording = rows.id if facts.get(PIECE) is None else rows.id.rpartition("/")[0]
    if settings.splits_by_id:
        return recording
    return str(facts.get("group", recording if facts.get("is_still") else facts["fingerprint"]))


def split_of(rows: Built, group: str, settings: EpisodeSettings) -> str:
    """What the settings say by name counts first, then what the source holds out, and then the shares."""
    own_split: str = rows.receipts[WHOLE].values["split"]
    named = settings.listed_groups.get(group) or settings.split_by_name(rows.id)
    return named or (settings.split_of(group) if own_split == "train" else own_split)
