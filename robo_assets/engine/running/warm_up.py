from robo_assets.engine.running.build import Build


def warm_listings(dataset, partitions, workers, progress):  # type: ignore[no-untyped-def]
    dataset.cache.writable = True
    Build(dataset, workers)._read_metadata(partitions, progress)
