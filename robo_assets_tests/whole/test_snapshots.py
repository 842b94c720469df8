"""A snapshot of each kind, in the hands of its reader."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from robo_assets.engine.maintenance.prune import prune
from robo_assets.engine.maintenance.snapshots.diff import diff
from robo_assets.engine.maintenance.snapshots.taking import take
from robo_assets.engine.running.progress import Progress
from robo_assets.episodes.output_table import OUTPUTS
from robo_assets.project import KINDS, Choice, load_project
from robo_assets_tests.episodes.recordings import record, recordings, rows_of
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.support import build, published
from robo_assets_tests.whole.worlds import WORLDS

OTHER_SAMPLES = {
    "droid": ["size=[16, 16]", "frame_step=12"],
    "rh20t": ["width=48"],
    "navsim": ["transfuser.use_ground_plane=true"],
    "laion": ["pack=pixels", "size=32"],
    "tactile": ["image_size=16"],
    "episodes": ["size=[32, 32]"],
}


def snap(dataset, name="v1"):
    return take([dataset], name, False, Progress())[0]


def reader_of(dataset, folder):
    if dataset.kind == "rh20t":
        from robo_assets.readers.rh20t import rh20t_steps

        steps = rh20t_steps(folder, decode_images=False)
        return lambda: [repr(step) for step in steps.as_numpy_iterator()]
    if dataset.kind == "episodes":
        return lambda: rows_of(folder)["action"].tolist()
    return WORLDS[dataset.kind].read(dataset.settings.model_copy(update={"out": folder}))


@pytest.mark.system
@pytest.mark.parametrize("kind", KINDS)
def test_an_open_reader_sees_the_same_samples_all_through_a_rebuild(built_demo, tmp_path, kind):
    file = shutil.copytree(built_demo, tmp_path / "moved") / "robo_assets.toml"
    build(dataset := load_project(file, Choice([kind], ["pack=none"] * (kind == "laion"))).datasets[kind])
    taken = snap(dataset)
    assert published(taken.folder) == {at: data for at, data in published(dataset.layout.out).items() if at[0] != "."}
    assert taken.record.reads_raw == (kind == "laion") == any("raw shards" in text for text in taken.warnings())
    samples, looks = reader_of(dataset, dataset.layout.out)(), []
    read = reader_of(dataset, taken.folder)

    class Training(Progress):
        def advance(self, step, items):
            looks.append(read() == samples)

    rebuilt = load_project(file, Choice([kind], OTHER_SAMPLES[kind])).datasets[kind]
    build(rebuilt, progress=Training(), replace=True)
    prune(rebuilt)
    assert samples and len(looks) > 1 and all(looks) and read() == reader_of(dataset, taken.folder)() == samples
    found = diff(rebuilt, taken.folder, rebuilt.layout.out)
    assert {*found.changed, *found.removed} == set(pq.read_table(taken.folder / "manifest")["id"].to_pylist())
    assert found.changed and OTHER_SAMPLES[kind][0].replace(".", "=").partition("=")[0] in found.settings


@pytest.mark.system
@pytest.mark.parametrize("kind", KINDS)
def test_other_splits_move_samples_and_change_none(built_demo, tmp_path, kind):
    file = shutil.copytree(built_demo, tmp_path / "moved") / "robo_assets.toml"
    taken = snap(load_project(file).datasets[kind])
    before = pq.read_table(taken.folder / "manifest").to_pandas()
    group = before[before["split"] == "train"]["group"].iloc[0]
    listed = json.dumps([group, *before[before["split"] == "val"]["group"].unique()])
    rebuilt = load_project(file, Choice([kind], [f"val_groups={listed}"])).datasets[kind]
    build(rebuilt)
    found = diff(rebuilt, taken.folder, rebuilt.layout.out)
    assert found.moved == sorted(before[before["group"] == group]["id"])
    assert found.added == found.removed == found.changed == []


def test_diff_says_how_far_the_statistics_moved_and_opens_no_video(tmp_path):
    raw, dataset = tmp_path / "raw", recordings(tmp_path / "raw", tmp_path / "out")
    highest = max(record(raw, number)["command"][:, 2].max() for number in (1, 2))
    build(dataset)
    first = snap(dataset)
    assert not (first.folder / ".episodes").exists()
    record(raw, 0, command=np.tile(np.float32([0, 0, 50, 0]), (9, 1)))
    build(dataset)
    for video in list(tmp_path.rglob("*.mp4")):
        video.unlink()
    found = diff(dataset, first.folder, dataset.layout.out)
    assert (found.added, found.changed) == (["0"], []), "the others were only renumbered"
    (shift,) = [each for each in found.statistics if (each.file, each.key) == ("meta/stats.json", "action/max")]
    assert (shift.index, shift.before, shift.after) == (2, pytest.approx(highest), 50)
    assert shift.share == pytest.approx(1 - highest / 50)


@pytest.mark.system
def test_measuring_changes_no_sample_and_thinning_does_even_without_cameras(built_demo, tmp_path):
    file = shutil.copytree(built_demo, tmp_path / "moved") / "robo_assets.toml"

    def changed(kind, before, after):
        build(dataset := load_project(file, Choice([kind], before)).datasets[kind])
        taken = snap(dataset)
        build(dataset := load_project(file, Choice([kind], [*before, after])).datasets[kind])
        return len(diff(dataset, taken.folder, dataset.layout.out).changed) / sum(taken.record.splits.values())

    assert changed("droid", ["measures=false"], "measures=true") == 0
    assert changed("episodes", ["cameras=[]"], "frame_step=2") == 1


@pytest.mark.system
@pytest.mark.parametrize("output", OUTPUTS)
def test_every_output_of_episodes_is_frozen_without_its_working_files(tmp_path, output):
    settings = {"output": output} | ({"vae": "stand-in", "size": (32, 48)} if output == "ctrl_world" else {})
    for number in range(2):
        record(tmp_path / "raw", number)
    build(dataset := recordings(tmp_path / "raw", tmp_path / "out", **settings))
    taken, before = snap(dataset), published(dataset.layout.out)
    record(tmp_path / "raw", 1, seed=7)
    build(dataset)
    assert published(taken.folder) == {path: data for path, data in before.items() if path[0] != "."}
    found = diff(dataset, taken.folder, dataset.layout.out)
    assert found.changed == ["1"] and found.statistics and taken.record.markers
    for shift in found.statistics if output.startswith("lerobot") else ():
        if (label := shift.key.removeprefix("action/")) in ("min", "max", "mean", "std"):
            wanted = getattr(np, label)(rows_of(dataset.layout.out)["action"][:, shift.index])
            assert shift.after == pytest.approx(wanted, rel=1e-4)


@pytest.mark.readers
@pytest.mark.parametrize("output", ["lerobot", "lerobot_v21"])
def test_lerobot_reads_a_snapshot_as_it_read_out_before_a_rebuild(tmp_path, output):
    for number in range(3):
        record(tmp_path / "raw", number)
    build(dataset := recordings(tmp_path / "raw", tmp_path / "out", output=output))
    before, taken = read_with_lerobot(dataset.layout.out).rows, snap(dataset)
    build(recordings(tmp_path / "raw", tmp_path / "out", output=output, size=(32, 48), exclude=["1"]))
    np.testing.assert_equal(read_with_lerobot(taken.folder).rows, before)
