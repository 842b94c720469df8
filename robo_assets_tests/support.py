"""Shorthand for building a dataset through its assets, as the command line does."""

from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).resolve().parents[1]
SHARED = (ROOT.parent / "shared").resolve()

_workers = None


def configure(dataset_class, raw, out, **settings):
    model = dataset_class.settings_model(kind=dataset_class.kind, raw=raw, out=out, **settings)
    return dataset_class(dataset_class.kind, model)


def shared_workers():
    """One real worker pool for the whole test process, so that torch and TensorFlow are imported once."""
    from robo_assets.engine.settings import Compute
    from robo_assets.engine.workers.manager import Workers

    global _workers
    _workers = _workers or Workers(Compute(workers=1))
    return _workers


@cache
def shared_instance():
    """Storing events is most of what a run costs, so this one drops them."""
    import dagster as dg

    instance = dg.DagsterInstance.ephemeral()
    instance.should_store_event = lambda event: False
    return instance


@contextmanager
def without_start_up_costs():
    """Commands in this process then use the shared workers and instance, and run no checks and draw nothing."""
    from robo_assets.orchestration import launch

    def run_build(instance, session, *arguments, **options):
        session.draws = False
        return whole(instance, session, *arguments, **options, checked=False)

    whole = launch.run_build
    with (
        patch("robo_assets.cli.build.Workers", lambda _: nullcontext(shared_workers())),
        patch.object(launch, "recording", lambda *_: nullcontext(shared_instance())),
        patch.object(launch, "run_build", run_build),
    ):
        yield


def build(dataset, partitions=None, steps=None, *, workers=None, progress=None, is_shard=False, **options):
    """Returns a `DatasetReport`. For speed it runs no checks, and draws no previews and no card."""
    from robo_assets.cli.build import checked_plan
    from robo_assets.engine.planning.options import Options
    from robo_assets.engine.running.build import Build
    from robo_assets.engine.running.progress import Progress
    from robo_assets.orchestration.launch import run_build
    from robo_assets.orchestration.session import Session
    from robo_assets.project.selection import Selection

    options = Options(**options)
    with Build(dataset, workers or shared_workers()) as one:
        plan = checked_plan(one, Selection(dataset, partitions, steps), options)
        session = Session(one, plan, progress or Progress(), draws=False)
        return run_build(shared_instance(), session, options, steps, is_shard, checked=False)


def inspect(dataset, step, partitions=None, pictures=0):
    """A step's checks and previews, by partition."""
    from robo_assets.engine.running.build import Build

    with Build(dataset, shared_workers()) as one:
        return one.inspect(step, partitions or dataset.partitions(), pictures)


def outcomes(report, step):
    """(built, current, filtered, rejected)"""
    counts = report.steps[step]
    return counts.built, counts.current, counts.filtered, counts.rejected


def published(out):
    """Every file where a trainer looks, by relative path, with its bytes."""
    files = (path for path in sorted(Path(out).rglob("*")) if path.is_file())
    return {str(path.relative_to(out)): path.read_bytes() for path in files if ".robo_assets" not in path.parts}
