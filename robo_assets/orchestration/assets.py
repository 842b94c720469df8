"""A dataset's assets: the listing of its raw data, each of its steps, and its splits."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dagster as dg

from robo_assets.engine.planning.options import Options
from robo_assets.engine.step import Step
from robo_assets.orchestration.checks import splits_check_specs, step_check_specs
from robo_assets.orchestration.instance import GPU_POOL
from robo_assets.orchestration.materialize import StepMaterialization, list_source
from robo_assets.orchestration.session import Site, SplitsConfig, StepConfig
from robo_assets.orchestration.specs import source_spec, splits_spec, step_spec, step_tags
from robo_assets.orchestration.splits import materialize_splits

# Starting a run costs seconds, which may be all that a small partition takes.
_PARTITIONS_PER_RUN = 200


def dataset_assets(site: Site) -> list[dg.AssetsDefinition]:
    """In order. All but the last are partitioned."""
    return [_source(site), *(_step(site, step) for step in site.dataset.steps()), _splits(site)]


def _source(site: Site) -> dg.AssetsDefinition:
    spec = source_spec(site)

    @_asset(spec, backfill_policy=_backfill_policy(site))
    def source(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with site.session(context, Options()) as session:
            yield from list_source(context, spec, session)

    return source


def _step(site: Site, step: Step[Any]) -> dg.AssetsDefinition:
    spec = step_spec(site, step)

    @_asset(
        spec,
        step_check_specs(site, step),
        backfill_policy=_backfill_policy(site),
        op_tags=step_tags(step, site.compute),
        # A build on the command line waits at the devices' own locks, where it can say so and needs no daemon.
        pool=GPU_POOL if step.gpu and site.lent is None else None,
    )
    def build(context: dg.AssetExecutionContext, config: StepConfig) -> Iterator[Any]:
        with site.session(context, config.options()) as session:
            yield from StepMaterialization(context, spec, step, session).run()

    return build


def _splits(site: Site) -> dg.AssetsDefinition:
    @_asset(splits_spec(site.dataset), splits_check_specs(site.dataset))
    def splits(context: dg.AssetExecutionContext, config: SplitsConfig) -> Iterator[Any]:
        with site.session(context, config.options()) as session:
            yield from materialize_splits(context, session)

    return splits


def _asset(
    spec: dg.AssetSpec, checks: Sequence[dg.AssetCheckSpec] = (), **options: Any
) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
    """`can_subset` lets the UI run an asset's checks without building it."""
    name = spec.key.to_python_identifier()
    return dg.multi_asset(name=name, specs=[spec], check_specs=checks, can_subset=bool(checks), **options)


def _backfill_policy(site: Site) -> dg.BackfillPolicy | None:
    """With a GPU step, a run per partition, so that the CPUs work on the next while the GPUs have this one."""
    per_run = 1 if any(step.gpu for step in site.dataset.steps()) else _PARTITIONS_PER_RUN
    return None if site.partitions_def is None else dg.BackfillPolicy.multi_run(per_run)
