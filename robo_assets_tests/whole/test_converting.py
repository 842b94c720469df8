"""Whatever is typed and whatever happens to the files, `convert` loses no recording and moves none between splits."""

import os
import shutil
import tempfile
from itertools import count
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from typer.testing import CliRunner

from robo_assets.cli.main import app
from robo_assets.engine.hashing import hash_file
from robo_assets.episodes.rows import fingerprint
from robo_assets_tests.episodes.hdf5_files import write_aloha
from robo_assets_tests.episodes.recordings import manifest_of
from robo_assets_tests.packed import packed_hashes, unpack_into
from robo_assets_tests.support import without_start_up_costs

DAYS = st.sampled_from(["mon", "tue", "wed"])
EXCLUDED = "tue/episode_0"
FLAGS = [
    *[()] * 4,
    ("--set", "val_share=0.3"),
    ("--unset", "val_share"),
    ("--set", f'exclude=["{EXCLUDED}"]'),
    ("--unset", "exclude"),
    ("--retire-missing",),
]


def hashes(files):
    return {hash_file(file) for file in files if file.is_file()}


class Converting(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.raw, self.out, self.output = self.folder / "fold", self.folder / "out", "lerobot"
        self.seeds, self.excludes = count(), False
        self.recordings = {}
        """The fingerprint in each raw file."""
        self.splits, self.copies = {}, {}
        """For each recording that was published: its split, and the sets of files of which any one holds it whole."""

    def run(self, *arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code in (0, 2), result.output
        return result.exit_code == 0

    def record(self, day):
        for number in range(2):
            path = write_aloha(day / f"episode_{number}.hdf5", seed=next(self.seeds), cameras=["cam_high"])
            with h5py.File(path) as file:
                self.recordings[path] = fingerprint(np.hstack([file["observations/qpos"], file["action"]]))

    def convert(self, raw, output, *flags):
        if not self.run("convert", raw, self.out, "--to", output, "--set", "fps=50", *flags):
            return
        self.raw, self.output, typed = raw, output, " ".join(flags)
        self.excludes = "--set" in flags if "exclude" in typed else self.excludes
        if "val_share" in typed:
            self.splits.clear()
        if "--retire-missing" in flags:
            self.copies.clear()
        manifest = manifest_of(self.out)
        assert not (self.excludes and EXCLUDED in manifest.index)
        bulk = (
            file for file in self.out.glob("[!.]*/**/*") if file.suffix in (".mp4", ".parquet") or "tfr" in file.name
        )
        trainers = hashes(file for file in bulk if {"manifest", "meta"}.isdisjoint(file.parts))
        unpacked = unpack_into(self.out, Path(tempfile.mkdtemp(dir=self.folder)))
        for name, row in manifest.iterrows():
            assert self.splits.setdefault(row.fingerprint, row.split) == row.split, f"{name} has changed splits"
            day, episode = name.split("/")
            working = hashes(
                file for root in (self.out, unpacked) for file in root.glob(f".episodes/{day}*/{episode}/*")
            )
            self.copies[row.fingerprint] = [trainers, working]
        wanted = {each for path, each in self.recordings.items() if path.is_relative_to(raw)}
        excluded = {self.recordings.get(raw / f"{EXCLUDED}.hdf5")} if self.excludes else set()
        assert wanted - excluded <= set(manifest.fingerprint)

    def lost(self):
        stored, raw = hashes(self.out.rglob("*")) | packed_hashes(self.out), set(self.recordings.values())
        return {
            recording
            for recording, copies in self.copies.items()
            if recording not in raw and not any(copy and copy <= stored for copy in copies)
        }

    def delete(self, folder):
        """What users delete themselves is not lost unasked."""
        shutil.rmtree(folder, ignore_errors=True)
        self.recordings = {path: each for path, each in self.recordings.items() if path.exists()}
        for recording in self.lost():
            del self.copies[recording]

    @initialize()
    def start(self):
        for day in ("fold/mon", "fold/tue", "open/mon", "open/tue"):
            self.record(self.folder / day)
        self.convert(self.raw, self.output, "--set", "val_share=0.5")

    @rule(flags=st.sampled_from(FLAGS))
    def convert_again(self, flags):
        self.convert(self.raw, self.output, *flags)

    @rule(flags=st.sampled_from([(), (), ("--adopt",)]))
    def convert_another_raw(self, flags):
        self.convert(self.folder / ("open" if self.raw.name == "fold" else "fold"), self.output, *flags)

    @rule(output=st.sampled_from(["lerobot", "lerobot_v21", "rlds"]), flags=st.sampled_from([(), ("--replace",)]))
    def convert_to_another_output(self, output, flags):
        before = self.output
        self.convert(self.raw, output, *flags)
        assert flags or self.output == before

    @rule(day=DAYS, converts=st.booleans())
    def record_a_day_from_episode_0(self, day, converts):
        self.delete(self.raw / day)
        self.record(self.raw / day)
        if converts:
            self.convert(self.raw, self.output)

    @rule(day=DAYS)
    def delete_raw_files(self, day):
        self.delete(self.raw / day)

    @rule()
    def delete_working_files(self):
        self.delete(self.out / ".episodes")

    @rule()
    def prune(self):
        self.run("prune", "--config", self.out)

    @invariant()
    def no_recording_is_lost(self):
        assert not self.lost()

    def teardown(self):
        shutil.rmtree(self.folder)


def run_sequences(examples, steps):
    how = settings(max_examples=examples, stateful_step_count=steps, phases=[Phase.generate])
    with without_start_up_costs():
        run_state_machine_as_test(Converting, settings=how)


def test_briefly():
    run_sequences(4, 14)


@pytest.mark.soak
@pytest.mark.release
def test_at_length():
    run_sequences(2 * int(os.environ.get("SOAK_SEQUENCES", 100)), 25)
