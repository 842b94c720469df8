import io
import os
import pickle
import random
import struct
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from robo_assets.engine.errors import BadInput
from robo_assets.formats import unpickle
from robo_assets.formats.unpickle import load_npy, load_pickle
from robo_assets_tests.support import SHARED

RECONSTRUCT = np.empty(0).__reduce__()[0]
SCALAR = np.float64(0).__reduce__()[0]
FROMBUFFER = np.empty(1).__reduce_ex__(5)[0]
TYPICAL = {
    "token": "é漢" * 200,
    "numbers": [None, True, -1, 300, 70_000, 1_640_002_326_600, 0.25, (7, False), b"\0"],
    "boxes": np.arange(14.0).reshape(2, 7),
    "fortran": np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)),
    "permuted": np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2),
    "strided": np.arange(9.0)[::2],
    "empty": np.zeros((0, 7)),
    "names": np.array(["vehicle", "锥"]),
    "objects": np.array(["a", None], dtype=object),
    np.int64(5): [np.float32(1.5), np.bool_(True), np.str_("x"), np.str_("")],
}


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def forged_array(shape, dtype, contents):
    return Call(RECONSTRUCT, (np.ndarray, (0,), b"b"), (1, shape, dtype, False, contents))


def forged_dtype(code, item_size=-1, flags=0):
    return Call(np.dtype, (code, False, True), (3, "<", None, None, None, item_size, -1, flags))


def doubled(container, times):
    value = container([0])
    for _ in range(times):
        value = container([value, value])
    return value


def npy_bytes(value):
    file = io.BytesIO()
    np.save(file, value)
    return file.getvalue()


def described(value):
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.name, value.shape, repr(value.tolist())
    if isinstance(value, dict):
        return described(list(value.items())), dict
    return (type(value), [described(each) for each in value]) if isinstance(value, list | tuple) else repr(value)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("unpickle") / "data.bin"

    def load(data, loader=load_pickle):
        path.write_bytes(data)
        with warnings.catch_warnings(action="error"):
            return loader(path)

    return load


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_reads_what_pickle_reads(load, protocol):
    shared = [str(number) for number in range(300)]
    value = load(pickle.dumps([TYPICAL, shared, list(shared)], protocol))
    assert described(value) == described([TYPICAL, shared, shared])
    assert value[0]["boxes"].flags.writeable


@given(
    arrays.arrays(st.sampled_from(["?", "u1", ">i4", "f2", "f8", "c8", "S3", "U3"]), arrays.array_shapes(min_side=0))
)
def test_any_plain_array_survives(load, array):
    for protocol in (4, 5):
        assert described(load(pickle.dumps(array, protocol))) == described(array)
    assert described(load(npy_bytes(array.T), load_npy)) == described(array.T)


def test_reads_numpy_1_spellings_without_a_warning(load):
    old = pickle.dumps(TYPICAL, 3).replace(b"numpy._core", b"numpy.core")
    assert b"numpy.core.multiarray" in old
    assert described(load(old)) == described(TYPICAL)
    old = pickle.dumps(np.arange(3), 5).replace(b"\x13numpy._core.numeric", b"\x12numpy.core.numeric")
    assert b"numpy.core.numeric" in old
    assert load(old).tolist() == [0, 1, 2]


def test_a_saved_dict_comes_back_as_a_dict(load):
    assert described(load(npy_bytes(TYPICAL), load_npy)) == described(TYPICAL)


def test_a_foreign_name_is_named_and_not_run(load, tmp_path):
    payload = Call(os.mkdir, (str(tmp_path / "ran"),))
    files = [(pickle.dumps(payload, protocol), load_pickle) for protocol in range(6)]
    for data, loader in [*files, (npy_bytes({"a": payload}), load_npy)]:
        with pytest.raises(BadInput, match=r"data\.bin asks for 'posix\.mkdir'"):
            load(data, loader)
    assert not (tmp_path / "ran").exists()


def test_npy_files_get_the_shorter_list_of_names(load):
    with pytest.raises(BadInput, match="_frombuffer"):
        load(npy_bytes({"a": Call(FROMBUFFER, (bytes(8), np.dtype("f8"), (1,), "C"))}), load_npy)


POINTER, OBJECTS, FLOATS = b"A" * 8, np.dtype(object), np.dtype("f8")
LARGE = bytes(80_000)
CYCLE = []
CYCLE.append(CYCLE)
ABUSES = {
    "ndarray over a pointer": Call(np.ndarray, ((1,), OBJECTS, POINTER)),
    "huge ndarray": Call(np.ndarray, ((2**40,),)),
    "frombuffer over a pointer": Call(FROMBUFFER, (POINTER, OBJECTS, (1,), "C")),
    "scalar over a pointer": Call(SCALAR, (OBJECTS, POINTER)),
    "state that is a pointer": forged_array((1,), OBJECTS, POINTER),
    "object dtype that denies it": forged_array((1,), forged_dtype("O8", flags=0), POINTER),
    "too few objects": forged_array((1000,), OBJECTS, [1]),
    "huge shape": forged_array((2**40,), FLOATS, POINTER),
    "huge empty shape": forged_array((2**40, 0), FLOATS, b""),
    "huge shape of empty text": forged_array((2**40,), forged_dtype("U0"), b""),
    "negative shape": forged_array((-1, -1), FLOATS, POINTER),
    "forged item size": forged_array((1,), forged_dtype("U9", item_size=8), POINTER),
    "text beyond Unicode": forged_array((1,), np.dtype("U2"), POINTER),
    "fields": np.zeros(1, [("a", "O")]),
    "array in an array": forged_array((1,), OBJECTS, [np.zeros(1)]),
    "one buffer copied often": [forged_array((10_000,), np.dtype(">f8"), LARGE) for _ in range(1000)],
    "one array listed often": [np.zeros(10_000)] * 10_000,
    "doubling lists": doubled(list, 28),
    "cycle": CYCLE,
    "a bare name": np.ndarray,
    "tuple as a key": {(1, 2): 3},
    "long key": {"k" * 2000: 0},
    "doubling lists as an order": Call(FROMBUFFER, (POINTER, FLOATS, (1,), doubled(list, 28))),
    "colliding integers": {(2**61 - 1) << 20: 0},
}
FORGED_OPCODES = {
    "huge memo index": b"\x80\x04Nr\xff\xff\xff\x7f.",
    "huge bytearray": b"\x80\x05\x96" + struct.pack("<Q", 2**40) + b".",
    "huge bytes": b"\x80\x04B\xff\xff\xff\x7f.",
    "huge frame": b"\x80\x04\x95" + struct.pack("<Q", 2**40),
    "deep tuple as a key": b"\x80\x04})" + b"\x85" * 100_000 + b"Ns.",
    "deep lists": b"\x80\x04" + b"]" * 50_000 + b"a" * 49_999 + b".",
    "state set on a name": b"\x80\x04cnumpy\ndtype\n)b.",
    "empty": b"",
}


@pytest.mark.parametrize("name", [*ABUSES, *FORGED_OPCODES])
def test_abuse_is_refused_in_little_memory(load, name):
    data = FORGED_OPCODES[name] if name in FORGED_OPCODES else pickle.dumps(ABUSES[name], 4)
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match=r"data\.bin"):
            load(data)
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_forged_dtype_flags_are_ignored(load):
    array = load(pickle.dumps(forged_array((1,), forged_dtype("f8", flags=63), bytes(8))))
    assert (array.dtype.flags, array.tolist()) == (0, [0.0])


def test_an_npy_header_cannot_ask_for_more_than_the_file_holds(load):
    data = npy_bytes(np.zeros(3)).replace(b"(3,)", b"(3000000000000,)")
    with pytest.raises(BadInput, match="3000000000000"):
        load(data, load_npy)


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_OPCODES"])
def test_limits(load, monkeypatch, limit):
    monkeypatch.setattr(unpickle, limit, 50)
    with pytest.raises(BadInput, match=r"(at most|over) 50\b"):
        load(pickle.dumps(TYPICAL))


@pytest.mark.parametrize("loader", [load_pickle, load_npy])
def test_io_errors_stay_io_errors(loader, tmp_path):
    with pytest.raises(FileNotFoundError):
        loader(tmp_path / "absent")


@pytest.mark.parametrize("protocol", [3, 5, "npy"])
def test_fuzzed_files_load_or_are_refused(load, protocol):
    whole, loader = (
        (npy_bytes(TYPICAL), load_npy) if protocol == "npy" else (pickle.dumps(TYPICAL, protocol), load_pickle)
    )
    chance, refused = random.Random(0), 0
    for _ in range(1000):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            at, source = chance.randrange(len(data)), chance.randrange(len(data))
            patch = chance.choice([chance.randbytes(1), data[source : source + chance.randrange(6)]])
            data[at : at + chance.choice([0, len(patch), 2])] = patch
        try:
            described(load(data, loader))
        except BadInput:
            refused += 1
    assert 300 < refused < 1000


@pytest.mark.reference
def test_reference_files_read_as_the_standard_loaders_read_them():
    logs, scenes = list((SHARED / "data/navsim/input").rglob("*.pkl")), list((SHARED / "data/rh20t").rglob("t*.npy"))
    assert logs and scenes
    for path in logs:
        with warnings.catch_warnings(action="ignore"):
            wanted = pickle.loads(path.read_bytes())
        assert described(load_pickle(path)) == described(wanted)
    for path in scenes:
        assert described(load_npy(path)) == described(np.load(path, allow_pickle=True).item())
