"""A look into a few episodes, for `inspect`: a contact sheet, and what only opening them shows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import replacing
from robo_assets.episodes.clock import clock_facts
from robo_assets.episodes.edits import shown
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.notes import Notes
from robo_assets.media.images.pictures import Pixels, tile

_FRAMES = 4
_HEIGHT = 180
_CAPTION_HEIGHT = 18
_MAX_CAMERAS = 12


@dataclass
class Preview:
    strips: dict[str, Pixels] = field(default_factory=dict)
    """Frames from start to end, as a build would show them, by caption."""
    instructions: dict[str, str] = field(default_factory=dict)
    clock_rates: list[float] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)

    def write_sheet(self, path: Path) -> None:
        width = max(480, *(strip.shape[1] for strip in self.strips.values()))
        step = _CAPTION_HEIGHT + _HEIGHT
        sheet = Image.new("RGB", (width, step * len(self.strips)), "white")
        for number, (caption, strip) in enumerate(self.strips.items()):
            ImageDraw.Draw(sheet).text((2, number * step + 4), caption, fill="black")
            sheet.paste(Image.fromarray(strip), (0, number * step + _CAPTION_HEIGHT))
        with replacing(path) as temporary:
            sheet.save(temporary, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=90)


def preview_episodes(listed_episodes: Mapping[str, ListedEpisode], most: int) -> Preview:
    """Of at most `most` episodes, evenly spread."""
    preview = Preview()
    for episode_id in _spread(list(listed_episodes), most):
        try:
            _add_episode(preview, episode_id, listed_episodes[episode_id])
        except BadInput as error:
            preview.faults[episode_id] = str(error)
        except FileNotFoundError as error:
            preview.faults[episode_id] = f"{error.filename} is missing"
    return preview


def count_tasks(listed_episodes: Mapping[str, ListedEpisode], most: int) -> tuple[Counter[str], int]:
    """How many episodes have each instruction, and in how many of them that was counted."""
    counts, opened = Counter[str](), 0
    for episode_id in _spread(list(listed_episodes), most):
        listed = listed_episodes[episode_id]
        with suppress(BadInput, FileNotFoundError), listed.open(()) as episode:
            counts.update({text if text.strip() else listed.member.named.instruction for text in episode.instructions})
            opened += 1
    return counts, opened


def _spread(ids: Sequence[str], most: int) -> list[str]:
    return [ids[round(place)] for place in np.linspace(0, len(ids) - 1, min(most, len(ids)))]


def _add_episode(preview: Preview, episode_id: str, listed: ListedEpisode) -> None:
    schema = listed.member.schema
    with listed.open() as episode:
        clock = clock_facts(schema, episode)
        preview.notes.add(episode_id, episode.notes, {"fps": schema.fps, **clock})
        preview.clock_rates += [clock["clock_fps"]] if clock else []
        preview.instructions[episode_id] = episode.instructions[0].strip() or listed.member.named.instruction
        for name, camera in list(shown(episode, schema.cameras).cameras.items())[:_MAX_CAMERAS]:
            # A decoder may reuse its buffer.
            frames = [tile([frame], 1, _HEIGHT) for frame in camera.samples(_FRAMES)]
            swap = " (red and blue swapped back)" if schema.cameras[name].swap_colours else ""
            preview.strips[f"{episode_id}: {name}{swap}"] = tile(frames, _FRAMES, _HEIGHT)
