"""What LingBot-VA wants beside a LeRobot 2.1 dataset: `action_config`, numbered latent files and the empty prompt."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.files import link_or_copy
from robo_assets.engine.step import Built
from robo_assets.episodes.outputs.catalog import write_json
from robo_assets.episodes.outputs.lerobot.pack import Pack
from robo_assets.episodes.outputs.lerobot.v21 import Version21
from robo_assets.episodes.outputs.lerobot.writer import FILES_PER_CHUNK
from robo_assets.episodes.outputs.lingbot.files import LatentFiles
from robo_assets.episodes.outputs.lingbot.latents import Latents
from robo_assets.episodes.outputs.lingbot.texts import WanTexts, padded
from robo_assets.episodes.outputs.output_episode import OutputEpisode
from robo_assets.episodes.outputs.statistics import Arrays
from robo_assets.media.encoders import torch_files
from robo_assets.media.encoders.text_step import embedding_key, embeddings_of

_LATENTS = "latents/chunk-{:03d}/{}/episode_{:06d}_{}_{}.pth"


class LingBotWriter(Version21):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._noticed: dict[str, list[str]] = {}

    def add(self, batch: Sequence[OutputEpisode]) -> None:
        if not self.episodes and self.settings.text_encoder:
            texts = batch[0].upstream[WanTexts.name]
            path = self.wanted("empty_emb.pt", embedding_key(texts, ""))
            if path:
                torch_files.save(padded(embeddings_of(texts)[""]), path)
        super().add(batch)
        for episode in batch:
            files, clips = episode.upstream[LatentFiles.name], _clips(episode)
            for camera, name in self.features.cameras.items():
                for (start, end, *_), file in zip(clips, files.receipts[name].outputs, strict=True):
                    relative = _LATENTS.format(episode.index // FILES_PER_CHUNK, camera, episode.index, start, end)
                    path = self.wanted(relative, file.hash)
                    if path:
                        link_or_copy(files.out / file.path, path)
            for problem in _problems(episode):
                self._noticed.setdefault(problem, []).append(episode.id)

    def episode_entries(self, pack: Pack, summary: Path) -> dict[str, list[Any]]:
        segments = [
            [{"start_frame": start, "end_frame": end, "action_text": text} for start, end, _, text in _clips(episode)]
            for episode in pack.episodes
        ]
        return super().episode_entries(pack, summary) | {"action_config": segments}

    def finish(self, statistics: Mapping[str, Arrays]) -> None:
        super().finish(statistics)
        action = statistics.get("action", {})
        config = {
            "obs_cam_keys": list(self.features.cameras),
            "action_per_frame": 4 * self.settings.latent_frame_step,
        }
        config |= {label: found.ravel().tolist() for label, found in action.items() if label in ("q01", "q99")}
        write_json(self.output("meta/lingbot_va.json"), config)
        for problem, ids in self._noticed.items():
            self.run.note(f"{self.split}: in {counted(len(ids), 'episodes')} ({first_few(ids, 3)}), {problem}")


def _problems(episode: OutputEpisode) -> Iterator[str]:
    texts = [text for *_, text in _clips(episode)]
    if len(texts) < len(_of_any_camera(episode.upstream[Latents.name], "segments")):
        yield "a segment is too short for a latent, and is not in action_config"
    if not all(texts):
        yield "a segment has no instruction; `instruction` would give it one"
    if not {*texts} <= {*episode.tasks}:
        yield "the latents keep the instruction from before its correction, since the raw data is gone"


def _clips(episode: OutputEpisode) -> list[Any]:
    return _of_any_camera(episode.upstream[LatentFiles.name], "clips")


def _of_any_camera(built: Built, value: str) -> list[Any]:
    return list(next(iter(built.receipts.values())).values[value])
