import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robo_assets.engine.errors import BadInput
from robo_assets.formats.point_cloud import read_pcd

HEADER = b"# .PCD v0.7\nVERSION 0.7\nFIELDS ring x y\nSIZE 2 4 8\nTYPE I F F\nCOUNT 1 1 1\nPOINTS 2\nDATA binary\n"
POINTS = np.array([(-7, 1.5, 2.5), (10, np.inf, 1e300)], "<i2,<f4,<f8").tobytes()


@pytest.mark.parametrize("header", [HEADER, b"\n" + HEADER.replace(b"\n", b"\r\n")])
def test_fields_are_picked_by_name_and_trailing_bytes_ignored(tmp_path, header):
    (tmp_path / "a.pcd").write_bytes(header + POINTS + bytes(9))
    cloud = read_pcd(tmp_path / "a.pcd", ["y", "ring"])
    assert (cloud.dtype, cloud.tolist()) == (np.float32, [[2.5, np.inf], [-7, 10]])


def test_a_cloud_may_be_empty(tmp_path):
    (tmp_path / "a.pcd").write_bytes(HEADER.replace(b"POINTS 2", b"POINTS 0"))
    assert read_pcd(tmp_path / "a.pcd", ["x", "y"]).shape == (2, 0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"POINTS 2", b"POINTS 3", "cut short: 28 bytes of points; wanted 42"),
        (b"POINTS 2", b"POINTS 99999999999", "wanted a number up to 5,000,000"),
        (b"POINTS 2", b"POINTS -2", "has POINTS '-2'"),
        (b"binary", b"binary_compressed", "has DATA 'binary_compressed'"),
        (b"COUNT 1 1 1", b"COUNT 1 3 1", "COUNT '3'"),
        (b"SIZE 2 4 8", b"SIZE 2 4", "3 FIELDS, 3 TYPEs and 2 SIZEs"),
        (b"TYPE I", b"TYPE O", "TYPE 'O'"),
        (b"x y", b"z y", "lacks the field 'x'"),
        (b"# .PCD", b"#" * 20_000, "no DATA line"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_fault_is_named(tmp_path, old, new, message):
    (tmp_path / "a.pcd").write_bytes(HEADER.replace(old, new) + POINTS)
    with pytest.raises(BadInput, match=f"a.pcd .*{message}"):
        read_pcd(tmp_path / "a.pcd", ["x"])


@settings(max_examples=400)
@given(
    st.integers(0, len(HEADER + POINTS)),
    st.integers(0, 12),
    st.binary(max_size=4) | st.text("019 \nFU²").map(str.encode),
)
def test_a_mutated_file_is_read_or_rejected(tmp_path_factory, place, removed, inserted):
    path, data = tmp_path_factory.getbasetemp() / "mutated.pcd", HEADER + POINTS
    path.write_bytes(data[:place] + inserted + data[place + removed :])
    try:
        assert len(read_pcd(path, ["x", "y"])) == 2
    except BadInput as error:
        assert "mutated.pcd" in str(error)
