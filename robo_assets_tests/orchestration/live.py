"""A project under the real servers. The daemon is slow by design, so each case has a dataset of its own in one UI."""

import re
from contextlib import ExitStack

import dagster as dg
import tomlkit

from robo_assets import build_definitions
from robo_assets.orchestration.instance import open_instance
from robo_assets.project import load_project
from robo_assets_tests.engine.notes_kind import write_notes
from robo_assets_tests.orchestration.conftest import NOTES, command_line_build
from robo_assets_tests.orchestration.servers import PATIENCE_SECONDS, Server

_LAUNCH = """mutation ($run: ExecutionParams!) {
    launchRun(executionParams: $run) { ... on LaunchRunSuccess { run { id } } ... on Error { message } }
}"""


class Deployment(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.file, self.tables = folder, folder / "robo_assets.toml", {}
        self.instance = self.enter_context(open_instance(folder / ".dagster"))

    def configure(self, name, **settings):
        plain = {"kind": NOTES, "raw": f"raw/{name}", "out": f"out/{name}", "settle_seconds": 0}
        self.tables[name] = self.tables.get(name, plain) | settings
        self.file.write_text(tomlkit.dumps({"compute": {"workers": 1}, "datasets": self.tables}))

    def add_notes(self, name, **settings):
        write_notes(self.folder / "raw" / name, a=2, b=2, c=1)
        self.configure(name, val_share=0.0, val_groups=["a0"], **settings)

    def add_sample(self, name, kind, **settings):
        (raw := self.folder / "raw" / name).mkdir(parents=True)
        self.configure(name, kind=kind.kind, **kind.write_sample(raw) | settings)

    def note(self, name, note):
        return self.folder / "raw" / name / note[0] / f"{note}.txt"

    @property
    def definitions(self):
        return build_definitions(self.file)

    @property
    def overview(self):
        """The address that `ui` prints."""
        return self.wait_for("the address", lambda: re.search(r"The UI is at (\S+)", self.server.log.read_text()))[1]

    def build(self, name):
        return command_line_build(load_project(self.file), name)

    def serve(self, *command, **environment):
        """By default, `robo-assets ui`."""
        environment["DAGSTER_HOME"] = str(self.folder / ".dagster")
        self.server = self.enter_context(Server(self.folder, *(command or ("robo_assets", "ui")), **environment))
        self.wait_for = self.server.wait_for
        self.server.wait_until_up()

    def launch(self, name, assets=(), partition=None, config=None, job="__ASSET_JOB"):
        """As the UI does. Returns the run's id."""
        selector = {"repositoryLocationName": "robo_assets", "repositoryName": "__repository__", "jobName": job}
        selector |= {"assetSelection": [{"path": [name, asset]} for asset in assets]} if assets else {}
        tags = [{"key": "dagster/partition", "value": partition}] if partition else []
        ops = {f"{name}__{asset}": {"config": config or {}} for asset in assets}
        run = {"selector": selector, "executionMetadata": {"tags": tags}, "runConfigData": {"ops": ops}}
        answer = self.server.ask(_LAUNCH, run=run)["launchRun"]
        assert "run" in answer, answer
        return answer["run"]["id"]

    def ended(self, **wanted):
        """Waits for a run that `RunsFilter(**wanted)` finds to end, and returns the latest."""
        runs = dg.RunsFilter(**wanted)
        return self.wait_for(wanted, lambda: [run for run in self.instance.get_runs(runs) if run.is_finished])[0]

    def listed(self, name):
        """The ids in the trainer's lists."""
        files = (self.folder / "out" / name).glob("*.txt")
        return sorted(each for file in files for each in file.read_text().split())


def check_recovery_from_a_power_cut(site, *command):
    """A backfill's run is killed with all the servers, while it has a GPU slot."""
    asleep, instance = site.folder / "asleep", site.instance
    site.add_notes("notes", on_gpu=True)
    site.build("notes")
    site.note("notes", "b1").write_text(f"once {asleep} sleep {PATIENCE_SECONDS}")
    site.note("notes", "b2").write_text("new")
    site.serve(*command)
    site.launch("notes", job="notes_backfill")
    site.wait_for("the step to be under way", asleep.exists)
    site.server.crash()
    (killed,) = instance.get_runs(dg.RunsFilter(job_name="__ASSET_JOB"))
    assert killed.status is dg.DagsterRunStatus.STARTED
    instance.event_log_storage.set_concurrency_slots("gpu", 1)
    assert instance.event_log_storage.claim_concurrency_slot("gpu", killed.run_id, "held").is_claimed

    site.serve(*command)
    assert site.ended(tags={"dagster/parent_run_id": killed.run_id}).is_success
    assert instance.get_run_by_id(killed.run_id).is_failure
    site.wait_for("the splits", lambda: "b2" in site.listed("notes"))
    assert [backfill.status.value for backfill in instance.get_backfills()] == ["COMPLETED_SUCCESS"]
