"""The datasets of a settings file as a Dagster Component, for a project made with `dg`."""

import dagster as dg
from pydantic import Field

from robo_assets.orchestration.definitions import project_definitions
from robo_assets.project import SETTINGS_FILE, Choice, load_project


class Datasets(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks and automation of the datasets in a robo_assets settings file."""

    settings_file: str = Field(SETTINGS_FILE, description="The settings file, from the project's root.")
    datasets: list[str] = Field([], description="The names of the datasets to add. Empty means all.")
    executor: bool = Field(True, description="Bring our executor. Switch it off if the project has its own.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        project = load_project(context.project_root / self.settings_file, Choice(self.datasets))
        return project_definitions(project, self.executor)
