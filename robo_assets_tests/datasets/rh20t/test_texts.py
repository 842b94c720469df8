import json

import pytest
import torch

from robo_assets.datasets.rh20t import sample
from robo_assets_tests.datasets.rh20t.scenes import INSTRUCTIONS, A, B, clock
from robo_assets_tests.media.t5s import by_transformers, embedded, served_flan, write_t5
from robo_assets_tests.media.wans import error
from robo_assets_tests.support import build, outcomes

STEP = "text_embeddings"


def as_rdt_loads_them(out):
    table = json.loads((out / "lang_embeds.json").read_text())
    assert sorted(table.values()) == sorted(str(at.relative_to(out)) for at in out.glob("lang_embeds/*"))
    return {text: torch.load(out / path) for text, path in table.items()}


@pytest.mark.weights
@pytest.mark.parametrize("model", [write_t5, lambda _: served_flan()], ids=["seeded", "flan-t5-small"])
def test_each_distinct_instruction_is_embedded_once_and_no_frame_is_encoded_again(tree, tmp_path, model):
    t5 = model(tmp_path / "t5")
    for task in ("task_0001", "task_0002"):
        tree.scene(task=task, times={A: clock(4), B: clock(4)})
    build(tree.dataset())
    report = build(tree.dataset(text_encoder=t5[0]))
    assert (outcomes(report, "tfrecords"), outcomes(report, STEP)) == ((0, 4, 0, 0), (4, 0, 0, 0))
    assert len(earlier := embedded(tree.dataset())) == 2
    found = as_rdt_loads_them(tree.out)
    assert found.keys() == {INSTRUCTIONS["task_0001"], INSTRUCTIONS["task_0002"]}
    for text, tensor in found.items():
        assert tensor.dtype == torch.bfloat16 and error(tensor, by_transformers(t5, text, pad_to=1024)) < 3e-3

    tree.scene(configuration=4)
    sample.write_instructions(tree.raw, INSTRUCTIONS | {"task_0002": "Lift it"})
    report = build(tree.dataset(text_encoder=t5[0]))
    assert outcomes(report, STEP) == (3, 2, 0, 0) and len(embedded(tree.dataset()) - earlier) == 1
    assert as_rdt_loads_them(tree.out).keys() == {INSTRUCTIONS["task_0001"], "Lift it"}

    build(tree.dataset())
    assert not list(tree.out.glob("lang_embeds*"))
