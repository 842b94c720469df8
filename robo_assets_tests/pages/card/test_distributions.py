import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robo_assets.engine.step import Column
from robo_assets.pages.card import distributions as module


def describe(folder, *tables):
    files = [folder / f"{number}.parquet" for number in range(len(tables))]
    for table, file in zip(tables, files, strict=True):
        pq.write_table(pa.table(table), file, row_group_size=100_000)
    found = module.distributions(files, [Column(name, "", "") for name in tables[0]])
    return {each.column.name: each for each in found}


def test_a_histogram_spans_every_file_and_passes_over_gaps(tmp_path):
    values = np.random.default_rng(0).normal(size=1000)
    speed = describe(tmp_path, {"speed": values[:300]}, {"speed": [*values[300:], None, np.nan, np.inf]})["speed"]
    assert speed.counts == np.histogram(values, 10)[0].tolist()
    np.testing.assert_allclose([speed.lowest, speed.mean, speed.highest], [values.min(), values.mean(), values.max()])


def test_bins_are_named_in_enough_digits(tmp_path):
    found = describe(
        tmp_path, {"steps": [3, 4, 5, 9], "few": [1.0, 2.0, 2.0, 1.0], "close": [1000.1, 1000.1, 1000.2, 1000.5]}
    )
    assert found["steps"].bins() == [("3 to 4", 2), ("5 to 6", 1), ("7 to 8", 0), ("9", 1)]
    assert found["few"].bins() == [("1", 2), ("2", 2)]
    assert found["close"].bins()[-1] == ("1,000.400 to 1,000.500", 1)


def test_only_columns_with_a_few_values_are_counted(tmp_path):
    names = [f"n{number}" for number in range(40)]
    table = {"split": ["train"] * 40, "name": names, "city": ["b", "a", "a", "a"] * 10, "width": [640] * 40}
    found = describe(tmp_path, table | {"episode_index": range(40), "nothing": pa.nulls(40, pa.float64())})
    assert list(found) == ["city", "width"]
    assert (found["city"].counts, found["width"].counts) == ([("a", 30), ("b", 10)], [40])


def test_memory_does_not_grow_with_the_manifest(tmp_path):
    rows = np.arange(4_000_000)
    pq.write_table(pa.table({"size": rows}), tmp_path / "big.parquet", row_group_size=100_000)
    before = pa.default_memory_pool()
    pa.set_memory_pool(pool := pa.proxy_memory_pool(before))
    try:
        (histogram,) = module.distributions([tmp_path / "big.parquet"], [Column("size", "", "")])
    finally:
        pa.set_memory_pool(before)
    assert histogram.counts == [400_000] * 10
    assert 0 < pool.max_memory() < rows.nbytes / 4
