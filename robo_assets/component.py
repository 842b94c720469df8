"""What a `dg` project's defs.yaml names: `type: robo_assets.component.Datasets`."""

from robo_assets.orchestration.component import Datasets

__all__ = ["Datasets"]
