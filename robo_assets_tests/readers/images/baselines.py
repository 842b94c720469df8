"""What the image readers are measured against: the reference scripts, Hugging Face `datasets` and webdataset.

The peers get the transform that a user would write around them, with Pillow, and the same crops as our readers.
"""

import importlib.util
import io
import os
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset


def load_reference(script: Path) -> ModuleType:
    """Imports a script, with stand-ins for the packages that it needs little or nothing from."""
    unused = "torchvision torchvision.transforms torchvision.transforms.functional omegaconf skimage ldm ldm.data"
    stand_ins = {name: MagicMock() for name in (*unused.split(), "ldm.modules", "ldm.modules.image_degradation")}
    stand_ins["ldm.data.base"] = SimpleNamespace(Txt2ImgIterableBaseDataset=IterableDataset)
    stand_ins["albumentations"] = SimpleNamespace(
        SmallestMaxSize=lambda max_size, interpolation: (
            lambda image: {"image": cv2.resize(image, (max_size, max_size), interpolation=interpolation)}
        ),
        CenterCrop=lambda height, width: lambda image: {"image": _square(image, height, centred=True)},
        RandomCrop=lambda height, width: lambda image: {"image": _square(image, height, centred=False)},
    )
    spec = importlib.util.spec_from_file_location(f"reference_{script.stem}", script)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    added = stand_ins.keys() - sys.modules.keys()
    sys.modules.update({name: stand_ins[name] for name in added})
    try:
        exec(compile(script.read_bytes(), script, "exec"), vars(module))
    finally:
        for name in added:
            del sys.modules[name]
    return module


def laion_sample(image: bytes, caption: str, size: int) -> dict:
    pixels = np.asarray(Image.open(io.BytesIO(image)).convert("RGB"))
    side = max(size, int(min(pixels.shape[:2]) * np.random.uniform(0.5, 1)))
    pixels = _square(pixels, side, centred=False)
    if side != size:
        pixels = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
    return {"jpg": (pixels / 127.5 - 1).astype(np.float32), "txt": caption}


def tactile_sample(image: bytes, size: int) -> torch.Tensor:
    resized = Image.open(io.BytesIO(image)).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(resized)).permute(2, 0, 1).contiguous().float().div_(255)


def hugging_face(files: list[Path], columns: list[str], cache: Path, transform):
    """Converted to Arrow ahead of time, with only the columns needed. `transform` takes one value of each."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HOME=str(cache))
    import datasets

    datasets.disable_progress_bars()
    table = datasets.Dataset.from_parquet([str(file) for file in files], columns=columns, cache_dir=str(cache))
    return table.with_transform(lambda batch: {"sample": list(map(transform, *(batch[name] for name in columns)))})


def web_dataset(files: list[Path], transform, shuffle: bool = True):
    """Shuffled only within webdataset's usual buffer of 1,000, which is all that it offers."""
    import webdataset

    stream = webdataset.WebDataset([str(file) for file in files], shardshuffle=len(files) if shuffle else False)
    return (stream.shuffle(1000) if shuffle else stream).map(lambda sample: {"sample": transform(sample)})


def _square(pixels: np.ndarray, side: int, centred: bool) -> np.ndarray:
    rooms = (length - side for length in pixels.shape[:2])
    top, left = (room // 2 if centred else np.random.randint(room + 1) for room in rooms)
    return pixels[top : top + side, left : left + side]
