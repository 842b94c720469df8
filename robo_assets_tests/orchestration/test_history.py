"""A setting of each kind is changed, and its assets are materialized one by one in a random order."""

import random

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus

from robo_assets.engine.planning.last_splits import last_splits
from robo_assets.orchestration import internals, watch
from robo_assets.orchestration.overview import State, standing_of
from robo_assets.orchestration.partitions import partitioned_assets, splits_key
from robo_assets.project import load_project
from robo_assets.project.kinds import dataset_class
from robo_assets_tests.orchestration.live import Deployment
from robo_assets_tests.orchestration.test_automation import SPLITS, tick

pytestmark = pytest.mark.system

CHANGES = {
    "droid": ({"latents": False, "size": [32, 32], "frame_step": 6}, {"size": [16, 16], "frame_step": 4}),
    "rh20t": ({"width": 32, "height": 32}, {"width": 48}),
    "navsim": ({"builders": ["trajectory_target"]}, {"num_poses": 4}),
    "laion": ({"pack": "pixels"}, {"size": 32}),
    "tactile": ({"image_size": 32}, {"image_size": 16}),
    "episodes": ({}, {"instruction": "Another one.", "size": [32, 32]}),
}


def materialize(site, name, asset):
    """As the button does: a backfill of all its partitions, for which this stands in for the daemon."""
    instance, assets = site.instance, site.definitions.assets
    keys = instance.get_dynamic_partitions(name)
    backfill = internals.launch_backfill(instance, [each for each in assets if each.key == asset], keys, "By hand", {})
    ends = {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
    tags = {"dagster/backfill": backfill, **ends}
    dg.materialize(assets, selection=[asset], instance=instance, tags=tags, raise_on_error=False)
    instance.update_backfill(instance.get_backfill(backfill).with_status(BulkActionStatus.COMPLETED_SUCCESS))
    for request in tick(site, SPLITS).run_requests:
        site.definitions.resolve_job_def(request.job_name).execute_in_process(instance=instance, tags=request.tags)


def events(instance, assets):
    records = (record for asset in assets for record in instance.fetch_materializations(asset, 1000).records)
    return {record.storage_id for record in records}


@pytest.mark.parametrize("kind", CHANGES)
def test_every_earlier_event_stays_and_only_a_whole_manifest_is_published(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(watch, "_SAME_SECOND", 0)
    settings, change = CHANGES[kind]
    with Deployment(tmp_path) as site:
        site.add_sample(kind, dataset_class(kind), **settings)
        site.build(kind)
        site.configure(kind, **change)
        dataset = load_project(site.file).datasets[kind]
        steps, assets = partitioned_assets(dataset)[1:], [*partitioned_assets(dataset), splits_key(dataset)]
        seen = events(site.instance, assets)
        for asset in [*random.Random(kind).sample(steps, len(steps)), *steps]:
            materialize(site, kind, asset)
            tick(site, f"{kind}_watch")
            assert seen <= (seen := events(site.instance, assets))
            published = last_splits(dataset)
            assert published is None or (any(published.sizes.values()) and not published.left_out)
            if standing_of(site.instance, dataset).state is State.CURRENT:
                break
        assert site.build(kind).splits.rebuilt is False
        assert len(site.instance.fetch_materializations(splits_key(dataset), 1000).records) > 1
