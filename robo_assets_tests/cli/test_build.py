import json
import os
import signal
import subprocess
import sys
import time

import dagster as dg
import psutil
import pytest

from robo_assets.orchestration.instance import open_instance
from robo_assets_tests.cli.conftest import PROGRAM, counts, prebuild, run, run_json


def test_a_build_reports_its_rejects_and_the_next_builds_nothing(notes):
    (notes / "raw/a/a1.txt").write_text("bad")
    first = run_json("build", status=3)
    assert (counts(first, "styled"), counts(first, "index")) == ((4, 0, 0, 1, 0), (4, 0, 0, 0, 0))
    assert [(each["step"], each["item"]) for each in first["rejects"]] == [("styled", "a1")]
    assert first["splits"] == {"train": 3, "val": 1}
    assert (notes / "out/dataset_card.html").is_file() and (notes / ".dagster").is_dir()

    second = run("build", status=3).stdout
    assert ["styled", "0", "4", "0", "1"] in [line.split()[:5] for line in second.splitlines()]
    assert "styled rejected a1: " in second and "wanted anything else" in second


def test_a_build_imports_dagster_only_if_there_is_something_to_do_or_to_record(notes):
    def imports_dagster():
        result = subprocess.run([sys.executable, "-X", "importtime", *PROGRAM[1:], "build"], capture_output=True)
        assert result.returncode == 0 and b"train 4, val 1" in result.stdout
        return b" dagster\n" in result.stderr

    run("build")
    (notes / "out/dataset_card.html").unlink()
    assert not imports_dagster() and (notes / "out/dataset_card.html").exists()
    with open_instance(notes / ".dagster") as instance:
        instance.wipe_assets([dg.AssetKey(["notes", "splits"])])
    run("build")
    with open_instance(notes / ".dagster") as instance:
        assert instance.get_latest_materialization_event(dg.AssetKey(["notes", "splits"]))


def test_flags_choose_what_is_built(notes):
    prebuild()
    report = run_json("build", "--partitions", "b", "--steps", "repeated", "--force")
    assert list(report["steps"]) == ["repeated"]
    assert (counts(report, "repeated"), report["splits"]) == ((2, 0, 0, 0, 0), None)


def test_shards_build_everything_once_and_leave_the_splits(notes):
    reports = [run_json("build", "--shard", f"{index}/3") for index in range(3)]
    assert sum(report["steps"]["index"]["built"] for report in reports) == 5
    assert not (notes / "out/manifest").exists() and not (notes / ".dagster").exists()
    assert counts(run_json("status"), "index") == (0, 5, 0, 0, 0)


def test_someone_elses_file_stops_a_build_before_any_work(notes):
    (notes / "out/repeated").mkdir(parents=True)
    theirs = notes / "out/styled/b0/upper.txt"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("NOTE B0")
    result = run("build", "--json", status=2)
    assert "--adopt" in result.stderr and result.stdout == ""
    assert not (notes / "out/styled/a0").exists()
    assert run_json("build", "--adopt", "--shard", "0/1")["steps"]["styled"]["adopted"] == 1


def test_a_broken_environment_fails_the_run_without_a_traceback(notes):
    (notes / "raw/a/a0.txt").write_text("full")
    complaint = run("build", "--shard", "0/1", status=1).stderr
    assert f"the disk of {notes / 'out'} is full" in complaint and "Traceback" not in complaint


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "there is no robo_assets.toml here"),
        (["--kind", "droid", "--raw", "raw"], "add --out"),
        (["--kind", "droid", "--raw", "raw", "--out", "out"], "raw is missing; is its disk mounted"),
        (["--kind", "droid", "--config", "other.toml"], "take the place of --config"),
        (["--workers", "0"], "--workers"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(folder, arguments, complaint):
    assert complaint in run("build", *arguments, status=2).stderr
    assert not list(folder.iterdir())


@pytest.mark.parametrize(("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)])
def test_a_signal_ends_a_build_with_a_message_and_no_process_left(notes, number, send):
    started = notes / "started"
    (notes / "raw/a/a0.txt").write_text(f"once {started} sleep 600")
    with subprocess.Popen(
        [*PROGRAM, "build"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # As a terminal leaves it.
    ) as process:
        while not started.exists():
            assert process.poll() is None
            time.sleep(0.1)
        children = psutil.Process(process.pid).children(recursive=True)
        send(process.pid, number)
        complaint = process.communicate()[1]
    assert process.returncode == 1
    assert "interrupted" in complaint and "Traceback" not in complaint
    assert children and not [child for child in children if child.is_running() and child.status() != "zombie"]
    assert not list((notes / "out/.robo_assets/staging").iterdir())


@pytest.mark.parametrize("name", [b"a/caf\xe9.txt", b"caf\xe9/c0.txt"])
@pytest.mark.parametrize("command", ["plan", "build"])
def test_data_under_a_name_that_is_not_utf8_is_named(notes, command, name):
    file = notes / "raw" / os.fsdecode(name)
    file.parent.mkdir(exist_ok=True)
    file.write_text("fine")
    assert r"b'caf\xe9' is not utf-8 text; rename" in run(command, status=2).stderr


def test_a_path_that_the_locale_cannot_spell_is_named_with_the_remedy(notes):
    environment = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    file = notes / "robo_assets.toml"
    file.write_text(file.read_text().replace('"raw"', '"données"'), encoding="utf-8")
    result = subprocess.run([*PROGRAM, "plan"], env=environment, capture_output=True)
    assert result.returncode == 2 and b"set PYTHONUTF8=1" in result.stderr


def test_users_text_survives_an_ascii_terminal(notes):
    (notes / "raw/a/a1.txt").write_text("bad [bold]größe[/bold] :smile:", encoding="utf-8")
    prebuild()
    environment = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    text, data = (
        subprocess.run([*PROGRAM, "status", *flag], env=environment, capture_output=True) for flag in ([], ["--json"])
    )
    assert (text.returncode, data.returncode) == (3, 3)
    assert rb"[bold]gr\xf6\xdfe[/bold] :smile:" in text.stdout
    assert "größe" in json.loads(data.stdout)["datasets"]["notes"]["rejects"][0]["reason"]


def test_the_note_about_a_slow_listing_stays_out_of_the_results(notes, monkeypatch):
    monkeypatch.setattr("robo_assets.engine.running.build._FEWEST_CHORES", 0)
    result = run("build")
    assert "reading the metadata" in result.stderr and "reading the metadata" not in result.stdout
