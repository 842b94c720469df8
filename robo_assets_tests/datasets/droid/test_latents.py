import shutil
from pathlib import Path

import pytest
import torch

from robo_assets.datasets.droid.sample import episode_files
from robo_assets.datasets.droid.settings import DROID_CAMERAS
from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.step import Job
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import droid, rewritten, stamps
from robo_assets_tests.datasets.droid.vaes import write_vae
from robo_assets_tests.support import build, outcomes


def with_latents(raw, **settings):
    return droid(raw, **{"latents": True, "vae": "stand-in", **settings})


def load(out, episode, camera):
    (path,) = out.glob(f"latent_videos/*/{episode}/{camera}.pt")
    return torch.load(path, weights_only=True)


def folders(paths):
    return {path.partition("/")[0] for path in paths}


def test_turning_latents_on_later_rebuilds_no_video_and_video_settings_rebuild_no_latent(raw, out):
    build(droid(raw))
    before = stamps(out)
    report = build(with_latents(raw))
    assert folders(rewritten(out, before)) == {"latent_videos", "annotation"}
    assert any("not for training" in warning for warning in report.warnings)
    assert trees.annotation(out, 99)["latent_videos"][2] == {"latent_video_path": "latent_videos/val/99/2.pt"}
    assert (load(out, 99, 2).shape, load(out, 99, 2).dtype) == ((6, 4, 4, 6), torch.float32)
    before = stamps(out)
    build(with_latents(raw, x264_preset="turbo", batch_size=2))
    assert folders(rewritten(out, before)) == {"videos"}


def test_the_draw_depends_on_seed_episode_and_camera_and_not_on_batches_or_order(raw, out):
    for path in (*episode_files(raw, 0)[1:], episode_files(raw, 1000)[1]):
        trees.write_greys(path, [90] * (25 if "1000" in path.name else 20))
    build(with_latents(raw))
    first = load(out, 0, 0)
    assert not torch.allclose(first, load(out, 0, 1), atol=1e-3)
    assert not torch.allclose(first, load(out, 1000, 0)[:7], atol=1e-3)
    build(with_latents(raw, batch_size=5, cameras=DROID_CAMERAS[::-1]))
    torch.testing.assert_close(load(out, 0, 2), first, atol=1e-3, rtol=0)
    build(with_latents(raw, seed=1))
    assert not torch.allclose(first, load(out, 0, 0), atol=1e-3)
    build(with_latents(raw, sample_posterior=False))
    torch.testing.assert_close(load(out, 0, 0), load(out, 0, 1), atol=1e-3, rtol=0)


def test_new_weights_rebuild_only_latents_and_only_when_asked_and_a_moved_model_nothing(raw, out, tmp_path):
    build(with_latents(raw, vae=str(write_vae(tmp_path / "a", seed=1))))
    before = stamps(out)
    moved = (tmp_path / "a").rename(tmp_path / "moved")
    report = build(with_latents(raw, vae=str(moved)))
    assert outcomes(report, "latents") == (0, 4, 0, 0)
    assert not any("not for training" in warning for warning in report.warnings)
    other = with_latents(raw, vae=str(write_vae(tmp_path / "b", seed=2)))
    with pytest.raises(UsageError, match="--replace"):
        build(other)
    build(other, replace=True)
    assert folders(rewritten(out, before)) == {"latent_videos"}


def test_a_missing_model_fails_the_run_and_no_episode_becomes_visible(raw, out, tmp_path):
    with pytest.raises(RunFailed, match="cannot load the VAE"):
        build(with_latents(raw, vae=str(tmp_path / "nowhere")))
    assert not list(out.glob("annotation/*/*"))


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_sound_latents_are_adopted_and_the_rest_redone(raw, out, tmp_path):
    build(with_latents(raw))
    shutil.rmtree(out / ".robo_assets")
    unsound = {
        "0/0": load(out, 0, 0)[:3],
        "0/1": load(out, 0, 1).half(),
        "0/2": load(out, 0, 2) * float("nan"),
        "1/0": Payload(tmp_path / "ran"),
        "1/1": {"latent": load(out, 1, 1)},
    }
    for name, content in unsound.items():
        torch.save(content, out / f"latent_videos/train/{name}.pt")
    (out / "latent_videos/train/1/2.pt").write_bytes(b"")
    before = stamps(out)
    build(with_latents(raw), adopt=True)
    assert rewritten(out, before) == [f"latent_videos/train/{name}.pt" for name in (*unsound, "1/2")]
    assert load(out, 0, 0).shape == (7, 4, 4, 6)
    assert not (tmp_path / "ran").exists()


def test_a_full_disk_is_the_systems_own_error(raw, tmp_path):
    dataset = with_latents(raw)
    build(dataset, ["chunk-000"], ["rows"])
    item, step = dataset.items("chunk-000")[0], dataset.steps()[2]
    upstream = {"rows": Ledger(dataset.layout, "rows", "chunk-000").built(item.id)}
    parts = step.describe(item, upstream)
    step.prepare()
    with pytest.raises(OSError, match="No space left on device"):
        step.build(Job(item, parts, upstream, {part: [Path("/dev/full")] for part in parts}, tmp_path))


def test_extra_frames_in_an_episodes_own_video_are_left_out_and_no_other_latent_is_redone(raw, out):
    trees.write_greys(episode_files(raw, 1)[1], [trees.grey(1, 0, frame) for frame in range(17)])
    assert "has 17 frames; wanted 10. If a discarded take" in trees.reasons(build(with_latents(raw)))["1"]
    assert outcomes(build(with_latents(raw, allow_extra_frames=True)), "latents") == (1, 3, 0, 0)
    trees.assert_shows(out, 1, 0, range(0, 10, 3))
    assert len(load(out, 1, 0)) == 4
    assert list(trees.reasons(build(with_latents(raw)))) == ["1"]
