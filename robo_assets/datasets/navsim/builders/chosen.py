"""The builders that a dataset's settings name."""

from robo_assets.datasets.navsim.builders.base import Builder
from robo_assets.datasets.navsim.builders.built_in import (
    EgoStatusFeatureBuilder,
    TrajectoryTargetBuilder,
    TransfuserFeatureBuilder,
    TransfuserTargetBuilder,
)
from robo_assets.datasets.navsim.builders.users import ImportedBuilder
from robo_assets.datasets.navsim.settings import NavsimSettings
from robo_assets.engine.errors import UsageError


def built_in_builders(settings: NavsimSettings) -> dict[str, Builder]:
    """Those among the chosen that need no import."""
    builders = (
        EgoStatusFeatureBuilder(),
        TrajectoryTargetBuilder(settings.num_poses),
        TransfuserFeatureBuilder(settings.transfuser),
        TransfuserTargetBuilder(settings.transfuser, settings.num_poses),
    )
    by_name = {builder.get_unique_name(): builder for builder in builders}
    return {name: builder for name, builder in by_name.items() if name in settings.builders}


def load_builders(settings: NavsimSettings) -> dict[str, Builder]:
    """By unique name. This imports users' code."""
    built_in = built_in_builders(settings)
    builders: dict[str, Builder] = {}
    stated_as: dict[str, str] = {}
    for stated in settings.builders:
        builder = built_in[stated] if isinstance(stated, str) else ImportedBuilder(stated, settings.builder_folder)
        name, label = builder.get_unique_name(), stated if isinstance(stated, str) else stated.name
        if name in builders:
            raise UsageError(f"the builders {stated_as[name]} and {label} would both write {name}.gz; keep one")
        builders[name], stated_as[name] = builder, label
    return builders
