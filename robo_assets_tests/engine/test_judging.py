"""Each item is judged once per step, earlier outputs are tracked, and files reach the disk in a safe order."""

import os
import re
from collections import Counter
from dataclasses import replace

import pytest

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.planning import planner
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.step import WHOLE, Part
from robo_assets_tests.engine import notes_kind
from robo_assets_tests.engine.notes_kind import NotesDataset, NotesStep, Styled
from robo_assets_tests.support import build, outcomes, published, shared_workers


@pytest.fixture
def judged(monkeypatch):
    calls = Counter()
    for step in (notes_kind.Styled, notes_kind.Repeated, notes_kind.Index):

        def describe(self, item, upstream, real=step.describe):
            calls[self.name, item.id] += 1
            return real(self, item, upstream)

        monkeypatch.setattr(step, "describe", describe)
    return calls


def test_a_build_judges_each_item_once_in_each_step(site, judged):
    site.build()
    assert (len(judged), set(judged.values())) == (42, {1})
    judged.clear()
    site.build()
    assert (len(judged), set(judged.values())) == (42, {1})
    judged.clear()
    site.note("a3").write_text("another length")
    site.build()
    # Its later steps are forecast for the plan, and judged once what they follow is built.
    assert {key for key, times in judged.items() if times > 1} == {("repeated", "a3"), ("index", "a3")}


def test_a_plan_too_large_to_keep_gives_the_same_build(site, monkeypatch, tmp_path):
    site.build()
    monkeypatch.setattr(planner, "_MOST_DECISIONS_KEPT", 3)
    first, site.out = site.out, tmp_path / "second"
    assert outcomes(site.build(), "index") == (14, 0, 0, 0)
    assert published(site.out) == published(first)


def test_a_plan_is_dropped_when_another_build_gets_there_first(site):
    with Build(site.dataset(), shared_workers()) as slow:
        assert slow.plan(Options(), None, None, Progress()).steps["styled"].pending == 14
        site.build()
        [report] = slow.step("styled", ["a"], Options(), Progress())
    assert (report.built, report.current) == (0, 12)


def test_a_step_that_is_neither_run_nor_built_is_not_asked_for_its_model(site, monkeypatch):
    monkeypatch.setattr(notes_kind.Repeated, "recipes", lambda _: pytest.fail("that may be a download"))
    assert site.build(steps=["styled", "splits"]).steps["styled"].built == 14


class Counted(NotesStep):
    name = "counted"

    def recipes(self):
        return {WHOLE: {}}

    def describe(self, item, upstream):
        return {WHOLE: Part(uses=[upstream["styled"].path("upper")], writes=[f"counted/{item.id}.txt"])}

    def build(self, job):
        self.log(job.item.id)
        job.output().write_text(str(len(job.upstream["styled"].output("upper").read_text())))


class Untracked(Counted):
    def describe(self, item, upstream):
        return {WHOLE: replace(super().describe(item, upstream)[WHOLE], uses=())}


class Mistaken(Counted):
    def describe(self, item, upstream):
        return {WHOLE: Part(uses=["styled/upper.txt"], writes=[f"counted/{item.id}.txt"])}


def chain(second):
    class Chained(NotesDataset):
        def steps(self):
            return [Styled(self.settings), second(self.settings), notes_kind.Index(self.settings)]

    return Chained


def test_a_part_is_stale_when_an_earlier_output_that_it_uses_comes_out_different(site):
    build(site.dataset(chain(Counted)))
    site.settings["styles"] = ["upper", "title"]
    assert build(site.dataset(chain(Counted))).steps["counted"].built == 0
    site.settings["ending"] = "!!"
    build(site.dataset(chain(Counted)), steps=["styled"])
    waiting = plan_dataset(site.dataset(chain(Counted)), Options()).steps["counted"]
    assert waiting.why_pending == {"an earlier step's output changed": 14}
    build(site.dataset(chain(Counted)))
    assert (site.out / "counted/a1.txt").read_text() == str(len("NOTE A1!!"))


def test_receipts_from_before_uses_are_current_and_still_notice_a_change(site):
    build(site.dataset(chain(Untracked)))
    assert plan_dataset(site.dataset(chain(Counted)), Options()).partitions_with_work() == []
    site.note("a1").write_text("a longer note")
    assert build(site.dataset(chain(Counted))).steps["counted"].built == 1
    assert (site.out / "counted/a1.txt").read_text() == "13"


def test_using_what_no_earlier_step_wrote_is_an_error(site):
    with pytest.raises(RunFailed, match=r"`uses` names 'styled/upper.txt'.*styled/\w+/upper.txt"):
        build(site.dataset(chain(Mistaken)))


def test_a_file_and_its_claim_are_on_disk_before_it_is_in_sight(built, monkeypatch):
    synced, arrived, real_sync, real_replace = {}, [], os.fsync, os.replace

    def fsync(descriptor):
        real_sync(descriptor)
        path = os.readlink(f"/proc/self/fd/{descriptor}")
        if os.path.isfile(path):
            with open(path, "rb") as file:
                synced[path] = file.read()

    def rename(source, target):
        relative = os.path.relpath(target, built.out)
        if "/staging/" in str(source) and not relative.startswith("."):
            with open(source, "rb") as file:
                assert synced.get(str(source)) == file.read(), relative
            claims = re.findall(rb'"claims":\[(.*?)\]', b"".join(synced.values()))
            assert any(f'"{relative}"'.encode() in each for each in claims), relative
            arrived.append(relative)
        real_replace(source, target)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(os, "replace", rename)
    built.note("b0").write_text("another length")
    (built.raw / "b/b2.txt").write_text("new")
    built.build()
    assert {"styled/b0/upper.txt", "repeated/b2.txt"} <= set(arrived) and arrived[-1].startswith("manifest/")
