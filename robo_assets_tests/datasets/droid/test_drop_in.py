"""Against what Ctrl-World's extract_latent.py made of an episode of ours, kept in `drop_in/`.

`python -m robo_assets_tests.datasets.droid.test_drop_in PATH/TO/extract_latent.py` wrote that folder: `raw` with the
demo's generator, and `expected` by running the script on it, with its defaults and the VAE of `write_sharp_vae`.
"""

import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

from robo_assets.datasets.droid import sample
from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.droid.sample_scene import BLOCKS, draw, pick_and_place
from robo_assets.media.encoders.vae_files import STAND_IN_CONFIG
from robo_assets.media.encoders.vae_model import seeded_autoencoder
from robo_assets_tests.datasets.droid.trees import annotation, psnr
from robo_assets_tests.support import build, configure

RAW, EXPECTED = (Path(__file__).with_name("drop_in") / name for name in ("raw", "expected"))
EPISODE, ROWS = 99, 5


def write_sharp_vae(folder):
    """Its posterior is so narrow that the script's unseeded draw is the mean. NumPy keeps the weights the same."""
    autoencoder, random = seeded_autoencoder(STAND_IN_CONFIG, seed=0).requires_grad_(False), np.random.RandomState(0)
    for name, weights in sorted(autoencoder.named_parameters()):
        if name.startswith(("encoder.", "quant_conv.")):
            weights.copy_(torch.from_numpy(random.normal(0, weights[0].numel() ** -0.5, weights.shape)))
    autoencoder.quant_conv.bias[4:] -= 100
    autoencoder.save_pretrained(folder / "vae")
    return str(folder)


def test_annotation_videos_and_latents_are_the_scripts(out, tmp_path):
    build(configure(DroidDataset, RAW, out, vae=write_sharp_vae(tmp_path)))
    ours, theirs = annotation(out, EPISODE), annotation(EXPECTED, EPISODE)
    assert [pair for pair in ours.items() if pair[0] != "joints"] == list(theirs.items())
    for video, latents in zip(theirs["videos"], theirs["latent_videos"], strict=True):
        assert psnr(out / video["video_path"], EXPECTED / video["video_path"]) >= 38
        found, wanted = (torch.load(root / latents["latent_video_path"]) for root in (out, EXPECTED))
        assert found.shape == wanted.shape
        assert (found - wanted).norm() / wanted.norm() < (3e-3 if torch.cuda.is_available() else 1e-4)


def record(script_file):
    import imageio_ffmpeg
    import mediapy

    motion = pick_and_place(ROWS, np.random.default_rng(0))
    table, *videos = sample.episode_files(RAW, EPISODE)
    pq.write_table(sample.droid_rows(EPISODE, motion), table)
    for camera, video in enumerate(videos):
        sample.write_av1(video, (draw(motion, frame, camera, next(iter(BLOCKS))) for frame in range(ROWS)))
    sample.write_meta(RAW, [{"episode_index": EPISODE, "tasks": ["Put the block on the plate"], "length": ROWS}])

    mediapy.set_ffmpeg(imageio_ffmpeg.get_ffmpeg_exe())
    spec = importlib.util.spec_from_file_location("script", script_file)
    spec.loader.exec_module(script := importlib.util.module_from_spec(spec))
    with tempfile.TemporaryDirectory() as folder:
        script.EncodeLatentDataset(str(RAW), str(EXPECTED), write_sharp_vae(Path(folder)), "cpu")[0]


if __name__ == "__main__":
    record(sys.argv[1])
