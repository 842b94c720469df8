"""A dataset's assets, as the lineage graph shows them: the listing of its raw data, each step, and its splits."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg
from pydantic import Field

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.planning.options import Options
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.settings import Compute
from robo_assets.engine.step import Column, Step
from robo_assets.episodes.quality import MEASURES_STEP
from robo_assets.orchestration import checks, materialize
from robo_assets.orchestration.executor import GPU_POOL
from robo_assets.orchestration.metadata import column_schema, path
from robo_assets.orchestration.partitions import partitioned_assets, partitions_def, splits_key
from robo_assets.orchestration.session import RESOURCE, Session
from robo_assets.pages.card import CARD_FILE

# Starting a run costs seconds, which may be all that a small partition takes.
PARTITIONS_PER_RUN = 200
CARDS_URL = "ROBO_ASSETS_CARDS_URL"
"""The variable with the address under which NAME/dataset_card.html and review/ are served."""
# Dagster allows an asset's tags only this, and a step's tags any text, such as JSON for Kubernetes.
_ASSET_TAG_VALUE = re.compile(r"[\w.-]{0,63}", re.ASCII)


class Flags(dg.Config):
    force: bool = Field(False, description="Rebuild what is current too, and try rejected items again.")
    replace: bool = Field(False, description="Redo costly or adopted outputs whose settings have changed.")
    adopt: bool = Field(False, description="Check files in `out` that no build wrote, and keep the sound ones.")
    retire_missing: bool = Field(False, description="Set aside the outputs whose raw files are gone.")
    items: list[str] = Field([], description="Build only the items with these ids. Empty means all.")

    def options(self) -> Options:
        return Options(self.force, self.replace, self.adopt, self.retire_missing, frozenset(self.items) or None)


def dataset_assets(
    dataset: AnyDataset, compute: Compute, resource: dg.ResourceDefinition, upstream: Sequence[AnyDataset] = ()
) -> list[dg.AssetsDefinition]:
    """In order. All but the last are partitioned."""
    steps, chain, splitter = dataset.steps(), partitioned_assets(dataset), dataset.splitter()
    # With a GPU step, a run per partition, so that the CPUs work on the next while the GPUs have this one.
    # From a URL too, so that later steps find in the cache what the first has fetched.
    one_by_one = any(step.gpu for step in steps) or url_of(dataset.settings.raw)
    policy = dg.BackfillPolicy.multi_run(1 if one_by_one else PARTITIONS_PER_RUN)

    def define(
        spec: dg.AssetSpec,
        body: Callable[[dg.AssetExecutionContext, Session, Options], Iterator[Any]],
        check_specs: Sequence[dg.AssetCheckSpec] = (),
        tags: Mapping[str, str] = {},
        **options: Any,
    ) -> dg.AssetsDefinition:
        # A selection with a gap has no edge across it, and its assets must still run in order.
        priority = -[*chain, splits_key(dataset)].index(spec.key)

        @dg.multi_asset(
            name=spec.key.to_python_identifier(),
            specs=[spec.replace_attributes(group_name=dataset.name)],
            check_specs=check_specs,
            can_subset=bool(check_specs),  # So that checks can run without building.
            resource_defs={RESOURCE: resource},
            backfill_policy=policy if spec.partitions_def else None,
            op_tags={"dagster/priority": str(priority), **tags},
            **options,
        )
        def asset(context: dg.AssetExecutionContext, config: Flags) -> Iterator[Any]:
            with getattr(context.resources, RESOURCE).of(dataset) as session:
                yield from body(context, session, config.options())

        return asset

    source = dg.AssetSpec(
        chain[0],
        deps=list(map(splits_key, upstream)),
        description=dataset.source_description,
        partitions_def=partitions_def(dataset),
        kinds={"file"},
        metadata={"raw": path(dataset.settings.raw)},
    )
    cards = os.environ.get(CARDS_URL, "").rstrip("/")
    link = {"open the card": dg.MetadataValue.url(f"{cards}/{dataset.name}/{CARD_FILE}")} if cards else {}
    splits = dg.AssetSpec(
        splits_key(dataset),
        deps=chain[-1:],
        description=splitter.description,
        code_version=str(splitter.version),
        kinds={"parquet"},
        metadata=link | _output_metadata(dataset, splitter.columns()),
    )
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        assets = [define(source, materialize.list_raw)]
        for step, before in zip(steps, chain, strict=False):
            tags = {"robo_assets/gpu": "true", **compute.gpu_tags} if step.gpu else {}
            spec, pool = _step_spec(dataset, step, before, tags), GPU_POOL if step.gpu else None
            assets.append(define(spec, materialize.step, checks.step_specs(dataset, step), tags, pool=pool))
        return [*assets, define(splits, materialize.splits, checks.splits_specs(dataset))]


def _step_spec(dataset: AnyDataset, step: Step[Any], before: dg.AssetKey, tags: dict[str, str]) -> dg.AssetSpec:
    # The graph shows three badges and no description, so a notice puts its closing words first.
    notice = re.sub(r"\W+", "-", (step.notice or "").rpartition(":")[2], flags=re.ASCII)[:40].strip("-")
    badges = [badge for badge in (notice, "gpu" if step.gpu else "", *step.tools) if badge]
    pages = os.environ.get(CARDS_URL, "").rstrip("/") if step.name == MEASURES_STEP else ""
    link = {"review the episodes": dg.MetadataValue.url(f"{pages}/review/?dataset={dataset.name}")} if pages else {}
    return dg.AssetSpec(
        [dataset.name, step.name],
        deps=[before],
        # The catalogue shows this as plain text.
        description=f"Note: {step.notice}.\n\n{step.description}" if step.notice else step.description,
        partitions_def=partitions_def(dataset),
        code_version=str(step.version),
        kinds=set(badges[:3]),
        tags={name: value for name, value in tags.items() if _ASSET_TAG_VALUE.fullmatch(value)},
        metadata=link | _output_metadata(dataset, step.columns()),
    )


def _output_metadata(dataset: AnyDataset, columns: Sequence[Column]) -> dict[str, Any]:
    metadata: dict[str, Any] = {"out": path(dataset.settings.out)}
    # The UI finds no automation for these assets, since the schedule reaches them through a backfill.
    metadata["kept current by"] = f"{dataset.name}_schedule, if it is switched on under Automation"
    return metadata | column_schema(columns)
