"""With trained weights. SVD's are not served everywhere; sd-vae-ft-mse has nearly the same encoder."""

import os

import diffusers
import numpy as np
import pytest
import torch

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.droid.sample import episode_files, write_sample
from robo_assets.media.encoders.latent_step import MAX_DECODED_ERROR, MAX_PRECISION_ERROR, colour_error
from robo_assets.media.encoders.vae_encoder import LatentEncoder
from robo_assets.media.encoders.vae_files import DEFAULT_VAE, locate
from robo_assets.media.encoders.vae_source import encoder_of
from robo_assets_tests.datasets.droid.trees import pixels, write_v2
from robo_assets_tests.support import SHARED, build, configure, inspect

pytestmark = [pytest.mark.weights, pytest.mark.timeout(1800)]

FT_MSE, FT_EMA = "stabilityai/sd-vae-ft-mse", "stabilityai/sd-vae-ft-ema"
PUBLISHED = SHARED / "data/droid/published"
SIZE = (192, 320)
# Rows 0 and 51 of the 97, which are the published frames 0 and 17. A frame costs seconds on a CPU.
STEP, FRAME = 51, 17
# A GPU's float32 convolutions round to TF32.
TOLERANCE = 3e-3 if torch.cuda.is_available() else 1e-4


def served(model=FT_MSE, subfolder=None):
    """Only what diffusers itself cannot get is skipped."""
    try:
        diffusers.AutoencoderKL.load_config(model, subfolder=subfolder)
    except OSError as error:
        pytest.skip(f"diffusers cannot get {model} here: {error}")
    return model


def svd():
    return os.environ.get("ROBO_ASSETS_TEST_VAE") or served(DEFAULT_VAE, "vae")


def by_diffusers(vae, frames, size):
    files = locate(vae)
    model = getattr(diffusers, files.config()["_class_name"]).from_pretrained(files.weights.parent)
    scaled = torch.from_numpy(frames).permute(0, 3, 1, 2) / 255 * 2 - 1
    with torch.no_grad():
        posterior = model.encode(torch.nn.functional.interpolate(scaled, size, mode="bilinear")).latent_dist
    return posterior.mean * model.config.scaling_factor


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def correlation(found, wanted):
    return float(torch.corrcoef(torch.stack([found.flatten(), wanted.flatten()]))[0, 1])


def test_a_generated_episode_equals_diffusers(tmp_path, out):
    raw, size = write_v2(tmp_path / "raw", {0: 4}), (32, 48)
    build(configure(DroidDataset, raw, out, vae=served(), size=size, sample_posterior=False))
    wanted = by_diffusers(FT_MSE, pixels(episode_files(raw, 0)[1])[::3], size)
    assert error(torch.load(out / "latent_videos/train/0/0.pt"), wanted) < TOLERANCE


@pytest.mark.reference
@pytest.mark.parametrize("model", [served, svd], ids=["sd-vae-ft-mse", "svd"])
def test_episode_199_equals_diffusers_and_is_like_the_published_svd_latents(episode_199, out, model):
    vae = model()
    build(configure(DroidDataset, episode_199, out, vae=vae, frame_step=STEP, sample_posterior=False))
    ours, published = (
        torch.stack([torch.load(root / f"latent_videos/val/199/{camera}.pt") for camera in range(3)])
        for root in (out, PUBLISHED)
    )
    raw_frame = pixels(episode_files(episode_199, 199)[3])[STEP : STEP + 1]

    # The published videos have been through one lossy encode since the latents were made, and raw_v21 through two.
    frames = np.stack([pixels(PUBLISHED / f"videos/val/199/{camera}.mp4")[FRAME] for camera in range(3)])
    frames, encoder, wanted = frames.astype(np.uint8), LatentEncoder(vae, SIZE), published[:, FRAME]
    right, swapped = (encoder.encode(each, None).tensor for each in (frames, frames[:1, ..., ::-1]))
    # Most processors take minutes for one whole frame in bfloat16.
    exact, rounded = (
        LatentEncoder(vae, (48, 80), precision).encode(frames[:1], None).tensor for precision in ("float32", "bfloat16")
    )
    measured = {
        "error against diffusers": error(ours[2:, 1], by_diffusers(vae, raw_frame, SIZE)),
        "correlation from raw_v21": correlation(ours, published[:, [0, FRAME]]),
        "correlation from the published frames": correlation(right, wanted),
        "error from raw_v21": error(ours[:, 1], wanted),
        "error from raw_v21, against the next frame": error(ours[:, 1], published[:, FRAME + 1]),
        "error": error(right, wanted),
        "error against the next frame": error(right, published[:, FRAME + 1]),
        "error with red and blue swapped": error(swapped, wanted[:1]),
        "error of bfloat16": error(rounded, exact),
    }
    print(*(f"{name}: {value:.3g}" for name, value in measured.items()), sep="\n")
    assert measured["error against diffusers"] < TOLERANCE
    assert measured["correlation from raw_v21"] > 0.95
    assert measured["correlation from the published frames"] > 0.97
    assert abs(right.std() / wanted.std() - 1) < 0.05
    assert measured["error from raw_v21, against the next frame"] > 1.5 * measured["error from raw_v21"]
    assert measured["error against the next frame"] > 2 * measured["error"]
    assert measured["error with red and blue swapped"] > 2 * measured["error"]
    assert 0 < measured["error of bfloat16"] < MAX_PRECISION_ERROR


def test_trained_latents_pass_the_check_on_what_they_decode_to(tmp_path, out):
    write_sample(tmp_path / "raw")
    settings = {"vae": served(FT_EMA), "size": (64, 96), "frame_step": 1000}
    build(dataset := configure(DroidDataset, tmp_path / "raw", out, **settings), items={"99"})
    check = inspect(dataset, "latents")[dataset.partitions()[0]].checks["decodes_to_its_frame"]
    assert not check.failures and 0 < check.measurements["decoded_error"] < MAX_DECODED_ERROR


@pytest.mark.reference
def test_the_limit_on_the_decoded_error_tells_published_latents_from_wrong_ones():
    vae, latent = encoder_of(served(FT_EMA)), torch.load(PUBLISHED / "latent_videos/val/199/0.pt")[:1]
    frame = pixels(PUBLISHED / "videos/val/199/0.mp4")[0].astype(np.uint8)
    with torch.no_grad():
        decoded = vae.decode(torch.cat([latent, latent / 0.18215])).add(1).mul(127.5).round().clamp(0, 255)
    right, unscaled = decoded.byte().permute(0, 2, 3, 1).contiguous().numpy()
    pairs = (right, frame), (right, frame[..., ::-1]), (unscaled, frame), (right, frame[::-1])
    errors = [colour_error(found, wanted.copy()) for found, wanted in pairs]
    print("decoded: right, swapped, unscaled and upside down:", *(f"{each:.3g}" for each in errors))
    assert 2 * errors[0] < MAX_DECODED_ERROR < min(errors[1:])
