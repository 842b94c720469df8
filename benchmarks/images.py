"""The LAION and tactile readers, fully shuffled, on 2 shards of 5,000 rows, against the scripts and their peers."""

import io
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import torch
from torch.utils.data import DataLoader

from benchmarks.harness import WORKERS, Bench, ratios, robo_assets, time_command
from robo_assets.datasets.laion.sample import paint_landscape, write_download
from robo_assets.datasets.tactile.sample import OBJECTS, frame_row, press, write_frames
from robo_assets.readers.laion import LAIONBase
from robo_assets.readers.tactile import ParquetFileShuffleSampler, TactileParquetDataset
from robo_assets_tests.readers.images import baselines

SHARDS, ROWS = 2, 5000
LAION_SIZE, TACTILE_SIZE = 256, 128
BATCH = 32
SECONDS = 1.5
SCALE_SHARDS = 40_000
ROOT = Path(__file__).resolve().parents[1]
clock = time.perf_counter


def run(bench: Bench) -> None:
    torch_threads, cv2_threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    _laion(bench, bench.folder / "laion")
    shutil.rmtree(bench.folder / "laion")
    _tactile(bench, bench.folder / "tactile")
    # Later benchmarks share this process.
    torch.set_num_threads(torch_threads)
    cv2.setNumThreads(cv2_threads)


def write_scale_tree(folder: Path, share: float) -> dict:
    """40,000 shards in 4 download folders, each of 4 rows. A hundred distinct shards are copied round."""
    models = folder / ".models"
    for number in range(100):
        images = (np.asarray(paint_landscape(4 * number + row, 16, 16)[0]) for row in range(4))
        write_download(models, number, [_download(number, row, _jpeg(image, 75)) for row, image in enumerate(images)])
    for number in range(max(1, round(SCALE_SHARDS * share))):
        part = folder / f"part-{number // 10_000}"
        part.mkdir(exist_ok=True)
        for suffix in (".parquet", "_stats.json"):
            shutil.copyfile(models / f"{number % 100:05d}{suffix}", part / f"{number % 10_000:05d}{suffix}")
    shutil.rmtree(models)
    return {"size": 16}


def _laion(bench: Bench, folder: Path) -> None:
    raw, tars = folder / "raw", folder / "tars"
    scenes = [np.asarray(paint_landscape(seed, 384, 384)[0]) for seed in range(200)]
    for number, images in enumerate(_shards_of_images(scenes, (LAION_SIZE, LAION_SIZE), 95, detail=12, grain=4)):
        rows = [_download(number, row, image) for row, image in enumerate(images)]
        # The script looks exactly one folder down.
        write_download(raw / "part-0", number, rows)
        write_download(tars, number, rows, as_tar=True)
    ours = LAIONBase(_build(bench, "laion", raw, 'pack="encoded"'), size=LAION_SIZE)
    sample = partial(baselines.laion_sample, size=LAION_SIZE)
    peer = baselines.hugging_face(ours.files, ["jpg", "caption"], folder / "cache", sample)
    stream = partial(baselines.web_dataset, sorted(tars.glob("*.tar")), lambda s: sample(s["jpg"], s["txt"].decode()))
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        module = baselines.load_reference(bench.reference / "laion_dataset.py")
        script = module.LAIONBase(str(raw), size=LAION_SIZE, min_crop_f=1.0)
    first = next(iter(stream(shuffle=False)))["sample"]
    path, _, row = script.data_info[7]
    for theirs, index in (
        (peer[ROWS + 1]["sample"], ROWS + 1),
        (first, 0),
        (script[7], int(Path(path).stem) * ROWS + row),
    ):
        assert np.array_equal(theirs["jpg"], ours[index]["jpg"]) and theirs["txt"] == ours[index]["txt"]
    _litdata("write", tars, chunks := folder / "chunks")
    for decoder in ("pillow", "simplejpeg"):
        theirs = np.load(chunks / f"first_{decoder}.npz")
        assert np.array_equal(theirs["jpg"], ours[0]["jpg"]) and theirs["txt"] == ours[0]["txt"]
    script.min_crop_f = 0.5
    loaders = {
        'robo_assets, "encoded"': lambda: _shuffled(ours),
        "the floor: decoding, scaling and batching alone": lambda: DataLoader(
            rows, BATCH, True, collate_fn=_bare_batch
        ),
        "datasets": lambda: DataLoader(peer, BATCH, shuffle=True),
        "webdataset": lambda: DataLoader(stream(), BATCH),
        "the script": lambda: DataLoader(script, 1, shuffle=True),
    }
    apart = {
        "litData": lambda: float(_litdata("time", chunks, "pillow")),
        "litData with the floor's decoder": lambda: float(_litdata("time", chunks, "simplejpeg")),
    }
    encoded, floor, hugging, web, old, lit, tuned = _rates(bench, "LAION", loaders, apart)
    bench.report("LAION against litData", ratios(encoded, lit), "times", at_least=1)
    bench.report("LAION against litData with the floor's decoder", ratios(encoded, tuned), "times", at_least=1)
    bench.report("LAION against the script", ratios(encoded, old), "times", at_least=100)
    bench.report("LAION against datasets", ratios(encoded, hugging), "times", at_least=1.3)
    bench.report(
        "LAION against the better of datasets and webdataset",
        ratios(encoded, list(map(max, hugging, web))),
        "times",
        at_least=1.7,
    )
    bench.report("LAION against the floor", ratios(encoded, floor), "times")


def _bare_batch(rows: list[dict]) -> torch.Tensor:
    """The least that any reader does, from JPEGs that are already in memory."""
    return torch.stack([bare_image(row["jpg"]) for row in rows])


def bare_image(jpeg: bytes) -> torch.Tensor:
    return torch.from_numpy(simplejpeg.decode_jpeg(jpeg)).float().sub_(127.5).div_(127.5)


def _litdata(*arguments: str | Path) -> str:
    """In its own environment, and with no network."""
    python = ROOT / ".venv/litdata/bin/python"
    command = ["unshare", "--net", "--map-root-user", python, "-m", "benchmarks.litdata_side", *arguments]
    quiet = {"LITDATA_DISABLE_VERSION_CHECK": "1", "AWS_EC2_METADATA_DISABLED": "true"}
    return time_command(command, ROOT, quiet).stdout


def _tactile(bench: Bench, folder: Path) -> None:
    raw, tars = folder / "raw", folder / "tars"
    scenes = [press(name, pose, "left", 1, 720, 540) for name in OBJECTS for pose in range(3)]
    template = frame_row(scenes[0][:480, :640], "ball", 0, "left")
    for number, images in enumerate(_shards_of_images(scenes, (480, 640), 92, detail=2, grain=0.9)):
        rows = [template | {"image": image, "init_pose": row // 200} for row, image in enumerate(images)]
        write_frames(raw / f"train-{number:05d}-of-{SHARDS:05d}.parquet", rows)
        write_download(tars, number, [_download(number, row, image) for row, image in enumerate(images)], as_tar=True)
    pixels = TactileParquetDataset(_build(bench, "tactile", raw, 'pack="pixels"'))
    encoded_folder = _build(bench, "tactile", raw, 'pack="encoded"')
    exact, scaled = (TactileParquetDataset(encoded_folder, scaled_decode=choice) for choice in (False, True))
    sample = partial(baselines.tactile_sample, size=TACTILE_SIZE)
    peer = baselines.hugging_face(pixels.files, ["image"], folder / "cache", sample)
    stream = partial(baselines.web_dataset, sorted(tars.glob("*.tar")), lambda s: sample(s["jpg"]))
    module = baselines.load_reference(bench.reference / "tactile_dataset.py")
    script = module.TactileParquetDataset(raw)
    assert torch.equal(next(iter(stream(shuffle=False)))["sample"], script[0])
    errors = []
    for index in range(0, len(script), len(script) // 100):
        assert all(
            torch.equal(script[index], tensor) for tensor in (pixels[index], exact[index], peer[index]["sample"])
        )
        errors.append(255 * (scaled[index] - script[index]).abs())
    bench.report("tactile, scaled decode, mean error", [torch.stack(errors).mean().item()], "levels of 255")
    bench.report("tactile, scaled decode, largest error", [torch.stack(errors).max().item()], "levels of 255")
    loaders = {
        'robo_assets, "pixels"': lambda: _shuffled(pixels),
        "robo_assets, scaled decode": lambda: _shuffled(scaled),
        'robo_assets, "encoded"': lambda: _shuffled(exact),
        "datasets": lambda: DataLoader(peer, BATCH, shuffle=True),
        "webdataset": lambda: DataLoader(stream(), BATCH),
        "the script with its sampler": lambda: DataLoader(
            script, BATCH, sampler=module.ParquetFileShuffleSampler(script)
        ),
    }
    packed, quick, _, hugging, web, old = _rates(bench, "tactile", loaders)
    best = list(map(max, hugging, web))
    bench.report('tactile "pixels" against the script', ratios(packed, old), "times", at_least=10)
    bench.report('tactile "pixels" against datasets', ratios(packed, hugging), "times", at_least=10)
    bench.report('tactile "pixels" against the better peer', ratios(packed, best), "times", at_least=20)
    bench.report("tactile scaled decode against the better peer", ratios(quick, best), "times", at_least=3)


def _build(bench: Bench, kind: str, raw: Path, setting: str) -> Path:
    out = raw.with_name("out-" + "".join(filter(str.isalpha, setting)))
    place = ("--kind", kind, "--raw", raw, "--out", out)
    timing = robo_assets("build", *place, "--set", setting, "--workers", str(WORKERS), cwd=bench.folder)
    bench.report(f"{kind} build, {setting}", [SHARDS * ROWS / timing.seconds], "images a second, start-up included")
    return out


def _shuffled(dataset) -> DataLoader:
    return DataLoader(dataset, BATCH, sampler=ParquetFileShuffleSampler(dataset, seed=int(torch.randint(2**31, ()))))


def _rates(
    bench: Bench,
    kind: str,
    loaders: dict[str, Callable[[], DataLoader]],
    apart: dict[str, Callable[[], float]] | None = None,
) -> list[list[float]]:
    """Those `apart` time themselves, in a process of their own."""
    rates = bench.in_turn(
        {name: partial(samples_per_second, loader) for name, loader in loaders.items()} | (apart or {})
    )
    for name, values in rates.items():
        bench.report(f"{kind}, {name}", values, "samples a second")
    return list(rates.values())


def samples_per_second(make_loader: Callable[[], DataLoader]) -> float:
    """In one process, batching included. The first batches, which fill buffers and caches, are not timed."""
    loader = make_loader()
    batches = chain.from_iterable(repeat(loader))
    list(islice(batches, 2))
    started, count = clock(), 0
    while clock() - started < SECONDS or count < 3:
        next(batches)
        count += 1
    return count * loader.batch_size / (clock() - started)


def _shards_of_images(
    scenes: list[np.ndarray], shape: tuple[int, int], quality: int, detail: float, grain: float
) -> Iterable[list[bytes]]:
    """Distinct cuts of the scenes, under texture at every scale and sensor noise, so they compress as photos do."""
    random = np.random.default_rng(0)
    height, width = shape
    octaves = (random.normal(size=(1024 // step, 1024 // step, 3)).astype(np.float32) for step in (4, 8, 16, 32, 64))
    texture = sum(cv2.resize(octave, (1024, 1024), interpolation=cv2.INTER_CUBIC) for octave in octaves) / 2
    texture = detail * (0.7 * texture[..., :1] + 0.3 * texture) + grain * random.normal(size=(1024, 1024, 1))
    texture = np.rint(texture).astype(np.int8)

    def cut(pixels: np.ndarray) -> np.ndarray:
        top, left = random.integers(pixels.shape[0] - height + 1), random.integers(pixels.shape[1] - width + 1)
        return pixels[top : top + height, left : left + width]

    for _ in range(SHARDS):
        views = (cv2.add(cut(scenes[row % len(scenes)]), cut(texture), dtype=cv2.CV_8U) for row in range(ROWS))
        yield [_jpeg(view, quality) for view in views]


def _jpeg(pixels: np.ndarray, quality: int) -> bytes:
    return simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="420")


def _download(number: int, row: int, image: bytes) -> dict:
    caption = f"A view of the hills from the road, picture {row} of album {number}"
    return {"key": f"{number:05d}{row:04d}", "status": "success", "caption": caption, "jpg": image}
