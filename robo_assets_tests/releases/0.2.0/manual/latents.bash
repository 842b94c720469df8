printf %s '# thumbnails.py
import torch

from robo_assets.media.encoders.encoder import Encoder


class Thumbnails(Encoder):
    channels, shrink = 3, 4

    def load(self):
        return torch.nn.AvgPool2d(self.shrink)

    def decode(self, latents):
        return torch.nn.functional.interpolate(latents, scale_factor=self.shrink)
' > thumbnails.py
PYTHONPATH="$PWD" robo-assets convert raw/episodes out/thumbnails --to lerobot_v21 --set fps=10     --set vae=thumbnails:Thumbnails
