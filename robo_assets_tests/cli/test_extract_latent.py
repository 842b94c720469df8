import json
import os

import pytest

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.engine.workers import devices
from robo_assets.project.selection import Share
from robo_assets_tests.cli.conftest import run
from robo_assets_tests.support import configure

FOLDERS = ("extract-latent", "--droid_hf_path", "raw", "--droid_output_path=out")
NO_LATENTS = (*FOLDERS, "--skip_latent", "--num_workers", "0", "--prefetch_factor", "4", "--persistent_workers")


@pytest.fixture
def sample(folder):
    (folder / "raw").mkdir()
    DroidDataset.write_sample(folder / "raw")
    return configure(DroidDataset, folder / "raw", folder / "out")


def annotated(folder):
    return {path.stem for path in folder.glob("out/annotation/*/*.json")}


def test_the_last_rank_writes_the_splits_and_reports_every_reject(sample, folder, monkeypatch):
    one, other = sample.partitions()
    size = next(n for n in range(2, 99) if any(Share(i, n).holds(one) != Share(i, n).holds(other) for i in range(n)))
    first, last = (next(rank for rank in range(size) if Share(rank, size).holds(key)) for key in (one, other))
    broken, *sound = (item.id for item in sample.items(one) if not item.absent)
    next(folder.glob(f"raw/videos/**/episode_{int(broken):06d}.mp4")).write_bytes(b"")
    monkeypatch.setenv("WORLD_SIZE", str(size))

    monkeypatch.setenv("RANK", str(first))
    assert f"rejected {broken}" in run(*NO_LATENTS).stdout
    assert annotated(folder) == set(sound) and not (folder / "out/train_sample.json").exists()

    monkeypatch.setenv("RANK", str(last))
    assert f"rejected {broken}" in run(*NO_LATENTS, status=3).stdout
    windows = [each for file in folder.glob("out/*_sample.json") for each in json.loads(file.read_text())]
    assert {str(each["episode_id"]) for each in windows} == annotated(folder) > set(sound)
    assert (folder / "out/stat.json").exists() and not (folder / "out/latent_videos").exists()


def test_debug_builds_the_first_episodes_only(sample, folder, monkeypatch):
    monkeypatch.setattr("robo_assets.cli.extract_latent._DEBUG_EPISODES", 2)
    run(*NO_LATENTS, "--debug")
    assert annotated(folder) == {item.id for item in sample.items(sample.partitions()[0])[:2]}
    assert (folder / "out/train_sample.json").exists()


def test_a_rank_keeps_to_its_gpu_and_never_substitutes_a_model(sample, folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr(devices, "visible_devices", lambda: [devices.Device("4", "a"), devices.Device("6", "b")])
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert str(folder / "svd") in run(*FOLDERS, "--svd_path", "./svd", status=1).stderr
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "6"
    assert not (folder / "out/videos").exists()


@pytest.mark.parametrize(("rank", "size"), [("2", "2"), ("", "2"), ("one", "2"), ("1", "")])
def test_a_rank_outside_the_world_is_refused(monkeypatch, rank, size):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", size)
    assert "RANK is" in run(*NO_LATENTS, status=2).stderr
