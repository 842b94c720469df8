"""How runs are executed: our steps in one process, which waits its turn in the `gpu` pool."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import dagster as dg

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.workers.devices import visible_devices
from robo_assets.orchestration import internals
from robo_assets.orchestration.recovery import end_dead_runs, is_going_on, mark_alive
from robo_assets.orchestration.session import RESOURCE

GPU_POOL = "gpu"
_LIMIT_WE_SET = "robo_assets/gpu_pool_limit"


def size_gpu_pool(instance: dg.DagsterInstance) -> None:
    """A slot for each visible GPU, or one if there is none. A limit that somebody else has set stays."""
    limit, wanted = internals.pool_limit(instance, GPU_POOL), 1
    with suppress(RunFailed):  # A broken driver stops only the steps that need a GPU.
        wanted = max(1, len(visible_devices()))
    if limit != wanted and (limit is None or str(limit) == internals.recall(instance, _LIMIT_WE_SET)):
        instance.event_log_storage.set_concurrency_slots(GPU_POOL, wanted)
        internals.remember(instance, _LIMIT_WE_SET, str(wanted))


def wait_for_slot(instance: dg.DagsterInstance, run_id: str, note: Callable[[str], None]) -> None:
    """Left to itself, Dagster waits in a busy loop, deaf to Ctrl-C, and for ever if a dead run holds the slot."""
    ahead = internals.runs_ahead(instance, GPU_POOL, run_id)
    if ahead:
        note(f"waiting for a slot in Dagster's `{GPU_POOL}` pool, behind the run {min(ahead)}")
    deaf = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        while ahead := internals.runs_ahead(instance, GPU_POOL, run_id):
            end_dead_runs(instance)
            for holder in ahead:
                if not is_going_on(instance, holder):
                    instance.event_log_storage.free_concurrency_slots_for_run(holder)
            time.sleep(1)
    finally:
        for number, handler in deaf.items():
            signal.signal(number, handler)


class _Supervised(dg.Executor):
    def __init__(self, inner: dg.Executor, is_in_process: bool) -> None:
        self._inner, self._is_in_process = inner, is_in_process

    @property
    def retries(self) -> Any:
        return self._inner.retries

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        instance, run_id = plan_context.instance, plan_context.run_id
        mark_alive(instance, run_id)  # Never released: the run's last event is written after this returns.
        size_gpu_pool(instance)
        if self._is_in_process:
            internals.when_blocked(instance, run_id, partial(wait_for_slot, instance, run_id, plan_context.log.info))
        return self._inner.execute(plan_context, execution_plan)


@dg.executor(
    config_schema=dg.multiprocess_executor.config_schema.as_field(),
    requirements=dg.multiple_process_executor_requirements(),
)
def _supervised(context: dg.InitExecutorContext) -> dg.Executor:
    """In one process our steps share workers, and judge each item once. A run with a team's own gets one per step."""
    ops = context.job.get_definition().graph.iterate_op_defs()
    is_ours = all(RESOURCE in op.required_resource_keys for op in ops)
    create = (dg.in_process_executor if is_ours else dg.multiprocess_executor).executor_creation_fn
    assert create is not None
    return _Supervised(create(context), is_ours)


EXECUTOR = _supervised.configured(
    {"start_method": {"forkserver": {"preload_modules": ["robo_assets.orchestration.definitions"]}}}, name="robo_assets"
)
