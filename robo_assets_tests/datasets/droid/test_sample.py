"""The sample data through every step, with each step's checks and pictures."""

import dataclasses
import io
import shutil
import subprocess
import sys

import msgspec
import pytest
import torch
from PIL import Image

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.engine.errors import CheckFailed
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.step import Job
from robo_assets_tests import support
from robo_assets_tests.support import build, configure, outcomes

STEPS = ("videos", "latents", "annotations")


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    settings = DroidDataset.write_sample(folder / "raw") | {"size": (48, 80), "precision": "bfloat16"}
    dataset = configure(DroidDataset, folder / "raw", folder / "out", **settings)
    return dataset, build(dataset)


def test_the_sample_builds_whole(sample):
    dataset, report = sample
    assert DroidDataset.recognise(dataset.settings.raw) == {}
    assert dataset.partitions() == ["chunk-000", "chunk-001"]
    assert [outcomes(report, step) for step in STEPS] == [(6, 0, 0, 0)] * 3
    assert report.splits.sizes == {"train": 4, "val": 2}


def test_av1_needs_no_system_ffmpeg(sample, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    dataset = sample[0]
    step, item = dataset.steps()[1], dataset.items("chunk-001")[0]
    assert b"av01" in (dataset.settings.raw / item.source.files[1]).read_bytes()
    upstream = {"rows": Ledger(dataset.layout, "rows", "chunk-001").built(item.id)}
    parts = {"camera_0": step.describe(item, upstream)["camera_0"]}
    step.build(Job(item, parts, upstream, {"camera_0": [tmp_path / "0.mp4"]}, tmp_path))
    assert (tmp_path / "0.mp4").read_bytes() == (dataset.settings.out / "videos/train/1000/0.mp4").read_bytes()


def test_disk_estimates_are_near_the_truth(sample):
    dataset, report = sample
    items = [item for partition in dataset.partitions() for item in dataset.items(partition)]
    for step in dataset.steps()[1:]:
        assert 0.2 < sum(map(step.estimate_bytes, items)) / report.steps[step.name].bytes < 2


@pytest.mark.parametrize("step", STEPS)
def test_checks_pass_and_pictures_open(sample, step):
    found = support.inspect(sample[0], step, ["chunk-000"], pictures=1)["chunk-000"]
    assert {(check.checked, *check.failures) for check in found.checks.values()} == {(1,)}
    assert found.picture_problem is None
    if step == "latents":
        assert 0 < found.checks["close_to_float32"].measurements["relative_error"] < 0.05
        assert "not for training" in found.picture.caption
    if step == "videos":
        assert Image.open(io.BytesIO(found.picture.data)).n_frames > 5


def swap_in_another_video(out):
    shutil.copy(out / "videos/val/1099/1.mp4", out / "videos/train/0/1.mp4")


def spoil_a_latent(out):
    torch.save(torch.load(out / "latent_videos/train/0/2.pt") / 0, out / "latent_videos/train/0/2.pt")


@pytest.mark.parametrize(
    ("step", "damage", "message"),
    [
        ("videos", swap_in_another_video, "frames, height, width"),
        ("latents", spoil_a_latent, "NaN or infinity"),
        ("annotations", swap_in_another_video, "12 states, but videos/train/0/1.mp4 gives 9"),
        ("annotations", lambda out: (out / "latent_videos/train/0/0.pt").unlink(), "0.pt"),
    ],
)
def test_checks_can_fail(sample, tmp_path, step, damage, message):
    dataset = sample[0]
    copy = shutil.copytree(dataset.settings.out, tmp_path / "copy")
    built = dataclasses.replace(Ledger(dataset.layout, step, "chunk-000").built("0"), out=copy)
    damage(copy)
    with pytest.raises(CheckFailed, match=message):
        dataset.steps()[1 + STEPS.index(step)].checks()[0].run(built)


def test_the_precision_check_can_fail(sample):
    built = Ledger(sample[0].layout, "latents", "chunk-000").built("0")
    coarse = msgspec.structs.replace(built.receipts["camera_1"], facts={"precision_error": 0.2})
    with pytest.raises(CheckFailed, match=r"20\.0% off float32"):
        sample[0].steps()[2].checks()[1].run(
            dataclasses.replace(built, receipts={**built.receipts, "camera_1": coarse})
        )


def test_defining_the_dataset_imports_nothing_heavy():
    script = """if True:
        import sys
        from robo_assets.datasets.droid.dataset import DroidDataset
        dataset = DroidDataset("d", DroidDataset.settings_model(kind="droid", raw="raw", out="out"))
        [(step.checks(), step.columns()) for step in dataset.steps()], dataset.splitter().columns()
        print(sorted({"torch", "diffusers", "av", "cv2", "pyarrow", "dagster"} & sys.modules.keys()))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
