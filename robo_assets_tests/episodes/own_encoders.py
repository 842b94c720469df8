"""Encoders of one's own, for workers to import."""

import torch

from robo_assets.media.encoders.encoder import Encoder


class Thumbnails(Encoder):
    channels, shrink = 3, 4

    def load(self):
        return torch.nn.AvgPool2d(self.shrink)

    def decode(self, latents):
        return torch.nn.functional.interpolate(latents, scale_factor=self.shrink)


class BlueForRed(Thumbnails):
    def finish(self, output, noise_seed):
        return output.flip(1)


class Misdeclared(Thumbnails):
    channels = 4
