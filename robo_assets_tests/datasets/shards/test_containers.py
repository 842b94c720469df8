import errno
import io
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from robo_assets.datasets.laion.sample import write_download
from robo_assets.datasets.shards import tsv
from robo_assets.datasets.shards.index_file import write_index
from robo_assets.datasets.shards.parquet import parquet_rows
from robo_assets.datasets.shards.shard import Rules, Shard
from robo_assets.datasets.shards.tar import tar_rows
from robo_assets.datasets.shards.tsv import tsv_rows
from robo_assets.engine.errors import BadInput, Filtered
from robo_assets.formats.arrow_errors import arrow_damage
from robo_assets_tests.datasets.shards.fixtures import download, jpeg, write_tsv

CAPTIONS = ["zero", "één", "二", "three", "four"]
RULES = Rules(10_000, captioned=True)


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def read_tsv(path):
    rows = tsv_rows(path, path.parents[2] / "captions/part-00000.parquet")
    return [(row.key, row.verdict.reason if row.verdict else (row.image, row.caption.decode())) for row in rows]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([b"a", None], pa.large_binary()),
        pa.array([b"a", None]).dictionary_encode(),
        pa.array([{"bytes": b"a", "path": "a.jpg"}, None]),
        pa.array([{"bytes": b"a", "path": None}, {"bytes": None, "path": "/etc/passwd"}]),
    ],
)
def test_images_may_be_binary_or_struct_and_a_path_is_never_followed(tmp_path, column):
    pq.write_table(pa.table({"image": column}), tmp_path / "a.parquet")
    assert [row.image for row in parquet_rows(tmp_path / "a.parquet", False)] == [b"a", None]


def test_a_column_of_the_wrong_type_is_named(tmp_path):
    pq.write_table(pa.table({"jpg": ["a.jpg"]}), tmp_path / "a.parquet")
    with pytest.raises(BadInput, match=r"a\.parquet: the column 'jpg' holds string"):
        list(parquet_rows(tmp_path / "a.parquet", True))


def test_over_two_gigabytes_in_one_column_and_row_group_are_read_in_bounded_memory(tmp_path):
    rows, image = 2100, jpeg(0).ljust(1 << 20, b"\0")
    column = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [image])
    pq.write_table(pa.table({"image": column}), tmp_path / "a.parquet", store_schema=False)
    before = pa.total_allocated_bytes()
    peaks = [pa.total_allocated_bytes() for row in parquet_rows(tmp_path / "a.parquet", False) if row.image == image]
    assert len(peaks) == rows
    assert max(peaks) - before < 100e6


def test_a_row_group_is_not_read_whole(tmp_path):
    images = [np.random.default_rng(row).bytes(20_000) for row in range(2000)]
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet", write_batch_size=64)
    before = pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() for _ in parquet_rows(tmp_path / "a.parquet", False)) - before < 15e6


@pytest.mark.parametrize("captioned", [False, True])
def test_a_small_file_of_endless_rows_is_refused(tmp_path, captioned):
    pq.write_table(pa.table({"image": pa.nulls(2_000_001, pa.binary())}), tmp_path / "a.parquet")
    with pytest.raises(BadInput, match="2,000,001 rows"):
        write_index(tmp_path, Shard("a", "a.parquet"), Rules(1, captioned=captioned), tmp_path / "index.parquet")


def test_a_broken_machine_is_not_bad_input(tmp_path):
    for error in (OSError(errno.EIO, "Input/output error"), pa.ArrowMemoryError("no memory")):
        with pytest.raises(type(error)), arrow_damage(tmp_path):
            raise error
    with pytest.raises(FileNotFoundError):
        list(parquet_rows(tmp_path / "absent.parquet", True))


def test_tar_samples_need_not_be_adjacent_and_clutter_is_passed_over(tmp_path):
    members = [
        ("./a/1.JPG", b"one"),
        ("./a/._1.JPG", b"resource fork"),
        ("../2.png", b"two"),
        ("./a/1.txt", b"first"),
        ("../2.json", '{"caption": "zweites Ä"}'.encode()),
        ("3.txt", b"no image"),
    ]
    rows = [(row.key, row.image, row.caption) for row in tar_rows(write_tar(tmp_path / "a.tar", members), None)]
    assert rows == [("a/1", b"one", b"first"), ("../2", b"two", "zweites Ä".encode()), ("3", None, b"no image")]


@pytest.mark.parametrize("length", [0, 300, 512, 700, 1024, 2048])
def test_a_cut_tar_is_refused_even_between_members(tmp_path, length):
    path = write_tar(tmp_path / "a.tar", [("1.jpg", b"x" * 400), ("2.jpg", b"y" * 400)])
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(BadInput, match=r"a\.tar is unfinished or damaged"):
        list(tar_rows(path, None))


@pytest.mark.parametrize("kind", [tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.REGTYPE])
@pytest.mark.parametrize("size", [1 << 40, -512])
def test_a_tar_header_cannot_ask_for_memory_or_loop(tmp_path, kind, size):
    header = tarfile.TarInfo("1.jpg")
    header.type, header.size = kind, size
    first = tarfile.TarInfo("0.jpg").tobuf()
    (tmp_path / "a.tar").write_bytes(first + header.tobuf(tarfile.GNU_FORMAT) + bytes(2048))
    with pytest.raises(BadInput):
        list(tar_rows(tmp_path / "a.tar", None))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\n" + text.replace(b"\n", b"\n \n\t\n"),
        lambda text: text.rstrip(),
    ],
    ids=["clean", "bom", "crlf", "blank lines", "no last newline"],
)
def test_tsv_as_people_save_it(tmp_path, save):
    path = write_tsv(tmp_path, [(4, b"d"), (1, b"aa"), (2, b"bbb")], CAPTIONS)
    path.write_bytes(save(path.read_bytes()))
    assert read_tsv(path) == [("4", (b"d", "four")), ("1", (b"aa", "één")), ("2", (b"bbb", "二"))]


def test_a_bad_tsv_line_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(tsv, "MAX_LINE_BYTES", 50)
    path = write_tsv(tmp_path, [(5, b"a"), (1, b"b" * 500), (0, b"c")], CAPTIONS)
    path.write_bytes(b"row\timage\n2\tnot*base64\n" + path.read_bytes())
    assert read_tsv(path) == [
        ("line 1", "malformed line"),
        ("2", "malformed line"),
        ("5", "no such caption"),
        ("1", "too many bytes"),
        ("0", (b"c", "zero")),
    ]


@pytest.mark.parametrize("save", [lambda text: text.decode().encode("utf-16"), lambda text: text.replace(b"\n", b"\r")])
def test_a_tsv_that_cannot_be_read_is_refused_whole(tmp_path, save):
    path = write_tsv(tmp_path, [(0, b"a"), (1, b"b")], CAPTIONS)
    path.write_bytes(save(path.read_bytes()))
    with pytest.raises(BadInput, match=r"0\.tsv"):
        read_tsv(path)


@pytest.fixture(scope="module")
def containers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("containers")
    write_tsv(folder, [(row, jpeg(row)) for row in range(3)], CAPTIONS)
    for number in (0, 1):
        write_download(folder / "raw", number, [download(row) for row in range(3)], as_tar=bool(number))
    return folder / "raw"


SHARDS = [
    Shard("0", "00000.parquet"),
    Shard("1", "00001.tar", "tar", "00001.parquet"),
    Shard("2", "output_part-00000/0.tsv", "tsv", "../captions/part-00000.parquet"),
]


@pytest.mark.parametrize("shard", SHARDS, ids=lambda shard: shard.format)
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(edits=st.lists(st.tuples(st.randoms(use_true_random=True), st.binary(max_size=3)), min_size=1, max_size=3))
def test_damage_gives_a_reject_and_never_a_crash(containers, tmp_path, shard, edits):
    path = containers / shard.path
    whole = path.read_bytes()
    damaged = bytearray(whole)
    for random, data in edits:
        at = random.randrange(len(whole))
        damaged[at : at + (len(data) or 1)] = data
    path.write_bytes(damaged)
    try:
        summary = write_index(containers, shard, RULES, tmp_path / "index.parquet")
        assert sum(summary.counts.values()) == pq.read_metadata(tmp_path / "index.parquet").num_rows
    except (BadInput, Filtered) as error:
        assert path.name in str(error)
    finally:
        path.write_bytes(whole)
