"""Against Ctrl-World's published files and the script being replaced."""

import importlib.util
import json
import shutil

import numpy as np
import pytest
import torch

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.droid.sample import episode_files
from robo_assets.media.video.reader import Clip, probe, read_frames
from robo_assets.media.video.resize import resized
from robo_assets_tests.datasets.droid.trees import annotation, pixels, psnr, rewritten, stamps
from robo_assets_tests.datasets.droid.vaes import write_vae
from robo_assets_tests.support import SHARED, build, configure, outcomes

pytestmark = pytest.mark.reference

DROID = SHARED / "data/droid"
RENUMBERED = {
    "raw_v21": {number: number for number in (0, 6, 199, 1799, 18599)},
    "raw_v30": {0: 0, 1: 6, 2: 199, 3: 1799},
}


@pytest.mark.parametrize("release", RENUMBERED)
def test_annotations_equal_the_published_and_videos_match_the_scripts(out, release):
    report = build(configure(DroidDataset, DROID / release, out, latents=False))
    assert outcomes(report, "annotations") == (len(RENUMBERED[release]), 0, 0, 0)
    for number, original in RENUMBERED[release].items():
        ours, theirs = annotation(out, number), annotation(DROID / "published", original)
        differing = {key for key in theirs if ours[key] != theirs[key]}
        assert differing == {"latent_videos", *(() if number == original else ("episode_id", "videos"))}
        assert [key for key in ours if key in theirs] == list(theirs)
        for video, scripts in zip(ours["videos"], theirs["videos"], strict=True):
            assert psnr(out / video["video_path"], DROID / "script_output" / scripts["video_path"]) >= 38


@pytest.fixture
def script(monkeypatch):
    import imageio_ffmpeg
    import mediapy

    monkeypatch.setattr("sys.dont_write_bytecode", True)
    mediapy.set_ffmpeg(imageio_ffmpeg.get_ffmpeg_exe())
    spec = importlib.util.spec_from_file_location("script", SHARED / "reference/droid_extract_latent.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Beside other tests, torch's threads spend their time waiting for each other.
    yield module
    torch.set_num_threads(threads)


def test_frames_before_encoding_are_within_one_level_of_the_scripts(episode_199, out, script, monkeypatch):
    written = []
    monkeypatch.setattr(script.mediapy, "write_video", lambda path, frames, fps: written.append(frames))
    script.EncodeLatentDataset(str(episode_199), str(out), None, "cpu", skip_latent=True)[0]
    for path, theirs in zip(episode_files(episode_199, 199)[1:], written, strict=True):
        ours = np.stack([frame.astype(np.int16) for frame in resized(read_frames(Clip(path, 97), 3), (192, 320))])
        assert np.abs(ours - theirs).max() <= 1


def test_turbo_is_within_half_a_decibel_and_5_percent_of_the_scripts_videos(episode_199, out):
    build(configure(DroidDataset, episode_199, out, latents=False, x264_preset="turbo"))
    clips = (read_frames(Clip(path, 97), 3) for path in episode_files(episode_199, 199)[1:])
    ideal = np.stack([frame.copy() for clip in clips for frame in resized(clip, (192, 320))])
    errors, sizes = [], []
    for root in (out, DROID / "script_output"):
        videos = sorted(root.glob("videos/val/199/*.mp4"))
        errors.append(np.mean((np.concatenate([pixels(video) for video in videos]) - ideal) ** 2))
        sizes.append(sum(video.stat().st_size for video in videos))
    assert 10 * np.log10(errors[0] / errors[1]) < 0.5
    assert sizes[0] / sizes[1] < 1.05


def test_latents_equal_the_scripts_mean_and_are_drawn_from_its_posterior(episode_199, out, tmp_path, script):
    vae, size = write_vae(tmp_path / "svd", seed=1), (48, 80)
    theirs = script.EncodeLatentDataset(str(episode_199), str(tmp_path / "script"), str(vae), "cpu", size=size)
    posteriors, encode = [], theirs.vae.encode

    def note_posterior(batch):
        posteriors.append((encoded := encode(batch)).latent_dist)
        return encoded

    theirs.vae.encode = note_posterior
    theirs[0]
    mean, deviation = (torch.cat([getattr(each, name) for each in posteriors]) for name in ("mean", "std"))

    def ours(**settings):
        build(configure(DroidDataset, episode_199, out, vae=str(vae), size=size, **settings), replace=True)
        latents = torch.cat([torch.load(out / f"latent_videos/val/199/{camera}.pt") for camera in range(3)])
        return latents / theirs.vae.config.scaling_factor

    assert (ours(sample_posterior=False) - mean).norm() / mean.norm() < 1e-4
    residuals = (ours() - mean) / deviation
    assert abs(residuals.mean()) < 0.05
    assert abs(residuals.std() - 1) < 0.05


def test_the_published_videos_and_latents_are_adopted(episode_199, out):
    for folder in ("videos", "latent_videos"):
        shutil.copytree(DROID / "published" / folder, out / folder, copy_function=shutil.copyfile)
    for folder in (path for path in out.rglob("*") if path.is_dir()):
        folder.chmod(0o755)
    before = stamps(out)
    build(
        configure(DroidDataset, episode_199, out, vae="stand-in", stat_file=DROID / "published/stat.json"), adopt=True
    )
    assert rewritten(out, before) == ["annotation/val/199.json"]
    assert annotation(out, 199) == annotation(DROID / "published", 199)
    assert (out / "stat.json").read_bytes() == (DROID / "published/stat.json").read_bytes()


def test_a_v2_0_dataset_with_wrong_templates_builds_with_its_one_camera(out):
    raw = SHARED / "data/lerobot_v20"
    settings = {"cameras": ["observation.images.ego_view"], "state_columns": ["observation.state"]}
    report = build(configure(DroidDataset, raw, out, latents=False, size=(96, 96), **settings))
    assert outcomes(report, "rows") == (2, 0, 3, 0)
    assert any("video_path" in warning for warning in report.warnings)
    assert annotation(out, 3)["texts"] == ["pick the salt from the counter and place it in the plate"]
    assert np.shape(annotation(out, 3)["states"]) == (138, 44)
    assert probe(out / "videos/train/3/0.mp4").rate * 3 == 20
    assert len(json.loads((out / "stat.json").read_text())["state_01"]) == 44
