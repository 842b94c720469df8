"""Latin-1 decodes any bytes without complaint, so a file read in the locale's encoding is garbled in silence."""

import json
import shutil
import subprocess

import pytest

from robo_assets.datasets.laion.sample import write_download
from robo_assets_tests.datasets.shards import fixtures as shards
from robo_assets_tests.support import published
from robo_assets_tests.system.commands import assert_same_tree, notes_project, run

TEXT = "größe 方块"


@pytest.fixture(scope="module")
def latin_1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locales")
    if subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", folder / "de_DE"]).returncode:
        pytest.skip("the system has no locale definitions")
    return {"LOCPATH": str(folder), "LC_ALL": "de_DE", "PYTHONUTF8": "0"}


def add_foreign_text(raw):
    listing, tasks = raw / "droid/meta/episodes.jsonl", raw / "rh20t/task_description.json"
    episodes = [json.loads(line) | {"tasks": [TEXT]} for line in listing.read_bytes().splitlines()]
    listing.write_text("\n".join(json.dumps(each, ensure_ascii=False) for each in episodes), encoding="utf-8")
    described = {task: {"task_description_english": TEXT} for task in json.loads(tasks.read_bytes())}
    tasks.write_text(json.dumps(described, ensure_ascii=False), encoding="utf-8")
    write_download(raw / "laion/foreign", 0, [shards.download(1, caption=TEXT)], as_tar=True)


def test_a_build_under_latin_1_equals_one_under_utf_8(raw_demo, tmp_path, latin_1):
    shutil.copytree(raw_demo, tmp_path, dirs_exist_ok=True)
    add_foreign_text(tmp_path / "raw")
    kinds = "droid", "rh20t", "laion"
    for name, locale in {"latin-1": latin_1, "utf-8": {"LC_ALL": "C.UTF-8"}}.items():
        run("build", *kinds, "--set=latents=false", cwd=tmp_path, env=locale, errors="replace")
        (tmp_path / "out").rename(tmp_path / name)
    assert_same_tree(tmp_path / "latin-1", tmp_path / "utf-8")
    for kind in kinds:
        assert any(TEXT.encode() in data for data in published(tmp_path / "latin-1" / kind).values()), kind


def test_a_file_name_that_the_locale_would_garble_is_named_with_the_remedy(tmp_path, latin_1):
    notes_project(tmp_path, 1)
    (tmp_path / "raw/a/größe.txt").write_text("fine")
    assert "set PYTHONUTF8=1" in run("plan", cwd=tmp_path, env=latin_1, status=2)
    run("plan", cwd=tmp_path, env=latin_1 | {"PYTHONUTF8": "1"})
