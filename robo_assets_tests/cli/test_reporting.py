"""`plan`, `status`, `verify`, `trace`, `prune` and `--help`."""

import shutil
import subprocess
import sys

import pytest

from robo_assets.engine.workers import devices
from robo_assets.project import dataset_class
from robo_assets_tests.cli.conftest import counts, prebuild, run, run_json
from robo_assets_tests.engine.notes_kind import RepeatedOnGpu, Styled


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_plan_says_why_and_writes_nothing(notes):
    before = snapshot(notes)
    assert "styled, new: 5 notes" in run("plan").stdout
    assert snapshot(notes) == before

    prebuild()
    before = snapshot(notes)
    assert "nothing to do" in run("plan").stdout
    text = run("plan", "--set", "repeat=2", "--partitions", "a").stdout
    assert "repeated, repeat changed from 1 to 2: 3 notes" in text and "manifest would be written" in text
    assert counts(run_json("status", "--set", "repeat=2"), "repeated") == (0, 0, 0, 0, 5)
    assert snapshot(notes) == before


def test_plan_warns_when_the_disk_is_too_small(notes, monkeypatch):
    text = run("plan").stdout
    assert "disk needed: about 500 bytes" in text and "too small" not in text
    monkeypatch.setattr(Styled, "estimate_bytes", lambda *_: 10**16)
    assert "is too small: building notes needs about 50,000.0 TB" in run("plan").stdout


@pytest.mark.parametrize("gpus", [[], [devices.Device("0", "abc")]])
def test_plan_says_how_long_a_gpu_step_takes_without_one(notes, monkeypatch, gpus):
    monkeypatch.setattr(devices, "visible_devices", lambda: gpus)
    monkeypatch.setattr(RepeatedOnGpu, "estimate_cpu_seconds", lambda *_: 86_400)
    text = run("plan", "--set", "on_gpu=true").stdout
    assert ("On the CPU, 5 notes will take about 5 days" in text) == (not gpus)


def test_plan_names_the_flag_that_a_build_would_need(notes):
    settings = notes / "robo_assets.toml"
    settings.write_text(settings.read_text().replace("val_share", "costly = true\nval_share"))
    prebuild()
    assert "a build would stop: repeated: repeat changed" in run("plan", "--set", "repeat=2").stdout
    assert "would stop" not in run("plan", "--set", "repeat=2", "--replace").stdout
    assert "--replace" in run("build", "--set", "repeat=2", status=2).stderr


@pytest.mark.parametrize("command", ["plan", "status"])
def test_a_missing_model_is_a_warning_until_a_build_needs_it(folder, command):
    (folder / "raw").mkdir()
    dataset_class("droid").write_sample(folder / "raw")
    text = run(command, "--kind", "droid", "--raw", "raw", "--out", "out", "--set", "vae=./svd").stdout
    assert "annotations" in text and str(folder / "svd") in text


def test_status_falls_back_on_the_ledger_when_raw_is_gone(notes):
    (notes / "raw/a/a1.txt").write_text("bad")
    (notes / "raw/a/a2.txt").write_text("dull")
    prebuild()
    with_raw = run_json("status", status=3)
    assert counts(with_raw, "styled") == (0, 3, 1, 1, 0)
    shutil.rmtree(notes / "raw")
    without = run_json("status", status=2)
    assert all(without[key] == with_raw[key] for key in ("steps", "rejects", "splits"))
    assert "is missing" in without["warnings"][0]


def test_a_files_name_cannot_drive_the_terminal(notes):
    (notes / "raw/a/\x1b]0;title\x07\nerror.txt").write_text("bad")
    prebuild()
    text = run("status", status=3).stdout
    assert r"rejected \x1b]0;title\x07\nerror: " in text and "\x1b" not in text


def test_verify_finds_damage_that_the_next_build_replaces(notes):
    assert "nothing has been built" in run("verify", status=2).stderr
    prebuild()
    assert "all sound" in run("verify").stdout
    (notes / "out/repeated/a0.txt").write_text("NOTE A0")
    assert "repeated/a0.txt: content has changed" in run("verify", status=3).stdout
    assert counts(run_json("status"), "repeated") == (0, 4, 0, 0, 1)


def test_prune_deletes_only_what_is_retired(notes):
    prebuild()
    assert "nothing is set aside" in run("prune").stdout
    (notes / "raw/a/a1.txt").write_text("dull")
    run("build", "--set", 'leave_out=["a2"]')
    text = run("prune").stdout
    assert "deleted 4 files" in text and "kept 4 files" in text and "index/a1.txt" in text
    assert "all sound" in run("verify").stdout


def test_trace_works_with_and_without_the_settings(notes):
    prebuild()
    text = run("trace", "out/repeated/a0.txt").stdout
    assert all(each in text for each in (f"{notes}/raw/a/a0.txt", "repeat = 1", "step version 1", "partition a"))
    assert "no longer" not in text

    (notes / "robo_assets.toml").unlink()
    (notes / "link").symlink_to("out/repeated/a0.txt")
    (notes / "link").write_text("edited")
    text = run("trace", "link").stdout
    assert "<raw>/a/a0.txt" in text and "has changed since it was written" in text
    assert "no build in" in run("trace", "out/repeated/other.txt", status=2).stderr
    assert "not in a folder that robo_assets has built" in run("trace", "raw/a/a0.txt", status=2).stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "robo_assets", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "extract-latent" in result.stdout and "robo_assets.cli.main" in imported
    assert not imported & {"dagster", "torch", "tensorflow", "numpy", "pyarrow", "robo_assets.datasets"}
