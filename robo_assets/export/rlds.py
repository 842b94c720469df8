"""An RLDS split. Each record is written again, with only the fields that may be published."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from robo_assets.episodes.outputs.catalog import write_json
from robo_assets.episodes.outputs.rlds.writer import STATISTICS
from robo_assets.export.image_notes import without_notes
from robo_assets.export.job import Contents, ExportJob
from robo_assets.export.privacy import INSTRUCTIONS, Screen
from robo_assets.formats import tfds
from robo_assets.formats.large_example import LargeExample, write_entries, write_example
from robo_assets.formats.tfds import EPISODE_METADATA, SOURCE_METADATA, STEPS, Leaf, Legend
from robo_assets.formats.tfrecord import FRAMING_BYTES, list_records

_METADATA, _FILE_PATH = EPISODE_METADATA + SOURCE_METADATA, EPISODE_METADATA + "file_path"
_USAGE = """import tensorflow_datasets as tfds

episodes = tfds.load("{name}", data_dir="FOLDER", split="{split}")"""


def export_rlds(job: ExportJob) -> Contents:
    folder = next(path for path in job.files if path.endswith(f"/{tfds.INFO}")).removesuffix(tfds.INFO)
    info = tfds.read_info(job.source(folder + tfds.INFO).parent)
    leaves = tfds.read_features(job.source(folder + tfds.FEATURES).parent)
    legend = msgspec.convert(json.loads(job.source(folder + tfds.METADATA).read_bytes())[tfds.LEGEND_KEY], Legend)
    (split,) = (each for each in info.splits if each.name == job.split)
    shards = [folder + info.shard(split, number) for number in range(len(split.shard_lengths))]
    screened = _screened_fields(leaves, legend)
    for shard in shards:
        for example in _examples(job.source(shard)):
            _survey(job, example, leaves, screened)
    job.screen.require_publishable()
    # Loaders ask for `file_path` by name, so it stays, with a number in it.
    private = {path for path, field in screened.items() if field != INSTRUCTIONS and not job.screen.allows(field)}
    leaves = {path: leaf for path, leaf in leaves.items() if path not in private - {_FILE_PATH}}
    episodes = split.num_bytes = 0
    for shard in shards:
        with open(job.output(shard), "wb") as file:
            for example in _examples(job.snapshot.folder / shard):
                lists = _public_lists(example, leaves, job.screen, job.scratch)
                if _FILE_PATH in private:
                    lists[_FILE_PATH] = _text(f"episode_{episodes:06d}")
                write_example(file, lists)
                episodes += 1
            split.num_bytes += file.tell()
        job.advance()
    split.num_bytes -= FRAMING_BYTES * episodes
    # OpenVLA and Octo cache their statistics under a hash of this file, so it must follow the content.
    info.splits, info.description = [split], f"Written by robo_assets. Snapshot: {job.snapshot.record.id}"
    write_json(job.output(folder + tfds.INFO), tfds.info_json(info))
    write_json(job.output(folder + tfds.FEATURES), tfds.features_json(leaves))
    names = {key: value for key, value in legend.names.items() if STEPS + key in leaves}
    write_json(job.output(folder + tfds.METADATA), {tfds.LEGEND_KEY: msgspec.to_builtins(legend) | {"names": names}})
    if job.split == "train" and folder + STATISTICS in job.files:
        job.copy([folder + STATISTICS])
    steps = {path.removeprefix(STEPS): leaf for path, leaf in leaves.items() if path.startswith(STEPS)}
    return Contents(
        format="RLDS",
        tags=["rlds"],
        usage=_USAGE.format(name=info.name, split=job.split),
        fps=legend.fps,
        robot=legend.robot_type,
        features={name: (leaf.encoding if leaf.is_image else leaf.dtype, leaf.shape) for name, leaf in steps.items()},
    )


def _screened_fields(leaves: Mapping[str, Leaf], legend: Legend) -> dict[str, str]:
    """By path, the screen's name for metadata, text, and single whole numbers, which may stand for a person."""
    fields = {STEPS + legend.instruction: INSTRUCTIONS}
    for path, leaf in leaves.items():
        if path.startswith(EPISODE_METADATA) and path != _METADATA:
            fields[path] = path.removeprefix(EPISODE_METADATA)
        elif path.startswith(STEPS) and (leaf.dtype == "string" or ("int" in leaf.dtype and leaf.shape in ((), (1,)))):
            fields.setdefault(path, path.removeprefix(STEPS))
    return fields


def _examples(shard: Path) -> Iterator[LargeExample]:
    with open(shard, "rb") as file:
        for record in list_records(file):
            yield LargeExample(file, record, str(shard), is_checked=False)


def _survey(job: ExportJob, example: LargeExample, leaves: Mapping[str, Leaf], screened: Mapping[str, str]) -> None:
    job.see_metadata(_metadata(example))
    for path, field in screened.items():
        texts = set(example.values(path)) if leaves[path].dtype == "string" else ()
        job.screen.see(field, [text.decode() for text in texts])


def _public_lists(
    example: LargeExample, leaves: Mapping[str, Leaf], screen: Screen, scratch: Path
) -> dict[str, np.ndarray | Path]:
    lists: dict[str, np.ndarray | Path] = {}
    for number, (path, leaf) in enumerate(leaves.items()):
        if leaf.is_image:
            images, lists[path] = example.entries(path), scratch / f"{number}.images"
            with open(scratch / f"{number}.images", "wb") as file:
                write_entries(file, (without_notes(images[row]) for row in range(len(images))))
        else:
            lists[path] = example.values(path)
    return lists | {_METADATA: _text(json.dumps(screen.public(_metadata(example))))}


def _metadata(example: LargeExample) -> dict[str, Any]:
    return dict(json.loads(example.values(_METADATA)[0]))


def _text(text: str) -> np.ndarray:
    return np.array([text.encode()], object)
