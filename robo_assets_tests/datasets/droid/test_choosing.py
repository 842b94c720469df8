"""`fit`, `exclude`, and what this kind shares with `episodes`: fingerprints, measures and marks."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pydantic
import pytest
import torch

from robo_assets.datasets.droid.sample import episode_files
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import annotation, droid, pixels, rewritten, stamps
from robo_assets_tests.episodes.recordings import manifest_of, pictures
from robo_assets_tests.episodes.test_lerobot_source import png, write_images
from robo_assets_tests.support import build, outcomes, published


def listed(out):
    lists = (json.loads(path.read_text()) for path in out.glob("*_sample.json"))
    found = {str(sample["episode_id"]) for samples in lists for sample in samples}
    assert found == set(manifest_of(out).index)
    return sorted(map(int, found))


def copy_episode(raw, source, target):
    for old, new in zip(episode_files(raw, source), episode_files(raw, target), strict=True):
        shutil.copyfile(old, new)
    trees.edit_entry(raw, target, length=pq.read_table(episode_files(raw, source)[0]).num_rows)


def test_fit_shapes_videos_and_latents_alike(tmp_path, out):
    raw = write_images(tmp_path / "raw")
    settings = {"cameras": ["image"], "state_columns": ["state"], "size": (64, 64), "latents": True, "vae": "stand-in"}
    build(droid(raw, fit="crop", **settings))
    assert np.abs(pixels(out / "videos/train/1/0.mp4") - pictures(1, 9)[::3, :, 16:80]).mean() < 4

    def cut(rows):
        for row in rows:
            row["image"] = png(pictures(row["episode_index"], 9)[row["frame_index"], :, 16:80])

    build(droid(write_images(tmp_path / "cut/raw", cut), **settings))
    torch.testing.assert_close(*(torch.load(at / "latent_videos/train/1/0.pt") for at in (out, tmp_path / "cut/out")))


def test_an_excluded_id_is_not_read_and_comes_back_without_encoding(raw, out):
    build(droid(raw))
    whole, before = published(out), stamps(out)
    episode_files(raw, 99)[1].rename(moved := raw / "moved")
    report = build(droid(raw, exclude=[99, "1", 5]))
    assert outcomes(report, "rows") == (0, 2, 2, 0) and listed(out) == [0, 1000]
    assert "`exclude` names 5, which no episode here is" in report.splits.notes
    moved.rename(episode_files(raw, 99)[1])
    build(droid(raw))
    assert published(out) == whole and rewritten(out, before) == []


def test_a_fingerprint_is_the_one_that_the_episodes_kind_gives_and_excludes_every_copy(raw, out):
    copy_episode(raw, 0, 1)
    build(droid(raw))
    whole, before = published(out), stamps(out)
    build(droid(raw, exclude=[open_episodes(raw)["0"].fingerprint]))
    assert listed(out) == [99, 1000] and rewritten(out, before) == []
    build(droid(raw))
    assert published(out) == whole


def test_splits_by_fingerprint_keep_copies_together_wherever_they_are_numbered(raw, out):
    copy_episode(raw, 0, 99)
    settings = {"split_by_fingerprint": True, "val_share": 0, "val_groups": [open_episodes(raw)["0"].fingerprint]}
    build(droid(raw, **settings))
    assert manifest_of(out)["split"].to_dict() == {"0": "val", "1": "train", "99": "val", "1000": "train"}
    assert manifest_of(out)["copy_of"].dropna().to_dict() == {"99": "0"}
    build(droid(raw, drop_duplicates=True, **settings))
    assert listed(out) == [0, 1, 1000]


def test_measures_limits_and_marks_encode_nothing(raw, out):
    trees.write_greys(episode_files(raw, 1)[2], [0] * 10)
    copy_episode(raw, 0, 99)
    build(droid(raw))
    before = stamps(out)
    report = build(droid(raw, measures=True))
    assert any("Two splits share 1 episode (99 = 0)" in note for note in report.splits.notes)
    found = manifest_of(out)
    assert found["black_share"].idxmax() == "1" and found["seconds"]["1000"] == pytest.approx(25 / 15, abs=0.1)
    limited = droid(raw, measures=True, limits={"black_share": {"max": 0.5}})
    assert outcomes(build(limited), "measures") == (0, 4, 0, 0) and listed(out) == [0, 99, 1000]
    assert json.loads((out / "filtered.jsonl").read_text())["reason"] == "black_share is over 0.5"
    key = found["fingerprint"]
    (out / "marks.txt").write_text(f'{key["1"]} keep\n{key["0"]} exclude\n{key["1000"]} instruction "Wave"\n')
    build(limited.fresh())
    assert listed(out) == [1, 1000] and annotation(out, 1000)["texts"] == ["Wave"]
    assert rewritten(out, before) == ["annotation/train/1000.json"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"exclude": ["episode_000001"]}, "neither an episode's number"),
        ({"limits": {"idle_share": {"max": 0.5}}}, "`limits` needs measures = true"),
        ({"measures": True, "limits": {"idle": {"max": 0.5}}}, "unknown measure 'idle'"),
        ({"rename": {"a": "b"}}, 'needs kind = "episodes"'),
        ({"split_by_fingerprint": True, "group_by": "building"}, "set one"),
    ],
)
def test_settings_that_cannot_act_are_refused(tmp_path, settings, complaint):
    with pytest.raises(pydantic.ValidationError, match=complaint):
        droid(tmp_path / "raw", **settings)
