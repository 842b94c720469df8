import json

import cv2
import numpy as np
import pydantic
import pytest
import torch

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import CheckFailed, UsageError
from robo_assets.episodes.outputs.ctrl_world.check import check_dataset
from robo_assets.episodes.outputs.ctrl_world.layout import episode_number
from robo_assets.media.encoders.vae_files import DEFAULT_VAE
from robo_assets.readers.droid import DroidWindows
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import GRIPPER, POSE, annotation, rewritten, stamps
from robo_assets_tests.episodes import rlds_files
from robo_assets_tests.episodes.recordings import decoded, manifest_of, pictures, record, recordings
from robo_assets_tests.episodes.samples import MADE, TOLD, assert_same_frames
from robo_assets_tests.episodes.test_lerobot_source import png, write_images
from robo_assets_tests.media.wans import write_wan
from robo_assets_tests.support import build, configure, inspect, outcomes, published

JOINTS = "observation.state.joint_position"


@pytest.fixture
def raw(tmp_path):
    for number in (0, 2, 1001):
        record(tmp_path / "raw", number)
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def ctrl_world(raw, out, **settings):
    return recordings(raw, out, **{"output": "ctrl_world", "latents": False} | settings)


def any_source(raw, out, **settings):
    return configure(EpisodesDataset, raw, out, output="ctrl_world", **{"vae": "stand-in"} | settings)


def trainers_files(out):
    return {name: data for name, data in published(out).items() if not name.startswith((".episodes", "manifest"))}


def test_with_droids_settings_it_writes_what_the_droid_kind_does(tmp_path, out):
    raw, shared = trees.write_v2(tmp_path / "raw", {0: 20, 7: 4, 99: 16}), {"size": trees.SIZE, "vae": "stand-in"}
    shared["sample_posterior"] = False  # The kinds seed the draw differently.
    build(configure(DroidDataset, raw, theirs := tmp_path / "droid", **shared))
    build(dataset := any_source(raw, out, frame_step=3, val_groups=[open_episodes(raw)["99"].fingerprint], **shared))
    found, wanted = trainers_files(out), trainers_files(theirs)
    assert found.keys() == wanted.keys()
    for name in found:
        if name.endswith(".pt"):  # Which frames share a batch moves the last bits.
            torch.testing.assert_close(torch.load(out / name), torch.load(theirs / name))
        else:
            assert found[name] == wanted[name], name
    for step in ("videos", "latents"):
        (found,) = inspect(dataset, step, pictures=1).values()
        assert found.picture and all(at.checked and not at.failures for at in found.checks.values())


def test_droid_as_rlds_gives_all_that_ctrl_worlds_own_class_indexes(tmp_path, out):
    episodes = [rlds_files.droid_episode(seed, rows=16) for seed in (3, 4)]
    raw = rlds_files.write_rlds(tmp_path / "raw", {"train": episodes[:1], "val": episodes[1:]})
    rename = {f"observation/{name.split('.')[-1]}": name for name in (POSE, GRIPPER, JOINTS)}
    report = build(any_source(raw, out, fps=15, size=(192, 320), frame_step=3, rename=rename))
    assert not [text for text in report.warnings if "own dataset class" in text]
    for split, source in zip(("train", "val"), episodes, strict=True):
        samples = json.loads((out / f"{split}_sample.json").read_text())
        assert sorted(sample["frame_ids"] for sample in samples) == [[0], [1]]
        label = json.loads((out / f"annotation/{split}/{samples[0]['episode_id']}.json").read_text())
        rows = 3 * np.arange((len(label[JOINTS]) - 1) // 3 + 1)
        action = np.hstack([np.array(label[POSE])[rows], np.array(label[GRIPPER])[rows][:, None]])
        wanted = np.hstack([source[f"steps/observation/{part}_position"] for part in ("cartesian", "gripper")])
        assert action.tolist() == np.float32(wanted[::3]).tolist() == label["states"]
        assert [torch.load(out / at["latent_video_path"]).shape for at in label["latent_videos"]] == [
            (6, 4, 24, 40)
        ] * 3
        assert (label["texts"], label["success"]) == (source["steps/language_instruction"][:1], int(split == "train"))
    assert len(json.loads((out / "stat.json").read_text())["state_01"]) == 7


@pytest.mark.readers
@pytest.mark.parametrize("write", MADE)
def test_each_source(tmp_path, out, write):
    (tmp_path / "raw").mkdir()
    sample = write(tmp_path / "raw")
    size, settings = sample.episodes[0].frames.shape[1:3], sample.settings | {"instruction": TOLD}
    size = [side + -side % 8 for side in size]
    build(any_source(sample.raw, out, **settings | {"cameras": [sample.camera], "size": size}))
    check_dataset(out, 1)
    found = [json.loads((out / path).read_text()) for path in manifest_of(out)["annotation"]]
    assert len(found) == len(sample.episodes)
    for wanted in sample.episodes:
        (label,) = (at for at in found if np.array_equal(np.float32(at["states"]), wanted.state.astype("f4")))
        assert label["texts"] == [wanted.instruction]
        frames = np.stack([cv2.resize(frame, size[::-1]) for frame in wanted.frames])
        assert_same_frames(decoded(out / label["videos"][0]["video_path"]), frames)
        latents = torch.load(out / label["latent_videos"][0]["latent_video_path"])
        assert latents.shape == (len(frames), 4, size[0] // 8, size[1] // 8)
    assert len(DroidWindows(out)) == len(json.loads((out / "train_sample.json").read_text())) > 0


def test_one_change_touches_one_episode_and_equals_a_build_from_scratch(raw, out):
    def rebuild(**settings):
        before = stamps(out)
        build(ctrl_world(raw, out, **settings))
        return rewritten(out, before)

    rebuild()
    record(raw, 1)
    assert rebuild() == ["annotation/train/1.json", "videos/train/1/0.mp4", "videos/train/1/1.mp4"]
    record(raw, 2, task=np.array(["\u3000"] * 3 + ["拿起"] * 8))
    assert rebuild() == ["annotation/train/2.json"] and annotation(out, 2)["texts"] == ["拿起"]
    last = {"exclude": [0], "val_groups": [manifest_of(out)["group"]["1001"]]}
    assert rebuild(**last) == ["annotation/val/1001.json"]
    build(ctrl_world(raw, out.with_name("scratch"), **last))
    assert trainers_files(out) == trainers_files(out.with_name("scratch"))
    starts = np.concatenate([annotation(out, number)["states"][:-4] for number in (1, 2)])
    np.testing.assert_allclose(
        list(json.loads((out / "stat.json").read_text()).values()), np.percentile(starts, [1, 99], 0)
    )


def test_columns_are_at_the_sources_rate_or_named(tmp_path, out):
    rows = record(raw := tmp_path / "raw", 2)
    report = build(ctrl_world(raw, out, frame_step=2, rename={"contact": "touch"}))
    found = annotation(out, 2)
    assert found["states"] == np.column_stack([rows["joints"], rows["grip"]])[::2].tolist()
    assert (found["source.joints"], found["touch"]) == (rows["joints"].tolist(), rows["contact"].tolist())
    assert any(text.startswith("Not carried: pose, phase (") for text in report.warnings)
    build(ctrl_world(raw, out, frame_step=2, other_columns=["pose"]))
    assert annotation(out, 2)["pose"] == rows["pose"].reshape(11, 6).tolist()


def test_trimming_cuts_states_and_frames_together(tmp_path, out):
    path = np.maximum(0, np.arange(14.0) - 6)[:, None]
    moving = {"joints": path * [1, 2, 3], "grip": np.zeros(14, "f4"), "command": np.float32(path * [1, 1, 1, 1])}
    record(raw := tmp_path / "raw", 4, fps=4, **{name: values[1:] for name, values in moving.items()})
    build(ctrl_world(raw, out, trim_idle=True, trim_margin_seconds=0, frame_step=2))
    found = annotation(out, 4)
    assert 0 < (start := 13 - found["raw_length"]) <= 6
    assert found["source.joints"] == moving["joints"][1 + start :].tolist()
    assert np.abs(decoded(out / "videos/train/4/0.mp4") - pictures(8, 13)[start::2].astype(int)).mean() < 5


@pytest.mark.parametrize("preset", ["medium", "turbo"])
def test_still_images_are_turned_and_padded(tmp_path, out, preset):
    settings = {"size": (96, 96), "fit": "pad", "flip": "rotate", "swap_colours": True, "x264_preset": preset}
    build(any_source(write_images(tmp_path / "raw"), out, latents=False, **settings))
    frames = decoded(out / "videos/train/1/0.mp4")
    assert np.abs(frames[:, 16:80] - pictures(1, 9)[:, ::-1, ::-1, ::-1].astype(int)).mean() < 5
    assert frames[:, :14].max() < 12 and frames[:, 82:].max() < 12


def test_a_camera_that_changes_its_size_costs_one_episode(tmp_path, out):
    raw = write_images(tmp_path / "raw", lambda rows: rows[6].update(image=png(pictures(0, 1)[0, :32])))
    report = build(any_source(raw, out, latents=False))
    assert outcomes(report, "videos") == (2, 0, 0, 1)
    assert "changes its frame size from [64, 96] to [32, 96]" in report.rejects[0].reason


def test_only_an_id_that_is_a_plain_number_is_its_own_number():
    numbers = list(map(episode_number, ["7", "007", "٧", "monday/7", "tuesday/7", "9" * 16]))
    assert numbers[0] == 7 and len(set(numbers)) == 6 and all(10**15 <= number < 2**53 for number in numbers[1:])


def test_the_check_finds_what_the_trainer_would_trip_over(raw, out):
    build(ctrl_world(raw, out))
    label, samples = annotation(out, 2), (out / "train_sample.json").read_text()
    for name, damage, complaint in (
        ("annotation/train/2.json", None, "lists episode 2, and .* is missing"),
        ("annotation/train/2.json", json.dumps(label | {"grip": [0]}), "1 rows of grip"),
        ("videos/train/2/1.mp4", (out / "videos/train/0/1.mp4").read_bytes(), "11 states, but .* gives 9 frames"),
        ("train_sample.json", samples.replace("[6]", "[60]"), "windows at frames 0 to 6"),
        ("stat.json", '{"state_01": [0], "state_99": [1]}', "wanted 4 each"),
    ):
        sound = (path := out / name).read_bytes()
        path.write_bytes(damage.encode() if isinstance(damage, str) else damage) if damage else path.unlink()
        with pytest.raises(CheckFailed, match=complaint):
            check_dataset(out, 1)
        path.write_bytes(sound)
        check_dataset(out, 1)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"cameras": []}, "no camera"),
        ({"state_columns": []}, "set `state_columns`"),
        ({"rename": {"grip": "states"}}, "would be called 'states'"),
        ({"latents": True, "vae": "stand-in", "size": (60, 96)}, "multiples of 8"),
        ({"codec": "av1"}, "H.264"),
        ({"output": "rlds", "x264_preset": "turbo"}, '`x264_preset` needs output = "ctrl_world"'),
    ],
)
def test_what_cannot_be_written_is_refused_before_any_work(tmp_path, out, settings, complaint):
    record(tmp_path / "raw", 0)
    with pytest.raises((UsageError, pydantic.ValidationError), match=complaint):
        ctrl_world(tmp_path / "raw", out, **settings).partitions()


def test_a_causal_vae_is_refused_by_both_kinds(tmp_path, out):
    raw, _ = trees.write_v2(tmp_path / "raw", {0: 4}), write_wan(vae := tmp_path / "wan")
    for dataset in (any_source(raw, out, vae=str(vae)), configure(DroidDataset, raw, out, vae=str(vae))):
        with pytest.raises(UsageError, match="needs one for each frame"):
            build(dataset)
    assert not list(out.glob("videos/*"))


def test_latents_are_svds_by_default(tmp_path, out):
    assert any_source(tmp_path / "raw", out, vae=None).steps()[-1].vae == DEFAULT_VAE
