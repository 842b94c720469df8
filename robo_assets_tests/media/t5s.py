"""Narrow T5 family models of the real classes, saved as their publishers lay them out."""

import string

import pytest
import torch
import transformers

from robo_assets.media.encoders.text_model import STAND_IN_CONFIG

FLAN = "google/flan-t5-small"


def write_t5(folder, seed=0):
    """With its decoder, as Google's are."""
    torch.manual_seed(seed)
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**STAND_IN_CONFIG)).eval()
    model.save_pretrained(folder)
    return str(folder), model.encoder, _write_tokenizer(folder)


def write_umt5(folder):
    """In shards and in a pipeline, as Wan's is."""
    torch.manual_seed(0)
    model = transformers.UMT5EncoderModel(transformers.UMT5Config(**STAND_IN_CONFIG)).eval()
    model.save_pretrained(folder / "text_encoder", max_shard_size="20KB")
    return str(folder), model, _write_tokenizer(folder / "tokenizer")


def _write_tokenizer(folder):
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.punctuation, "ä"]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    tokenizer.save_pretrained(folder)
    return tokenizer


def served_flan():
    """Skips only if transformers itself cannot get it."""
    try:
        model = transformers.T5EncoderModel.from_pretrained(FLAN)
    except OSError as error:
        pytest.skip(f"transformers cannot get {FLAN} here: {error}")
    return FLAN, model, transformers.AutoTokenizer.from_pretrained(FLAN)


def by_transformers(t5, text, pad_to=None):
    """bfloat16 [tokens, width]. Trainers pad first and mask, which changes only the rounding."""
    _, model, tokenizer = t5
    tokens = tokenizer(text, return_tensors="pt", **({"padding": "max_length", "max_length": pad_to} if pad_to else {}))
    with torch.no_grad():
        return model(**tokens).last_hidden_state[tokens.attention_mask.bool()].bfloat16()


def embedded(dataset):
    """Something for each time that a text went through the model, and whose result is still remembered."""
    return {(path.name, path.stat().st_mtime_ns) for path in (dataset.layout.cache / "texts").iterdir()}
