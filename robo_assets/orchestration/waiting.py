"""When the splits wait for the steps, so that the UI never replaces a whole manifest with a shrunken one."""

import dagster as dg

from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.planning.last_splits import changes_since_splits
from robo_assets.engine.planning.planner import Planner
from robo_assets.orchestration.partitions import shown_as_failed

FOLLOWS_TAG = "robo_assets/follows"
"""On a run of the splits that nobody asked for: what it follows, which is one of the two below."""
A_PLAN, A_BACKFILL_BY_HAND = "plan", "backfill by hand"
WAITING = "waiting for earlier steps"
"""The outcome of such a run, if it wrote nothing."""


def why_splits_wait(instance: dg.DagsterInstance, planner: Planner, follows: str | None) -> str | None:
    """Splits that a person has asked for wait only if they would be empty.

    Those that follow a backfill also wait for what it left stale, but not for a partition that failed, which may
    never pass. After a plan they do so only if a setting has changed, so that one stale day holds up no other.
    """
    dataset = planner.dataset
    planner.do_without_lost_raw()
    started = dataset.recorded_partitions()
    unfinished, steps = [], set[str]()
    for partition in started:
        findings = planner.findings(partition)
        items = findings.left_out.keys() - findings.held
        if items:
            unfinished.append(partition)
            steps.update(step for step, decisions in findings.open.items() if not items.isdisjoint(decisions))
    unbuilt = sorted(planner.listed.keys() - set(started))
    if unbuilt:
        steps.update(step.name for step in planner.steps)
    if not steps:
        return None
    is_patient = follows == A_BACKFILL_BY_HAND or (follows == A_PLAN and changes_since_splits(dataset))
    awaited = sorted(set(unfinished) - shown_as_failed(instance, dataset)) if is_patient else []
    if not awaited and any(map(planner.usable, started)):
        return None
    awaited = awaited or [*unfinished, *unbuilt]
    names = ", ".join(step.name for step in planner.steps if step.name in steps)
    return (
        f"waiting for {names} in {counted(len(awaited), 'partitions')} ({first_few(awaited)}). "
        f"Materialize those, or launch the job {dataset.name}_backfill"
    )
