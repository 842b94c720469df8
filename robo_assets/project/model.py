"""The datasets and machines that one command, or one Dagster code location, works with."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.settings import Compute


@dataclass(frozen=True)
class Project:
    datasets: Mapping[str, AnyDataset]
    compute: Compute
    folder: Path
    """Where Dagster's instance goes: the settings file's folder, or with no file, the dataset's own hidden folder."""
    file: Path | None = None
    is_as_filed: bool = False
    """Whether loading `file` gives exactly this project."""

    def upstream(self, dataset: AnyDataset) -> list[AnyDataset]:
        """The datasets in whose `out` this one's `raw` lies."""
        raw = dataset.settings.raw.resolve()
        return [
            each
            for each in self.datasets.values()
            if raw.is_relative_to(each.settings.out.resolve()) and each is not dataset
        ]

    def to_toml(self) -> str:
        """A settings file that loads back equal from any folder."""
        import tomlkit  # Only `ui` needs it.

        datasets = {
            name: dataset.settings.model_dump(mode="json", exclude_none=True) for name, dataset in self.datasets.items()
        }
        return tomlkit.dumps({"compute": self.compute.model_dump(mode="json", exclude_none=True), "datasets": datasets})
