import json
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robo_assets.datasets.laion import duplicates
from robo_assets.datasets.laion.sample import write_download
from robo_assets.engine.errors import UsageError
from robo_assets_tests.datasets.shards.fixtures import download, encode, failed, jpeg, laion, manifest, picture
from robo_assets_tests.support import build


@settings(max_examples=10)
@given(st.lists(st.lists(st.integers(0, 14), max_size=12), min_size=2, max_size=3), st.integers(0, 99), st.booleans())
def test_copies_share_a_split_and_adding_shards_moves_no_sample(shards, seed, drop):
    with tempfile.TemporaryDirectory() as name:
        folder, before, pictures = Path(name), {}, {}
        # The shards that come later have the lower ids.
        for number, seeds in reversed(list(enumerate(shards))):
            rows = [download(99 - row, jpg=jpeg(each)) for row, each in enumerate(seeds)]
            pictures |= {f"{number:05d}:{row['key']}": each for row, each in zip(rows, seeds, strict=True)}
            write_download(folder / "raw", number, rows)
            build(laion(folder, split_seed=seed, test_share=0.3, drop_duplicates=drop))
            now = manifest(folder / "out")
            for sample, row in now.items():
                assert before.setdefault(pictures[sample], row["split"]) == row["split"]
            lowest = {pictures[sample]: sample for sample in sorted(pictures, reverse=True)}
            assert set(now) == set(lowest.values() if drop else pictures)


def test_a_copy_in_another_format_is_a_duplicate(tmp_path):
    rows = [download(row, jpg=encode(picture(0), form)) for row, form in enumerate(("PNG", "BMP"))]
    write_download(tmp_path / "raw", 0, [*rows, download(2)])
    report = build(laion(tmp_path, drop_duplicates=True))
    assert list(manifest(tmp_path / "out")) == ["00000:000000000", "00000:000000002"]
    assert report.splits.notes == ["Images dropped as duplicates of one with a lower id: 1."]


@given(st.lists(st.lists(st.sampled_from([*range(20), 2**64 - 1]), max_size=15), max_size=8), st.integers(1, 30))
def test_repeats_do_not_depend_on_the_buckets(pieces, bucket_rows):
    sequence = [value for piece in pieces for value in piece]
    with tempfile.TemporaryDirectory() as name, patch.object(duplicates, "BUCKET_ROWS", bucket_rows):
        repeats = duplicates.Repeats((np.array(piece, np.uint64) for piece in pieces), len(sequence), Path(name))
        found = [flag for piece in pieces for flag in repeats.next_flags(len(piece))]
    assert found == [value in sequence[:position] for position, value in enumerate(sequence)]
    assert repeats.count == sum(found)


@pytest.fixture
def old_split(tmp_path):
    """Rows 1 and 2 hold one picture. The lists were made on another machine."""
    rows = [failed(0), download(1), download(2, jpg=jpeg(1)), download(3), download(4)]
    write_download(tmp_path / "raw/part", 0, rows)
    entries = [["/scratch/laion/part/00000.parquet"] * 2 + [row] for row in (1, 2, 3, 4)]
    (tmp_path / "raw/data_info.json").write_text(json.dumps([*entries, ["/gone/1.parquet", "/gone/1.parquet", 0]]))
    (tmp_path / "train.txt").write_bytes(b"\xef\xbb\xbf3\r\n\r\n0\r\n4\r\n")
    (tmp_path / "val.txt").write_text("1\n2")
    return laion(tmp_path, import_splits=tmp_path, val_share=0)


def test_imported_lists_are_kept_their_leaks_counted_and_new_copies_follow_them(tmp_path, old_split):
    write_download(tmp_path / "raw/part", 1, [download(5, jpg=jpeg(3)), download(6)])
    notes = " ".join(build(old_split).splits.notes)
    splits = defaultdict(list)
    for sample, row in manifest(tmp_path / "out").items():
        splits[row["split"]].append(int(sample[-1]))
    assert splits == {"train": [1, 4, 6], "val": [2, 3, 5]}
    assert "leak 1 of their 3 groups" in notes
    assert "/gone/1.parquet" in notes
    (tmp_path / "val.txt").write_text("2\n")
    assert "leak 0 of their 3 groups" in build(old_split).splits.notes[0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("val.txt", "1\nx\n", r"val\.txt, line 2: found 'x'"),
        ("val.txt", "5\n", r"val\.txt, line 1.*0 to 4"),
        ("val.txt", "1\n0\n", r"line 2 lists row 1 of part/00000\.parquet for train and again for val"),
        ("val.txt", None, r"val\.txt"),
        ("data_info.json", '[\n["a", "a", 0],\n]', r"data_info\.json, line 3"),
        ("data_info.json", "{}", r"data_info\.json.*wanted a list"),
        ("data_info.json", json.dumps([["/other/00000.parquet", "", 0]] * 5), "wanted some of this dataset's"),
    ],
)
def test_bad_lists_are_named(tmp_path, old_split, name, text, message):
    (tmp_path / name).write_text(text) if text else (tmp_path / name).unlink()
    with pytest.raises(UsageError, match=message):
        build(old_split)
