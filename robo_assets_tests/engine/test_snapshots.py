"""Taking, keeping and comparing snapshots."""

import errno
import os
import shutil

import pytest

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.maintenance.prune import prune
from robo_assets.engine.maintenance.snapshots.diff import diff
from robo_assets.engine.maintenance.snapshots.push import Push, Upload
from robo_assets.engine.maintenance.snapshots.store import Store, verify_snapshot
from robo_assets.engine.maintenance.snapshots.taking import take, take_scheduled
from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.remote.storage import Storage
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.state.layout import SNAPSHOT_RECORD
from robo_assets_tests.engine.notes_kind import write_notes
from robo_assets_tests.support import published


def snap(site, name="v1", partial=False, progress=None):
    (taken,) = take([site.dataset()], name, partial, progress or Progress())
    return taken


def damage(snapshot):
    return {each.path: each.problem for each in verify_snapshot(snapshot, Progress()).damage}


def left_in(site):
    return sorted({path.name for path in site.dataset().snapshot_folder.glob("*")} - {".lock"})


def test_no_build_prune_edit_or_deletion_changes_it(built):
    first, before = snap(built), published(built.out)
    assert published(first.folder) == before and first.folder == built.folder / "out.snapshots/v1"
    assert (first.folder / "index/a0.txt").samefile(built.out / "index/a0.txt")
    (built.out / "train.txt").write_text("edited in place")
    built.note("a0").write_text("another note")
    built.settings |= {"ending": "!", "leave_out": ["a1"]}
    built.build()
    prune(built.dataset())
    assert published(built.out) != before
    shutil.rmtree(built.out)
    assert published(first.folder) == before and damage(first) == {}
    with pytest.raises(UsageError, match="nothing has been built"):
        snap(built, "v2")


def test_the_id_follows_the_bytes_and_not_the_place_or_the_history(built, tmp_path):
    first = snap(built)
    other = type(built)(tmp_path / "elsewhere")
    other.settings["repeat"] = 3
    other.build()
    assert snap(other, "other").record.id != first.record.id
    del other.settings["repeat"]
    other.build()
    assert snap(other, "same").record.id == first.record.id
    listed = other.out / "train.txt"
    listed.write_text(listed.read_text().replace("a", "x"))
    edited = snap(other, "edited")
    assert edited.record.id != first.record.id and damage(edited) == {}


def test_it_freezes_what_was_built_whatever_has_happened_to_raw_and_the_settings(built):
    built.settings["ending"] = "!"
    shutil.rmtree(built.raw)
    record = snap(built).record
    assert (record.settings["ending"], record.lacks, sum(record.splits.values())) == ("", [], 14)


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ("no splits", "no manifest"),
        ("trial", "leaves out 11 notes"),
        ("one partition", "leaves out 1 partition: b"),
        ("more since", "more has been built"),
        ("missing", "damaged: index/a0.txt"),
        ("cut", "damaged: index/a0.txt"),
        ("rotten", "damaged: index/a0.txt"),
    ],
)
def test_a_half_built_dataset_is_refused_unless_told(site, state, said):
    ways = {
        "no splits": {"steps": ["styled"]},
        "trial": {"partitions": ["a"], "items": frozenset(["a0"])},
        "one partition": {"partitions": ["a"]},
    }
    if state == "trial":
        shutil.rmtree(site.raw / "b")
    site.build(**ways.get(state, {}))
    file = site.out / "index/a0.txt"
    if state == "more since":
        write_notes(site.raw, b=3)
        site.build(steps=["styled", "repeated", "index"])
    elif state == "missing":
        file.unlink()
    elif state == "cut":
        file.write_text("x")
    elif state == "rotten":
        file.write_text("x" * file.stat().st_size)
        verify(site.dataset().layout)
    with pytest.raises(UsageError, match=f"half-built.*{said}.*--partial"):
        snap(site)
    assert left_in(site) == []
    taken = snap(site, partial=True)
    assert said in taken.warnings()[0] and published(taken.folder) == published(site.out) and damage(taken) == {}


def test_a_name_is_never_taken_twice_and_stays_in_its_folder(built):
    first = snap(built)
    built.settings["ending"] = "!"
    built.build()
    for name in ("v1", "../v2", ".v2", "a/b", "", "v2.tmp", "scheduled-1"):
        with pytest.raises(UsageError):
            snap(built, name)
    assert Store(built.dataset()).all() == [first] and left_in(built) == ["v1"] and damage(first) == {}


def test_if_one_dataset_is_refused_none_is_taken(built, tmp_path):
    other = type(built)(tmp_path / "other")
    other.build()
    (other.out / "index/b1.txt").unlink()
    with pytest.raises(UsageError, match="half-built"):
        take([built.dataset(), other.dataset()], "v1", False, Progress())
    assert left_in(built) == left_in(other) == []


def test_a_build_that_gets_in_between_leaves_no_snapshot(built):
    class Rebuilding(Progress):
        def advance(self, step, items):
            if "ending" not in built.settings:
                built.settings["ending"] = "!"
                built.build()

    with pytest.raises(RunFailed, match="a build is changing"):
        snap(built, progress=Rebuilding())
    assert left_in(built) == []


def test_a_kill_leaves_none_and_the_next_clears_up(built):
    class Dying(Progress):
        def advance(self, step, items):
            os._exit(9)

    if not (child := os.fork()):
        snap(built, progress=Dying())
    os.waitpid(child, 0)
    assert len(left_in(built)) == 1 and Store(built.dataset()).all() == []
    assert damage(snap(built)) == {} and left_in(built) == ["v1"]


def test_where_the_disk_has_no_links_it_copies(built, monkeypatch):
    def link(*_):
        raise OSError(errno.EXDEV, "another disk")

    linked = snap(built)
    monkeypatch.setattr(os, "link", link)
    copied = snap(built, "v2")
    assert published(copied.folder) == published(built.out) and copied.record.id == linked.record.id
    assert copied.record.copied_bytes > linked.record.copied_bytes


def test_verify_finds_what_changed_went_and_came(built):
    taken = snap(built)
    file = taken.folder / "index/a0.txt"
    file.write_text("x" * file.stat().st_size)
    (taken.folder / "index/a1.txt").rename(taken.folder / "index/z.txt")
    assert damage(taken) == {
        "index/a0.txt": "content has changed since it was written",
        "index/a1.txt": "missing",
        "index/z.txt": "added since the snapshot was taken",
    }
    assert len(verify_snapshot(taken, Progress(), caches=["index/z*"]).damage) == 2


def test_scheduled_ones_are_dropped_but_never_a_named_one_or_the_last_whole_one(built):
    built.settings["keep_snapshots"] = 2
    snap(built, "paper")

    def night(**options):
        built.build(**options)
        return take_scheduled(built.dataset(), Progress()).name

    first = night()
    assert night() == first
    names = [write_notes(built.raw, b=count) or night() for count in (3, 4)]
    assert left_in(built) == ["paper", *names]
    write_notes(built.raw, c=1)
    partial = [write_notes(built.raw, b=count) or night(partitions=["b"]) for count in (5, 6, 7)]
    assert left_in(built) == ["paper", names[-1], *partial[1:]]


def test_diff_tells_added_removed_changed_and_moved_apart(built):
    built.settings |= {"val_share": 0}
    built.build()
    first = snap(built)
    write_notes(built.raw, b=3)
    built.note("a2").write_text("another note")
    os.utime(built.note("a4"), (1, 1))
    built.settings |= {"leave_out": ["a1"], "val_groups": ["a3"]}
    built.build()
    found = diff(built.dataset(), first.folder, built.out)
    assert (found.added, found.removed, found.changed, found.moved) == (["b2"], ["a1"], ["a2"], ["a3"])
    assert found.moves == {"train to val": 1}
    assert found.settings == {"leave_out": ([], ["a1"]), "val_groups": ([], ["a3"])}
    back = diff(built.dataset(), snap(built, "v2").folder, first.folder)
    assert (back.added, back.removed, back.moves) == (["a1"], ["b2"], {"val to train": 1})


class Flaky(Storage):
    """A folder behind a URL that notes each change, and ends the push at the one numbered `stop`."""

    def __init__(self, folder, stop=None):
        super().__init__(f"file://{folder}", 0)
        self.__dict__.update(changes=[], stop=stop)

    def upload(self, file, path):
        self.change("upload", path)
        super().upload(file, path)

    def delete(self, path):
        self.change("delete", path)
        super().delete(path)

    def change(self, *what):
        if self.stop is not None and len(self.changes) >= self.stop:
            raise RunFailed("stopped")
        self.changes.append(what)


def push(snapshot, folder, stop=None):
    Push(Upload.of(snapshot), storage := Flaky(folder, stop), may_replace=True).run(Progress())
    return storage.changes


def everything(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def two(built):
    first = snap(built)
    built.note("b0").write_text("eton b0")
    built.settings["leave_out"] = ["b1"]
    built.build()
    return first, snap(built, "v2")


def test_a_push_sends_what_differs_and_marks_it_complete_last(two, tmp_path):
    push(two[0], there := tmp_path / "there")
    assert everything(there) == everything(two[0].folder) and push(two[0], there) == []
    (there / "README.md").write_text("ours")
    changes = push(two[1], there)
    assert everything(there) == everything(two[1].folder) | {"README.md": b"ours"}
    assert (changes[0], changes[-1]) == (("delete", SNAPSHOT_RECORD), ("upload", SNAPSHOT_RECORD))
    assert ("upload", "styled/b0/upper.txt") in changes and not [at for _, at in changes if "/a0" in at]
    markers = set(two[1].record.markers)
    assert {path for _, path in changes[-1 - len(markers) : -1]} == markers >= {"train.txt"}


def test_a_push_that_stops_anywhere_is_not_complete_and_any_snapshot_can_follow(two, tmp_path):
    push(two[0], start := tmp_path / "start")
    steps = len(push(two[1], shutil.copytree(start, tmp_path / "whole")))
    for stop in range(1, steps, 3):
        with pytest.raises(RunFailed, match="stopped"):
            push(two[1], there := shutil.copytree(start, tmp_path / str(stop)), stop)
        assert not (there / SNAPSHOT_RECORD).exists()
        push(following := two[stop % 2], there)
        assert everything(there) == everything(following.folder)


def test_a_push_replaces_nobodys_files_and_spreads_no_damage(two, tmp_path):
    (there := tmp_path / "there").mkdir()
    (there / "train.txt").write_text("ours")
    with pytest.raises(UsageError, match=r"no push put there.*train\.txt"):
        push(two[0], there)
    assert everything(there) == {"train.txt": b"ours"}
    (two[0].folder / "styled/a0/upper.txt").write_text("NOTE XX")
    with pytest.raises(RunFailed, match=r"upper\.txt: content has changed"):
        push(two[0], tmp_path / "other")
    assert not {"train.txt", SNAPSHOT_RECORD, "styled/a0/upper.txt"} & everything(tmp_path / "other").keys()
