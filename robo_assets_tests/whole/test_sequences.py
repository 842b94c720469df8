"""Whatever users do, in whatever order, the dataset stays right as a whole. Builds from scratch are the judge."""

import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from robo_assets.engine.errors import UsageError
from robo_assets.engine.hashing import hash_file
from robo_assets.engine.maintenance.prune import prune
from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.state.ledger import Ledger, all_recorded
from robo_assets.engine.state.packs import Packs
from robo_assets.project import load_project
from robo_assets_tests.packed import packed_hashes
from robo_assets_tests.support import build, configure, published
from robo_assets_tests.system.commands import assert_same_tree, same_file
from robo_assets_tests.whole.worlds import WORLDS

CHOICE = st.integers(0, 59)
BRIEF = ["notes", "episodes", "droid"]
"""The kinds that `make test` runs, and that the short soak therefore leaves out."""


def pick(options, choice):
    return list(options)[choice % len(options)]


def manifest(out):
    """Without the episodes' numbers, which close up when one is left out."""
    if not (out / "manifest").exists():
        return None
    return [row | {"episode_index": None} for row in pq.read_table(out / "manifest").to_pylist()]


class Judge:
    """Builds from scratch, each at most once."""

    def __init__(self, kind, demo, folder):
        self.world, self.folder, self.outs = WORLDS[kind], folder, {}
        if self.world.dataset_class:
            self.kind, self.base, self.raw = self.world.dataset_class, self.world.settings, folder / "raw"
            self.world.write(self.raw)
        else:
            filed = load_project(demo / "robo_assets.toml").datasets[kind]
            stated = filed.settings.model_dump(exclude={"kind", "raw", "out"}, exclude_unset=True)
            self.kind, self.base, self.raw = type(filed), stated | self.world.settings, filed.settings.raw

    def dataset(self, raw, out, changes):
        changed = {key: value for number in sorted(changes) for key, value in self.world.changes[number].items()}
        return configure(self.kind, raw, out, **self.base | changed)

    def whole(self, changes, renamed):
        """The `out` of all the raw data."""
        if (key := (changes, renamed)) not in self.outs:
            folder = self.folder / str(len(self.outs))
            shutil.copytree(self.raw, folder / "raw")
            for old, new in self.world.renames.items() if renamed else ():
                (folder / "raw" / old).rename(folder / "raw" / new)
            build(self.dataset(folder / "raw", folder / "out", changes))
            self.outs[key] = folder / "out"
        return self.outs[key]


class Sequences(RuleBasedStateMachine):
    def __init__(self, judge):
        super().__init__()
        self.judge, self.world, self.folder = judge, judge.world, Path(tempfile.mkdtemp())
        self.raw, self.out = self.folder / "raw", self.folder / "out"
        self.changes, self.renamed, self.namings = frozenset(), False, {False}
        shutil.copytree(judge.whole(self.changes, False).parent, self.folder, dirs_exist_ok=True)
        self.harmed = {}
        """For each harmed unit, the hashes of the outputs that cannot be made without it."""
        self.vouched_for, self.spoiled, self.reader = self.changes, set(), None

    @property
    def dataset(self):
        return self.judge.dataset(self.raw, self.out, self.changes)

    @property
    def vouched_settings(self):
        return self.judge.dataset(self.raw, self.out, self.vouched_for).settings

    def files_by_item(self):
        layout, outputs, inputs = self.dataset.layout, defaultdict(list), defaultdict(set)
        steps = [step.name for step in self.judge.dataset(self.raw, self.out, self.vouched_for).steps()]
        for step, partition in all_recorded(layout):
            for key, entry in Ledger(layout, step, partition).entries.items() if step in steps else ():
                outputs[key] += [output for receipt in entry.published for output in receipt.outputs]
                inputs[key] |= {state.path for receipt in entry.published for state in receipt.inputs}
                inputs[key].add(f"navsim_logs/trainval/{partition}.pkl")
        return outputs, inputs

    def paths_of(self, unit):
        return [path.relative_to(self.judge.raw) for path in self.judge.raw.glob(unit)]

    def build(self, partitions=None, steps=None, **options):
        report = build(self.dataset, partitions, steps, replace=True, **options)
        if report.splits is not None:
            self.vouched_for = self.changes
            # Damage that keeps a file's size needs `verify`; any other must be out of the manifest by now.
            self.spoiled = set()
        return report

    @rule(choice=CHOICE)
    def change_or_revert_a_setting(self, choice):
        self.changes ^= {choice % len(self.world.changes)}

    @rule(choice=CHOICE, how=st.sampled_from(["remove", "unplug", "damage"]))
    def harm_or_bring_back_raw_data(self, choice, how):
        unit = pick(self.world.units, choice)
        paths, (outputs, inputs) = self.paths_of(unit), self.files_by_item()
        for path in paths:
            target, source = self.raw / path, self.judge.raw / path
            shutil.rmtree(target) if target.is_dir() else target.unlink(missing_ok=True)
            if unit in self.harmed or how == "damage":
                (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)
            elif how == "unplug":
                target.symlink_to(self.folder / "unplugged disk")
            for file in [target, *target.rglob("*")] if unit not in self.harmed and how == "damage" else ():
                if file.is_file():
                    file.write_bytes(b"bad data, and of another size")
        if self.harmed.pop(unit, None) is None:
            needy = [
                key for key in inputs if any(Path(at).is_relative_to(path) for at in inputs[key] for path in paths)
            ]
            sound = (output for key in needy for output in outputs[key] if self.is_sound(output))
            self.harmed[unit] = {output.hash for output in sound}

    @precondition(lambda self: self.world.renames)
    @rule()
    def rename_raw_data(self):
        for names in self.world.renames.items():
            old, new = reversed(names) if self.renamed else names
            (self.raw / old).rename(self.raw / new)
        self.renamed = not self.renamed
        self.namings.add(self.renamed)

    @rule(choice=CHOICE, keeps_size=st.booleans())
    def damage_an_output(self, choice, keeps_size):
        outputs = [each for files in self.files_by_item()[0].values() for each in files if self.is_sound(each)]
        if outputs:
            output = pick(outputs, choice)
            packs = Packs(self.dataset.layout)
            holders = [pack for pack in packs.listing(output) if packs.is_sound(pack)]
            lost = {output.hash}.union(*(pack.holds for pack in holders))
            for file in [pack.output for pack in holders] or [output]:
                if keeps_size:
                    (self.out / file.path).write_bytes(b"?" * file.size)
                else:
                    (self.out / file.path).unlink()
            if keeps_size:
                verify(self.dataset.layout)
            self.spoiled |= {each.path for each in outputs if each == output or (holders and each.hash in lost)}
            self.reader = None
            self.harmed = {unit: hashes - lost for unit, hashes in self.harmed.items()}

    @rule()
    def build_everything(self):
        self.build()

    @rule(choice=CHOICE, chosen=st.integers(1, 15), some=st.sampled_from(["steps", "partitions", "items", "all three"]))
    def build_some(self, choice, chosen, some):
        dataset = self.dataset
        names = [*(step.name for step in dataset.steps()), "splits"]
        steps = [name for number, name in enumerate(names) if chosen >> number & 1] or ["splits"]
        partition = pick(dataset.partitions(), choice)
        items = frozenset(sorted(self.files_by_item()[0])[choice % 2 :: 2])
        self.build(
            [partition] if some in ("partitions", "all three") else None,
            steps if some in ("steps", "all three") else None,
            items=items if some in ("items", "all three") else None,
            force=choice % 5 == 0,
        )

    @rule()
    def prune_retired_files(self):
        prune(self.dataset)

    @precondition(lambda self: not self.harmed)
    @rule()
    def lose_the_ledger_and_adopt_with_another_filter(self):
        self.build()
        shutil.rmtree(self.dataset.layout.state)
        self.changes ^= {0}
        self.build(adopt=True)
        # Files of a log that the filter never reaches are not the engine's to find, and no list names them.
        for log in self.out.glob("cache/*") if 0 in self.changes else ():
            if log.name not in self.dataset.settings.log_names:
                shutil.rmtree(log)
        # Nor are an excluded episode's working files.
        for folder in self.out.glob(".episodes/*/*"):
            if folder.name in self.dataset.settings.exclude:
                shutil.rmtree(folder)
        assert_same_tree(self.out, self.judge.whole(self.changes, self.renamed))

    @precondition(lambda self: self.world.read)
    @rule()
    def read(self):
        """An open reader gives what it gave, or refuses."""
        if self.spoiled:
            return
        try:
            assert self.reader is None or self.reader[0]() == self.reader[1]
        except (ValueError, FileNotFoundError) as error:
            assert "open the dataset again" in str(error) or self.lacks_raw_data
        try:
            self.reader = (read := self.world.read(self.vouched_settings)), read()
        except (UsageError, ValueError, FileNotFoundError) as error:
            self.reader, splits = None, {row["split"] for row in manifest(self.out)}
            assert "train" not in splits or "no latents" in str(error) or self.lacks_raw_data

    @property
    def lacks_raw_data(self):
        """Where nothing is packed a reader needs it, and only the next splits notice that it is gone."""
        return (self.harmed or len(self.namings) > 1) and getattr(self.vouched_settings, "pack", None) == "none"

    @rule()
    def give_up_what_is_gone_and_compare(self):
        self.build(retire_missing=True)
        self.harmed = {unit: set() for unit in self.harmed}
        if not self.harmed:
            assert_same_tree(self.out, self.judge.whole(self.changes, self.renamed))
            return
        with tempfile.TemporaryDirectory() as scratch:
            build(self.judge.dataset(self.raw, scratch, self.changes))
            assert_same_tree(self.out, Path(scratch))

    @invariant()
    def the_manifest_lists_only_what_is_current_and_whole(self):
        rows, outputs = manifest(self.out), self.files_by_item()[0]
        wholes = [self.judge.whole(self.vouched_for, renamed) for renamed in self.namings]
        right = [row for whole in wholes for row in manifest(whole)]
        assert [row for row in rows if row not in right] == []
        packed_in_wholes = set().union(*map(packed_hashes, wholes))
        for key in {row.get("shard", row["id"]) for row in rows}:
            assert outputs[key]
            for output in (each for each in outputs[key] if each.path not in self.spoiled):
                path = output.path
                if output.hash in packed_in_wholes:
                    assert self.is_sound(output), path
                else:
                    assert any((at / path).exists() and same_file(self.out / path, at / path) for at in wholes), path

    @invariant()
    def no_sample_is_listed_twice_and_no_group_is_in_two_splits(self):
        rows = manifest(self.out)
        ids = [row["id"] for row in rows]
        for old, new in self.world.renames.items():
            ids = [each.replace(Path(new).stem, Path(old).stem) for each in ids]
        assert len(set(ids)) == len(rows)
        assert len({(row["group"], row["split"]) for row in rows}) == len({row["group"] for row in rows})

    @invariant()
    def nothing_irreplaceable_is_gone(self):
        if needed := set().union(*self.harmed.values()):
            stored = {hash_file(file) for file in self.out.rglob("*") if file.is_file()}
            assert needed <= stored | packed_hashes(self.out)

    def is_sound(self, output):
        if output.hash in packed_hashes(self.out):
            return True
        return (self.out / output.path).exists() and hash_file(self.out / output.path) == output.hash

    def teardown(self):
        shutil.rmtree(self.folder)


def run_sequences(kind, demo, folder, examples, steps):
    judge = Judge(kind, demo, folder)
    # Shrinking would build for hours. The sequence that failed is printed as it ran.
    how = settings(max_examples=examples, stateful_step_count=steps, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Sequences(judge), settings=how)
    assert published(judge.whole(frozenset(), False))


@pytest.mark.parametrize("kind", BRIEF)
def test_briefly(kind, raw_demo, tmp_path):
    run_sequences(kind, raw_demo, tmp_path, 8 if kind == "notes" else 3, 15)


@pytest.mark.soak
@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.release if kind in BRIEF else ()) for kind in WORLDS]
)
def test_at_length(kind, raw_demo, tmp_path):
    run_sequences(kind, raw_demo, tmp_path, int(os.environ.get("SOAK_SEQUENCES", 100)), 40)
