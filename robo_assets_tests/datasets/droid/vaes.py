from robo_assets.media.encoders.vae_files import STAND_IN_CONFIG
from robo_assets.media.encoders.vae_model import seeded_autoencoder


def write_vae(folder, seed):
    """A small model of SVD's class, laid out as in SVD's pipeline folder."""
    seeded_autoencoder(STAND_IN_CONFIG | {"layers_per_block": 1}, seed).save_pretrained(folder / "vae")
    return folder
