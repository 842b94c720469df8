"""The same questions, asked of every kind on the demo's data."""

import os
import shutil

import pyarrow.parquet as pq
import pytest

from robo_assets.engine.errors import UsageError
from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.workers.manager import Workers
from robo_assets.project import load_project
from robo_assets.project.kinds import KINDS
from robo_assets_tests.support import build, published
from robo_assets_tests.system.commands import assert_same_tree
from robo_assets_tests.system.opens import files_opened_under

pytestmark = pytest.mark.parametrize("kind", KINDS)

MEDIA = (".mp4", ".pt", ".parquet", ".npy", ".tfrecord", ".pkl", ".jpg", ".pcd", ".gpkg", ".gz", ".tar", ".arrow")


@pytest.fixture
def moved(built_demo, kind, tmp_path):
    """A copy under an awkward name, with new mtimes, and its raw data behind a symbolic link."""
    folder = tmp_path / "my dätä [v2] ~"
    shutil.copytree(built_demo / "out" / kind, folder / "out" / kind, copy_function=shutil.copy)
    shutil.copytree(built_demo / "raw" / kind, folder / "disk 2", copy_function=shutil.copy)
    (folder / "raw").mkdir()
    (folder / "raw" / kind).symlink_to(folder / "disk 2")
    return load_project(shutil.copy(built_demo / "robo_assets.toml", folder)).datasets[kind]


def items_built(report):
    return sum(step.built for step in report.steps.values())


def test_a_moved_and_littered_tree_rebuilds_nothing(built_demo, moved, kind):
    for folder, _, files in list(os.walk(moved.settings.raw)):
        for name in [".DS_Store", *(f"._{file}" for file in files), *(f"{file}.incomplete" for file in files)]:
            with open(os.path.join(folder, name), "wb") as file:
                file.write(b"\0\5\26\7")
    (moved.settings.raw / ".cache/huggingface").mkdir(parents=True)
    shutil.copytree(built_demo / "raw" / kind, moved.settings.raw / "lost+found")
    report = build(moved)
    assert (items_built(report), report.rejects) == (0, [])
    assert published(moved.settings.out) == published(built_demo / "out" / kind)


def test_a_build_with_nothing_to_do_opens_no_media(moved, kind, monkeypatch):
    build(moved)  # Takes note of the new mtimes.
    monkeypatch.delattr(Workers, "claim")
    with files_opened_under(moved.settings.raw.resolve(), moved.settings.out) as opened:
        assert items_built(build(moved)) == 0
    assert any("ledger" in path for path in opened)
    assert [path for path in opened if path.endswith(MEDIA)] == []


def test_the_watch_sees_what_arrow_opens(moved, kind):
    with files_opened_under(moved.settings.out) as opened:
        pq.read_table(moved.layout.manifest)
    assert opened == {str(moved.layout.manifest / "part-00000.parquet")}


def test_deleted_and_truncated_outputs_are_made_again(built_demo, moved, kind):
    files = [moved.settings.out / path for path in published(moved.settings.out)]
    for file in {file.suffix: file for file in files}.values():
        file.unlink()
    for file in {file.suffix: file for file in reversed(files) if file.exists()}.values():
        os.truncate(file, file.stat().st_size // 2)
    assert items_built(build(moved)) > 0
    assert_same_tree(moved.settings.out, built_demo / "out" / kind)


def test_a_deleted_ledger_is_regained_by_adoption(built_demo, moved, kind):
    shutil.rmtree(moved.layout.state)
    with pytest.raises(UsageError, match="--adopt"):
        build(moved)
    report = build(moved, adopt=True)
    # Nothing in an episode's files says which settings made them. DROID's are checked against their rows, read anew.
    again = {"episodes": set(report.steps), "droid": {"rows"}}.get(kind, set())
    assert {name for name, step in report.steps.items() if step.built} == again
    assert published(moved.settings.out) == published(built_demo / "out" / kind)
    assert verify(moved.layout).files >= len(published(moved.settings.out))


def test_raw_media_deleted_to_free_disk_cost_no_output(built_demo, moved, kind):
    files = (path for path in sorted(moved.settings.raw.resolve().rglob("*")) if path.is_file())
    media = [path for path in files if path.suffix in (".mp4", ".jpg", ".pcd")]
    shards = sorted(moved.settings.raw.resolve().rglob("*.parquet"))
    for folder in {path.parent for path in media}:
        shutil.rmtree(folder, ignore_errors=True)
    if kind == "episodes":
        shutil.rmtree(moved.settings.raw / "monday.zarr")
    elif not media:
        max(shards, key=lambda path: path.stat().st_size).unlink()
    assert any("--retire-missing" in warning for warning in build(moved).all_warnings)
    assert published(moved.settings.out) == published(built_demo / "out" / kind)
