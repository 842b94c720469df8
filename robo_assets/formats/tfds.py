"""The JSON files of a TensorFlow Datasets folder, which say what its records hold and where they lie."""

import json
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import confined, read_text
from robo_assets.formats.large_example import LargeExample

INFO, FEATURES, METADATA = "dataset_info.json", "features.json", "metadata.json"
STEPS, EPISODE_METADATA = "steps/", "episode_metadata/"
_MAX_MIB = 64
_MAX_SHARD_RECORDS = 1_000_000
_CLASSES = "tensorflow_datasets.core.features."
_TENSOR_ENCODINGS = ("none", "bytes", "zlib")
_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


class Split(Struct, rename="camel"):
    name: str
    shard_lengths: list[Annotated[int, Meta(ge=0, le=_MAX_SHARD_RECORDS)]] = []
    num_bytes: int = 0
    filepath_template: str = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class TfdsInfo(Struct, rename="camel"):
    name: str
    version: str = ""
    file_format: str = "tfrecord"
    splits: list[Split] = []
    description: str = ""

    def shard(self, split: Split, number: int) -> str:
        """Its file's name."""
        count = len(split.shard_lengths)
        index, total = (f"{value:0{max(5, len(str(count)))}d}" for value in (number, count))
        words = {"DATASET": self.name, "SPLIT": split.name, "FILEFORMAT": self.file_format}
        words |= {"SHARD_INDEX": index, "NUM_SHARDS": total, "SHARD_X_OF_Y": f"{index}-of-{total}"}
        return confined(re.sub(r"{(\w+)}", lambda word: words.get(word[1], word[0]), split.filepath_template), INFO)


class Leaf(Struct, frozen=True):
    """A feature that has no features in it. In `steps`, the shape is one step's. -1 is an unknown dimension."""

    dtype: str
    """A NumPy dtype's name, "string", or "" for what is neither."""
    shape: tuple[int, ...] = ()
    encoding: str = "none"
    """A tensor's "none", "bytes" or "zlib", or an image's "jpeg" or "png"."""
    suffix: str = ""
    """What its key in a record has beyond its path."""

    @property
    def is_image(self) -> bool:
        return self.encoding not in _TENSOR_ENCODINGS

    def read(self, example: LargeExample, path: str, rows: int | None = None) -> np.ndarray:
        """A tensor as [rows, *shape], with text as `bytes`."""
        values = example.values(path + self.suffix)
        where = f"{example.where}: {path}"
        width = math.prod(self.shape)
        if (values.dtype == object) != (self.dtype == "string" or self.encoding != "none"):
            raise BadInput(f"{where} does not hold the {self.dtype} that {FEATURES} declares")
        if self.encoding != "none":
            values = np.concatenate([np.empty(0, self.dtype), *(self.unpack(entry, where).ravel() for entry in values)])
        rows = len(values) // width if rows is None else rows
        if len(values) != rows * width:
            raise BadInput(f"{where} has {len(values):,} values; wanted {rows:,} rows of {width:,}")
        return (values if self.dtype == "string" else values.astype(self.dtype, copy=False)).reshape(rows, *self.shape)

    def stored(self, values: np.ndarray) -> np.ndarray:
        """[rows, *shape] as a record holds it. Text is `str`, and the encoding is not "zlib"."""
        if self.dtype == "string":
            return np.array([text.encode() for text in values.flat], object)
        return values if self.encoding == "none" else np.array([row.tobytes() for row in values], object)

    def unpack(self, entry: bytes, where: str) -> np.ndarray:
        """One step of an encoded tensor."""
        size = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        try:
            data = zlib.decompressobj().decompress(entry, size + 1) if self.encoding == "zlib" else entry
        except zlib.error as error:
            raise BadInput(f"{where} cannot be unpacked ({error})") from None
        if len(data) != size:
            raise BadInput(f"{where} has a step that is not {self.dtype} of the shape {list(self.shape)}")
        return np.frombuffer(data, self.dtype).reshape(self.shape)


class Legend(Struct, frozen=True):
    """What RLDS has no place for. Ours keep it in `metadata.json`, which TFDS shows as `builder.info.metadata`."""

    fps: Annotated[float, Meta(gt=0)]
    state: tuple[str, ...]
    action: tuple[str, ...]
    instruction: str
    filled: tuple[str, ...] = ()
    """The fields that the source lacked, and that say nothing."""
    names: dict[str, Any] = {}
    """Of columns' dimensions."""
    delta_actions: bool = False
    robot_type: str | None = None
    clock: str | None = None
    kinds: dict[str, Any] = {}
    """Of commands' dimensions, such as "absolute" or "delta"."""


LEGEND_KEY, SOURCE_METADATA = "robo_assets", "source_metadata"


def read_info(folder: Path) -> TfdsInfo:
    with _json(folder / INFO) as value:
        return msgspec.convert(value, TfdsInfo, strict=False)


def info_json(info: TfdsInfo) -> dict[str, Any]:
    value: dict[str, Any] = msgspec.to_builtins(info)
    for split in value["splits"]:
        split |= {"numBytes": str(split["numBytes"]), "shardLengths": list(map(str, split["shardLengths"]))}
    return value


def read_legend(folder: Path) -> Legend | None:
    if not (folder / METADATA).exists():
        return None
    with _json(folder / METADATA) as value:
        return msgspec.convert(value[LEGEND_KEY], Legend) if LEGEND_KEY in value else None


def read_features(folder: Path) -> dict[str, Leaf]:
    """By their paths, sorted."""
    with _json(folder / FEATURES) as value:
        return dict(sorted(_leaves(value, "", ()), key=lambda found: found[0]))


def features_json(leaves: Mapping[str, Leaf], path: str = "") -> dict[str, Any]:
    """The tree that `leaves` make under `path`."""

    def node(name: str, **content: Any) -> dict[str, Any]:
        return {"pythonClassName": _CLASSES + name, **content}

    leaf = leaves.get(path[:-1])
    if leaf is None:
        names = sorted({key.removeprefix(path).partition("/")[0] for key in leaves if key.startswith(path)})
        features = {name: features_json(leaves, f"{path}{name}/") for name in names}
        tree = node("features_dict.FeaturesDict", featuresDict={"features": features})
        return node("dataset_feature.Dataset", sequence={"feature": tree, "length": "-1"}) if path == STEPS else tree
    if leaf == Leaf("string"):
        return node("text_feature.Text", text={})
    typed = {"shape": {"dimensions": list(map(str, leaf.shape))}, "dtype": leaf.dtype}
    if leaf.is_image:
        unit = {"description": "Depth in millimetres. 0 is no reading."} if leaf.dtype == "uint16" else {}
        return node("image_feature.Image", image=typed | {"encodingFormat": leaf.encoding}, **unit)
    return node("tensor_feature.Tensor", tensor=typed | {"encoding": leaf.encoding})


@contextmanager
def _json(path: Path) -> Iterator[Any]:
    try:
        yield json.loads(read_text(path, _MAX_MIB))
    except FileNotFoundError:
        raise BadInput(f"{path} is missing") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, msgspec.ValidationError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BadInput(f"{path} is not as TFDS writes it: {cause}") from None


def _leaves(node: Any, path: str, lengths: tuple[int, ...]) -> Iterator[tuple[str, Leaf]]:
    """`lengths` are those of the sequences around `node`."""
    kind, content, is_proto = _unwrapped(node)
    if kind == "FeaturesDict":
        for name, child in (content.get("features", {}) if is_proto else content).items():
            yield from _leaves(child, f"{path}{name}/", lengths)
    elif kind in ("Dataset", "Sequence"):
        yield from _leaves(content["feature"], path, (*lengths, int(content.get("length") or -1)))
    else:
        leaf, inner = _leaf(kind, content), lengths[path.startswith(STEPS) :]
        if inner and leaf.encoding != "none":
            leaf = Leaf("")
        suffix = "/ragged_flat_values" if len(lengths) > 1 else ""
        yield path[:-1], Leaf(leaf.dtype, (*inner, *leaf.shape), leaf.encoding, suffix)


def _unwrapped(node: Any) -> tuple[str, Any, bool]:
    """Its class, its content, and whether that is laid out as a protobuf message. Old files have `type`."""
    if "type" in node:
        name, content, is_proto = node["type"], node["content"], "proto_cls" in node
    else:
        name, is_proto = node["pythonClassName"], "jsonFeature" not in node
        (content,) = (
            [value for value in node.values() if isinstance(value, dict)] if is_proto else node["jsonFeature"].values()
        )
    return name.rpartition(".")[2], json.loads(content) if isinstance(content, str) else content, is_proto


def _leaf(kind: str, content: Any) -> Leaf:
    if kind not in ("Tensor", "Scalar", "Image"):
        return Leaf({"Text": "string", "ClassLabel": "int64"}.get(kind, ""))
    shape, dtype = content.get("shape", {}), content["dtype"]
    listed = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
    sides = tuple(-1 if side is None else int(side) for side in listed)
    if kind == "Image":
        return Leaf(dtype, sides, content.get("encodingFormat") or content.get("encoding_format") or "png")
    encoding = (content.get("encoding") or "none").lower()
    if "float" in dtype and encoding == "none":
        return Leaf("float32", sides)  # Whatever is declared, that is what a record holds.
    if dtype in ("string", "object", "str"):
        return Leaf("string", sides)
    return Leaf(dtype, sides, encoding) if _NUMBERS.fullmatch(dtype) and encoding in _TENSOR_ENCODINGS else Leaf("")
