"""Finds a T5 family model's files, in a folder or on the Hugging Face hub. Imports no torch."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import BadInput, NotFetched, RunFailed
from robo_assets.engine.files import confined, lfs_complaint, read_text
from robo_assets.engine.hashing import hash_file, hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.media.encoders import hub
from robo_assets.media.encoders.vae_files import STAND_IN

CLASSES = {"t5": "T5EncoderModel", "mt5": "MT5EncoderModel", "umt5": "UMT5EncoderModel"}
# A pipeline, such as Wan's, keeps the model and the tokenizer in a folder each.
_LAYOUTS = (("text_encoder/", "tokenizer/"), ("", ""))
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_NO_MODEL = "it lacks config.json, weights or a tokenizer. For a pipeline, name the folder above text_encoder/"


@dataclass(frozen=True)
class TextFiles:
    config_file: Path
    vocabulary: Path
    weights: list[Path]

    def config(self) -> dict[str, Any]:
        config = hub.read_config(self.config_file)
        found = config.get("model_type")
        if found not in list(CLASSES):
            raise RunFailed(f"{self.config_file} describes {found!r}; `text_encoder` wants {' or '.join(CLASSES)}")
        return config


def text_recipe(model: str, cache: ListingCache) -> str:
    """The same wherever the model is stored. Only a build, whose cache is writable, downloads weights."""
    if model == STAND_IN:
        return STAND_IN
    files = locate_text(model, download=cache.writable)
    config = {key: value for key, value in files.config().items() if not key.startswith(("_", "transformers_version"))}
    paths = [files.vocabulary, *files.weights]
    if not all(map(Path.exists, paths)):
        raise NotFetched(f"the text encoder {model} is not downloaded; a build fetches it")
    complaint = next(filter(None, map(lfs_complaint, paths)), None)
    if complaint:
        raise unavailable(model, complaint)
    return hash_value([config, cache.get("text-weights", paths, None, list[str], lambda: list(map(hash_file, paths)))])


def locate_text(model: str, download: bool = True) -> TextFiles:
    """Without `download`, only a hub model's config is fetched."""
    # The local cache first: it works offline, and a new upload never swaps the model under a dataset.
    is_folder = Path(model).is_absolute()
    folder = Path(model) if is_folder else _cached_folder(model)
    names = _choose(lambda name: (folder / name).is_file(), folder.joinpath) if folder else None
    if folder and names:
        paths: list[Path] | None = [folder / name for name in names]
    elif is_folder:
        raise unavailable(model, _NO_MODEL if Path(model).exists() else "there is no such folder")
    else:
        served = hub.Repository(model, "text encoder")
        try:
            paths = served.fetch(_choose(served.has, served.download), only_first=not download)
        except hub.NotServed as cause:
            raise unavailable(model, cause) from None
    if paths is None:
        raise unavailable(model, _NO_MODEL)
    return TextFiles(paths[0], paths[1], [path for path in paths[2:] if path.suffix != ".json"])


def unavailable(model: str, cause: object) -> RunFailed:
    source = "OWNER/NAME" if Path(model).is_absolute() else model
    return RunFailed(
        f"cannot load the text encoder {model}: {cause}\nSet `text_encoder` to a model's folder. On a machine that "
        f"reaches huggingface.co, `hf download {source} --local-dir DIR` makes one."
    )


def _choose(has: Callable[[str], bool], get: Callable[[str], Path]) -> list[str] | None:
    """The config, the vocabulary and then the rest, if none is missing."""
    for model, tokenizer in _LAYOUTS:
        configs = [f"{model}config.json", f"{tokenizer}tokenizer_config.json"]
        if not all(map(has, configs)):
            continue
        vocabulary = next(filter(has, (f"{tokenizer}tokenizer.json", f"{tokenizer}spiece.model")), None)
        optional = filter(has, [f"{tokenizer}special_tokens_map.json"])
        for name in _WEIGHTS if vocabulary else ():
            weights = _weights(model, name, has, get)
            if vocabulary and all(map(has, weights)):
                return [configs[0], vocabulary, configs[1], *optional, *weights]
    return None


def _weights(folder: str, name: str, has: Callable[[str], bool], get: Callable[[str], Path]) -> list[str]:
    """One file, or an index and the shards that it names."""
    index = f"{folder}{name}.index.json"
    if has(folder + name) or not has(index):
        return [folder + name]
    try:
        shards = json.loads(read_text(get(index), max_mib=16))["weight_map"].values()
        return [index, *sorted({folder + confined(shard, index) for shard in shards})]
    except (BadInput, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise RunFailed(f"{get(index)} is not an index of a model's shards: {error}") from None


def _cached_folder(repository: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for name in (f"{model}config.json" for model, _ in _LAYOUTS):
        try:
            found = try_to_load_from_cache(repository, name)
            if isinstance(found, str):
                return Path(found.removesuffix(name))
        except ValueError:  # It is no valid id, which the hub's client says next.
            break
    return None
