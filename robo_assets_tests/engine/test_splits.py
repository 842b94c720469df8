from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from robo_assets.engine.split_rule import SplitSettings
from robo_assets.engine.state import manifest
from robo_assets.engine.state.layout import Layout
from robo_assets_tests.engine.notes_kind import write_notes


def rule(**settings):
    return SplitSettings(kind="any", raw="raw", out="out", **settings)


def test_shares_are_met_on_average():
    split_of = rule(val_share=0.2, test_share=0.1).split_of
    sizes = Counter(split_of(str(group)) for group in range(20_000))
    assert [sizes[split] / 20_000 for split in ("train", "val", "test")] == pytest.approx([0.7, 0.2, 0.1], abs=0.01)


@given(st.text(), st.integers(0, 99))
def test_widening_one_share_takes_from_train_only(group, seed):
    before = rule(split_seed=seed, val_share=0.3, test_share=0.3).split_of(group)
    assert before == "train" or rule(split_seed=seed, val_share=0.5, test_share=0.3).split_of(group) == before


def test_lists_override_the_seed_and_may_not_disagree():
    settings = rule(val_share=0, test_groups=["x"])
    assert (settings.split_of("x"), settings.wanted_splits()) == ("test", ["train", "test"])
    with pytest.raises(ValidationError, match="two splits"):
        rule(val_groups=["x"], test_groups=["x"])


def test_an_empty_split_is_reported_with_both_remedies(site):
    site.settings["test_share"] = 1e-9
    [warning] = [warning for warning in site.build().warnings if "test split is empty" in warning]
    assert "split_seed" in warning and "test_groups" in warning


def test_when_everything_is_rejected_no_group_is_suggested(site):
    for file in site.raw.glob("*/*.txt"):
        file.write_text("bad")
    [warning] = [warning for warning in site.build().warnings if "train split is empty" in warning]
    assert "were rejected" in warning and "_groups" not in warning


def test_adding_data_moves_nothing_and_leaves_equal_files_untouched(site):
    site.settings |= {"val_groups": ["a0"], "train_groups": ["c0"]}
    site.build()
    before, val = pq.read_table(site.out / "manifest").to_pylist(), (site.out / "val.txt").stat()
    write_notes(site.raw, c=1)
    site.build()
    assert pq.read_table(site.out / "manifest").to_pylist() == [*before, {"id": "c0", "split": "train", "group": "c0"}]
    assert (site.out / "val.txt").stat().st_ino == val.st_ino


def test_a_large_manifest_rolls_over_and_leaks_are_found_across_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "_ROWS_PER_GROUP", 10)
    monkeypatch.setattr(manifest, "_ROWS_PER_FILE", 20)
    (tmp_path / "manifest").mkdir()
    writer = manifest.ManifestWriter(lambda relative: tmp_path / relative)
    for row in range(45):
        writer.add(pa.table({"id": [str(row)], "split": ["val" if row == 44 else "train"], "group": [str(row % 41)]}))
    writer.close()
    assert len(manifest.manifest_files(Layout(tmp_path))) == 3
    assert writer.sizes == {"train": 44, "val": 1}
    assert manifest.leaked_groups(Layout(tmp_path)) == manifest.leaked_groups(Layout(tmp_path), most_groups=5) == ["3"]
