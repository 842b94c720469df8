"""Whatever happened before, a build ends where a clean one would, having done no more than it had to."""

import os
import pickle
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from robo_assets.engine.maintenance.prune import prune
from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.workers.calls import Call
from robo_assets.engine.workers.manager import Workers
from robo_assets.engine.workers.pool import Backend, Lane, Pool
from robo_assets_tests.engine.conftest import Site
from robo_assets_tests.engine.notes_kind import STYLES, NotesDataset
from robo_assets_tests.support import build, configure, published

NAMES = st.sampled_from(["a0", "a1", "a2", "b0", "b1"])


class Interrupted(BaseException):
    pass


@contextmanager
def interrupted_after(operations):
    """Stops the publisher dead before one of its renames, deletions or ledger writes."""
    left = [operations]

    def counted(real):
        def operation(*arguments, **keywords):
            left[0] -= 1
            if left[0] == -1:
                raise Interrupted
            return real(*arguments, **keywords)

        return operation

    with (
        mock.patch("os.replace", counted(os.replace)),
        mock.patch.object(Path, "unlink", counted(Path.unlink)),
        mock.patch.object(Ledger, "append", counted(Ledger.append)),
        suppress(Interrupted),
    ):
        yield left


class InThread(Backend):
    """An interruption stops the workers. These tests have hundreds, so they do without processes."""

    def capacity(self):
        return 1

    def new_lane(self):
        return Lane(self.run)

    def run(self, call: Call):
        return call.function(pickle.loads(call.shipment.pickled), pickle.loads(pickle.dumps(call.argument)))

    def close(self):
        pass


@pytest.fixture(autouse=True)
def workers_in_a_thread(monkeypatch):
    monkeypatch.setattr(Workers, "claim", lambda *_: Pool(InThread()))
    monkeypatch.setattr(os, "fsync", lambda _: None)  # It guards against power cuts only, and is most of the time.


def small_site(folder):
    site = Site(folder)
    for number in range(3, 12):
        site.note(f"a{number}").unlink()
    return site


def assert_equals_a_clean_build(site, known={}):  # noqa: B006 (a memo)
    stated = {**site.settings, "log": None}
    if (key := repr([stated, published(site.raw)])) not in known:
        with tempfile.TemporaryDirectory() as out:
            build(configure(NotesDataset, site.raw, out, **stated))
            known[key] = published(out)
    assert published(site.out) == known[key]
    assert not [
        path for path in site.out.glob("*/*") if path.is_dir() and not any(path.iterdir()) and "/." not in str(path)
    ]


def assert_index_points_to_whole_files(site):
    for index in site.out.glob("index/*.txt"):
        assert all((site.out / path).is_file() for path in index.read_text().splitlines())


@pytest.mark.system
def test_an_interruption_at_every_single_operation_loses_nothing_costly(tmp_path):
    start = small_site(tmp_path / "start")
    start.settings |= {"costly": True, "leave_out": ["b1"]}
    start.build()
    for operations in range(1000):
        site = small_site(tmp_path / str(operations))
        shutil.copytree(start.raw, site.raw, dirs_exist_ok=True)
        shutil.copytree(start.out, site.out)
        site.settings |= {"costly": True, "leave_out": ["a0"], "styles": ["upper", "title"]}
        site.note("a1").write_text("changed")
        with interrupted_after(operations) as left:
            site.build()
        assert_index_points_to_whole_files(site)
        site.build()
        assert_equals_a_clean_build(site)
        assert {"repeated/a0.txt", "repeated/a1.txt"} <= set(site.retired())
        if left[0] >= 0:
            break
    assert 40 < operations < 999


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.site = small_site(Path(tempfile.mkdtemp()))
        self.site.settings |= {"styles": ["upper", "reversed"], "ending": "", "repeat": 1, "costly": True}
        self.clock = 0
        self.standing = {}
        """For each piece of work that was published and has not been harmed since, what it was made from."""

    def write(self, name, text):
        self.site.note(name).write_text(text)
        self.touch(name)

    @rule(name=NAMES, text=st.sampled_from(["one", "two", "three", "bad note", "dull"]))
    def add_change_or_corrupt(self, name, text):
        self.write(name, text)

    @rule(name=NAMES)
    def touch(self, name):
        self.clock += 1
        with suppress(FileNotFoundError):
            os.utime(self.site.note(name), (self.clock, self.clock))

    @rule(name=NAMES)
    def remove(self, name):
        self.site.note(name).unlink(missing_ok=True)

    @rule(
        change=st.fixed_dictionaries({"styles": st.lists(st.sampled_from(sorted(STYLES)), min_size=1, unique=True)})
        | st.fixed_dictionaries({"ending": st.sampled_from(["", "!"])})
        | st.fixed_dictionaries({"repeat": st.integers(1, 2)})
        | st.fixed_dictionaries({"leave_out": st.lists(NAMES, max_size=2)})
    )
    def change_settings(self, change):
        self.site.settings |= change

    @rule(name=NAMES, keep_size=st.booleans())
    def damage_an_output(self, name, keep_size):
        file = self.site.out / f"repeated/{name}.txt"
        if file.exists():
            file.write_text("?" * file.stat().st_size if keep_size else "")
            verify(self.site.dataset().layout)
            self.standing.pop(f"repeated {name}", None)

    @rule()
    def prune_retired(self):
        if self.standing:
            prune(self.site.dataset())
            # An interrupted build may have left an index withdrawn, which is retired like any other file.
            present = {f"index {file.stem}" for file in self.site.out.glob("index/*")}
            self.standing = {work: at for work, at in self.standing.items() if work in present or work[:5] != "index"}

    @rule(operations=st.integers(0, 40))
    def interrupt(self, operations):
        with interrupted_after(operations):
            self.site.build(replace=True, retire_missing=True)
        assert_index_points_to_whole_files(self.site)
        wanted = self.wanted()
        self.standing = {work: source for work, source in self.standing.items() if wanted.get(work) == source}

    @rule()
    def build_and_compare(self):
        self.site.build(replace=True, retire_missing=True)
        wanted = self.wanted()
        needed = {work for work, source in wanted.items() if self.standing.get(work) != source}
        assert set(self.site.work_done()) <= needed
        assert_equals_a_clean_build(self.site)
        self.standing = wanted

    def wanted(self):
        settings, wanted = self.site.settings, {}
        for file in self.site.raw.glob("*/*.txt"):
            name, text = file.stem, file.read_text()
            if name not in settings.get("leave_out", ()) and text not in ("bad note", "dull"):
                wanted |= {
                    f"styled {name} {at}": (text, at == "upper" and settings["ending"]) for at in settings["styles"]
                }
                wanted |= {f"repeated {name}": (text, settings["repeat"]), f"index {name}": sorted(settings["styles"])}
        return wanted

    def teardown(self):
        try:
            self.build_and_compare()
        finally:
            shutil.rmtree(self.site.folder)


def run_histories(examples):
    # Shrinking would build for many minutes. The history that failed is printed as it ran.
    how = settings(max_examples=examples, stateful_step_count=25, phases=[Phase.generate])
    run_state_machine_as_test(Histories, settings=how)


def test_histories():
    run_histories(6)


@pytest.mark.soak
@pytest.mark.release
def test_histories_at_length():
    run_histories(2 * int(os.environ.get("SOAK_SEQUENCES", 100)))
