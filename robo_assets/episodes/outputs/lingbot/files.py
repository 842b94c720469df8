"""The `latent_files` step: latents and text joined into LingBot-VA's files. So a new instruction encodes no frame."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from robo_assets.engine.errors import CheckFailed
from robo_assets.engine.state.layout import file_name
from robo_assets.engine.step import ANY_PART, Built, Check, Column, Item, Job, Part, Step, Upstream
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.lingbot.latents import Latents
from robo_assets.episodes.outputs.lingbot.segments import segments_of
from robo_assets.episodes.outputs.lingbot.texts import WanTexts, padded
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.media.encoders import torch_files
from robo_assets.media.encoders.text_step import embeddings_of

# Wan's text encoder is 4,096 wide.
_TEXT_BYTES = 2 * WanTexts.most_tokens * 4096


class LatentFiles(Step[ListedEpisode]):
    name = "latent_files"
    description = "LingBot-VA's file for each segment and camera: its latents, its frames' numbers and its text."
    version = 1
    tools = ("pytorch",)

    def __init__(self, settings: EpisodeSettings) -> None:
        self.settings, self._filters = settings, Filters(settings)

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        return {ANY_PART: self.settings.model_dump(include={"latent_frame_step"})}

    def describe(self, item: Item[ListedEpisode], upstream: Upstream) -> Mapping[str, Part]:
        listed, latents, parts = item.source, upstream[Latents.name], {}
        texts = {segment.start: segment.text for segment in segments_of(self._filters, upstream)}
        embeddings = [upstream[WanTexts.name].path()] if self.settings.text_encoder else []
        for name in latents.receipts:
            # While the latents wait to be rebuilt, theirs may be other segments.
            clips = [[start, end, frames, texts.get(start)] for start, end, frames in latents.facts(name)["clips"]]
            writes = [f"{listed.folder}/{file_name(name)}.{start}_{end}.pth" for start, end, *_ in clips]
            values = {"clips": clips, "fps": float(self.settings.output_rate(listed.member.schema))}
            parts[name] = Part((), values, writes, [latents.path(name), *embeddings])
        return parts

    def prepare(self) -> None:
        import_module("torch")

    def build(self, job: Job[ListedEpisode]) -> None:
        latents, stride = job.upstream[Latents.name], self.settings.latent_frame_step
        embeddings = embeddings_of(job.upstream[WanTexts.name]) if self.settings.text_encoder else {}
        for name, part in job.parts.items():
            (height, width), fps = latents.facts(name)["size"], part.values["fps"]
            for index, latent in enumerate(torch_files.load(latents.output(name))):
                start, end, frames, text = part.values["clips"][index]
                content = {
                    "latent": latent.permute(0, 2, 3, 1).flatten(end_dim=2).contiguous(),
                    "latent_num_frames": len(latent),
                    "latent_height": latent.shape[2],
                    "latent_width": latent.shape[3],
                    "video_num_frames": frames,
                    "video_height": height,
                    "video_width": width,
                    "text": text,
                    **({"text_emb": padded(embeddings[text])} if embeddings else {}),
                    "frame_ids": list(range(start, end, stride)[:frames]),
                    "start_frame": start,
                    "end_frame": end,
                    "fps": _whole_if_it_is(fps / stride),
                    "ori_fps": _whole_if_it_is(fps),
                }
                torch_files.save(content, job.output(name, index))
                job.count(name, files=1)

    def estimate_bytes(self, item: Item[ListedEpisode]) -> int:
        return _TEXT_BYTES * len(item.source.member.schema.cameras) if self.settings.text_encoder else 0

    def checks(self) -> Sequence[Check]:
        description = "Each file loads, and has finite latents of its stated shape and the frames of its segment."
        return [Check("finite_and_shaped", description, _check_files)]

    def columns(self) -> Sequence[Column]:
        return [
            Column("latent", "bfloat16 [frames x height x width, channels]", "The normalised means."),
            Column("frame_ids", "list of int", "The episode's rows that were encoded, evenly spaced."),
            Column("text", "string", "The segment's instruction."),
            Column(
                "text_emb", f"bfloat16 [{WanTexts.most_tokens}, width]", "With `text_encoder`. Zero after the text."
            ),
        ]


def _whole_if_it_is(rate: float) -> float:
    return int(rate) if rate.is_integer() else rate


def _check_files(built: Built) -> None:
    for name, receipt in built.receipts.items():
        for index, (start, end, frames, _) in enumerate(receipt.values["clips"]):
            path = built.output(name, index)
            content = torch_files.load(path)
            cells = content["latent_num_frames"] * content["latent_height"] * content["latent_width"]
            if len(content["latent"]) != cells or not content["latent"].isfinite().all():
                raise CheckFailed(f"{path} does not hold {cells:,} rows of finite latents")
            if sum(start <= row < end for row in content["frame_ids"]) != frames:
                raise CheckFailed(f"{path} does not list {frames} frames of the rows {start} to {end}")
