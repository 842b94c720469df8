import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from robo_assets.engine.errors import BadInput, RunFailed
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.media.encoders.text_files import text_recipe
from robo_assets.media.encoders.text_model import TextModel
from robo_assets_tests.media.t5s import FLAN, by_transformers, served_flan, write_t5, write_umt5
from robo_assets_tests.media.wans import error

TEXT = "Räum the cup away."


@pytest.mark.parametrize("write", [write_t5, write_umt5])
def test_embeddings_equal_transformers(write, tmp_path):
    t5 = write(tmp_path)
    model = TextModel(t5[0], "float32")
    for text in (TEXT, ""):
        assert error(model.embed(text, 512), by_transformers(t5, text, pad_to=32)) < 3e-3
    with pytest.raises(BadInput, match=r"'Räum the cup away.'... has 20 tokens; wanted at most 19"):
        model.embed(TEXT, 19)


def test_a_pipeline_whose_config_unties_the_embeddings_still_gets_its_own(tmp_path):
    t5, file = write_umt5(tmp_path), tmp_path / "text_encoder/config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"tie_word_embeddings": False}))
    assert error(TextModel(t5[0], "float32").embed(TEXT, 512), by_transformers(t5, TEXT)) < 3e-3


def test_a_model_is_known_by_its_content(tmp_path):
    first, other = (write_t5(tmp_path / str(seed), seed)[0] for seed in (0, 1))
    moved = str(shutil.copytree(first, tmp_path / "moved"))
    identities = [text_recipe(folder, ListingCache(tmp_path)) for folder in (first, moved, other)]
    assert identities[0] == identities[1] != identities[2]


def without_a_tensor(shard):
    save_file(dict(list(load_file(shard).items())[1:]), shard)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("text_encoder/model-00002*", lambda at: at.unlink(), "lacks config.json, weights or a tokenizer"),
        ("tokenizer/tokenizer.json", lambda at: at.unlink(), "lacks config.json, weights or a tokenizer"),
        ("text_encoder/model-00002*", lambda at: at.write_bytes(at.read_bytes()[:200]), "cannot load the text encoder"),
        ("text_encoder/model-00002*", without_a_tensor, "lack 1 of the encoder's tensors"),
        ("text_encoder/config.json", lambda at: at.write_text('{"model_type": "clip"}'), "describes 'clip'"),
        ("text_encoder/config.json", lambda at: at.write_text("[1"), "config.json is not a model's config"),
    ],
)
def test_a_damaged_model_fails_the_run_with_the_cause(tmp_path, file, damage, message):
    folder = write_umt5(tmp_path)[0]
    damage(next(tmp_path.glob(file)))
    with pytest.raises(RunFailed, match=message):
        TextModel(folder, "float32")


@pytest.mark.weights
def test_flan_t5_equals_transformers_also_from_the_files_that_t5_v1_1_has(tmp_path):
    from huggingface_hub import hf_hub_download

    t5 = served_flan()
    for name in ("config.json", "spiece.model", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copy(hf_hub_download(FLAN, name), tmp_path)
    torch.save(t5[1].state_dict(), tmp_path / "pytorch_model.bin")
    for name in (FLAN, str(tmp_path)):
        found = TextModel(name, "float32").embed(TEXT, 512)
        assert error(found, by_transformers(t5, TEXT)) <= (3e-3 if torch.cuda.is_available() else 0)
    rounded = error(TextModel(FLAN, "bfloat16").embed(TEXT, 512), found)
    print(f"error of bfloat16: {rounded:.3g}")
    assert 0 < rounded < 0.05
