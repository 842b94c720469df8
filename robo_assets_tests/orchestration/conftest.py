import shutil
from contextlib import ExitStack

import dagster as dg
import pytest
import tomlkit

from robo_assets import build_definitions
from robo_assets.cli.build import checked_plan
from robo_assets.engine.planning.options import Options
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.step import Item
from robo_assets.orchestration.instance import open_instance
from robo_assets.orchestration.launch import recording, run_build
from robo_assets.orchestration.session import Session
from robo_assets.project import load_project
from robo_assets.project.selection import Selection
from robo_assets_tests.engine.notes_kind import NotesDataset, write_notes
from robo_assets_tests.support import shared_workers

NOTES = "robo_assets_tests.engine.notes_kind:NotesDataset"
FLAT_NOTES = f"{__name__}:FlatNotes"


class FlatNotes(NotesDataset):
    """Reads one folder of notes, such as another dataset's `repeated`."""

    def partitions(self):
        return ["all"]

    def items(self, partition):
        return [Item(file.stem, file.name) for file in sorted(self.settings.raw.glob("*.txt"))]


def key(asset):
    return dg.AssetKey(["notes", asset])


def command_line_build(project, name, steps=None, is_shard=False, progress=None, **options):
    dataset, options = project.datasets[name], Options(**options)
    with Build(dataset, shared_workers()) as build:
        plan = checked_plan(build, Selection(dataset, None, steps), options)
        with recording(None if is_shard else project.folder, plan) as instance:
            return run_build(instance, Session(build, plan, progress or Progress()), options, steps, is_shard)


class Lab(ExitStack):
    """A project of notes in the partitions a, b and c, with an instance of its own."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.raw, self.out = folder, folder / "raw", folder / "out"
        self.file, self.home = folder / "robo_assets.toml", folder / ".dagster"
        self.instance = self.enter_context(open_instance(self.home))
        self.settings = {"kind": NOTES, "raw": "raw", "out": "out", "log": str(folder / "log"), "settle_seconds": 0}
        self.others = {}
        self.configure(val_share=0.0, val_groups=["a0"])
        write_notes(self.raw, a=3, b=2, c=1)

    def configure(self, **settings):
        self.settings |= settings
        self.file.write_text(
            tomlkit.dumps({"compute": {"workers": 1}, "datasets": {**self.others, "notes": self.settings}})
        )

    @property
    def dataset(self):
        return load_project(self.file).datasets["notes"]

    @property
    def definitions(self):
        return build_definitions(self.file)

    def note(self, name):
        return self.raw / name[0] / f"{name}.txt"

    def build(self, **arguments):
        (self.folder / "log").write_text("")
        return command_line_build(load_project(self.file), "notes", **arguments)

    def materialize(self, selection, first=None, last=None, tags=None, **config):
        """As the UI does: a list of assets, over a range of partitions, with each asset's Launchpad config."""
        (self.folder / "log").write_text("")
        self.instance.add_dynamic_partitions("notes", self.dataset.partitions())
        ends = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last or first}
        return dg.materialize(
            self.definitions.assets,
            selection=[key(name) for name in selection] if isinstance(selection, list) else selection,
            instance=self.instance,
            tags=(ends if first else {}) | (tags or {}),
            run_config={"ops": {f"notes__{asset}": {"config": values} for asset, values in config.items()}},
            raise_on_error=False,
        )

    def work_done(self):
        return sorted((self.folder / "log").read_text().splitlines())

    def shown(self, asset):
        """The metadata of each partition's latest materialization."""
        records = self.instance.fetch_materializations(key(asset), limit=1000, ascending=True).records
        return {record.partition_key: plain(record.asset_materialization.metadata) for record in records}

    def statuses(self, asset):
        keys = self.instance.get_dynamic_partitions("notes")
        found = self.instance.get_status_by_partition(key(asset), keys, dg.DynamicPartitionsDefinition(name="notes"))
        return {partition: status and status.value for partition, status in found.items()}


def plain(metadata):
    return {
        name: [row.data for row in value.records] if isinstance(value, dg.TableMetadataValue) else value.value
        for name, value in metadata.items()
    }


def verdicts(result):
    return {each.check_name: each for each in result.get_asset_check_evaluations()}


def failure(result):
    (event,) = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data.description


@pytest.fixture(scope="session")
def empty_instance(tmp_path_factory):
    """Copying an instance is much quicker than creating one."""
    home = tmp_path_factory.mktemp("instance")
    with open_instance(home):
        return home


@pytest.fixture
def lab(tmp_path, empty_instance):
    shutil.copytree(empty_instance, tmp_path / ".dagster")
    with Lab(tmp_path) as lab:
        yield lab
