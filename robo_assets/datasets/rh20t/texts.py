"""Instructions as the tensors that RDT's `--precomp_lang_embed` reads."""

import json
from collections.abc import Mapping

from robo_assets.datasets.rh20t.parts import RECORD
from robo_assets.datasets.rh20t.tfrecords import TfrecordsStep
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.splitter import SplitRun
from robo_assets.engine.step import Built, Item, Upstream
from robo_assets.episodes.sources.rh20t.tree import SceneCamera
from robo_assets.media.encoders import torch_files
from robo_assets.media.encoders.text_step import TextStep, embeddings_of

TABLE = "lang_embeds.json"


class Texts(TextStep[SceneCamera]):
    most_tokens = 1024

    def instructions(self, item: Item[SceneCamera], upstream: Upstream) -> list[str]:
        return [upstream[TfrecordsStep.name].receipts[RECORD].values["instruction"]]

    def file(self, item: Item[SceneCamera]) -> str:
        return f".texts/{item.id}.pt"


def write_embeddings(run: SplitRun, holders: Mapping[str, Built]) -> None:
    """From an item for each instruction. A file is named after its text, so other instructions never move it."""
    table = {text: f"lang_embeds/lang_embed_{hash_value(text)[:16]}.pt" for text in sorted(holders)}
    for text, path in table.items():
        torch_files.save(embeddings_of(holders[text])[text], run.output(path))
    run.output(TABLE).write_text(json.dumps(table, indent=1) + "\n", "ascii")
