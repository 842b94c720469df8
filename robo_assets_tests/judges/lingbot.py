"""How LingBot-VA's `LatentLeRobotDataset` makes samples, restated. Where it skips in silence, this fails."""

import json

import numpy as np
import pyarrow.parquet as pq
import torch


def samples_of(root):
    """One for each segment. `latents` is [channels, frames, height, width] by camera, and `actions` is by latent."""
    info, config = (json.loads((root / f"meta/{name}.json").read_text()) for name in ("info", "lingbot_va"))
    actions = np.array(pq.read_table(root / "data", partitioning=None)["action"].to_pylist())
    samples, used, first_row = [], set(), 0
    for episode in map(json.loads, (root / "meta/episodes.jsonl").read_bytes().splitlines()):
        number = episode["episode_index"]
        for segment in episode["action_config"]:
            start, end, latents = segment["start_frame"], segment["end_frame"], {}
            assert 0 <= start < end <= episode["length"] and segment["action_text"] in episode["tasks"]
            for camera in config["obs_cam_keys"]:
                folder = root / f"latents/chunk-{number // info['chunks_size']:03d}" / camera
                used.add(path := folder / f"episode_{number:06d}_{start}_{end}.pth")
                file = torch.load(path)
                sides = [file[f"latent_{side}"] for side in ("num_frames", "height", "width")]
                assert file["latent"].dtype == torch.bfloat16 and not sides[1] % 2 and not sides[2] % 2
                assert (file["start_frame"], file["end_frame"], file["text"]) == (start, end, segment["action_text"])
                latents[camera] = file["latent"].unflatten(0, sides).permute(3, 0, 1, 2)
            ids = file["frame_ids"]
            stride, frames = ids[1] - ids[0], (len(ids) - 1) // 4 + 1
            assert set(np.diff(ids)) == {stride} and len(ids) == file["video_num_frames"] == 4 * frames - 3
            assert {each.shape[1] for each in latents.values()} == {frames}
            assert (file["ori_fps"], file["fps"] * stride) == (info["fps"], info["fps"])
            own = np.pad(actions[first_row + ids[0] : first_row + end], ((4 * stride, 0), (0, 0)))
            own = own[: frames * 4 * stride].reshape(frames, config["action_per_frame"], len(config["q01"]))
            samples.append(file | {"id": episode["source_id"], "latents": latents, "actions": own})
        first_row += episode["length"]
    assert used == set(root.glob("latents/*/*/*"))
    return samples
