"""Finds a VAE's config and weights, in a folder or on the Hugging Face hub. Imports no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import RunFailed
from robo_assets.media.encoders import hub

DEFAULT_VAE = "stabilityai/stable-video-diffusion-img2vid"
STAND_IN = "stand-in"
WAN_STAND_IN = "stand-in for Wan"
"""What `stand-in` means to an output that wants a causal VAE."""
WAN = "AutoencoderKLWan"
STAND_IN_CONFIG: dict[str, Any] = {
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "block_out_channels": [32] * 4,
    "layers_per_block": 0,
    "latent_channels": 4,
}
WAN_STAND_IN_CONFIG: dict[str, Any] = {
    "base_dim": 8,
    "dim_mult": [1, 2, 4, 4],
    "num_res_blocks": 1,
    "z_dim": 48,
    "latents_mean": [0.0] * 48,
    "latents_std": [1.0] * 48,
    "is_residual": True,
    "patch_size": 2,
    "in_channels": 12,
    "out_channels": 12,
    "scale_factor_spatial": 16,
}
_SUBFOLDERS = ("vae/", "")
_WEIGHTS = tuple(f"diffusion_pytorch_model{end}" for end in (".safetensors", ".bin", ".fp16.safetensors"))
_NO_VAE = f"neither it nor its vae/ holds both config.json and {_WEIGHTS[0]}"
_IMAGE_KEYS = ("block_out_channels", "layers_per_block", "latent_channels")
_KEYS_BY_CLASS = {
    "AutoencoderKLTemporalDecoder": _IMAGE_KEYS,
    "AutoencoderKL": _IMAGE_KEYS,
    WAN: ("base_dim", "dim_mult", "num_res_blocks", "z_dim", "latents_mean", "latents_std"),
}


@dataclass(frozen=True)
class VaeFiles:
    config_file: Path
    weights: Path

    def config(self) -> dict[str, Any]:
        config = hub.read_config(self.config_file)
        found = config.get("_class_name")
        if found not in list(_KEYS_BY_CLASS):
            raise RunFailed(f"{self.config_file} describes {found!r}; wanted {' or '.join(_KEYS_BY_CLASS)}")
        missing = [key for key in _KEYS_BY_CLASS[found] if key not in config]
        if missing:
            raise RunFailed(f"{self.config_file} lacks {missing[0]}; wanted the config that diffusers saves")
        return config

    def normalisation(self) -> dict[str, Any]:
        """What the config asks for besides `scaling_factor`: nothing for SVD, SD 1 and 2, and SDXL."""
        config = self.config()
        found = {key: config[key] for key in ("shift_factor", "latents_mean", "latents_std") if config.get(key)}
        channels = config["z_dim" if config["_class_name"] == WAN else "latent_channels"]
        for key, value in found.items():
            numbers = value if isinstance(value, list) else [value]
            if len(numbers) not in (1, channels) or {type(each) for each in numbers} - {int, float}:
                raise RunFailed(f"{self.config_file} has {key} = {value}; wanted a number, or one for each channel")
        return found


def locate(vae: str, download: bool = True) -> VaeFiles:
    """`vae` is a hub id, or the absolute path of a VAE's folder or of a pipeline's with a `vae/` in it.

    Without `download`, only a hub model's config is fetched, so its `weights` may not be there.
    """
    folder = Path(vae)
    if not folder.is_absolute():
        # The local cache first: it works offline, and a new upload never swaps the model under a dataset.
        return _from_cache(vae) or _from_hub(vae, download)
    names = _choose(lambda name: (folder / name).is_file())
    if names:
        return VaeFiles(*(folder / name for name in names))
    raise unavailable(vae, _NO_VAE if folder.exists() else "there is no such folder")


def unavailable(vae: str, cause: object) -> RunFailed:
    source = "OWNER/NAME" if Path(vae).is_absolute() else vae
    is_pipeline = source == DEFAULT_VAE or source.endswith("-Diffusers")
    only_vae = " --include 'vae/*'" if is_pipeline else ""
    return RunFailed(
        f"cannot load the VAE {vae}: {cause}\n"
        f"Set `vae` to a model's folder. On a machine that reaches huggingface.co, `hf download {source}{only_vae} "
        "--local-dir DIR` makes one (after `hf auth login` if the model is gated).\n"
        "To build all but the latents for now, leave `vae` unset, or for a `droid` dataset set `latents = false`."
    )


def _choose(exists: Callable[[str], bool]) -> list[str] | None:
    """The names of the config and of the weights."""
    pairs = ([f"{folder}config.json", folder + weights] for folder in _SUBFOLDERS for weights in _WEIGHTS)
    return next((names for names in pairs if all(map(exists, names))), None)


def _from_cache(repository: str) -> VaeFiles | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        names = _choose(lambda name: isinstance(try_to_load_from_cache(repository, name), str))
    except ValueError:  # It is no valid id, which the hub's client says next.
        return None
    return VaeFiles(*(Path(str(try_to_load_from_cache(repository, name))) for name in names)) if names else None


@cache
def _from_hub(repository: str, download: bool) -> VaeFiles:
    served = hub.Repository(repository, "VAE")
    try:
        paths = served.fetch(_choose(served.has), only_first=not download)
    except hub.NotServed as cause:
        raise unavailable(repository, cause) from None
    if paths is None:
        raise unavailable(repository, _NO_VAE)
    return VaeFiles(*paths)
