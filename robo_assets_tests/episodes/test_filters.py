import json
import os
import shutil

import numpy as np
import pytest
from pydantic import ValidationError

from robo_assets.engine.errors import CheckFailed, UsageError
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.episodes.marks import Edit, Mark, read_marks, write_marks
from robo_assets.episodes.marks_home import MarksHome
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.faults import film, reach, record_reach, rows_shown
from robo_assets_tests.episodes.recordings import decoded, manifest_of, recordings
from robo_assets_tests.support import build, outcomes, shared_workers

every_output = pytest.mark.parametrize(
    "output",
    [
        {"output": "lerobot"},
        pytest.param({"output": "lerobot_v21"}, marks=pytest.mark.system),
        {"output": "rlds"},
        {"output": "ctrl_world", "latents": False},
    ],
    ids=lambda settings: settings["output"],
)
KEY = "0123456789abcdef"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """0 is sound, 1 rests for 2 s and 1 s, 2 has a black camera, and 1001 is a copy of 0."""
    raw = tmp_path_factory.mktemp("recorded")
    record_reach(raw, 0)
    record_reach(raw, 1, reach(1, rest=(30, 15)))
    record_reach(raw, 2, wrist=0 * film(45))
    record_reach(raw, 1001, reach(0))
    return raw


@pytest.fixture
def raw(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "raw")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def filtered(out):
    lines = map(json.loads, (out / "filtered.jsonl").read_text().splitlines())
    return {line["id"]: (line["reason"], line["value"]) for line in lines}


def built_in(report):
    return sum(step.built for step in report.steps.values())


def read_back(out):
    """Of each episode in the trainer's files: its instructions, its joints, and the rows that a camera shows."""
    for path in sorted(out.glob("annotation/train/*.json")):
        found = json.loads(path.read_bytes())
        frames = decoded(out / found["videos"][0]["video_path"])
        yield set(found["texts"]), np.array(found["states"])[:, :3], rows_shown(frames)
    for each in () if (out / "annotation").exists() else open_episodes(next(out.glob("*/1.0.0"), out)):
        frames = np.stack(list(each.frames(next(iter(each.listed.member.schema.cameras)))))
        yield set(each.instructions), each.state[:, :3], rows_shown(frames)


def test_a_limit_is_planned_explained_and_lifted_with_nothing_built_again(raw, out):
    report = build(recordings(raw, out))
    assert outcomes(report, "measures") == (4, 0, 0, 0)
    assert "wrist is black throughout 1 of 4 episodes" in report.splits.notes
    assert manifest_of(out).black_share.to_dict() == {"0": 0, "1": 0, "2": 1, "1001": 0}
    limits = {"black_share": {"max": 0.1}, "seconds": {"max": 5}, "gap_seconds": {"max": 1}}
    limited = recordings(raw, out, limits=limits, exclude=["nobody"])
    forecast = plan_dataset(limited, Options()).steps["videos"].why_filtered
    assert forecast == {"black_share is over 0.1": 1, "seconds is over 5": 1}
    assert built_in(report := build(limited)) == 0 and list(manifest_of(out).index) == ["0", "1001"]
    assert filtered(out) == {"1": ("seconds is over 5", 6), "2": ("black_share is over 0.1", 1)}
    assert all(any(word in note for note in report.splits.notes) for word in ("nobody", "gap_seconds"))
    assert built_in(build(recordings(raw, out))) == 0 and len(manifest_of(out)) == 4
    assert not (out / "filtered.jsonl").exists()


@every_output
def test_marks_copies_and_trimming_reach_the_trainers_files(raw, out, output):
    build(recordings(raw, out, **output))
    keys, marks = manifest_of(out).fingerprint, out / "marks.txt"
    marks.write_text(f'{keys["1"]} keep\n{keys["1"]} instruction "Wärte <b>"\n{keys["2"]} exclude\n')
    settings = {**output, "limits": {"idle_share": {"max": 0.3}}, "drop_duplicates": True}
    assert built_in(build(recordings(raw, out, **settings))) == 0
    assert filtered(out) == {"2": ("excluded in review", None), "1001": ("a copy, with `drop_duplicates`", "0")}
    assert built_in(build(recordings(raw, out, **settings, trim_idle=True, trim_margin_seconds=0.4))) == 1
    whole, (texts, joints, rows) = read_back(out)
    assert (whole[0], whole[2], texts) == ({"reach"}, list(range(45)), {"Wärte <b>"})
    assert rows == list(range(rows[0], rows[-1] + 1)) and abs(rows[0] - 24) <= 1 and abs(rows[-1] - 80) <= 1
    assert np.allclose(joints, reach(1, rest=(30, 15))[rows])
    marks.write_text(f'{keys["1"]} keep\n{keys["1"]} instruction "wait"\n{keys["2"]} exclude\n')
    assert built_in(build(recordings(raw, out, **settings, trim_idle=True, trim_margin_seconds=0.4))) == 0
    assert [texts for texts, *_ in read_back(out)] == [{"reach"}, {"wait"}]


@every_output
def test_a_held_episode_is_left_out_if_its_frames_are_of_other_rows_or_a_filter_objects(raw, out, output):
    record_reach(raw, 1001)
    build(recordings(raw, out, **output))
    for number in "012":
        shutil.rmtree(raw / number)
    report = build(recordings(raw, out, **output, trim_idle=True, limits={"black_share": {"max": 0.5}}))
    assert list(manifest_of(out).index) == ["0", "1001"]
    assert all(any(why in each for each in report.splits.left_out) for why in ("`trim_idle`", "black_share is over"))
    build(recordings(raw, out, **output))
    assert manifest_of(out).frames.to_dict() == {"0": 45, "1": 90, "2": 45, "1001": 45}


@every_output
def test_a_trim_mark_cuts_rows_and_frames_of_one_copy_alone(raw, out, output):
    dataset = recordings(raw, out, **output, exclude=["1", "2"])
    build(dataset)
    dataset.settings.marks_file.write_text(f"{manifest_of(out).fingerprint['0']}@1001 trim 7 30\n")
    assert built_in(build(dataset)) == 1
    (_, _, whole), (_, joints, rows) = read_back(out)
    assert (whole, rows) == (list(range(45)), list(range(7, 30))) and np.allclose(joints, reach(0)[7:30])


def test_a_trim_that_is_marked_during_a_build_never_parts_rows_from_their_frames(raw, out):
    dataset = recordings(raw, out, exclude=["1", "2", "1001"])
    build(dataset)
    marks, key = dataset.settings.marks_file, manifest_of(out).fingerprint["0"]
    with Build(dataset, shared_workers()) as running:
        running.plan(Options(), None, None, Progress())
        marks.write_text(f"{key} trim 7 30\n")
        running.splits(Options(force=True), Progress())
    assert [(len(joints), rows) for _, joints, rows in read_back(out)] == [(45, list(range(45)))]
    build(dataset)
    assert manifest_of(out).frames["0"] == 23
    marks.write_text(f"{key} trim 45 50\n")
    with pytest.raises(UsageError, match=r"marks\.txt: episode 0 has 45 rows"):
        build(dataset)


def test_marks_move_out_of_out_and_survive_its_deletion_and_its_renaming(raw, out):
    build(dataset := recordings(raw, out, measure_pictures=False))
    old, home = out / "marks.txt", out.with_name("out.marks.txt")
    old.write_text(text := f"# Monday\n{manifest_of(out).fingerprint['2']} exclude\n")
    assert plan_dataset(dataset.fresh(), Options()).steps["videos"].why_filtered == {"excluded in review": 1}
    assert old.exists() and not home.exists()
    build(dataset)
    assert home.read_text() == text and not old.exists()
    shutil.rmtree(out)
    build(dataset)
    assert list(filtered(out)) == ["2"]
    renamed = out.rename(out.with_name("v2"))
    build(dataset := recordings(raw, renamed, measure_pictures=False))
    assert list(filtered(renamed)) == ["2"] and out.with_name("v2.marks.txt").read_text() == text
    out.with_name("v2.marks.txt").unlink()
    build(dataset)
    assert len(manifest_of(renamed)) == 4


def test_two_files_of_marks_are_merged_and_lose_no_line(out):
    home, other = MarksHome(out, None), "f" * 16
    out.mkdir()
    home.file.write_text(f"{KEY} keep\n{KEY} trim 1 5\n")
    os.utime(home.file, (0, 0))
    (out / "marks.txt").write_text(f"{KEY} exclude\n{other} keep # good\n")
    wanted = {KEY: Mark("exclude", trim=(1, 5)), other: Mark("keep")}
    assert home.read() == wanted
    home.settle()
    assert home.files() == [home.file] and read_marks(home.file) == wanted
    assert all(line in home.file.read_text() for line in (f"later mark: {KEY} keep", "# good"))


def test_copies_share_a_split_even_across_groups_and_motionless_episodes_are_no_copies(raw, out):
    for number in (3, 4):
        record_reach(raw, number, np.ones((9, 3)))
    for seed in range(3):
        build(recordings(raw, out, group_by="success", val_share=0.5, split_seed=seed, measure_pictures=False))
        manifest = manifest_of(out)
        assert manifest.split["0"] == manifest.split["1001"] and manifest.group["0"] == manifest.group["1001"]
    assert manifest.copy_of.dropna().to_dict() == {"1001": "0"} and manifest.black_share.isna().all()
    (out / "marks.txt").write_text(f"{manifest.fingerprint['3']}@3 exclude\n")
    build(recordings(raw, out, drop_duplicates=True, exclude=["0"], measure_pictures=False))
    assert list(manifest_of(out).index) == ["1", "2", "4", "1001"]


def test_renumbering_moves_no_episode_and_keeps_its_mark(raw, out):
    build(dataset := recordings(raw, out, val_share=0.5))
    before = manifest_of(out)
    (out / "marks.txt").write_text(f"{before.fingerprint['2']} exclude\n")
    for old, new in (("1", "spare"), ("2", "1"), ("spare", "2")):
        (raw / old).rename(raw / new)
    build(dataset)
    after = manifest_of(out)
    assert "1" not in after.index and after.split["2"] == before.split["1"] and after.group["2"] == before.group["1"]


def test_the_check_of_copies_names_those_in_two_splits(raw, out):
    build(dataset := recordings(raw, out))
    (check,) = (each for each in dataset.splitter().checks() if each.name == "no_copies_across_splits")
    check.run()
    manifest = manifest_of(out)
    manifest.loc["1001", "split"] = "val"
    manifest.reset_index().to_parquet(out / "manifest/part-00000.parquet")
    with pytest.raises(CheckFailed, match="1001 in val = 0 in train"):
        check.run()


def test_openpis_ranges_are_written_for_the_rows_that_are_kept(raw, out):
    build(recordings(raw, out, keep_ranges_column="joints", exclude=["2", "1001"]))
    assert json.loads((out / "keep_ranges.json").read_text()) == {"0": [[0, 35]], "1": [[31, 65]]}
    with pytest.raises(UsageError, match="the nearest is 'joints'"):
        build(recordings(raw, out, keep_ranges_column="joint"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limits": {"idle": {"max": 1}}}, "the nearest is 'idle_share'"),
        ({"limits": {"seconds": {"min": 2, "max": 1}}}, "no episode can meet"),
        ({"limits": {"black_share": {"max": 0}}, "measure_pictures": False}, "needs `measure_pictures`"),
    ],
)
def test_limits_that_cannot_work_are_refused(out, settings, message):
    with pytest.raises(ValidationError, match=message):
        recordings(out.with_name("raw"), out, **settings)


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_marks_as_editors_save_them_are_read_and_other_lines_survive_a_write(tmp_path, encoding, ending):
    lines = ["# ours", "", f"  {KEY.upper()}\tExclude # dropped it ", f'{KEY} instruction "a \\"#\\" é"']
    (file := tmp_path / "marks.txt").write_bytes(ending.join(lines).encode(encoding))
    assert read_marks(file) == {KEY: Mark("exclude", 'a "#" é')}
    text = "two\nlines\u2028"
    write_marks(file, [Edit(KEY, "instruction", text, "id\nof it")])
    assert read_marks(file) == {KEY: Mark("exclude", text)} and "# dropped it" in file.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{KEY} keep\n{KEY} exclude", "lines 1 and 2 disagree"),
        ("\n<<<<<<< HEAD", "line 2"),
        ("é", "not UTF-8"),
        (f"{KEY} trim 9 9", "line 1"),
    ],
)
def test_a_broken_file_of_marks_is_named(tmp_path, text, message):
    (file := tmp_path / "marks.txt").write_bytes(text.encode("latin-1"))
    with pytest.raises(UsageError, match=f"marks.txt, .*{message}"):
        read_marks(file)
