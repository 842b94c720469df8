"""`init`, and what `demo` refuses. The demo's build is in test_docs.py, which needs one anyway."""

import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robo_assets.project import KINDS, dataset_class, load_project
from robo_assets_tests.cli.conftest import run


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    """Sample data of every kind, under a name that TOML and a shell both need quoted."""
    folder = tmp_path_factory.mktemp("raw") / 'my "data" [é] \\ $HOME'
    for kind in KINDS:
        (folder / kind).mkdir(parents=True)
        dataset_class(kind).write_sample(folder / kind)
    return folder


def test_init_recognises_every_kind(raw, folder):
    (folder / "copy-2").symlink_to(raw / "droid")
    result = run("init", *(raw / kind for kind in KINDS), "copy-2", "--config", "it's mine.toml")
    datasets = load_project("it's mine.toml").datasets
    assert {name: (each.kind, each.settings.raw, each.settings.out) for name, each in datasets.items()} == {
        **{kind: (kind, raw / kind, folder / "out" / kind) for kind in KINDS},
        "droid_copy_2": ("droid", folder / "copy-2", folder / "out/droid_copy_2"),
    }
    suggested = shlex.split(result.stdout.splitlines()[-1])[-3:]
    assert run(
        *suggested, "--set", "droid.vae=stand-in", "--set", "droid_copy_2.vae=stand-in", "--set", "fps=10"
    ).stdout.count("to build") == len(datasets)


def test_init_writes_only_what_is_needed_and_a_line_for_each_question(raw, folder):
    run("init", raw / "episodes", raw / "navsim")
    file = folder / "robo_assets.toml"
    text = file.read_text(encoding="utf-8")
    assert len(text.splitlines()) <= 16 and re.findall(r"(?m)^# (\w+) =$", text) == ["fps"]
    assert "fps" in run("plan", "episodes", status=2).stderr
    file.write_text(text.replace("# fps =", "fps = 10"), encoding="utf-8")
    run("plan", "episodes")


def test_init_writes_nothing_when_it_cannot_do_it_all(raw, folder):
    (folder / "download").mkdir()
    assert "is empty" in run("init", raw / "droid", "download", status=2).stderr
    (folder / "download/inner").symlink_to(raw / "navsim")
    assert "inner holds navsim data" in run("init", "download", status=2).stderr
    assert "never written to" in run("init", raw / "droid", "--config", raw / "droid/x.toml", status=2).stderr
    assert not list(folder.glob("*.toml")) and not (raw / "droid/x.toml").exists()


def test_init_points_the_owner_of_url_lists_to_img2dataset(raw, folder):
    (folder / "download/a").mkdir(parents=True)
    pq.write_table(pa.table({"URL": ["u"], "TEXT": ["t"]}), folder / "download/a/part-00000.parquet")
    assert "img2dataset" in run("init", "download", status=2).stderr
    (folder / "download/b").symlink_to(raw / "droid")
    assert "b holds droid data" in run("init", "download", status=2).stderr
    assert not list(folder.glob("*.toml"))


@pytest.mark.parametrize(
    ("command", "theirs"),
    [
        (["init", "."], "robo_assets.toml"),
        (["demo", "."], "robo_assets.toml"),
        (["demo"], "demo/raw/navsim/notes.txt"),
        (["demo"], "demo/out/droid/stat.json"),
        (["demo"], "demo"),
    ],
)
def test_a_users_files_are_left_alone(folder, command, theirs):
    file = folder / theirs
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("mine")
    run(*command, status=2)
    assert [(path, path.read_text()) for path in folder.rglob("*") if path.is_file()] == [(file, "mine")]
