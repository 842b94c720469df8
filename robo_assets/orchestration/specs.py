"""What the lineage graph says about a dataset's assets before anything has run."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.files import printable
from robo_assets.engine.settings import Compute
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.step import Column, Step
from robo_assets.orchestration.partitions import partitioned_assets
from robo_assets.orchestration.session import Site

# Dagster allows an asset's tags only this, and a step's tags any text, such as JSON for Kubernetes.
_ASSET_TAG_VALUE = re.compile(r"[\w.-]{0,63}", re.ASCII)


def splits_key(dataset: AnyDataset) -> dg.AssetKey:
    return dg.AssetKey([dataset.name, SPLITS_STEP])


def schedule_name(dataset: AnyDataset) -> str:
    return f"{dataset.name}_schedule"


def source_spec(site: Site) -> dg.AssetSpec:
    dataset = site.dataset
    return dg.AssetSpec(
        partitioned_assets(dataset)[0],
        group_name=dataset.name,
        description=dataset.source_description,
        partitions_def=site.partitions_def,
        code_version="1",
        kinds={"file"},
        metadata={"raw": dg.MetadataValue.path(printable(str(dataset.settings.raw)))},
    )


def step_spec(site: Site, step: Step[Any]) -> dg.AssetSpec:
    dataset, tags = site.dataset, step_tags(step, site.compute)
    chain, key = partitioned_assets(dataset), dg.AssetKey([dataset.name, step.name])
    return dg.AssetSpec(
        key,
        deps=[chain[chain.index(key) - 1]],
        group_name=dataset.name,
        description=f"**{step.notice}**\n\n{step.description}" if step.notice else step.description,
        partitions_def=site.partitions_def,
        code_version=str(step.version),
        kinds=set(_badges(step)[:3]),
        tags={name: value for name, value in tags.items() if _ASSET_TAG_VALUE.fullmatch(value)},
        metadata=_output_metadata(dataset, step.columns()),
    )


def _badges(step: Step[Any]) -> list[str]:
    """The graph shows three of these and no description, so a notice puts its closing words first."""
    notice = re.sub(r"\W+", "-", (step.notice or "").rpartition(":")[2], flags=re.ASCII)[:40].strip("-")
    return [badge for badge in (notice, "gpu" if step.gpu else "", *step.tools) if badge]


def step_tags(step: Step[Any], compute: Compute) -> Mapping[str, str]:
    return {"robo_assets/gpu": "true", **compute.gpu_tags} if step.gpu else {}


def splits_spec(dataset: AnyDataset) -> dg.AssetSpec:
    splitter = dataset.splitter()
    return dg.AssetSpec(
        splits_key(dataset),
        deps=partitioned_assets(dataset)[-1:],
        group_name=dataset.name,
        description=splitter.description,
        code_version=str(splitter.version),
        kinds={"parquet"},
        metadata=_output_metadata(dataset, splitter.columns()),
    )


def _output_metadata(dataset: AnyDataset, columns: Sequence[Column]) -> dict[str, Any]:
    metadata: dict[str, Any] = {"out": dg.MetadataValue.path(printable(str(dataset.settings.out)))}
    # The UI finds no automation for these assets, since the schedule reaches them through a backfill.
    metadata["kept current by"] = f"{schedule_name(dataset)}, if it is switched on under Automation"
    if columns:
        schema = [dg.TableColumn(column.name, column.type, column.description) for column in columns]
        metadata["dagster/column_schema"] = dg.TableSchema(schema)
    return metadata
