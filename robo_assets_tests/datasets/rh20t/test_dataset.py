import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from robo_assets.datasets.rh20t.dataset import Rh20tDataset
from robo_assets.engine.errors import Filtered, UsageError
from robo_assets_tests.datasets.rh20t.scenes import INSTRUCTIONS, A, B, RawTree, clock, reasons
from robo_assets_tests.support import build, configure, outcomes, published


def filtered(dataset):
    """The reason for each item, or None."""
    (step,), found = dataset.steps(), []
    for item in (item for partition in dataset.partitions() for item in dataset.items(partition)):
        try:
            step.describe(item, {})
            found.append(None)
        except Filtered as reason:
            found.append(str(reason))
    return found


def test_both_layouts_build_and_clutter_is_passed_over(tmp_path):
    tree = RawTree(tmp_path / "task_0002")
    scene = tree.scene(times={A: clock(4), B: clock(4)})
    (scene / f"cam_{B}/color").mkdir()
    (scene / f"cam_{B}/color.mp4").rename(scene / f"cam_{B}/color/color.mp4")
    for folder in (scene.parent / "calib/1640002326600", tree.raw / ".cache", scene / "audio_mixed", scene / "._cam_1"):
        folder.mkdir(parents=True)
    for file in (tree.raw / "RH20T_cfg3.tar.gz", scene.parent / f"._{scene.name}", scene / "cam_notes.txt"):
        file.write_text("stray")
    report = build(tree.dataset(val_share=0))
    assert (outcomes(report, "tfrecords"), report.warnings) == ((2, 0, 0, 0), [])
    assert tree.record_file(scene, A).read_bytes() == tree.record_file(scene, B).read_bytes()
    assert tree.steps(scene)[0]["instruction"] == INSTRUCTIONS["task_0001"]


def test_linked_folders_are_followed_and_misnamed_ones_reported(tree, tmp_path):
    scene = tree.scene()
    scene.with_name(f"{scene.name} (copy)").mkdir()
    (tree.raw / "RH20T_cfg8").mkdir()
    scene.parent.symlink_to(scene.parent.rename(tmp_path / "elsewhere"))
    dataset = tree.dataset()
    assert dataset.partitions() == ["cfg3_task_0001"]
    (warning,) = dataset.warnings()
    assert "(copy)" in warning and "RH20T_cfg8" in warning


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, [None, None, None, "task without a description", None]),
        ({"include_undescribed": True}, [None] * 5),
        ({"include_non_commercial": False}, [None, None, "non-commercial scene", "task without a description", None]),
        ({"configurations": [5]}, ["configuration not chosen"] * 4 + [None]),
        ({"cameras": [f"cam_{B}"]}, ["camera not chosen", None, *["camera not chosen"] * 3]),
        ({"min_rating": 2}, [None, None, "rated below 2", "task without a description", "not rated"]),
    ],
)
def test_filters(tree, settings, wanted):
    (tree.scene(number=5, times={A: clock(2), B: clock(2)}) / "metadata.json").write_text('{"rating": 2}')
    (tree.scene(number=6) / "metadata.json").write_text('{"rating": 1}')
    tree.scene(task="task_0220")
    (tree.scene(configuration=5) / "metadata.json").write_text('{"rating": -1}')
    assert filtered(tree.dataset(**settings)) == wanted


def test_human_demonstrations_are_counted_and_a_filter_is_undone(tree):
    scene = tree.scene()
    for suffix in ("_human", "_human_2"):
        shutil.copytree(scene / f"cam_{A}", scene.with_name(scene.name + suffix) / f"cam_{A}")
    assert outcomes(build(tree.dataset(min_rating=8)), "tfrecords") == (1, 0, 2, 0)
    before = published(tree.out / "tfrecords")
    (scene / "metadata.json").write_text('{"rating": 7}')
    assert outcomes(build(tree.dataset(min_rating=8)), "tfrecords") == (0, 0, 3, 0)
    assert not published(tree.out / "tfrecords")
    build(tree.dataset())
    assert published(tree.out / "tfrecords") == before


@pytest.mark.parametrize("text", [None, "{", '{"rating": "good"}', "[]"])
def test_bad_metadata_matters_only_to_the_rating_filter(tree, text):
    path = tree.scene() / "metadata.json"
    path.unlink() if text is None else path.write_text(text)
    assert "metadata.json" in reasons(build(tree.dataset(min_rating=2)))[A]
    assert outcomes(build(tree.dataset()), "tfrecords") == (1, 0, 0, 0)


def test_descriptions_saved_on_windows_read_the_same(tree, tmp_path):
    tree.scene(task="task_0002")
    text = (tree.raw / "task_description.json").read_text("utf-8")
    (tmp_path / "mine.json").write_text("\n" + text + "\n\n", "utf-8-sig", newline="\r\n")
    (item,) = tree.dataset(instructions=tmp_path / "mine.json").items("cfg3_task_0002")
    assert item.source.instruction == INSTRUCTIONS["task_0002"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "name them with `instructions`"),
        (b'{\n"task_0001": }', "line 2"),
        ('{\n"é": 1}'.encode("latin-1"), "line 2: not UTF-8"),
        (b'{"task_0001": "text"}', "task_description_english"),
        (b'{"task_0001": {"task_description_english": "\\ud800"}}', "some text"),
        (b'{"task_0001": 1, "task_0001": 2}', "twice"),
        (b"[" * 100_000, "not valid JSON"),
        (b"{}", "describes no task"),
    ],
    ids=range(8),
)
def test_faulty_descriptions_stop_the_run(tree, content, message):
    tree.scene()
    path = tree.raw / "task_description.json"
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(UsageError, match=rf"task_description\.json.*{message}"):
        build(tree.dataset())


def test_recognition(tree):
    assert Rh20tDataset.recognise(tree.raw) is None
    with pytest.raises(UsageError, match="holds no RH20T scene"):
        tree.dataset().partitions()
    tree.scene()
    assert Rh20tDataset.recognise(tree.raw) == {}
    renamed = (tree.raw / "task_description.json").rename(tree.raw / "instruction.json")
    assert Rh20tDataset.recognise(tree.raw) == {"instructions": str(renamed)}


def test_the_sample_builds_cleanly(tmp_path):
    settings = Rh20tDataset.write_sample(tmp_path / "raw")
    dataset = configure(Rh20tDataset, tmp_path / "raw", tmp_path / "out", **settings)
    report = build(dataset)
    assert len(dataset.partitions()) == 2
    assert outcomes(report, "tfrecords") == (8, 0, 0, 0)
    assert not report.splits.empty and len(report.splits.notes) == 1  # That RDT skips episodes so short.


def test_defining_the_dataset_and_starting_a_worker_stay_light():
    program = """
import json, sys
from robo_assets.datasets.rh20t.dataset import Rh20tDataset
dataset = Rh20tDataset("a", Rh20tDataset.settings_model(kind="rh20t", raw="raw", out="out"))
(step,), _ = dataset.steps(), dataset.splitter().columns()
step.checks(), step.columns(), step.recipes()
defined = list(sys.modules)
step.prepare()
print(json.dumps([defined, list(sys.modules)]))
"""
    defined, prepared = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert not {"av", "cv2", "pyarrow", "numpy"} & set(defined)
    assert not {"tensorflow", "dagster", "torch"} & set(prepared)


def test_the_small_release_gives_the_same_records(tree):
    scene = tree.scene(times={A: clock(4), B: clock(4)})
    (nested := scene / f"cam_{B}/color").mkdir()
    (scene / f"cam_{B}/color.mp4").rename(nested / "color.mp4")
    (scene / f"cam_{B}/timestamps.npy").unlink()
    assert "color/timestamps.npy is missing" in build(tree.dataset()).rejects[0].reason
    np.save(nested / "timestamps.npy", np.array(clock(4), np.int64))
    assert outcomes(build(tree.dataset()), "tfrecords") == (1, 1, 0, 0)
    assert tree.record_file(scene, A).read_bytes() == tree.record_file(scene, B).read_bytes()


def test_episodes_that_rdt_skips_are_counted(tree):
    tree.scene(times={A: clock(31), B: clock(32)})
    (note,) = build(tree.dataset()).splits.notes
    assert "under 32 steps" in note and note.endswith("has 1 such episode")


def test_a_camera_or_configuration_that_the_data_lacks_is_refused_unless_it_was_built(tree):
    scene, _ = tree.scene(times={A: clock(4), B: clock(4)}), tree.scene(number=2)
    build(tree.dataset())
    with pytest.raises(UsageError, match=f"unknown camera '{A[1:]}'; the nearest is '{A}'"):
        build(tree.dataset(cameras=[B, A[1:]]))
    with pytest.raises(UsageError, match=r"configurations is \[4\], and .* has only \[3\]"):
        build(tree.dataset(configurations=[4]))
    assert tree.record_file(scene, A).exists()
    shutil.rmtree(scene)
    assert not build(tree.dataset(cameras=[A, B], configurations=[3, 4])).rejects
