"""Ordinary sequences of commands, on a copy of the demo: the dataset stays right as a whole, and no work is lost."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robo_assets.engine.errors import UsageError
from robo_assets.engine.maintenance.prune import prune
from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import plan_dataset
from robo_assets.engine.running.build import Build
from robo_assets.engine.running.progress import Progress
from robo_assets.pages.card import write_card
from robo_assets.project import load_project
from robo_assets.project.kinds import KINDS
from robo_assets_tests.cli.conftest import run
from robo_assets_tests.support import build, configure, published, shared_workers
from robo_assets_tests.system.commands import COMMAND, assert_same_tree

pytestmark = pytest.mark.system

FIRST_CHUNK, SECOND_CHUNK = {"0", "1", "2", "99"}, {"1000", "1099"}


class Copy:
    """One kind of the built demo. Keywords are settings, as `--set` gives them."""

    def __init__(self, demo, kind, folder):
        self.kind, self.raw, self.out = kind, folder / "raw" / kind, folder / "out" / kind
        for side in ("raw", "out"):
            shutil.copytree(demo / side / kind, folder / side / kind)
        self.file = shutil.copy(demo / "robo_assets.toml", folder)

    def dataset(self, **settings):
        filed = load_project(self.file).datasets[self.kind]
        stated = filed.settings.model_dump(exclude={"kind"}, exclude_unset=True)
        return configure(type(filed), **stated | settings)

    def run(self, command, *arguments, status=0):
        return run(command, self.kind, "--config", self.file, *arguments, status=status).output

    def rows(self):
        return pq.read_table(self.out / "manifest").to_pylist()

    def ids(self):
        return {row["id"] for row in self.rows()}

    def delete(self, pattern):
        for path in self.raw.glob(pattern):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def copy(built_demo, tmp_path):
    return lambda kind: Copy(built_demo, kind, tmp_path)


@pytest.fixture
def droid(copy):
    return copy("droid")


def only_reason(report):
    ((reason, count),) = report.splits.left_out.items()
    return reason, count


def test_a_setting_built_in_one_partition_leaves_the_others_out_and_says_so_everywhere(droid):
    report = build(droid.dataset(frame_step=2), ["chunk-000"])
    assert droid.ids() == FIRST_CHUNK
    assert only_reason(report) == ("videos: frame_step changed from 3 to 2. Run a full `build`", 2)
    listed = {
        str(each["episode_id"]) for file in droid.out.glob("*_sample.json") for each in json.loads(file.read_text())
    }
    assert listed == FIRST_CHUNK
    card = write_card(droid.dataset(frame_step=2), shared_workers()).read_text()
    for text in (droid.run("status", "--set", "frame_step=2"), card, "\n".join(report.warnings)):
        assert "frame_step changed" in text


def test_statistics_cover_only_what_the_manifest_lists(droid, tmp_path):
    build(droid.dataset(frame_step=2, latents=False), ["chunk-000"])
    droid.delete("*/chunk-001")
    build(droid.dataset(frame_step=2, latents=False, out=tmp_path / "alone"))
    assert (droid.out / "stat.json").read_bytes() == (tmp_path / "alone/stat.json").read_bytes()


def test_compression_may_stay_mixed_and_annotations_come_back_at_once(droid):
    before = published(droid.out)
    report = build(droid.dataset(x264_preset="ultrafast"), ["chunk-000"], ["videos"])
    assert (report.steps["videos"].built, report.splits) == (4, None)
    after = published(droid.out)
    assert after.keys() == before.keys()
    assert {path.split("/")[0] for path in before if before[path] != after[path]} == {"videos"}
    assert not build(droid.dataset(x264_preset="ultrafast"), steps=["splits"]).splits.left_out


def test_a_filter_applies_to_the_splits_alone(droid):
    report = build(droid.dataset(successful_only=True), steps=["splits"])
    assert "2" not in droid.ids() and only_reason(report)[0].startswith("annotations: now filtered")


def test_a_step_that_changes_listed_items_takes_the_manifest_with_it(droid):
    with Build(droid.dataset(frame_step=2), shared_workers()) as one:
        [report] = one.step("videos", ["chunk-001"], Options(), Progress())
    assert report.withdrawn["annotations"] == 2 and report.withdrawn["splits"]
    assert not [*droid.out.glob("manifest/*"), *droid.out.glob("*.json")]
    assert "the splits are missing" in droid.run("status")
    build(droid.dataset(frame_step=2), ["chunk-000"], ["videos"])
    assert droid.ids() == set()


def test_steps_with_a_gap_between_them_run_in_order(droid):
    (droid.out / "videos/train/0/0.mp4").unlink()
    report = build(droid.dataset(successful_only=True), steps=["videos", "annotations", "splits"])
    assert (report.steps["annotations"].pending, report.splits.left_out) == (0, {})
    assert droid.ids() == FIRST_CHUNK - {"2"} | SECOND_CHUNK


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"frame_step": 2}, "frame_step changed"),
        ({"group_by": "building", "val_groups": ["building 1"]}, "group_by changed"),
        ({"min_frames": 11}, "fewer than 11 frames"),
        ({"val_groups": ["1000"], "train_groups": ["1099"]}, "its split"),
    ],
)
def test_held_episodes_that_a_setting_outdates_keep_their_files_and_are_left_out(droid, built_demo, settings, named):
    droid.delete("*/chunk-001")
    before = published(droid.out)
    reason, count = only_reason(build(droid.dataset(**settings)))
    assert named in reason and count == 2 and not droid.ids() & SECOND_CHUNK
    build(droid.dataset())
    assert_same_tree(droid.out, built_demo / "out/droid")
    # Only latents that were encoded again may differ, by rounding.
    changed = {Path(path).parent for path, data in published(droid.out).items() if data != before[path]}
    assert all(folder.match("latent_videos/*/*") and folder.name in FIRST_CHUNK for folder in changed)


@pytest.mark.parametrize(
    ("kind", "gone", "settings", "named"),
    [
        ("rh20t", "RH20T_cfg5", {"configurations": [3]}, "configuration not chosen"),
        ("navsim", "navsim_logs/*/2021.06.03*", {"log_names": ["2021.06.01.12.00.00_veh-35_00000_00090"]}, "log_names"),
        ("laion", "part-0", {"size": 32}, "size changed from"),
    ],
)
def test_held_items_that_are_not_even_listed_follow_the_settings_too(copy, kind, gone, settings, named):
    site = copy(kind)
    site.delete(gone)
    assert named in only_reason(build(site.dataset(**settings)))[0]


@pytest.mark.parametrize("harm", ["deleted", "overwritten"])
def test_a_held_episode_with_a_bad_file_is_left_out(droid, harm):
    droid.delete("*/chunk-001")
    file = droid.out / "latent_videos/train/1000/0.pt"
    file.unlink() if harm == "deleted" else file.write_bytes(bytes(file.stat().st_size))
    droid.run("verify", status=3)
    assert only_reason(build(droid.dataset()))[0].startswith("latents: output")
    assert droid.ids() == FIRST_CHUNK | {"1099"}


def test_a_second_build_with_other_settings_is_refused_while_the_first_lasts(droid):
    with Build(droid.dataset(), shared_workers()) as first:
        first.splits(Options(), Progress())
        before = published(droid.out)
        with pytest.raises(UsageError, match=r"another build .* other settings \(frame_step\)"):
            build(droid.dataset(frame_step=2))
        assert published(droid.out) == before
        build(droid.dataset(batch_size=2), steps=["splits"], force=True)
    assert build(droid.dataset(successful_only=True)).steps["annotations"].filtered == 1


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("rh20t", {"configurations": [3]}),
        ("droid", {"val_groups": ["0"], "successful_only": True}),
        ("navsim", {"frame_interval": 2}),
    ],
)
def test_adoption_leaves_no_file_of_a_filtered_item_or_of_another_split(copy, kind, settings, tmp_path):
    site = copy(kind)
    shutil.rmtree(site.out / ".robo_assets")
    build(site.dataset(**settings), adopt=True)
    build(site.dataset(**settings, out=tmp_path / "scratch"))
    assert published(site.out).keys() == published(tmp_path / "scratch").keys()


@pytest.mark.parametrize(
    ("kind", "pattern"),
    [
        ("droid", "videos/chunk-000/*wrist*/*99.mp4"),
        ("rh20t", "RH20T_cfg3/*scene_0001*/cam_f*/color.mp4"),
        ("navsim", "navsim_logs/*/2021.06.03*"),
        ("navsim", "sensor_blobs/*/2021.06.03*"),
        ("laion", "part-0/00001.parquet"),
        ("tactile", "train-00001*"),
    ],
)
def test_raw_files_behind_a_link_that_leads_nowhere_are_held(copy, kind, pattern, tmp_path):
    site = copy(kind)
    (path,), before = site.raw.glob(pattern), published(site.out)
    path.rename(tmp_path / "unplugged")
    path.symlink_to(tmp_path / "disk")
    report = build(site.dataset())
    assert not report.rejects and all(step.held for step in report.steps.values())
    assert not prune(site.dataset()).deleted and published(site.out) == before
    (tmp_path / "unplugged").rename(tmp_path / "disk")
    assert not any(step.built or step.held for step in build(site.dataset()).steps.values())


def test_prune_keeps_the_only_copy_until_it_is_given_up(droid):
    (droid.raw / "data/chunk-000/episode_000001.parquet").write_bytes(b"damaged")
    build(droid.dataset(successful_only=True))
    droid.delete("*/chunk-000/**/episode_000002.*")
    assert "kept 8 files" in droid.run("prune")
    build(droid.dataset(), retire_missing=True)
    result = prune(droid.dataset())
    assert len(result.deleted) == 7 and all("/2" in each.path for each in result.deleted)
    assert len(result.kept) == 7 and all("/1" in each.path for each in result.kept)


def test_an_id_that_the_metadata_no_longer_lists_is_removed_and_renumbering_is_noticed(droid):
    """As LeRobot's tool deletes episode 0: each later one takes the id before it."""
    listing = droid.raw / "meta/episodes.jsonl"
    entries = [json.loads(line) for line in listing.read_text().splitlines()]
    for old, new in ((1, 0), (2, 1), (99, 2)):
        for file in droid.raw.glob(f"*/chunk-000/**/episode_{old:06d}.*"):
            file.replace(file.with_stem(f"episode_{new:06d}"))
    renumbered = [entry | {"episode_index": number} for number, entry in enumerate(entries[1:4])]
    listing.write_text("".join(f"{json.dumps(entry)}\n" for entry in [*renumbered, *entries[4:]]))
    report = build(droid.dataset(latents=False))
    assert droid.ids() == {"0", "1", "2"} | SECOND_CHUNK and not (droid.out / "annotation/val/99.json").exists()
    assert (report.steps["rows"].held, report.steps["rows"].retired) == (0, 1)
    assert report.steps["videos"].held == 0 and not list(droid.out.glob("videos/val/99/*"))
    assert any("renumbered" in warning and "group_by" in warning for warning in report.all_warnings)


@pytest.mark.parametrize(
    ("kind", "pattern", "old", "new"),
    [
        ("tactile", "*.parquet", "train", "all"),
        ("laion", "part-0", "0", "7"),
        ("rh20t", "*3/*scene_0002*", "task_0001_user_0001", "task_0002_user_0009"),
    ],
)
def test_content_under_another_name_has_moved(copy, kind, pattern, old, new, tmp_path):
    site = copy(kind)
    for path in list(site.raw.glob(pattern)):
        path.rename(path.with_name(path.name.replace(old, new)))
    rows, report = len(site.rows()), build(site.dataset())
    assert len(site.rows()) == rows and not any("vanished" in warning for warning in report.all_warnings)
    build(site.dataset(out=tmp_path / "scratch"))
    assert published(site.out) == published(tmp_path / "scratch")
    assert not prune(site.dataset()).kept


def test_frames_that_were_cut_into_other_shards_have_moved(copy):
    site = copy("tactile")
    frames = pa.concat_tables(map(pq.read_table, sorted(site.raw.glob("*.parquet"))))
    site.delete("*.parquet")
    for number in range(3):
        pq.write_table(frames.slice(48 * number, 48), site.raw / f"train-{number}-of-3.parquet")
    assert sum(build(site.dataset()).splits.sizes.values()) == len(frames) == 144


def test_a_held_shard_is_usable_only_while_it_is_packed(copy):
    site = copy("tactile")
    before = published(site.out)
    build(site.dataset(pack="none"))
    site.delete("train-00001*")
    assert "readers need the raw shard" in only_reason(build(site.dataset(pack="none")))[0]
    prune(site.dataset(pack="none"))
    assert not build(site.dataset()).splits.left_out and published(site.out) == before


@pytest.mark.parametrize(("kind", "gone"), [("navsim", "sensor_blobs"), ("rh20t", "RH20T*"), ("tactile", "*")])
def test_the_splits_need_no_raw_data(copy, kind, gone):
    site = copy(kind)
    ids = site.ids()
    site.delete(gone)
    site.run("build", status=2)
    assert build(site.dataset(split_seed=9), steps=["splits"]).splits.rebuilt and site.ids() == ids


def test_raw_data_that_was_thinned_out_and_then_moved_is_the_same_dataset(droid, tmp_path):
    build(droid.dataset())
    droid.delete("videos")
    assert build(droid.dataset(raw=droid.raw.rename(tmp_path / "moved"))).steps["videos"].held == 6


def test_an_out_with_no_record_of_its_raw_folder_tells_by_the_files(copy, tmp_path):
    site, other = copy("tactile"), tmp_path / "other"
    site.dataset().layout.origin.unlink()
    other.mkdir()
    pq.write_table(pq.read_table(min(site.raw.glob("*.parquet"))).slice(0, 30), other / "more.parquet")
    with pytest.raises(UsageError, match="another dataset"):
        build(site.dataset(raw=other))
    for path in list(site.raw.glob("*.parquet")):
        path.rename(path.with_name(f"re{path.name}"))
    assert sum(build(site.dataset()).splits.sizes.values()) == 144
    assert build(site.dataset(raw=other), adopt=True).steps["index"].held == 2


def test_a_mistyped_log_name_retires_nothing(copy):
    with pytest.raises(UsageError, match="log_names has none"):
        build(copy("navsim").dataset(log_names=["typo"]))


def test_another_raw_folder_is_refused_with_both_remedies_and_a_moved_one_is_not(copy, tmp_path):
    site, other = copy("tactile"), tmp_path / "other"
    other.mkdir()
    first, second = sorted(site.raw.glob("*.parquet"))
    build(site.dataset())
    pq.write_table(pq.read_table(first).slice(0, 30), other / "more.parquet")
    before = published(site.out)
    for command in ("plan", "build"):
        message = site.run(command, "--set", f"raw={other}", status=2)
        assert "another output folder" in message and "--retire-missing" in message
    shutil.copy2(second, other)
    for partitions, flags in ((None, {}), (["more"], {"retire_missing": True})):
        with pytest.raises(UsageError, match="another dataset"):
            build(site.dataset(raw=other), partitions, **flags)
    moved = site.raw.rename(tmp_path / "moved")
    assert build(site.dataset(raw=moved)).steps["index"].built == 0 and published(site.out) == before
    build(site.dataset(raw=other), retire_missing=True)
    assert {row["shard"] for row in site.rows()} == {"more", second.stem}
    assert build(site.dataset(raw=other)).steps["index"].current == 2


@pytest.mark.parametrize("has_record", [True, False])
def test_another_navsim_download_is_another_dataset(copy, has_record):
    site = copy("navsim")
    if not has_record:
        site.dataset().layout.origin.unlink()
    log = min(site.raw.glob("navsim_logs/trainval/*.pkl"))
    (site.raw / "navsim_logs/test").mkdir()
    shutil.copy(log, site.raw / "navsim_logs/test/2021.09.09.pkl")
    (site.raw / "sensor_blobs/test").symlink_to("trainval")
    with pytest.raises(UsageError, match=r"navsim_logs/trainval, and \S+/test holds another dataset"):
        build(site.dataset(data_split="test"))


def test_a_log_too_short_for_a_scene_is_not_missed(copy, tmp_path):
    site = copy("navsim")
    report = build(site.dataset(num_future_frames=100, out=tmp_path / "empty"))
    assert report.splits.unbuilt_partitions == []
    assert (
        plan_dataset(site.dataset(num_future_frames=100, out=tmp_path / "empty"), Options()).partitions_with_work()
        == []
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_copied_project_is_not_out_of_date(copy, kind):
    site = copy(kind)
    for ledger in site.out.glob(".robo_assets/ledger/*/*"):
        os.utime(ledger)
    assert "out of date" not in site.run("status") and "nothing to do" in site.run("plan")


def test_another_kind_is_refused_before_it_writes(copy):
    owner, other = copy("rh20t"), copy("tactile")
    before = sorted(owner.out.rglob("*"))
    with pytest.raises(UsageError, match="belongs to a rh20t dataset"):
        build(other.dataset(out=owner.out))
    assert sorted(owner.out.rglob("*")) == before and "all sound" in owner.run("verify")


@pytest.mark.parametrize("settings", [{}, {"successful_only": True}])
def test_a_users_own_statistics_are_retired_and_outlast_prune(droid, settings):
    (droid.out / "stat.json").write_text("mine")
    (warning,) = build(droid.dataset(**settings)).all_warnings[-1:]
    droid.run("prune")
    (kept,) = droid.out.glob(".robo_assets/retired/stat.json.*")
    assert kept.read_text() == "mine" and str(kept) in warning and "`stat_file`" in warning
    assert "state_01" in (droid.out / "stat.json").read_text()


@pytest.fixture
def other_disk(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert os.stat(folder).st_dev != tmp_path.stat().st_dev
        yield Path(folder)


def test_a_folder_of_out_may_lie_on_another_disk(droid, other_disk, tmp_path):
    folder, before = droid.out / "annotation", published(droid.out / "annotation")
    folder.symlink_to(shutil.move(folder, other_disk))
    build(droid.dataset(successful_only=True, val_groups=["0"]))
    assert set(published(folder.resolve())) == before.keys() - {"train/2.json", "train/0.json"} | {"val/0.json"}
    assert build(droid.dataset()).steps["annotations"].restored == 1
    assert published(folder.resolve()) == before and not verify(droid.dataset().layout).damage
    (other_disk / "annotation").rename(other_disk / "unplugged")
    for command in ("build", "verify", "prune"):
        assert "annotation is a link that leads nowhere" in droid.run(command, status=2)


@pytest.mark.parametrize(
    ("kind", "key", "value", "step", "folder"),
    [("droid", "latents", False, "latents", "latent_videos"), ("tactile", "pack", "none", "packed", "packed")],
)
def test_a_step_that_is_switched_off_shows_in_status_and_can_come_back_or_be_pruned(
    copy, kind, key, value, step, folder
):
    site, assignment = copy(kind), f"{key}={json.dumps(value)}"
    assert f"{step} is switched off" in site.run("status", "--set", assignment)
    build(site.dataset(**{key: value}))
    assert not (site.out / folder).exists() and build(site.dataset()).steps[step].built == 0
    build(site.dataset(**{key: value}))
    assert "set aside; `prune` frees that" in site.run("status", "--set", assignment)
    site.run("prune", "--set", assignment)
    assert not list(site.out.glob(".robo_assets/retired/*")) and "switched off" not in site.run(
        "status", "--set", assignment
    )


def test_verify_finds_raw_files_that_were_swapped_under_the_same_size_and_date(droid):
    table = droid.raw / "data/chunk-000/episode_000001.parquet"
    status = table.stat()
    table.write_bytes(bytes(status.st_size))
    os.utime(table, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not build(droid.dataset()).rejects and "all sound" in droid.run("verify")
    assert f"{table}: other content" in droid.run("verify", "--inputs", status=3)
    assert [each.item for each in build(droid.dataset()).rejects] == ["1"]


def test_verify_works_on_a_read_only_out(copy):
    site = copy("rh20t")
    next(site.out.rglob("*.tfrecord")).write_bytes(b"")
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, site.out, *COMMAND, "verify", "rh20t"]
    result = subprocess.run([*command, "--config", site.file], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (3, "")
    assert "1 damaged" in result.stdout and "read-only" in result.stdout
