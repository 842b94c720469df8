"""Two days of a simulated pushing task, as Diffusion Policy stores them."""

from pathlib import Path
from typing import Any

import numpy as np

_SIDE = 64


def write_sample(folder: Path) -> dict[str, Any]:
    for day, name in enumerate(("monday", "tuesday")):
        write_replay_buffer(folder / f"{name}.zarr", [push(seed) for seed in range(4 * day, 4 * day + 4)])
    return {"output": "lerobot", "fps": 10, "instruction": "Push the block onto the target.", "val_share": 0.25}


def push(seed: int) -> dict[str, np.ndarray]:
    """A disc rests, goes behind a block, and pushes it to the middle. Positions are in pixels."""
    random, goal = np.random.default_rng(seed), np.full(2, _SIDE / 2)
    turn, rest, approach, pushing = random.uniform(0, 2 * np.pi), *random.integers((1, 8, 8), (6, 13, 13))
    away = np.array([np.cos(turn), np.sin(turn)])
    start, block, behind = goal + 26 * away[::-1] * (1, -1), goal + 16 * away, 9 * away
    path = np.linspace(block, goal, pushing)
    disc = np.vstack([np.tile(start, (rest, 1)), np.linspace(start, block + behind, approach), path + behind])
    blocks = np.vstack([np.tile(block, (rest + approach, 1)), path])
    places = np.moveaxis(np.mgrid[:_SIDE, :_SIDE], 0, -1)
    frames = np.full((len(disc), _SIDE, _SIDE, 3), 235, np.uint8)
    frames[:, np.abs(places - goal).max(axis=-1) < 7] = 150, 215, 150
    frames[np.abs(places - blocks[:, None, None]).max(axis=-1) < 5] = 215, 70, 55
    frames[np.linalg.norm(places - disc[:, None, None], axis=-1) < 4] = 55, 95, 215
    return {
        "state": np.hstack([disc, blocks]).astype(np.float32),
        "action": np.vstack([disc[1:], disc[-1:]]).astype(np.float32),
        "distance": np.linalg.norm(blocks - goal, axis=1).astype(np.float32),
        "top": frames,
    }


def write_replay_buffer(root: Path, episodes: list[dict[str, np.ndarray]], rows_per_chunk: int = 16) -> None:
    import zarr

    arrays = {f"data/{name}": np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}
    arrays["meta/episode_ends"] = np.cumsum([len(next(iter(episode.values()))) for episode in episodes])
    group = zarr.open_group(root, mode="w", zarr_format=2)
    for name, values in arrays.items():
        chunks = (rows_per_chunk, *values.shape[1:])
        group.create_array(name, data=values, chunks=chunks, config={"write_empty_chunks": True})
