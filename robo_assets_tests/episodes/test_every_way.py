"""Every source to every output, judged by the trainer's own reader against the source's own library."""

from itertools import product

import numpy as np
import pytest

from robo_assets.cli.build import checked_plan
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.planning.options import Options
from robo_assets.engine.running.build import Build
from robo_assets.project.selection import Selection
from robo_assets_tests.episodes.recordings import manifest_of, record, recordings, rows_of
from robo_assets_tests.episodes.samples import MADE, REAL, TOLD, Truth, assert_same_frames
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.judges.tfds import read_with_tfds
from robo_assets_tests.support import SHARED, build, configure, published, shared_workers

OUTPUTS = ["lerobot", "lerobot_v21", "rlds"]
# The made samples go every way, so each real one goes one way on every change, and the others before a release.
ALWAYS = {
    "rlds_bridge": "lerobot",
    "lerobot_g1": "lerobot",
    "lerobot_images": "rlds",
    "lerobot_v20": "rlds",
    "droid_v21": "lerobot",
    "droid_v30": "lerobot_v21",
}


def seen_by_lerobot(out, camera, newest=False):
    camera = "observation.images." + camera.removeprefix("observation.images.").replace("/", ".")
    for info in out.glob("**/meta/info.json"):
        rows = read_with_lerobot(info.parents[1], newest=newest).rows
        for number in np.unique(rows["episode_index"]):
            state, action, tasks, frames = (
                rows[key][rows["episode_index"] == number] for key in ("observation.state", "action", "task", camera)
            )
            yield Truth(state, action, tasks[0], frames)


def seen_by_tfds(out, camera):
    camera = camera.removeprefix("observation.images.").replace("/", "_")
    for episode in (each for split in read_with_tfds(out, "episodes")["splits"].values() for each in split):
        keys = "observation/state", "action", "language_instruction", f"observation/{camera}"
        state, action, tasks, frames = (episode[f"steps/{key}"] for key in keys)
        yield Truth(state, action, tasks[0].decode(), frames)


def by_numbers(episodes):
    return sorted(
        episodes, key=lambda at: (np.asarray(at.action, "f4").tobytes(), np.asarray(at.state, "f4").tobytes())
    )


def assert_converts(sample, out, output):
    build(configure(EpisodesDataset, sample.raw, out, output=output, instruction=TOLD, **sample.settings))
    assert_seen((seen_by_tfds if output == "rlds" else seen_by_lerobot)(out, sample.camera), sample)


def assert_seen(seen, sample):
    for found, wanted in zip(by_numbers(seen), by_numbers(sample.episodes), strict=True):
        assert np.array_equal(found.state.astype("f4"), wanted.state.astype("f4"))
        assert np.array_equal(found.action.astype("f4"), wanted.action.astype("f4"))
        assert found.instruction == wanted.instruction
        assert_same_frames(found.frames, wanted.frames)


def real_cases():
    for name, output in product(REAL, OUTPUTS):
        yield pytest.param(name, output, marks=() if ALWAYS.get(name) == output else pytest.mark.release)


@pytest.mark.readers
@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("write", MADE)
def test_each_source(tmp_path, write, output):
    (tmp_path / "raw").mkdir()
    sample = write(tmp_path / "raw")
    assert_converts(sample, tmp_path / "out", output)
    if output == "lerobot":
        assert_seen(seen_by_lerobot(tmp_path / "out", sample.camera, newest=True), sample)


@pytest.mark.readers
@pytest.mark.reference
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("name", "output"), list(real_cases()))
def test_each_real_sample(tmp_path, name, output):
    assert_converts(REAL[name](), tmp_path / "out", output)


def test_a_trip_through_every_format_keeps_numbers_instructions_and_splits(tmp_path):
    for number in range(5):
        record(tmp_path / "raw", number)
    build(recordings(tmp_path / "raw", first := tmp_path / "first", val_share=0.4))
    last = first
    for stop, output in enumerate(("lerobot_v21", "rlds", "lerobot")):
        build(configure(EpisodesDataset, last, last := tmp_path / str(stop), output=output))
    kept = ["fingerprint", "split", "frames", "instruction"]
    before, after = (manifest_of(out)[kept].sort_values(kept).to_numpy().tolist() for out in (first, last))
    assert before == after and {row[1] for row in before} == {"train", "val"}
    for split in (".", "val"):
        before, after = rows_of(first / split), rows_of(last / split)
        assert [key for key in before if not np.array_equal(before[key], after.get(key))] == []
        assert (first / split / "meta/tasks.parquet").read_bytes() == (last / split / "meta/tasks.parquet").read_bytes()


@pytest.mark.reference
@pytest.mark.system
@pytest.mark.parametrize("output", ["lerobot", "rlds", "ctrl_world"])
@pytest.mark.parametrize("raw", ["droid/raw_v21", "rlds_bridge"])
def test_a_plan_estimates_the_disk_to_within_a_few_times(tmp_path, raw, output):
    settings = {"fps": 15, "output": output} | ({"vae": "stand-in", "frame_step": 8} if output == "ctrl_world" else {})
    dataset = configure(EpisodesDataset, SHARED / "data" / raw, tmp_path / "out", **settings)
    with Build(dataset, shared_workers()) as one:
        estimate = sum(step.estimated_bytes for step in checked_plan(one, Selection(dataset), Options()).steps.values())
    build(dataset)
    assert 1 / 4 < estimate / sum(map(len, published(tmp_path / "out").values())) < 4
