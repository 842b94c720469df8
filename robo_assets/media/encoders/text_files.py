"""Finds a T5 family model's files, in a folder or on the Hugging Face hub. Imports no torch."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import BadInput, NotFetched, RunFailed
from robo_assets.engine.files import lfs_complaint, read_text
from robo_assets.engine.hashing import hash_file, hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.media.encoders import hub
from robo_assets.media.encoders.vae_files import STAND_IN

CLASSES = {"t5": "T5EncoderModel", "mt5": "MT5EncoderModel", "umt5": "UMT5EncoderModel"}
# A pipeline, such as Wan's, keeps the model and the tokenizer in a folder each.
_LAYOUTS = (("text_encoder/", "tokenizer/"), ("", ""))
_WEIGHTS = (("model", ".safetensors"), ("pytorch_model", ".bin"))
_NO_MODEL = "it lacks config.json, weights or a tokenizer. For a pipeline, name the folder above text_encoder/"


@dataclass(frozen=True)
class TextFiles:
    config_file: Path
    vocabulary: Path
    weights: list[Path]

    def config(self) -> dict[str, Any]:
        try:
            config = dict(json.loads(read_text(self.config_file, max_mib=1)))
        except (BadInput, ValueError, TypeError, RecursionError) as error:
            raise RunFailed(f"{self.config_file} is not a model's config: {error}") from None
        if (found := config.get("model_type")) not in list(CLASSES):
            raise RunFailed(f"{self.config_file} describes {found!r}; `text_encoder` wants {' or '.join(CLASSES)}")
        return config


def text_recipe(model: str, cache: ListingCache) -> str:
    """The same wherever the model is stored. Only a build, whose cache is writable, downloads weights."""
    if model == STAND_IN:
        return STAND_IN
    files = locate_text(model, download=cache.writable)
    config = {key: at for key, at in files.config().items() if not key.startswith(("_", "transformers_version"))}
    if not all(map(Path.exists, paths := [files.vocabulary, *files.weights])):
        raise NotFetched(f"the text encoder {model} is not downloaded; a build fetches it")
    if complaint := next(filter(None, map(lfs_complaint, paths)), None):
        raise unavailable(model, complaint)
    return hash_value([config, cache.get("text-weights", paths, None, list[str], lambda: list(map(hash_file, paths)))])


def locate_text(model: str, download: bool = True) -> TextFiles:
    """Without `download`, only a hub model's config is fetched."""
    # The local cache first: it works offline, and a new upload never swaps the model under a dataset.
    folder = Path(model) if (is_folder := Path(model).is_absolute()) else _cached_folder(model)
    present = [str(at.relative_to(folder)) for depth in ("*", "*/*") for at in folder.glob(depth)] if folder else []
    if folder and (names := _choose(present)):
        paths: list[Path] | None = [folder / name for name in names]
    elif is_folder:
        raise unavailable(model, _NO_MODEL if Path(model).exists() else "there is no such folder")
    else:
        try:
            paths = hub.fetch(model, "text encoder", _choose, only_first=not download)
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


def _choose(names: Collection[str]) -> list[str] | None:
    """The config, the vocabulary and then the rest, if none is missing."""
    for model, tokenizer in _LAYOUTS:
        vocabularies = [name for name in (f"{tokenizer}tokenizer.json", f"{tokenizer}spiece.model") if name in names]
        optional = [name for name in [f"{tokenizer}special_tokens_map.json"] if name in names]
        for stem, suffix in _WEIGHTS if vocabularies else ():
            wanted = [f"{model}config.json", vocabularies[0], f"{tokenizer}tokenizer_config.json", *optional]
            wanted += _weights(names, model + stem, suffix)
            if all(name in names for name in wanted):
                return wanted
    return None


def _weights(names: Collection[str], stem: str, suffix: str) -> list[str]:
    """One file, or all the shards that the first one's name counts."""
    first = next(filter(None, (re.fullmatch(rf"{stem}-00001-of-(\d{{5}}){suffix}", name) for name in names)), None)
    if stem + suffix in names or not first:
        return [stem + suffix]
    shards = (f"{stem}-{number + 1:05d}-of-{first[1]}{suffix}" for number in range(int(first[1])))
    return [f"{stem}{suffix}.index.json", *shards]


def _cached_folder(repository: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for name in (f"{model}config.json" for model, _ in _LAYOUTS):
        try:
            if isinstance(found := try_to_load_from_cache(repository, name), str):
                return Path(found.removesuffix(name))
        except ValueError:  # It is no valid id, which the hub's client says next.
            break
    return None
