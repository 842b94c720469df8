"""The sensor that registers new partitions once their files are still, and may have them built at once."""

import time
from collections.abc import Iterator, Sequence

import dagster as dg
import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors, first_few
from robo_assets.engine.files import printable
from robo_assets.engine.planning.inputs import require_raw
from robo_assets.engine.planning.listing import list_partition
from robo_assets.engine.remote.mirror import with_urls
from robo_assets.orchestration import internals, looking
from robo_assets.orchestration.backfills import is_planning, planning_request
from robo_assets.orchestration.missing_out import require_out
from robo_assets.orchestration.partitions import in_flight, key_of, not_shown_as_built, partitioned_assets, registered

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 60, 6 * 3600


class _PartitionState(msgspec.Struct, array_like=True):
    version: str
    still_since: float
    looked_at: float
    tries: int | bool = 0
    """How often a build of this version has been asked for."""
    retry_at: float | None = None
    """Set once the last try is known to have failed."""
    is_built: bool = False


def discovery_sensor(dataset: AnyDataset, planning: dg.JobDefinition) -> dg.SensorDefinition:
    builds = ", and has new or changed ones built" if dataset.settings.build_on_arrival else ""

    @dg.sensor(
        name=f"{dataset.name}_discovery",
        description=f"Registers the partitions that appear in the raw folder of {dataset.name}{builds}.",
        job=planning if dataset.settings.build_on_arrival else None,
        minimum_interval_seconds=30,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        pace = looking.Pace.read(context.cursor)
        left = pace.rest_left()
        if left:
            return dg.SensorResult(skip_reason=f"Resting for {left:,.0f} seconds more, to keep its cost low.")
        try:
            with environment_errors(), pace.looking():
                keys, requests, summary = _Tick(context.instance, dataset.fresh()).run()
        except (UsageError, RunFailed) as error:
            # A failed tick is red, where a skipped one looks like a quiet day.
            raise dg.Failure(printable(with_urls(f"{dataset.name} is stuck: {error}"))) from None
        additions = [dg.AddDynamicPartitionsRequest(dataset.name, keys)] if keys else []
        return dg.SensorResult(requests, None if requests else summary, pace.cursor(), additions)

    return sensor


class _Tick:
    def __init__(self, instance: dg.DagsterInstance, dataset: AnyDataset) -> None:
        self._instance, self._dataset = instance, dataset
        self._deadline = time.monotonic() + looking.LOOKING_SECONDS / 2
        # Not in the cursor, of which Dagster keeps a copy for every tick.
        self._memory = f"robo_assets/sightings/{dataset.name}"
        self._seen = msgspec.json.decode(
            internals.recall(instance, self._memory) or "{}", type=dict[str, _PartitionState]
        )
        self._unsettled: set[str] = set()

    def run(self) -> tuple[list[str], list[dg.RunRequest], str]:
        """The keys to register, the runs to launch, and a summary."""
        dataset = self._dataset
        looking.list_remote(dataset)
        require_raw(dataset.settings.raw)
        if dataset.settings.build_on_arrival:
            require_out(self._instance, dataset)
        listed, known = dataset.partitions(), registered(self._instance, dataset)
        new = [partition for partition in listed if partition not in known]
        built = set(dataset.recorded_partitions() if new else ())
        watched = listed if dataset.settings.build_on_arrival else [each for each in new if each not in built]
        settled = list(self._look_at(watched, first=set(new)))
        # Those that there was no time for are registered unseen: that builds nothing, and the UI needs them now.
        keys = [key_of(partition) for partition in new if partition in built or partition not in self._unsettled]
        requests = self._request_build(settled) if dataset.settings.build_on_arrival else []
        watched_now = {key: self._seen[key] for key in map(key_of, watched) if key in self._seen}
        internals.remember(self._instance, self._memory, msgspec.json.encode(watched_now).decode())
        summary = f"New partitions: {len(keys):,}. Still being written: {len(self._unsettled):,}."
        failed = {key: each.retry_at for key, each in watched_now.items() if each.retry_at}
        if failed:
            pause = max(0, min(failed.values()) - time.time())
            summary += f" Not built by their last run: {first_few(list(failed))}. Next try in {pause:,.0f} seconds."
        waiting = [key for key, each in watched_now.items() if not (each.is_built or each.retry_at) and each.tries]
        if waiting:
            summary += f" Being built: {first_few(waiting)}."
        return keys, requests, summary

    def _look_at(self, partitions: Sequence[str], first: set[str]) -> Iterator[str]:
        """Yields those whose files have been still for long enough."""

        def turn(partition: str) -> tuple[bool, float]:
            state = self._seen.get(key_of(partition))
            return partition not in first, state.looked_at if state else 0

        for partition in sorted(partitions, key=turn):
            state = self._observe(partition)
            if state.looked_at - state.still_since >= self._dataset.settings.settle_seconds:
                yield partition
            else:
                self._unsettled.add(partition)
            if time.monotonic() > self._deadline:
                return

    def _observe(self, partition: str) -> _PartitionState:
        listing, key = list_partition(self._dataset, partition), key_of(partition)
        now, before = time.time(), self._seen.get(key)
        if before is not None and before.version == listing.data_version:
            before.looked_at = now
            return before
        since = min(now, listing.last_changed) if before is None and listing.files else now
        self._seen[key] = _PartitionState(listing.data_version, since, now)
        return self._seen[key]

    def _request_build(self, settled: Sequence[str]) -> list[dg.RunRequest]:
        """The planning job decides whether they are really stale."""
        waiting = {each: self._seen[key_of(each)] for each in settled if not self._seen[key_of(each)].is_built}
        if not waiting or is_planning(self._instance, self._dataset):
            return []
        for partition in in_flight(self._instance, self._dataset, list(waiting)):
            del waiting[partition]
        self._judge_tries({key: each for key, each in waiting.items() if each.tries and not each.retry_at})
        now, keys = time.time(), []
        for partition, state in waiting.items():
            if not state.tries or (state.retry_at and state.retry_at <= now):
                state.tries, state.retry_at = state.tries + 1, None
                keys.append(key_of(partition))
        return [planning_request(self._dataset, keys)] if keys else []

    def _judge_tries(self, ended: dict[str, _PartitionState]) -> None:
        dataset = self._dataset
        failed = not_shown_as_built(self._instance, dataset, partitioned_assets(dataset), list(ended)) if ended else ()
        plan = looking.Look(dataset).plan([partition for partition in ended if partition not in failed])
        for partition, reports in plan.partitions.items():
            ended[partition].is_built = not any(each.pending or each.changes for each in reports.values())
        for state in (ended[partition] for partition in (*failed, *plan.partitions)):
            if not state.is_built:
                pause = min(_FIRST_PAUSE_SECONDS * 2 ** (state.tries - 1), _LONGEST_PAUSE_SECONDS)
                state.retry_at = time.time() + pause
