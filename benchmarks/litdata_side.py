"""Runs beside litData: `write TARS FOLDER` makes its chunks, and `time FOLDER DECODER` prints samples a second.

The chunks hold the JPEGs' own bytes. litData's decoder is torchvision's, which a CPU-only torch cannot load, so it gets
the other peers' Pillow transform, and for a sterner test the floor's decoding and scaling.
"""

import sys
import tarfile
from functools import partial
from pathlib import Path

import cv2
import litdata
import numpy as np
import torch
from litdata.streaming import Cache
from torch.utils.data import DataLoader

from benchmarks.images import BATCH, LAION_SIZE, bare_image, samples_per_second
from robo_assets_tests.readers.images.baselines import laion_sample

_DECODERS = {
    "pillow": lambda row: laion_sample(row["jpg"], row["txt"], LAION_SIZE),
    "simplejpeg": lambda row: {"jpg": bare_image(row["jpg"]), "txt": row["txt"]},
}


def write(tars: str, folder: str) -> None:
    Path(folder).mkdir()
    chunks, count = Cache(folder, chunk_bytes="64MB"), 0
    for path in sorted(Path(tars).glob("*.tar")):
        with tarfile.open(path) as tar:
            files = {member.name: tar.extractfile(member).read() for member in tar}
        for key in sorted(name.removesuffix(".jpg") for name in files if name.endswith(".jpg")):
            chunks[count], count = {"jpg": files[f"{key}.jpg"], "txt": files[f"{key}.txt"].decode()}, count + 1
    chunks.done()
    chunks.merge()
    for name, decoder in _DECODERS.items():
        np.savez(f"{folder}/first_{name}", **litdata.StreamingDataset(folder, transform=decoder)[0])


def time(folder: str, decoder: str) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    samples = litdata.StreamingDataset(folder, shuffle=True, transform=_DECODERS[decoder])
    print(samples_per_second(partial(DataLoader, samples, BATCH)))


if __name__ == "__main__":
    {"write": write, "time": time}[sys.argv[1]](*sys.argv[2:])
