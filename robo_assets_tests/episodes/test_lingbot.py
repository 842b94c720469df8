import io
import json
import shutil
from itertools import groupby

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.episodes.marks import Edit
from robo_assets.episodes.outputs.lingbot.segments import segments_in
from robo_assets.media.encoders.vae_files import STAND_IN_CONFIG
from robo_assets.media.encoders.vae_model import seeded_autoencoder
from robo_assets.media.encoders.vae_source import encoder_of
from robo_assets_tests.episodes.recordings import CAMERAS, decoded, manifest_of, record, recordings, rows_of
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.media.t5s import by_transformers, embedded, served_flan, write_umt5
from robo_assets_tests.media.wans import by_diffusers, error, write_wan
from robo_assets_tests.support import build, configure, inspect, outcomes, published

OWN = "robo_assets_tests.episodes.own_encoders"
STEPS = "latents", "text_embeddings", "latent_files"
# The rounding to bfloat16.
TOLERANCE = 4e-3


@pytest.fixture
def raw(tmp_path):
    """Episodes of 9, 11 and 13 rows, whose instruction changes after 5."""
    for number in (0, 2, 4):
        record(tmp_path / "raw", number)
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def lingbot(raw, out, **settings):
    return recordings(raw, out, **{"output": "lerobot_v21", "vae": "stand-in"} | settings)


def built(report):
    return [report.steps[step].built for step in STEPS]


def samples_of(root):
    """Each listed segment's file, with `latents` as [channels, frames, height, width] by camera."""
    samples, listed = [], set()
    for episode in map(json.loads, (root / "meta/episodes.jsonl").read_bytes().splitlines()):
        for segment in episode["action_config"]:
            name = f"episode_{episode['episode_index']:06d}_{segment['start_frame']}_{segment['end_frame']}.pth"
            latents = {}
            for path in root.glob(f"latents/chunk-000/*/{name}"):
                file = torch.load(path)
                sides = [file[f"latent_{side}"] for side in ("num_frames", "height", "width")]
                latents[path.parent.name] = file["latent"].unflatten(0, sides).permute(3, 0, 1, 2)
                listed.add(path)
            assert len(latents) == len(CAMERAS) and file["text"] == segment["action_text"]
            samples.append(file | {"id": episode["source_id"], "latents": latents})
    assert listed == set(root.glob("latents/*/*/*"))
    return samples


def spans(samples):
    return [(at["id"], at["start_frame"], at["end_frame"], at["frame_ids"][-1]) for at in samples]


def assert_equal_to_diffusers(samples, raw, wan, sizes=(None, None), rows=slice(None)):
    assert samples
    for sample in samples:
        for camera, size in zip(CAMERAS, sizes, strict=True):
            frames = decoded(raw / sample["id"] / f"{camera}.mp4")[rows][sample["frame_ids"]]
            assert error(sample["latents"][f"observation.images.{camera}"], by_diffusers(wan, frames, size)) < TOLERANCE


def test_the_files_hold_diffusers_latents_and_transformers_text_and_a_change_redoes_only_its_own(raw, out, tmp_path):
    (vae, wan), t5 = write_wan(tmp_path / "wan"), write_umt5(tmp_path / "wan")
    settings = {"vae": vae, "text_encoder": vae, "latent_size": {"wrist": (32, 64)}}
    report = build(dataset := lingbot(raw, out, **settings))
    samples = samples_of(out)
    assert spans(samples) == [("0", 0, 5, 4), ("2", 0, 5, 4), ("2", 5, 11, 9), ("4", 0, 5, 4), ("4", 5, 13, 9)]
    assert "train: in 1 episode (0), a segment is too short" in "".join(report.splits.notes)
    assert_equal_to_diffusers(samples, raw, wan, (None, (32, 64)))
    config = json.loads((out / "meta/lingbot_va.json").read_text())
    assert np.allclose([config["q01"], config["q99"]], np.quantile(rows_of(out)["action"], [0.01, 0.99], axis=0))
    for text, found in [("", torch.load(out / "empty_emb.pt")), *((at["text"], at["text_emb"]) for at in samples)]:
        wanted = by_transformers(t5, text, pad_to=512)
        assert found.shape == (512, 32) and not found[len(wanted) :].any()
        assert error(found[: len(wanted)], wanted) < TOLERANCE
    assert len(earlier := embedded(dataset)) == 5
    assert built(build(dataset.fresh())) == [0, 0, 0]

    # Renumbered and relabelled, with the same cuts.
    record(raw, 4, task=np.array(["put it down"] * 5 + ["lift"] * 8))
    report = build(lingbot(raw, out, **settings, exclude=["0"]))
    assert built(report) == [0, 1, 1] and len(embedded(dataset) - earlier) == 1
    assert [at["text"] for at in samples_of(out)] == [samples[1]["text"], "put it down", "put it down", "lift"]

    settings["latent_size"] = {"wrist": (32, 32)}
    with pytest.raises(UsageError, match="--replace"):
        build(lingbot(raw, out, **settings))
    before = {path: path.stat().st_mtime_ns for path in out.glob("latents/*/*/*")}
    build(lingbot(raw, out, **settings, exclude=["0"]), replace=True)
    assert {at.parent.name for at in before if at.stat().st_mtime_ns != before[at]} == {"observation.images.wrist"}


@pytest.mark.weights
def test_wan_2_1_thinned_and_with_flan_t5_cleans_prompts_as_wans_pipeline_does(raw, out, tmp_path):
    from diffusers.pipelines.wan.pipeline_wan import prompt_clean

    (vae, wan), t5, text = write_wan(tmp_path / "wan", "2.1"), served_flan(), " Lift  the “cup” &amp;amp;\npour，"
    record(raw, 4, task=np.array([text] * 13))
    report = build(lingbot(raw, out, vae=vae, text_encoder=t5[0], latent_frame_step=3))
    assert outcomes(report, "latents") == (1, 0, 2, 0) and "gives 16 channels" in "".join(report.warnings)
    (sample,) = samples_of(out)
    assert (sample["frame_ids"], sample["fps"], sample["text"]) == ([0, 3, 6, 9, 12], 5, text)
    assert_equal_to_diffusers([sample], raw, wan)
    wanted = by_transformers(t5, prompt_clean(text), pad_to=512)
    assert error(sample["text_emb"][: len(wanted)], wanted) < TOLERANCE and not sample["text_emb"][len(wanted) :].any()


@pytest.mark.system
def test_marks_trimming_and_splits_reach_the_files(raw, out, tmp_path):
    (vae, wan), moving = write_wan(tmp_path / "wan"), np.maximum(0, np.arange(13) - 3.0)[:, None]
    still = {
        "joints": moving * np.ones(3),
        "command": moving * np.ones(4, np.float32),
        "grip": np.zeros(13, np.float32),
    }
    for number in (0, 2, 4):
        record(raw, number, fps=5, **(still if number == 4 else {}))
    settings = {"vae": vae, "text_encoder": "stand-in", "trim_idle": True, "trim_margin_seconds": 0}
    build(dataset := lingbot(raw, out, **settings))
    keys, marks = manifest_of(out).fingerprint, dataset.settings.marks_home
    marks.write([Edit(keys["0"], "verdict", "exclude"), Edit(keys["4"], "instruction", "wave")])
    report = build(lingbot(raw, out, **settings, val_groups=[keys["4"]]))
    assert built(report) == [1, 1, 1] and "is in train/" in "".join(report.splits.notes)
    assert {sample["id"] for sample in samples_of(out / "train")} == {"2"}
    (sample,), rows = samples_of(out / "val"), manifest_of(out).frames["4"]
    assert 9 <= rows < 13 and (sample["text"], sample["end_frame"], len(sample["frame_ids"])) == ("wave", rows, 9)
    assert_equal_to_diffusers([sample], raw, wan, rows=slice(13 - rows, None))

    before = published(out)
    assert built(build(lingbot(raw, out, **settings, val_groups=[keys["4"]]), force=True)) == [2, 2, 2]
    assert published(out) == before
    shutil.rmtree(raw / "2")
    marks.write([Edit(keys["2"], "instruction", "nod")])
    assert "(2), the latents keep the instruction" in "".join(build(lingbot(raw, out, **settings)).splits.notes)
    build(lingbot(raw, out, vae=None))
    assert not list(out.glob("**/latents/*/*/*")) and b"action_config" not in (out / "meta/episodes.jsonl").read_bytes()


def test_no_held_out_dataset_lies_inside_the_train_split(raw, out, tmp_path):
    def datasets_in(folder):
        return sorted(str(path.parents[1].relative_to(out)) for path in folder.rglob("info.json"))

    build(lingbot(raw, out))
    assert datasets_in(out) == ["."]
    report = build(lingbot(raw, out, val_groups=[manifest_of(out).fingerprint["2"]]))
    assert not any(step.built for step in report.steps.values())
    assert datasets_in(out) == ["train", "val"] and not list(out.glob("latents/*/*/*"))
    assert {sample["id"] for sample in samples_of(out / "train")} == {"0", "4"}
    # Here the source holds it out, and no setting.
    build(configure(EpisodesDataset, out, tmp_path / "again", output="lerobot_v21", vae="stand-in"))
    assert sorted(path.parts[-3] for path in (tmp_path / "again").rglob("info.json")) == ["train", "val"]


@pytest.mark.readers
def test_the_lerobot_that_lingbot_builds_on_reads_the_dataset(raw, out):
    build(lingbot(raw, out, text_encoder="stand-in"))
    assert len(samples_of(out)) == 5
    assert np.array_equal(read_with_lerobot(out).rows["action"], rows_of(out)["action"].astype(np.float32))


def test_an_encoder_of_ones_own_is_previewed_and_checked_by_what_it_decodes_to(raw, out):
    report = build(dataset := lingbot(raw, out, vae=f"{OWN}:Thumbnails"))
    assert "lack text_emb" in "".join(report.warnings)
    file = torch.load(out / "latents/chunk-000/observation.images.wrist/episode_000000_5_9.pth")
    wanted = decoded(raw / "0/wrist.mp4")[5:].reshape(4, 16, 4, 24, 4, 3).mean((2, 4)) / 127.5 - 1
    assert error(file["latent"], torch.from_numpy(wanted).flatten(end_dim=2)) < TOLERANCE
    (found,) = inspect(dataset, "latents", pictures=1).values()
    check, sheet = found.checks["decodes_to_its_frame"], np.asarray(Image.open(io.BytesIO(found.picture.data)), float)
    assert (check.checked, check.failures) == (1, []) and check.measurements["decoded_error"] < 0.005
    assert sheet.std() > 30 and np.abs(sheet[:, :210] - sheet[:, -210:]).mean() < 8

    (found,) = inspect(dataset, "latent_files").values()
    assert (found.checks["finite_and_shaped"].checked, found.checks["finite_and_shaped"].failures) == (1, [])
    for path in out.glob(".episodes/*/*/*.pth"):
        torch.save(file | {"latent": file["latent"] / 0}, path)
    assert "finite latents" in inspect(dataset, "latent_files").popitem()[1].checks["finite_and_shaped"].failures[0]

    build(dataset := lingbot(raw, out, vae=f"{OWN}:BlueForRed"), replace=True)
    assert "colour order" in inspect(dataset, "latents").popitem()[1].checks["decodes_to_its_frame"].failures[0]
    with pytest.raises(RunFailed, match=r"gave latents of \[3, 16, 24\]; its `channels` and `shrink` say \[4, 16, 24"):
        build(lingbot(raw, out, vae=f"{OWN}:Misdeclared"), replace=True)


def test_an_encoders_recipe_follows_the_helpers_that_it_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lab_encoder.py").write_text(f"import lab_gain, {OWN} as own\nclass Scaled(own.Thumbnails): ...\n")
    recipes = []
    for gain in (1, 1, 2):
        (tmp_path / "lab_gain.py").write_text(f"GAIN = {gain}\n")
        recipes.append(encoder_of("lab_encoder:Scaled").recipe(ListingCache(tmp_path)))
    assert recipes[0] == recipes[1] != recipes[2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": (180, 320)}, r"front would be encoded at \[180, 320\].*multiples of 32.*fits is \[192, 320\]"),
        ({"latent_size": {"wrist": (8, 70)}}, r"wrist would be .* fits is \[32, 64\]"),
        ({"latent_size": {"wirst": (32, 32)}}, "the nearest is 'wrist'"),
        ({"cameras": []}, "no camera to encode"),
        ({"vae": "nowhere:Model"}, "cannot be imported"),
        ({"vae": "pathlib:Path"}, "not a subclass"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(raw, out, settings, message):
    with pytest.raises(UsageError, match=message):
        build(lingbot(raw, out, **settings))
    assert not published(out)


def test_an_image_vae_is_refused_and_a_missing_one_holds_up_only_its_step(raw, out, tmp_path):
    seeded_autoencoder(STAND_IN_CONFIG, 0).save_config(tmp_path / "vae")
    (tmp_path / "vae/diffusion_pytorch_model.safetensors").touch()
    with pytest.raises(UsageError, match="is an image VAE"):
        build(lingbot(raw, out, vae=str(tmp_path / "vae")))
    dataset = lingbot(raw, out, vae=str(tmp_path / "gone"))
    assert "there is no such folder" in plan_dataset(dataset, Options()).problems[0]
    assert not plan_dataset(dataset, Options(), steps=["rows", "videos"]).problems


@given(
    st.lists(st.sampled_from("ab"), min_size=8, max_size=30), st.integers(0, 3), st.integers(0, 3), st.integers(1, 4)
)
def test_segments_are_the_runs_of_the_kept_rows_instructions(texts, start, cut, step):
    rows, runs = range(start, len(texts) - cut, step), [(len(list(run)), text) for text, run in groupby(texts)]
    found = [(end - start, text) for start, end, text in segments_in(runs, rows)]
    assert found == [(len(list(run)), text) for text, run in groupby(texts[row] for row in rows)]
