"""The releases' `droid` receipts went by raw files. Today's go by digests, and nothing is encoded on the way."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.receipts import Entry
from robo_assets.project import Choice, load_project
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.episodes.recordings import manifest_of
from robo_assets_tests.releases.projects import enter_project
from robo_assets_tests.support import build

MEDIA = ("videos", "latents")
RAW, OUT = Path("raw/droid"), Path("out/droid")
both_releases = pytest.mark.parametrize("project", ["0.1.0", "0.2.0"], indirect=True)


@pytest.fixture
def project(request, tmp_path, monkeypatch):
    enter_project(Path(__file__).with_name(getattr(request, "param", "0.1.0")), tmp_path, monkeypatch)


def droid(*assignments):
    return load_project(
        Path("robo_assets.toml"), Choice(assignments=[f"droid.{each}" for each in assignments])
    ).datasets["droid"]


def swap_numbers(one, other):
    for first in sorted(RAW.glob(f"*/chunk-000/**/episode_{one:06}.*")):
        second, spare = first.with_stem(f"episode_{other:06}"), first.with_stem("spare")
        first.rename(spare), second.rename(first), spare.rename(second)
    path = RAW / "meta/episodes.jsonl"
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    for entry in entries:
        entry["episode_index"] = {one: other, other: one}.get(entry["episode_index"], entry["episode_index"])
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


@both_releases
def test_all_stays_current_also_where_the_raw_files_are_gone(project):
    for folder in RAW.glob("*/chunk-001"):
        shutil.rmtree(folder)
    files, samples, stat = trees.stamps(OUT), manifest_of(OUT), (OUT / "stat.json").read_bytes()
    ledgers = {path: path.read_bytes() for path in OUT.glob(".robo_assets/ledger/*/*")}
    plan = plan_dataset(droid(), Options())
    assert [(plan.steps[step].pending, plan.steps[step].held) for step in (*MEDIA, "annotations")] == [(0, 1)] * 3
    assert {path: path.read_bytes() for path in OUT.glob(".robo_assets/ledger/*/*")} == ledgers
    report = build(droid())
    assert not report.splits.left_out and trees.stamps(OUT) == files and (OUT / "stat.json").read_bytes() == stat
    assert manifest_of(OUT)[samples.columns].equals(samples)
    assert not plan_dataset(droid(), Options()).partitions_with_work() and not verify(droid().layout).damage


def test_a_build_of_one_partition_leaves_the_others_in_the_manifest(project):
    samples = manifest_of(OUT)
    build(droid(), ["chunk-001"])
    assert manifest_of(OUT).equals(samples)


def test_a_migration_that_was_killed_between_two_ledgers_is_finished(project):
    dataset, files = droid(), trees.stamps(OUT)
    ledgers = {step.name: Ledger(dataset.layout, step.name, "chunk-000") for step in dataset.steps()}
    for step, records in list(dataset.migration(ledgers).items())[:2]:
        ledgers[step].append(records)
    assert not build(dataset).splits.left_out and trees.stamps(OUT) == files


def test_a_raw_file_or_a_setting_that_changed_before_the_migration_is_still_seen(project):
    files = trees.stamps(OUT)
    front, _, wrist = sorted(RAW.glob("videos/chunk-000/*/episode_000099.mp4"))
    shutil.copyfile(front, wrist)
    trees.edit_column(RAW / "data/chunk-000/episode_000000.parquet", trees.GRIPPER, lambda *_: 0.5)
    assert plan_dataset(droid("seed=1"), Options()).steps["latents"].why_pending == {"seed changed from 0 to 1": 4}
    build(droid())
    assert trees.rewritten(OUT, files) == [
        "annotation/train/0.json",
        "latent_videos/val/99/2.pt",
        "videos/val/99/2.mp4",
    ]


def test_an_episode_that_a_release_rejected_for_its_table_is_tried_again(project):
    ledger = Ledger(droid().layout, "videos", "chunk-001")
    given = [replace(receipt, outputs=[], facts={}) for receipt in ledger.entry("1000").receipts]
    ledger.append([Entry("1000", "rejected", "its rows are not where meta/ says", given)])
    shutil.rmtree(OUT / "videos/train/1000")
    assert not build(droid()).rejects and "1000" in manifest_of(OUT).index


@pytest.mark.parametrize("is_migrated_first", [False, True])
def test_renumbering_links_what_a_release_encoded(project, is_migrated_first):
    latents = {number: next(OUT.glob(f"latent_videos/*/{number}/0.pt")).read_bytes() for number in (0, 99)}
    if is_migrated_first:
        build(droid())
    swap_numbers(0, 99)
    report = build(droid())
    assert [(report.steps[step].built, report.steps[step].linked) for step in MEDIA] == [(0, 2)] * 2
    assert (OUT / "latent_videos/val/99/0.pt").read_bytes() == latents[0] != latents[99]
    assert not [text for text in report.all_warnings if "other recordings" in text]
    assert not plan_dataset(droid(), Options()).partitions_with_work()
