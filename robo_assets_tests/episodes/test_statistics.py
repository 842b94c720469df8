from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robo_assets.episodes.outputs.output_episode import packs
from robo_assets.episodes.outputs.statistics import QUANTILES, Summaries, statistics, summarise


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=6), st.sampled_from(["float32", "int64", "bool"]))
def test_statistics_of_packs_equal_numpys_over_all_rows(tmp_path_factory, sizes, dtype):
    random, summaries = np.random.default_rng(sizes), Summaries(tmp_path_factory.mktemp("summaries"))
    # Packs that lie apart, many ties, and a constant.
    blocks = [(random.normal(at, 3, (size, 3)) * [1, 0.2, 0]).astype(dtype) for at, size in enumerate(sizes)]
    paths = [summaries.get(at, lambda block=block: {"x": summarise(block)}) for at, block in enumerate(blocks)]
    found, values = statistics(paths, "x"), np.vstack(blocks).astype(float)
    wanted = {label: np.quantile(values, share, axis=0) for label, share in QUANTILES.items()}
    wanted |= {label: getattr(values, label)(axis=0) for label in ("min", "max", "mean", "std")}
    for label, value in wanted.items():
        np.testing.assert_allclose(found[label], value, atol=1e-9, err_msg=label)


@given(st.lists(st.integers(1, 900), min_size=1, max_size=4))
def test_nan_and_infinity_are_left_out_of_each_dimension(tmp_path_factory, sizes):
    random, summaries = np.random.default_rng(sizes), Summaries(tmp_path_factory.mktemp("summaries"))
    blocks = [random.normal(number, 3, (size, 3)) for number, size in enumerate(sizes)]
    for block in blocks:
        block[random.random(len(block)) < 0.4, 1] = random.choice([np.nan, np.inf, -np.inf])
        block[:, 2] = np.nan
    paths = [summaries.get(number, lambda block=block: {"x": summarise(block)}) for number, block in enumerate(blocks)]
    found = statistics(paths, "x")
    for dimension, values in enumerate(np.vstack(blocks).T):
        finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        wanted = {label: np.quantile(finite, share) for label, share in QUANTILES.items()}
        wanted |= {label: getattr(finite, label)() for label in ("min", "max", "mean", "std")}
        assert {label: found[label][dimension] for label in wanted} == pytest.approx(wanted)


@pytest.mark.parametrize("gone", [0, 777, 4999])
def test_one_episode_more_or_less_moves_only_the_packs_around_it(gone):
    def cut(numbers):
        episodes = [SimpleNamespace(id=str(number)) for number in numbers]
        return [tuple(each.id for each in pack) for pack in packs(episodes, lambda _: 1 / 64)]

    before, after = cut(range(5000)), cut(number for number in range(5000) if number != gone)
    assert [int(name) for pack in before for name in pack] == list(range(5000))
    assert max(map(len, before)) <= 64 and len(before) < 200
    assert len(set(after) - set(before)) <= 3
