"""Shorthand for building a dataset with the engine alone."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = (ROOT.parent / "shared").resolve()

_workers = None


def configure(dataset_class, raw, out, **settings):
    model = dataset_class.settings_model(kind=dataset_class.kind, raw=raw, out=out, **settings)
    return dataset_class(dataset_class.kind, model)


def shared_workers():
    """One real worker pool for the whole test process, so that torch and TensorFlow are imported once."""
    from robo_assets.engine.settings import Compute
    from robo_assets.engine.workers.crew import Workers

    global _workers
    _workers = _workers or Workers(Compute(workers=1))
    return _workers


def build(dataset, **options):
    """Every step and the splits. Returns a `DatasetReport`."""
    from robo_assets.engine.planning.options import Options
    from robo_assets.engine.running.build import build_dataset

    return build_dataset(dataset.fresh(), shared_workers(), Options(**options))


def outcomes(report, step):
    """(built, current, filtered, rejected)"""
    counts = report.steps[step]
    return counts.built, counts.current, counts.filtered, counts.rejected


def published(out):
    """Every file where a trainer looks, by relative path, with its bytes."""
    files = (path for path in sorted(Path(out).rglob("*")) if path.is_file())
    return {str(path.relative_to(out)): path.read_bytes() for path in files if ".robo_assets" not in path.parts}
