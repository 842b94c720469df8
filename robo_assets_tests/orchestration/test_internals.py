"""What we ask of Dagster beyond its public surface, so that an upgrade that moves it fails here first."""

import ast

import dagster as dg
import pytest

from robo_assets.orchestration import internals
from robo_assets_tests.orchestration.conftest import key
from robo_assets_tests.support import ROOT


def test_at_most_three_private_names_are_imported():
    nodes = [node for file in (ROOT / "robo_assets").rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    imported = [
        f"{getattr(node, 'module', None) or ''}.{each.name}".strip(".")
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for each in node.names
    ]
    assert 1 <= len([name for name in imported if name.startswith("dagster") and "._" in name]) <= 3


def test_a_silent_output_starts_the_next_step_and_materializes_nothing():
    @dg.asset
    def quiet(context):
        yield internals.silent_output(context)

    @dg.asset(deps=[quiet])
    def follower(): ...

    events = dg.materialize([quiet, follower]).get_asset_materialization_events()
    assert [event.asset_key for event in events] == [follower.key]


@pytest.mark.parametrize(("status", "state"), [("COMPLETED_FAILED", "finished"), ("CANCELING", "cancelled")])
def test_a_backfill_is_launched_and_followed(lab, status, state):
    lab.instance.add_dynamic_partitions("notes", ["a", "b", "c"])
    launched = internals.launch_backfill(lab.instance, lab.definitions.assets[:2], ["a", "c"], "Title", {})
    assert internals.backfill_state(lab.instance, launched) == "active"
    assert internals.keys_in_active_backfills(lab.instance, [key("styled")]) == {"a", "c"}
    lab.instance.update_backfill(lab.instance.get_backfill(launched).with_status(internals.BulkActionStatus[status]))
    assert internals.backfill_state(lab.instance, launched) == state
    assert internals.keys_in_active_backfills(lab.instance, [key("styled")]) == set()
