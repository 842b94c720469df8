"""The commands around snapshots."""

import json

from robo_assets_tests.cli.conftest import SETTINGS, prebuild, run, run_json
from robo_assets_tests.episodes.recordings import manifest_of, record, recordings
from robo_assets_tests.support import build


def test_take_list_compare_trace_verify_and_delete(notes):
    assert "nothing has been built" in run("snapshot", "v1", status=2).stderr
    prebuild()
    assert "name comes first" in run("snapshot", "notes", status=2).stderr
    first, folder = run_json("snapshot", "v1"), notes / "out.snapshots/v1"
    assert first["path"] == str(folder) and len(first["id"]) == 32
    (notes / "raw/a/a0.txt").write_text("another note")
    prebuild()
    assert str(folder.with_name("v2")) in run("snapshot", "v2", "notes").stdout
    assert [each["name"] for each in run_json("snapshots")] == ["v1", "v2"] and first["id"] in run("snapshots").stdout

    for later in ([], ["v2"], ["notes"], ["v2", "notes"]):
        found = run_json("diff", "v1", *later)
        assert [found[key] for key in ("added", "removed", "changed", "moved")] == [[], [], ["a0"], []]
    assert "from v2 to today: 0 added, 0 removed, 0 changed, 0 moved" in run("diff", "v2").stdout
    assert "unknown snapshot 'v3'. It has v1, v2" in run("diff", "v1", "v3", status=2).stderr

    traced = run("trace", folder / "styled/a0/upper.txt").stdout
    assert first["id"] in traced and f"{notes}/raw/a/a0.txt (7 bytes" in traced
    assert "all sound" in run("verify", "--snapshot", "v1").stdout
    (folder / "index/a0.txt").unlink()
    assert "index/a0.txt: missing" in run("verify", "--snapshot", "v1", status=3).stdout

    run("snapshot", "v1", "--delete")
    assert not folder.exists() and "all sound" in run("verify").stdout + run("verify", "--snapshot", "v2").stdout
    run("snapshot", "v1", "--delete", status=2)


def test_settings_that_would_put_a_snapshot_in_harms_way_are_refused(notes):
    prebuild()
    folder = run_json("snapshot", "v1")["path"]
    for command in ("build", "prune", "verify"):
        assert "is the snapshot" in run(command, "--set", f"out={folder}", status=2).stderr
    for place in ("out/old", "raw/old"):
        assert "lies inside" in run("snapshot", "v2", "--set", f"snapshots={place}", status=2).stderr
    twin = f"[datasets.twin]\nkind = 'droid'\nraw = 'raw'\nout = 'twin'\nsnapshots = {json.dumps(f'{folder}/..')}\n"
    (notes / "robo_assets.toml").write_text(twin + SETTINGS)
    assert "share their `snapshots`" in run("snapshots", status=2).stderr


def test_push_takes_a_folder_or_a_url_and_repeats_no_secret(notes):
    prebuild()
    first = run_json("snapshot", "v1")
    sent = run_json("push", "v1", "my copy")
    assert (sent["url"], sent["id"], sent["unchanged"]) == (f"file://{notes}/my copy", first["id"], 0)
    assert "uploaded 0 files" in run("push", "v1", sent["url"], "notes").stdout
    assert first["id"] in run("trace", "my copy/index/a0.txt").stdout
    assert "never replaced" in run("push", "v1", "out.snapshots/v0", status=2).stderr
    assert "`export v1 FOLDER`" in run("push", "v1", "hf://datasets/lab/notes", status=2).stderr
    assert "hunter2" not in run("push", "v1", "s3://me:hunter2@bucket/notes", status=2).output


def test_diff_leads_with_what_a_person_changed(folder):
    def rebuild(transforms, code):
        (folder / "lab.py").write_text(f"def fix(episode):\n    return {code}\n")
        build(recordings(folder / "raw", folder / "out", transforms=[f"{folder}/lab.py:fix", *transforms], **more))

    for number in (1, 2, 3, 4):
        record(folder / "raw", number)
    more = {"cameras": []}
    rebuild([], "episode")
    run("snapshot", "v1", "--config", "out")
    prints = manifest_of(folder / "out").fingerprint
    marks = f'{prints["1"]} exclude\n{prints["2"]} trim 0 6\n{prints["3"]} instruction "Stack them"\n'
    (folder / "out.marks.txt").write_text(marks)
    record(folder / "raw", 0)
    more["instructions"] = {"Räum <b>1</b> auf": "Tidy up"}
    rebuild([{"use": "scale", "column": "action", "by": 2}], "episode[:]")
    lines = [" ".join(line.split()) for line in run("diff", "v1", "--config", "out").stdout.splitlines()]
    assert lines[1:9] == [
        'setting instructions.Räum <b>1</b> auf: unset -> "Tidy up"',
        'transform added scale(column="action", by=2)',
        "transform the code of lab.py:fix changed",
        "mark trimmed differently: 2",
        "mark instruction corrected: 3",
        "mark excluded in review: 1",
        "added 0",
        "removed 1",
    ]
    keys = [shift["key"] for shift in run_json("diff", "v1", "--config", "out")["statistics"]]
    assert "action/max" in keys and not [key for key in keys if "index" in key or "count" in key]
