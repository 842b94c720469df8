"""The encoding half of a T5 family model, on the first visible GPU or else the CPU."""

from typing import Any

import torch
import transformers

from robo_assets.engine.errors import BadInput, RunFailed
from robo_assets.media.encoders.batches import enough_memory
from robo_assets.media.encoders.device import usable_device
from robo_assets.media.encoders.text_files import CLASSES, locate_text, unavailable
from robo_assets.media.encoders.vae_files import STAND_IN

STAND_IN_CONFIG = {"vocab_size": 384, "d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}


class TextModel:
    def __init__(self, name: str, precision: str) -> None:
        self._device, dtype = usable_device(), getattr(torch, precision)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._tokenizer, model = _stand_in(dtype) if name == STAND_IN else _load(name, dtype)
        with enough_memory('hold the text encoder; text_precision = "bfloat16" needs half as much'):
            self._model = model.eval().to(self._device)

    def embed(self, text: str, most_tokens: int) -> torch.Tensor:
        """The last hidden state as bfloat16 [tokens, width], with the end token. Alone, so no batch can round it."""
        tokens = self._tokenizer(text, return_tensors="pt").input_ids
        count = tokens.numel()
        if count > most_tokens:
            raise BadInput(f"the instruction {text[:60]!r}... has {count:,} tokens; wanted at most {most_tokens:,}")
        with torch.inference_mode(), enough_memory("embed an instruction"):
            states: torch.Tensor = self._model(tokens.to(self._device)).last_hidden_state[0]
        if not states.isfinite().all():
            raise RunFailed("the text encoder gave numbers that are not finite; its weights may be damaged")
        return states.to("cpu", torch.bfloat16)


def _stand_in(dtype: torch.dtype) -> tuple[Any, Any]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.T5EncoderModel(transformers.T5Config(**STAND_IN_CONFIG))
    return transformers.ByT5Tokenizer(), model.to(dtype)


def _load(name: str, dtype: torch.dtype) -> tuple[Any, Any]:
    files = locate_text(name)
    model_class = getattr(transformers, CLASSES[files.config()["model_type"]])
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(files.vocabulary.parent, trust_remote_code=False)
        model, report = model_class.from_pretrained(
            files.config_file.parent,
            dtype=dtype,
            use_safetensors=files.weights[0].suffix == ".safetensors",
            output_loading_info=True,
        )
    except MemoryError:
        raise
    except Exception as error:  # Those of safetensors and tokenizers have no other base class.
        raise unavailable(name, error) from None
    # transformers would leave these at random values and go on.
    missing = sorted(report["missing_keys"])
    if missing:
        raise unavailable(name, f"its weights lack {len(missing)} of the encoder's tensors, such as {missing[0]}")
    return tokenizer, model
