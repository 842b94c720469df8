import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from robo_assets.datasets.laion.dataset import LaionDataset
from robo_assets.datasets.laion.sample import write_download
from robo_assets.datasets.laion.source import partition_of
from robo_assets.datasets.shards.shard import Shard
from robo_assets.datasets.tactile.dataset import TactileDataset
from robo_assets.engine.errors import UsageError
from robo_assets_tests import support
from robo_assets_tests.datasets.shards.fixtures import (
    download,
    encode,
    failed,
    index,
    jpeg,
    laion,
    manifest,
    row_counts,
    write_laion,
    write_tsv,
)
from robo_assets_tests.support import SHARED, build, configure, outcomes, published


def failing_checks(dataset, step):
    found = support.inspect(dataset, step, dataset.partitions())
    return {name for inspection in found.values() for name, check in inspection.checks.items() if check.failures}


@pytest.mark.parametrize("as_tar", [False, True])
def test_every_row_is_accounted_for(tmp_path, as_tar):
    rows = [
        download(0),
        download(1, caption=None),
        download(2, caption=" \n"),
        download(3, jpg=jpeg(3, 15, 40)),
        download(4, jpg=jpeg(4, 64, 64)[:900]),
        download(5, jpg=b"<html>"),
        download(6, jpg=jpeg(6, 80, 80)),
        download(7, caption="棕榈树 🌴\ttab\n<b>"),
        failed(8),
    ]
    write_download(tmp_path / "raw", 0, rows, as_tar)
    report = build(laion(tmp_path, max_pixels=5000))
    assert row_counts(report) == {
        "kept": 2,
        "filtered: no caption": 2,
        "filtered: too small": 1,
        "filtered: failed download": 1,
        "rejected: undecodable": 2,
        "rejected: too many pixels": 1,
    }
    assert not report.rejects
    found = index(tmp_path / "out", "00000")
    assert [row["id"] for row in found] == [f"00000:{row['key']}" for row in rows]
    assert (found[3]["width"], found[3]["height"], found[3]["bytes"]) == (15, 40, len(jpeg(3, 15, 40)))
    assert (found[7]["caption"], found[8]["detail"]) == (rows[7]["caption"], "HTTP Error 404")
    assert list(manifest(tmp_path / "out")) == ["00000:000000000", "00000:000000007"]
    assert failing_checks(laion(tmp_path, max_pixels=5000), "index") == {"few_rows_rejected"}


def test_text_captions_repeated_keys_and_bytes_that_are_not_utf8(tmp_path):
    (tmp_path / "raw").mkdir()
    captions = pa.array([b"first", b"again", b"caf\xe9"]).view(pa.string())
    table = pa.table({"key": [7, 7, 8], "TEXT": captions, "webp": [jpeg(0), jpeg(1), jpeg(2)]})
    pq.write_table(table, tmp_path / "raw/a.parquet")
    assert row_counts(build(laion(tmp_path))) == {
        "kept": 1,
        "rejected: repeated key": 1,
        "rejected: caption is not UTF-8": 1,
    }
    assert [(row["id"], row["caption"]) for row in index(tmp_path / "out", "a")] == [
        ("a:7", "first"),
        ("a:7#1", "again"),
        ("a:8", None),
    ]


def test_shards_are_found_at_any_depth_with_gaps_links_and_clutter(tmp_path):
    raw = tmp_path / "raw"
    for folder, number in ((raw, 0), (raw, 2), (raw / "my [1] données/deep", 250), (raw / ".cache", 0)):
        write_download(folder, number, [download(number)])
    write_laion(tmp_path / "elsewhere", [1], as_tar=True)
    (raw / "link").symlink_to(tmp_path / "elsewhere")
    (raw / "loop").symlink_to(raw)
    for name in ("._00000.parquet", "00001.parquet.part", "urls.tsv"):
        (raw / name).write_text("clutter")
    pq.write_table(pa.table({"URL": ["u"], "TEXT": ["t"]}), raw / "list.parquet")
    dataset = laion(tmp_path)
    assert dataset.partitions() == ["000", "link/000", "my [1] données/deep/002"]
    assert outcomes(build(dataset), "index") == (4, 0, 1, 0)
    assert len(manifest(tmp_path / "out")) == 4


@pytest.mark.parametrize(
    ("path", "partition"),
    [
        ("a/01299.tar", "a/012"),
        ("cc12m-train-0300.tar", "003"),
        ("train-00412-of-09000.parquet", "004"),
        ("x.tar", "000"),
    ],
)
def test_partition_is_folder_and_number_over_100(path, partition):
    assert partition_of(Shard("", path)) == partition


@pytest.mark.parametrize("suffix", ["parquet", "tar"])
@pytest.mark.parametrize("alone", [False, True])
def test_half_a_shard_is_rejected_and_picked_up_once_complete(tmp_path, suffix, alone):
    raw = write_laion(tmp_path / "raw", [4] if alone else [4, 4], as_tar=suffix == "tar")
    whole = {path: path.read_bytes() for path in (raw / f"00000.{suffix}", raw / "00000_stats.json")}
    (raw / f"00000.{suffix}").write_bytes(whole[raw / f"00000.{suffix}"][:2500])
    (raw / "00000_stats.json").unlink()
    report = build(laion(tmp_path))
    assert outcomes(report, "index") == (1 - alone, 0, 0, 1)
    assert f"00000.{suffix} is unfinished" in report.rejects[0].reason
    for path, data in whole.items():
        path.write_bytes(data)
    assert outcomes(build(laion(tmp_path)), "index") == (1, 1 - alone, 0, 0)


def test_a_shard_of_failed_downloads_and_an_empty_one_give_no_samples(tmp_path):
    write_download(tmp_path / "raw", 0, [failed(0), failed(1)])
    write_download(tmp_path / "raw", 1, [])
    report = build(laion(tmp_path, pack="pixels"))
    assert (row_counts(report), report.rejects) == ({"filtered: failed download": 2}, [])
    assert not manifest(tmp_path / "out")


def test_rows_that_only_the_stats_file_knows_are_counted(tmp_path):
    raw = write_laion(tmp_path / "raw", [2], as_tar=True)
    (raw / "00000.parquet").unlink()
    (raw / "00000_stats.json").write_text('\ufeff{"count": 9,\r\n"successes": 5}', "utf-8")
    counts = row_counts(build(laion(tmp_path)))
    assert counts == {"kept": 2, "filtered: failed download": 4, "missing: the stats file counts more": 3}
    assert failing_checks(laion(tmp_path), "index") == {"rows_accounted_for"}


def test_lost_tars_and_lfs_pointers_are_named(tmp_path):
    raw = write_laion(tmp_path / "raw", [1, 1, 1], as_tar=True)
    (raw / "00000.tar").unlink()
    (raw / "00001.tar").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    reasons = {reject.item: reject.reason for reject in build(laion(tmp_path)).rejects}
    assert "00000.tar beside it" in reasons.pop("00000")
    assert "Git LFS pointer" in reasons.pop("00001")
    assert not reasons


def test_metadata_alone_points_to_img2dataset_and_nothing_at_all_says_what_was_sought(tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/README").touch()
    with pytest.raises(UsageError, match=r"\*\.tar"):
        build(laion(tmp_path))
    pq.write_table(pa.table({"URL": ["u"], "TEXT": ["t"]}), tmp_path / "raw/part-00000.parquet")
    with pytest.raises(UsageError, match="img2dataset"):
        build(laion(tmp_path))


def test_images_are_recognised_behind_any_number_of_url_lists(tmp_path):
    write_tsv(tmp_path, [(0, jpeg(0))], ["zero"])
    tables = (tmp_path / "captions").rename(tmp_path / "raw/captions")
    for number in range(1, 32):
        shutil.copy(tables / "part-00000.parquet", tables / f"part-{number:05d}.parquet")
    assert LaionDataset.recognise(tmp_path / "raw") == {"captions": str(tables)}


def test_tsv_needs_its_captions_and_follows_their_changes(tmp_path):
    lines = [(2, jpeg(0)), (0, jpeg(1))]
    write_tsv(tmp_path, lines, ["zero", "one", None])
    assert "set `captions`" in build(laion(tmp_path)).rejects[0].reason
    found = LaionDataset.recognise(tmp_path / "raw")
    assert found == {"captions": str(tmp_path / "captions")}
    assert row_counts(build(laion(tmp_path, pack="encoded", **found))) == {"kept": 1, "filtered: no caption": 1}
    write_tsv(tmp_path, lines, ["zero", "one", "two"])
    assert outcomes(build(laion(tmp_path, pack="encoded", **found)), "packed") == (1, 0, 0, 0)
    assert [row["caption"] for row in index(tmp_path / "out", "output_part-00000/0.tsv")] == ["two", "zero"]


def test_a_missing_parquet_file_costs_its_shard_and_missing_captions_stop_the_run(tmp_path):
    write_tsv(tmp_path, [(0, jpeg(0))], ["zero"])
    table = tmp_path / "captions/part-00000.parquet"
    other = table.rename(table.with_stem("other"))
    (tmp_path / "raw/pruned.parquet").symlink_to(tmp_path / "gone")
    dataset = laion(tmp_path, captions=table.parent)
    reasons = {reject.reason for reject in build(dataset).rejects}
    assert reasons == {f"{table} is missing", f"{tmp_path}/raw/pruned.parquet is missing"}
    other.rename(table)
    assert outcomes(build(dataset), "index") == (1, 0, 0, 1)
    table.unlink()
    with pytest.raises(UsageError, match=r"`captions` folder .* missing or empty"):
        build(dataset)


def test_only_what_changed_is_rebuilt_and_equals_a_clean_build(tmp_path):
    write_laion(tmp_path / "raw", [3, 3])
    assert "packed" not in build(laion(tmp_path)).steps
    report = build(laion(tmp_path, pack="encoded", val_share=0.5))
    assert (outcomes(report, "index"), outcomes(report, "packed")) == ((0, 2, 0, 0), (2, 0, 0, 0))
    write_download(tmp_path / "raw", 1, [download(5), download(6)])
    assert outcomes(build(laion(tmp_path, pack="encoded")), "index") == (1, 1, 0, 0)
    # Another smallest size that filters nothing more needs no new copy of the images.
    assert outcomes(build(laion(tmp_path, pack="encoded", size=20)), "packed") == (0, 2, 0, 0)
    build(laion(tmp_path, "clean", pack="encoded", size=20))
    assert published(tmp_path / "out") == published(tmp_path / "clean")


def flip_a_byte(path, share):
    data = bytearray(path.read_bytes())
    data[int(len(data) * share)] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize("pack", ["encoded", "pixels"])
def test_adoption_keeps_sound_files_and_redoes_the_rest(tmp_path, pack):
    write_laion(tmp_path / "raw", [9, 9, 9, 9])
    build(laion(tmp_path, pack=pack))
    shutil.rmtree(tmp_path / "out/.robo_assets")
    flip_a_byte(tmp_path / "out/index/00001.parquet", 0.01)
    flip_a_byte(tmp_path / "out/packed/00002.arrow", 0.4)
    write_download(tmp_path / "raw", 3, [download(3000 + row, caption="changed") for row in range(9)])
    report = build(laion(tmp_path, pack=pack), adopt=True)
    assert (report.steps["index"].adopted, report.steps["packed"].adopted) == (2, 2)
    assert row_counts(report) == {"kept": 36}
    build(laion(tmp_path, "clean", pack=pack))
    assert published(tmp_path / "out") == published(tmp_path / "clean")


def test_checks_find_damage(tmp_path):
    write_laion(tmp_path / "raw", [9])
    dataset = laion(tmp_path, pack="encoded")
    build(dataset)
    flip_a_byte(tmp_path / "out/packed/00000.arrow", 0.4)
    assert failing_checks(dataset, "packed") == {"packed_rows_intact"}
    flip_a_byte(tmp_path / "out/index/00000.parquet", 0.01)
    assert failing_checks(dataset, "index") == {"rows_accounted_for"}


@pytest.mark.parametrize(("kind", "other"), [(LaionDataset, TactileDataset), (TactileDataset, LaionDataset)])
def test_the_sample_is_recognised_builds_cleanly_and_has_pictures(tmp_path, kind, other):
    dataset = configure(kind, tmp_path / "raw", tmp_path / "out", **kind.write_sample(tmp_path / "raw"))
    assert (kind.recognise(tmp_path / "raw"), other.recognise(tmp_path / "raw")) == ({}, None)
    report = build(dataset)
    assert (report.rejects, report.splits.empty, len(dataset.partitions())) == ([], [], 2)
    for step in dataset.steps():
        for inspection in support.inspect(dataset, step.name, dataset.partitions(), pictures=2).values():
            assert inspection.picture.data.startswith(b"\xff\xd8")
            assert all(check.checked and not check.failures for check in inspection.checks.values())


@pytest.mark.parametrize("pack", ["encoded", "pixels"])
def test_the_disk_estimate_is_within_a_factor_of_two_for_images_of_the_usual_size(tmp_path, pack):
    noise = np.random.default_rng(0).integers(0, 256, (60, 200, 200, 3), np.uint8)
    rows = [
        download(row, jpg=encode(Image.fromarray(pixels), quality=85), caption=pixels.tobytes()[:50].hex())
        for row, pixels in enumerate(noise)
    ]
    write_download(tmp_path / "raw", 0, rows)
    build(dataset := laion(tmp_path, pack=pack, size=128))
    for step in dataset.steps():
        (item,), (written,) = dataset.items("000"), published(tmp_path / "out" / step.name).values()
        assert 0.5 < step.estimate_bytes(item) / len(written) < 2


def test_describing_the_kinds_imports_nothing_heavy():
    code = """
import sys
from robo_assets.datasets.laion.dataset import LaionDataset
from robo_assets.datasets.tactile.dataset import TactileDataset
for kind in (LaionDataset, TactileDataset):
    dataset = kind("a", kind.settings_model(kind=kind.kind, raw="raw", out="out", pack="pixels"))
    [(step.checks(), step.columns(), step.recipes()) for step in dataset.steps()], dataset.splitter().columns()
print(sorted({"torch", "pyarrow", "cv2", "PIL", "dagster"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.reference
@pytest.mark.parametrize(("name", "kept"), [("laion", 115), ("laion_wds", 115), ("laion_raw", 56)])
def test_real_downloads_agree_with_their_stats_files(tmp_path, name, kept):
    raw = SHARED / "data" / name
    report = build(configure(LaionDataset, raw, tmp_path, pack="encoded"))
    stats = [json.loads(path.read_text()) for path in raw.glob("*_stats.json")]
    counts = row_counts(report)
    assert not report.rejects
    assert sum(counts.values()) == sum(each["count"] for each in stats)
    assert counts["filtered: failed download"] == sum(each["count"] - each["successes"] for each in stats)
    assert counts["kept"] == len(manifest(tmp_path)) == kept
