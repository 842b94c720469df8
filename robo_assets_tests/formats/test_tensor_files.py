"""Our writer against torch's reader, torch's writer against our reader, and damaged files."""

import gzip
import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from robo_assets.engine.errors import BadInput
from robo_assets.formats import tensor_reader
from robo_assets.formats.tensor_reader import read_tensors
from robo_assets.formats.tensor_writer import to_torch, write_tensors
from robo_assets_tests.datasets.navsim.trees import plain_load

GRID = torch.arange(24).reshape(2, 3, 4)
DTYPES = "float16 bfloat16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 bool".split()  # noqa: SIM905
TENSORS = {name: GRID.to(getattr(torch, name)) for name in DTYPES} | {
    "view": GRID.permute(2, 0, 1)[1::2, :, 1:],
    "expanded": torch.tensor([1.5]).expand(3, 2),
    "scalar": torch.tensor(2.5),
    "empty": torch.zeros(0, 5),
    "nested": {"list": [GRID, (GRID[0], 1.5)]},
}
PLAIN = {"token": "größe", "none": None, "flag": True, "big": 1 << 40, "raw": b"\0\xff", "pairs": [(), (1, 2, 3, 4)]}


def assert_same(found):
    torch.testing.assert_close({key: found[key] for key in TENSORS}, TENSORS, rtol=0, atol=0)
    assert {key: found[key] for key in PLAIN} == PLAIN


def test_torch_reads_what_we_write_and_so_do_we(tmp_path):
    write_tensors(tmp_path / "a.gz", TENSORS | PLAIN)
    assert_same(plain_load(tmp_path / "a.gz"))
    assert_same(read_tensors(tmp_path / "a.gz", to_torch))


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_we_read_what_torch_writes(tmp_path, protocol):
    data = pickle.dumps(TENSORS | PLAIN | {"array": np.eye(2)}, protocol)
    (tmp_path / "a.gz").write_bytes(gzip.compress(data[:50]) + gzip.compress(data[50:]))
    found = read_tensors(tmp_path / "a.gz", to_torch)
    assert_same(found)
    assert np.array_equal(found["array"], np.eye(2))


def test_equal_values_give_equal_bytes_with_no_numpy_object_in_them(tmp_path):
    write_tensors(tmp_path / "a.gz", {"x": torch.ones(2, 3, requires_grad=True), "y": 2})
    write_tensors(tmp_path / "b.gz", {"x": np.ones((3, 2), np.float32).T, "y": np.int16(2)})
    assert (tmp_path / "a.gz").read_bytes() == (tmp_path / "b.gz").read_bytes()
    assert b"numpy" not in gzip.decompress((tmp_path / "b.gz").read_bytes())


class Calls:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def test_a_cache_file_can_neither_run_code_nor_read_past_its_data(tmp_path, monkeypatch):
    monkeypatch.setattr(tensor_reader, "MAX_BYTES", 100_000)
    payload = Calls(os.mkdir, str(tmp_path / "ran"))
    rebuild, (storage, *_) = torch.zeros(4).__reduce_ex__(4)
    hostile = [
        (payload, "was not run"),
        (Calls(torch.storage._load_from_bytes, pickle.dumps(payload)), "damaged"),
        (Calls(rebuild, storage, 0, (5,), (1,), False, {}), "damaged"),
        (Calls(rebuild, storage, 0, (1000, 1000), (0, 0), False, {}), "bytes of tensors"),
        (bytes(200_000), "unpacks to over"),
    ]
    for value, message in hostile:
        (tmp_path / "a.gz").write_bytes(gzip.compress(pickle.dumps({"x": value})))
        with pytest.raises(BadInput, match=message):
            read_tensors(tmp_path / "a.gz")
    assert not (tmp_path / "ran").exists()


@settings(max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=3), st.booleans())
def test_a_mutated_file_is_read_or_rejected(tmp_path_factory, edits, before_packing):
    path = tmp_path_factory.getbasetemp() / "mutated.gz"
    write_tensors(path, {"x": np.eye(2), "more": [1, ("a", None)]})
    data = bytearray(gzip.decompress(path.read_bytes()) if before_packing else path.read_bytes())
    for place, value in edits:
        data[place % len(data)] = value
    path.write_bytes(gzip.compress(data) if before_packing else data)
    try:
        assert isinstance(read_tensors(path), dict)
    except BadInput as error:
        assert "mutated.gz" in str(error)


def test_a_cache_file_has_the_limits_of_every_other_pickle(tmp_path):
    loop, wide = [], [0] * 100
    loop.append(loop)
    for _ in range(6):
        wide = [wide] * 100
    for value, message in [(loop, "contains itself"), (wide, "repeats its contents"), ({"k" * 2000: 1}, "short text")]:
        (tmp_path / "a.gz").write_bytes(gzip.compress(pickle.dumps({"x": value})))
        with pytest.raises(BadInput, match=message):
            read_tensors(tmp_path / "a.gz")
