"""A corrected instruction reaches all that repeats the old one: text columns, metadata, and embeddings of it."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from robo_assets.episodes.record import Episode, Schema

_OF_THE_TEXT = re.compile(r"lang|instruction|(text|task|prompt).*(emb|token)", re.IGNORECASE)
_NARROWEST_EMBEDDING = 8


def corrected(episode: Episode, instructions: Sequence[str]) -> Episode:
    old, new = np.array(episode.instructions, object), np.array(instructions, object)
    columns = dict(episode.columns)
    for name, values in episode.columns.items():
        if values.dtype == object:
            texts = values.reshape(len(episode), -1)
            repeats = (texts == old[:, None]) & (texts != "")
            columns[name] = np.where(repeats, new[:, None], texts).reshape(values.shape)
    changes = {before: after for before, after in zip(old, new, strict=True) if before}
    metadata = {
        key: changes.get(value, value) if isinstance(value, str) else value for key, value in episode.metadata.items()
    }
    return replace(episode, columns=columns, instructions=list(instructions), metadata=metadata)


def embeddings_in(schema: Schema) -> list[str]:
    """The columns that hold an instruction as numbers, which no correction can follow."""
    return [
        name
        for name, feature in schema.columns.items()
        if feature.dtype != "string" and feature.width >= _NARROWEST_EMBEDDING and _OF_THE_TEXT.search(name)
        if name not in (*schema.state, *schema.action)
    ]


def without_embeddings(schema: Schema, episode: Episode) -> tuple[Schema, Episode]:
    dropped = embeddings_in(schema)
    features = {name: feature for name, feature in schema.columns.items() if name not in dropped}
    columns = {name: episode.columns[name] for name in features}
    return structs.replace(schema, columns=features), replace(episode, columns=columns)
