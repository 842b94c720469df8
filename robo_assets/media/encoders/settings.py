"""The settings of the models that kinds share. Imports no torch."""

import os
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo

from robo_assets.engine.settings import DatasetSettings, local_path, settings_folder
from robo_assets.media.encoders.vae_files import STAND_IN

OWN_CLASS = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


def _anchor(model: str, info: ValidationInfo) -> str:
    # "owner/name" is a hub id, and "module:Class" a class, unless there is such a folder.
    folder = local_path(model, settings_folder(info))
    could_be_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", model, re.ASCII) or OWN_CLASS.fullmatch(model)
    return model if model == STAND_IN or (could_be_name and not os.path.isdir(folder)) else str(folder)


Model = Annotated[str, Field(min_length=1), AfterValidator(_anchor)]
"""A model's name, in which a folder is made absolute."""


class VaeSettings(DatasetSettings):
    speed_only = frozenset({"batch_size", "compile"})

    vae: Model | None = Field(
        None,
        description="A hub id, a folder, your own `module:Class`, or `stand-in`: a small seeded model whose latents "
        "are not for training.",
    )
    precision: Literal["float32", "bfloat16", "float16"] = Field(
        "float32", description="What the VAE computes in. The files' own type stays as the trainer wants it."
    )
    sample_posterior: bool = Field(
        True, description="Draw an image VAE's latents from the posterior; otherwise take its mean."
    )
    seed: int = Field(0, description="Seeds the posterior draw, together with the episode and the camera.")
    batch_size: PositiveInt | None = Field(
        None, description="Frames that the VAE takes at once. By default, what suits the device; for Wan, 4."
    )
    compile: bool = Field(False, description="Compile the VAE with `torch.compile`, for long runs on a GPU.")


class TextSettings(DatasetSettings):
    text_encoder: Model | None = Field(
        None, description="A T5 family model that embeds each distinct instruction: a hub id, a folder or `stand-in`."
    )
    text_precision: Literal["float32", "bfloat16"] = Field(
        "float32", description="What the text encoder computes in. Files are always bfloat16."
    )
