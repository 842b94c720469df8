import pytest
import torch

from robo_assets.engine.running import inspection
from robo_assets.media.encoders.vae_encoder import LatentEncoder
from robo_assets.media.encoders.vae_files import STAND_IN_CONFIG
from robo_assets.media.encoders.vae_model import seeded_autoencoder
from robo_assets.media.encoders.vae_source import encoder_of
from robo_assets_tests.episodes import recordings
from robo_assets_tests.media.wans import error
from robo_assets_tests.support import build, inspect

CHECK = "decodes_to_its_frame"


@pytest.mark.parametrize(
    ("class_name", "config"),
    [
        ("AutoencoderKLTemporalDecoder", {}),
        ("AutoencoderKL", {"up_block_types": ["UpDecoderBlock2D"] * 4, "shift_factor": 0.5, "scaling_factor": 1.5}),
    ],
)
def test_an_image_vae_decodes_as_diffusers_does(tmp_path, class_name, config):
    autoencoder = seeded_autoencoder(STAND_IN_CONFIG | {"layers_per_block": 1} | config, 0, class_name).eval()
    autoencoder.save_pretrained(tmp_path)
    frame = torch.rand(1, 3, 16, 24, generator=torch.Generator().manual_seed(0)).mul(255).byte()
    stored = LatentEncoder(str(tmp_path), (16, 24)).encode(frame.permute(0, 2, 3, 1).numpy(), None).tensor
    with torch.no_grad():
        assert error(encoder_of(str(tmp_path)).decode(stored), autoencoder(frame / 127.5 - 1).sample) < 1e-2


def test_one_episode_of_a_partition_is_decoded_and_a_wrong_scale_is_found(tmp_path, out, monkeypatch):
    for number in range(3):
        recordings.record(tmp_path / "raw", number)
    vae = "robo_assets_tests.episodes.own_encoders:Thumbnails"
    build(dataset := recordings.recordings(tmp_path / "raw", out, output="ctrl_world", vae=vae))
    monkeypatch.setattr(inspection, "_ITEMS_PER_SAMPLE", 1)
    (found,) = inspect(dataset, "latents", pictures=1).values()
    assert (found.checks["finite_and_shaped"].checked, found.checks[CHECK].checked) == (3, 1)
    assert not found.checks[CHECK].failures and "what its latent decodes to" in found.picture.caption
    for path in out.glob("latent_videos/*/*/*"):
        torch.save(torch.load(path) * 0.7, path)
    assert "another model, scaling or" in inspect(dataset, "latents").popitem()[1].checks[CHECK].failures[0]
