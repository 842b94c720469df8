"""The sensor that registers new partitions once their files are still, and may have them built at once."""

import time
from collections.abc import Iterator, Sequence

import dagster as dg
import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError, environment_errors
from robo_assets.engine.files import printable
from robo_assets.engine.planning.inputs import require_raw
from robo_assets.engine.planning.plan import list_partition
from robo_assets.engine.state.ledger import recorded_partitions
from robo_assets.orchestration import internals
from robo_assets.orchestration.backfills import planning_request
from robo_assets.orchestration.partitions import in_flight, key_of, registered

# Dagster allows a tick 60 seconds. Partitions that this leaves unseen are first in line at the next.
LOOKING_SECONDS = 10.0


class _Sighting(msgspec.Struct, array_like=True):
    version: str
    still_since: float
    looked_at: float
    is_handed_on: bool = False
    """A build of this version has been asked for."""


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
        try:
            with environment_errors():
                return _Tick(context.instance, dataset.fresh()).run()
        except UsageError as error:
            return dg.SensorResult(skip_reason=printable(str(error)))

    return sensor


class _Tick:
    def __init__(self, instance: dg.DagsterInstance, dataset: AnyDataset) -> None:
        self._instance, self._dataset = instance, dataset
        self._deadline = time.monotonic() + LOOKING_SECONDS
        # Not in the cursor, of which Dagster keeps a copy for every tick.
        self._memory = f"robo_assets/sightings/{dataset.name}"
        self._seen = msgspec.json.decode(internals.recall(instance, self._memory) or "{}", type=dict[str, _Sighting])
        self._unsettled: set[str] = set()

    def run(self) -> dg.SensorResult:
        dataset = self._dataset
        require_raw(dataset.settings.raw)
        listed, known = dataset.partitions(), registered(self._instance, dataset)
        new = [partition for partition in listed if partition not in known]
        built = set(recorded_partitions(dataset.layout, dataset.steps()[0].name) if new else ())
        watched = listed if dataset.settings.build_on_arrival else [each for each in new if each not in built]
        settled = list(self._look_at(watched, first=set(new)))
        # Those that there was no time for are registered unseen: that builds nothing, and the UI needs them now.
        keys = [key_of(partition) for partition in new if partition in built or partition not in self._unsettled]
        requests = self._request_build(settled) if dataset.settings.build_on_arrival else []
        kept = {key: self._seen[key] for key in map(key_of, watched) if key in self._seen}
        internals.remember(self._instance, self._memory, msgspec.json.encode(kept).decode())
        summary = f"New partitions: {len(keys):,}. Still being written: {len(self._unsettled):,}."
        return dg.SensorResult(
            requests,
            None if requests else summary,
            dynamic_partitions_requests=[dg.AddDynamicPartitionsRequest(dataset.name, keys)] if keys else [],
        )

    def _look_at(self, partitions: Sequence[str], first: set[str]) -> Iterator[str]:
        """Yields those whose files have been still for long enough."""

        def turn(partition: str) -> tuple[bool, float]:
            sighting = self._seen.get(key_of(partition))
            return partition not in first, sighting.looked_at if sighting else 0

        for partition in sorted(partitions, key=turn):
            sighting = self._sight(partition)
            if sighting.looked_at - sighting.still_since >= self._dataset.settings.settle_seconds:
                yield partition
            else:
                self._unsettled.add(partition)
            if time.monotonic() > self._deadline:
                return

    def _sight(self, partition: str) -> _Sighting:
        listing, key = list_partition(self._dataset, partition), key_of(partition)
        now, before = time.time(), self._seen.get(key)
        if before is not None and before.version == listing.data_version:
            before.looked_at = now
            return before
        # Only a first look trusts the files' dates: rsync and tar give old dates to files that have just come.
        is_dated = before is None and listing.unreadable is None
        self._seen[key] = _Sighting(listing.data_version, min(now, listing.last_modified) if is_dated else now, now)
        return self._seen[key]

    def _request_build(self, settled: Sequence[str]) -> list[dg.RunRequest]:
        """The planning job decides whether they are really stale."""
        arrived = [partition for partition in settled if not self._seen[key_of(partition)].is_handed_on]
        busy = in_flight(self._instance, self._dataset, arrived) if arrived else set()
        if not (keys := [key_of(partition) for partition in arrived if partition not in busy]):
            return []
        for key in keys:
            self._seen[key].is_handed_on = True
        return [planning_request(self._dataset, keys)]
