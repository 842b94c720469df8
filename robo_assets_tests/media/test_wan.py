import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from robo_assets.media.encoders.streams import Streams
from robo_assets.media.encoders.vae_encoder import LatentEncoder
from robo_assets.media.encoders.vae_files import WAN
from robo_assets.media.encoders.vae_model import seeded_autoencoder
from robo_assets.media.encoders.vae_source import encoder_of
from robo_assets_tests.media.wans import CONFIGS, by_diffusers, error, write_wan

SIZE = (32, 64)
# A GPU's float32 convolutions round to TF32.
TOLERANCE = 3e-3 if torch.cuda.is_available() else 1e-5


def clip(frames, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (frames, 30, 48, 3), np.uint8)


def encoded(encoder, frames):
    return encoder.encode(frames, None).tensor.transpose(0, 1)


@pytest.fixture(scope="module", params=CONFIGS)
def wan(request, tmp_path_factory):
    return write_wan(tmp_path_factory.mktemp("wan"), request.param)


@pytest.mark.parametrize("batch_size", [None, 10])
def test_clips_that_take_turns_each_equal_diffusers(wan, batch_size):
    encoder, clips = LatentEncoder(wan[0], SIZE, batch_size=batch_size), [clip(n, n) for n in (13, 1, 5)]
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(encoded, [encoder] * 3, clips))
    for frames, found in zip(clips, results, strict=True):
        assert error(found, by_diffusers(wan[1], frames, SIZE)) < TOLERANCE
    assert results[0][:, 0].shape == encoder_of(wan[0]).latent_shape(SIZE) in [(16, 4, 8), (48, 2, 4)]


def test_frames_past_the_last_whole_group_are_never_dropped_in_silence(wan):
    with pytest.raises(ValueError, match=r"4n \+ 1 frames, and has 3 more"):
        LatentEncoder(wan[0], SIZE).encode(clip(8), None)


def test_reduced_precision_reports_its_error(wan):
    latents = LatentEncoder(wan[0], SIZE, "bfloat16").encode(clip(5), None)
    assert latents.tensor.dtype == torch.float32 and 1e-4 < latents.precision_error < 0.05
    assert 1e-4 < error(latents.tensor.transpose(0, 1), by_diffusers(wan[1], clip(5), SIZE)) < 0.05


def test_decoding_undoes_the_normalisation(wan):
    frame = torch.rand(1, 3, 1, *SIZE, generator=torch.Generator().manual_seed(0)).mul(255).byte()
    stored = LatentEncoder(wan[0], SIZE).encode(frame[0].permute(1, 2, 3, 0).numpy(), None).tensor
    with torch.no_grad():
        assert error(encoder_of(wan[0]).decode(stored), wan[1](frame / 127.5 - 1).sample[:, :, 0]) < 10 * TOLERANCE


def test_a_long_clip_holds_a_few_chunks_at_a_time():
    alive, counts = weakref.WeakSet(), []

    def chunks():
        for _ in range(200):
            alive.add(chunk := torch.zeros(4, 8))
            counts.append(len(alive))
            yield chunk

    assert len(Streams(torch.clone, lambda frames, _: frames.sum(0, keepdim=True), 4).run(chunks())) == 200
    assert max(counts) <= 3


@pytest.mark.parametrize("version", CONFIGS)
def test_the_estimate_of_the_cost_is_near_torchs_count(version, tmp_path):
    seeded_autoencoder(CONFIGS[version] | {"num_res_blocks": 2}, 0, WAN).save_pretrained(tmp_path)
    encoder, carried = encoder_of(str(tmp_path)), {}
    model = encoder.load().requires_grad_(False)
    model(torch.zeros(1, 3, *SIZE), carried)
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(4, 3, *SIZE), carried)
    assert 4 * encoder.flops(SIZE) == pytest.approx(counter.get_total_flops(), rel=0.05)


@pytest.mark.cuda
@pytest.mark.parametrize(("precision", "compile"), [("float32", False), ("bfloat16", False), ("bfloat16", True)])
def test_on_a_gpu_clips_are_close_to_diffusers_and_the_same_in_any_company(wan, precision, compile):
    encoder, clips = LatentEncoder(wan[0], SIZE, precision, compile=compile), [clip(5 + 4 * n, n) for n in range(6)]
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(encoded, [encoder] * 6, clips))
    for frames, found in zip(clips, results, strict=True):
        assert error(found, by_diffusers(wan[1], frames, SIZE)) < (TOLERANCE if precision == "float32" else 0.05)
        assert torch.equal(found, encoded(encoder, frames))


@pytest.mark.cuda
def test_on_a_gpu_memory_does_not_grow_with_the_clip(wan):
    encoder, peaks = LatentEncoder(wan[0], (256, 256)), []
    for frames in (17, 17, 401):  # The first run tunes kernels, which takes memory of its own.
        torch.cuda.reset_peak_memory_stats()
        latents = encoded(encoder, clip(frames))
        peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[2] < 1.1 * peaks[1] + 5 * latents.nbytes
