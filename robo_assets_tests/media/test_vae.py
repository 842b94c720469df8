import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL

from robo_assets.engine.errors import BadInput, RunFailed
from robo_assets.engine.hashing import hash_file, hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.workers import devices
from robo_assets.media.encoders.batches import Batcher
from robo_assets.media.encoders.diffusers_vaes import ImageVae
from robo_assets.media.encoders.latent_step import MAX_PRECISION_ERROR
from robo_assets.media.encoders.vae_encoder import LatentEncoder
from robo_assets.media.encoders.vae_files import STAND_IN, STAND_IN_CONFIG
from robo_assets.media.encoders.vae_model import seeded_autoencoder, use_channels_last_norms
from robo_assets.media.encoders.vae_source import encoder_of

SIZE = (32, 48)
SMALL = {**STAND_IN_CONFIG, "layers_per_block": 1, "block_out_channels": [32, 32, 64, 64]}
# A GPU's float32 convolutions round to TF32, for the script as for us.
TOLERANCE = 3e-3 if torch.cuda.is_available() else 1e-4


def clip(frames, seed=0, size=(30, 48)):
    return np.random.default_rng(seed).integers(0, 256, (frames, *size, 3), np.uint8)


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def posterior(autoencoder, frames):
    scaled = torch.tensor(frames).permute(0, 3, 1, 2).float() / 255 * 2 - 1
    with torch.no_grad():
        return autoencoder.encode(torch.nn.functional.interpolate(scaled, SIZE, mode="bilinear")).latent_dist


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, autoencoder = tmp_path_factory.mktemp("pipeline"), seeded_autoencoder(SMALL, seed=1)
    autoencoder.save_pretrained(folder / "vae")
    return str(folder), autoencoder


def test_the_mean_equals_diffusers(saved):
    folder, autoencoder = saved
    latents = LatentEncoder(folder, SIZE, batch_size=4).encode(clip(7), None)
    assert latents.tensor.shape == (7, *encoder_of(folder).latent_shape(SIZE)) == (7, 4, 4, 6)
    assert latents.tensor.is_contiguous() and latents.precision_error is None
    assert error(latents.tensor, posterior(autoencoder, clip(7)).mean * 0.18215) < TOLERANCE


def test_a_plain_autoencoder_loads_from_its_own_folder(tmp_path):
    autoencoder = AutoencoderKL(**SMALL, up_block_types=["UpDecoderBlock2D"] * 4, scaling_factor=0.5)
    autoencoder.save_pretrained(tmp_path)
    found = LatentEncoder(str(tmp_path), SIZE).encode(clip(2), None).tensor
    assert error(found, posterior(autoencoder, clip(2)).mean * 0.5) < TOLERANCE


MEAN, STD = [-1.6, 0.5, 1.0, 0.2], [8.5, 5.9, 6.5, 5.3]


@pytest.mark.parametrize(
    ("config", "to_posterior"),
    [
        # As the pipelines of SD3 and FLUX, and of SDXL, undo it before they decode.
        ({"shift_factor": 0.1159, "use_quant_conv": False}, lambda latents: latents / 0.5 + 0.1159),
        (
            {"latents_mean": MEAN, "latents_std": STD},
            lambda latents: latents * torch.tensor(STD).view(4, 1, 1) / 0.5 + torch.tensor(MEAN).view(4, 1, 1),
        ),
    ],
)
def test_latents_are_shifted_and_scaled_as_the_config_says(tmp_path, config, to_posterior):
    autoencoder = AutoencoderKL(**SMALL, up_block_types=["UpDecoderBlock2D"] * 4, scaling_factor=0.5, **config)
    autoencoder.save_pretrained(tmp_path)
    found = LatentEncoder(str(tmp_path), SIZE).encode(clip(2), None).tensor
    assert error(to_posterior(found), posterior(autoencoder, clip(2)).mean) < TOLERANCE
    assert encoder_of(str(tmp_path)).recipe(ListingCache(tmp_path)).keys() == {"vae", *config} - {"use_quant_conv"}


def test_the_recipe_of_a_model_that_only_scales_is_that_of_the_first_release(tmp_path):
    AutoencoderKL(**SMALL, up_block_types=["UpDecoderBlock2D"] * 4).save_pretrained(tmp_path)
    config = {key: value for key, value in json.loads((tmp_path / "config.json").read_text()).items() if key[0] != "_"}
    assert config["shift_factor"] is None
    identity = hash_value([config, hash_file(tmp_path / "diffusion_pytorch_model.safetensors")])
    assert encoder_of(str(tmp_path)).recipe(ListingCache(tmp_path)) == {"vae": identity}


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_a_gpu_that_torch_cannot_use_is_an_error(monkeypatch):
    monkeypatch.setattr(devices, "visible_devices", lambda: [devices.Device("0", "aa")])
    with pytest.raises(RunFailed, match=r"a GPU that torch .* cannot use: .+CUDA_VISIBLE_DEVICES"):
        LatentEncoder(STAND_IN, SIZE)


def test_the_norms_used_on_a_gpu_compute_what_torchs_do():
    torch.manual_seed(0)
    encoder = AutoencoderKL(**SMALL, up_block_types=["UpDecoderBlock2D"] * 4, norm_num_groups=8).encoder
    for parameter in encoder.requires_grad_(False).parameters():
        if parameter.ndim == 1:  # Biases and norms start at values that would hide a mistake.
            parameter.normal_(0, 2)
    frames = torch.randn(3, 3, 34, 48).contiguous(memory_format=torch.channels_last)
    wanted = encoder(frames)
    use_channels_last_norms(encoder)
    assert not isinstance(encoder.conv_norm_out, torch.nn.GroupNorm)
    assert error(encoder(frames), wanted) < 1e-4


def test_draws_follow_the_posterior(saved):
    folder, autoencoder = saved
    wanted = posterior(autoencoder, clip(80))
    drawn = LatentEncoder(folder, SIZE, batch_size=16).encode(clip(80), 5).tensor
    residuals = (drawn / 0.18215 - wanted.mean) / wanted.std
    assert abs(residuals.mean()) < 0.05 and abs(residuals.std() - 1) < 0.05


def test_batch_size_and_company_do_not_change_a_clip(saved):
    clips = [clip(1 + 3 * seed, seed, (30 + seed, 48)) for seed in range(5)]
    alone, together = LatentEncoder(saved[0], SIZE, batch_size=1), LatentEncoder(saved[0], SIZE, batch_size=6)
    with ThreadPoolExecutor(5) as threads:
        results = list(threads.map(together.encode, clips, range(5)))
    for seed, (frames, result) in enumerate(zip(clips, results, strict=True)):
        assert error(result.tensor, alone.encode(frames, seed).tensor) < TOLERANCE
    assert error(alone.encode(clips[1], 9).tensor, results[1].tensor) > 0.5


def test_reduced_precision_gives_float32_and_reports_its_error(saved):
    folder, autoencoder = saved
    latents = LatentEncoder(folder, SIZE, "bfloat16").encode(clip(2), None)
    assert latents.tensor.dtype == torch.float32
    actual = error(latents.tensor, posterior(autoencoder, clip(2)).mean * 0.18215)
    assert 1e-3 < actual < MAX_PRECISION_ERROR and latents.precision_error == pytest.approx(actual, abs=TOLERANCE)


def test_a_clip_that_breaks_midway_costs_only_itself():
    def broken():
        yield from clip(5)
        raise BadInput("cut short")

    encoder = LatentEncoder(STAND_IN, SIZE, batch_size=4)
    wanted = encoder.encode(clip(3, 1), 0).tensor
    with pytest.raises(BadInput):
        encoder.encode(broken(), 0)
    assert error(encoder.encode(clip(3, 1), 0).tensor, wanted) < TOLERANCE


def through(batcher, *lengths):
    with batcher.feeding():
        chunks = [batcher.submit(torch.full((length, 1, 1, 1), float(length))) for length in lengths]
    return [chunk.result().flatten().tolist() for chunk in chunks]


def test_batches_are_filled_across_clips_and_have_one_shape():
    sizes = []
    batcher = Batcher(torch.clone, lambda batch: sizes.append(len(batch)) or batch * 2, 4, pad=True)
    assert through(batcher, 3, 2, 1) == [[6] * 3, [4] * 2, [2]]
    assert sizes == [4, 4]


@pytest.mark.parametrize("stage", ["preparation", "model"])
@pytest.mark.parametrize("fits", [2, 0])
def test_the_batch_is_halved_until_it_fits(fits, stage):
    def tight(batch):
        if len(batch) > fits:
            raise torch.OutOfMemoryError
        return batch

    batcher = Batcher(*((torch.clone, tight) if stage == "model" else (tight, torch.clone)), 8, pad=True)
    if fits:
        assert through(batcher, 8, 3) == [[8] * 8, [3] * 3] and batcher.batch_size == 2
    else:
        with pytest.raises(RunFailed, match="even one frame"):
            through(batcher, 8, 3)


def test_identity_follows_weights_and_config_but_not_the_path(saved, tmp_path):
    cache = ListingCache(tmp_path / "cache")
    copy = shutil.copytree(f"{saved[0]}/vae", tmp_path / "copy")
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps({**config, "_name_or_path": "elsewhere"}))
    identities = [encoder_of(saved[0]).recipe(cache), encoder_of(str(copy)).recipe(cache)]
    (copy / "config.json").write_text(json.dumps({**config, "scaling_factor": 1}))
    identities.append(encoder_of(str(copy)).recipe(cache))
    seeded_autoencoder(SMALL, seed=2).save_pretrained(copy)
    identities.append(encoder_of(str(copy)).recipe(cache))
    assert identities[0] == identities[1] and len({each["vae"] for each in identities}) == 3


def test_a_model_that_cannot_be_had_says_how_to_get_it(saved, tmp_path):
    with pytest.raises(RunFailed, match="gone: there is no such folder"):
        encoder_of(str(tmp_path / "gone")).recipe(ListingCache(tmp_path))
    with pytest.raises(RunFailed, match="hf download"):
        encoder_of(str(tmp_path)).recipe(ListingCache(tmp_path))
    shutil.copy(f"{saved[0]}/vae/config.json", tmp_path)
    (tmp_path / "diffusion_pytorch_model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(RunFailed, match="Git LFS pointer"):
        encoder_of(str(tmp_path)).recipe(ListingCache(tmp_path))


def test_weights_with_holes_are_refused(saved, tmp_path):
    shutil.copy(f"{saved[0]}/vae/config.json", tmp_path)
    weights = {key: value for key, value in saved[1].state_dict().items() if "encoder.conv_in" not in key}
    torch.save(weights, tmp_path / "diffusion_pytorch_model.bin")
    with pytest.raises(RunFailed, match="conv_in"):
        LatentEncoder(str(tmp_path), SIZE)


def test_the_cost_of_svd_is_its_known_254_gflop():
    config = {"block_out_channels": [128, 256, 512, 512], "layers_per_block": 2, "latent_channels": 4}
    assert ImageVae("svd", config).flops((192, 320)) == pytest.approx(254e9, rel=0.01)


@pytest.mark.cuda
@pytest.mark.parametrize(("precision", "compile"), [("float16", False), ("bfloat16", False), ("float16", True)])
def test_on_a_gpu_a_clip_is_close_to_float32_and_the_same_in_any_company(saved, precision, compile):
    encoder = LatentEncoder(saved[0], SIZE, precision, batch_size=8, compile=compile)
    clips = [clip(5 + seed, seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(encoder.encode, clips, [None] * 6))
    for frames, result in zip(clips, results, strict=True):
        assert error(result.tensor, posterior(saved[1], frames).mean * 0.18215) < MAX_PRECISION_ERROR
        assert torch.equal(result.tensor, encoder.encode(frames, None).tensor)


@pytest.mark.cuda
def test_real_exhaustion_of_gpu_memory_halves_the_batch(saved):
    encoder = LatentEncoder(saved[0], (512, 512), batch_size=64)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2e9 / torch.cuda.get_device_properties(0).total_memory)
    try:
        assert len(encoder.encode(clip(70), 0).tensor) == 70
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert encoder.batcher.batch_size < 64
