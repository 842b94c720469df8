"""The dataset card: one self-contained HTML page about what stands built."""

from robo_assets.pages.card.page import CARD_FILE, ensure_card, write_card
from robo_assets.pages.card.split_sizes import split_sizes_picture

__all__ = ["CARD_FILE", "ensure_card", "split_sizes_picture", "write_card"]
