"""The table of kinds. A kind is imported only when a dataset asks for it."""

from pkgutil import resolve_name

from robo_assets.engine.dataset import AnyDataset, Dataset
from robo_assets.engine.errors import UsageError, unknown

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
    if kind not in KINDS and ":" not in kind:
        raise UsageError(f"{unknown('kind', kind, KINDS)}. The kinds are {', '.join(KINDS)}, or your own module:Class")
    try:
        found = resolve_name(KINDS.get(kind, kind))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"the kind {kind!r} cannot be imported ({error}); install it or set PYTHONPATH") from error
    if not (isinstance(found, type) and issubclass(found, Dataset)):
        raise UsageError(f"the kind {kind!r} is not a subclass of robo_assets.engine.dataset.Dataset")
    return found
