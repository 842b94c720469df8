"""The table of kinds. A kind is imported only when a dataset asks for it."""

from robo_assets.engine.dataset import AnyDataset, Dataset
from robo_assets.engine.named_class import named_class

KINDS = {
    "droid": "robo_assets.datasets.droid.dataset:DroidDataset",
    "rh20t": "robo_assets.datasets.rh20t.dataset:Rh20tDataset",
    "navsim": "robo_assets.datasets.navsim.dataset:NavsimDataset",
    "laion": "robo_assets.datasets.laion.dataset:LaionDataset",
    "tactile": "robo_assets.datasets.tactile.dataset:TactileDataset",
    "episodes": "robo_assets.datasets.episodes.dataset:EpisodesDataset",
}


def dataset_class(kind: str) -> type[AnyDataset]:
    """`kind` is in `KINDS`, or is a team's own `module:Class`."""
    return named_class("kind", kind, Dataset, KINDS)
