"""Finds a VAE's config and weights, in a folder or on the Hugging Face hub. Imports no torch."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import RunFailed

DEFAULT_VAE = "stabilityai/stable-video-diffusion-img2vid"
STAND_IN = "stand-in"
CLASSES = ("AutoencoderKLTemporalDecoder", "AutoencoderKL")
STAND_IN_CONFIG: dict[str, Any] = {
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "block_out_channels": [32] * 4,
    "layers_per_block": 0,
    "latent_channels": 4,
}
_SUBFOLDERS = ("vae/", "")
_WEIGHTS = tuple(f"diffusion_pytorch_model{end}" for end in (".safetensors", ".bin", ".fp16.safetensors"))


@dataclass(frozen=True)
class VaeFiles:
    config_file: Path
    weights: Path

    def config(self) -> dict[str, Any]:
        try:
            config = dict(json.loads(self.config_file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise RunFailed(f"{self.config_file} is not a model's config: {error}") from None
        if (found := config.get("_class_name")) not in CLASSES:
            raise RunFailed(f"{self.config_file} describes {found!r}; wanted {' or '.join(CLASSES)}")
        return config


def locate(vae: str) -> VaeFiles:
    """`vae` is a hub id, or the absolute path of a VAE's folder or of a pipeline's with a `vae/` in it."""
    if not Path(vae).is_absolute():
        return _from_hub(vae)
    for folder in (Path(vae, subfolder) for subfolder in _SUBFOLDERS):
        weights = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
        if weights and (folder / "config.json").is_file():
            return VaeFiles(folder / "config.json", weights)
    raise unavailable(vae, f"neither it nor its vae/ holds both config.json and {_WEIGHTS[0]}")


def unavailable(vae: str, cause: object) -> RunFailed:
    source = DEFAULT_VAE if Path(vae).is_absolute() else vae
    return RunFailed(
        f"cannot load the VAE {vae}: {cause}\n"
        f"Get it on a machine that reaches huggingface.co, with `hf download {source} --include 'vae/*' "
        "--local-dir DIR` (after `hf auth login` if the model is gated), and set `vae` to DIR. "
        "`latents = false` builds everything else; latents can be added later."
    )


@cache
def _from_hub(repository: str) -> VaeFiles:
    try:
        # The local cache first: it works offline, and a new upload never swaps the model under a dataset.
        return _fetch(repository, local=True)
    except (OSError, ValueError):
        pass
    try:
        return _fetch(repository, local=False)
    except Exception as error:  # The client's errors share no base class: some are its HTTP library's.
        raise unavailable(repository, str(error).strip().partition("\n")[0] or type(error).__name__) from None


def _fetch(repository: str, local: bool) -> VaeFiles:
    from huggingface_hub import errors, hf_hub_download

    def first_of(names: list[str]) -> tuple[str, Path]:
        for name in names:
            try:
                return name, Path(hf_hub_download(repository, name, local_files_only=local))
            except errors.EntryNotFoundError as error:
                if not local and isinstance(error, errors.LocalEntryNotFoundError):
                    raise  # The hub did not answer, which says nothing about the file.
        raise FileNotFoundError(f"it has none of {', '.join(names)}")

    name, config = first_of([f"{subfolder}config.json" for subfolder in _SUBFOLDERS])
    return VaeFiles(config, first_of([name.removesuffix("config.json") + weights for weights in _WEIGHTS])[1])
