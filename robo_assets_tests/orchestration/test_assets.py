"""Assets as the UI runs them."""

from base64 import b64decode

import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt

from robo_assets.engine.step import Picture
from robo_assets.orchestration import session
from robo_assets.orchestration.metadata import picture_metadata, table
from robo_assets_tests.engine.notes_kind import write_notes
from robo_assets_tests.orchestration.conftest import failure, key, plain, verdicts
from robo_assets_tests.support import build

MARKUP = "bad <img src=x> **not bold** ![](x)"


def test_a_range_reports_each_partition_once_with_numbers_rejects_pictures_and_checks(lab, monkeypatch):
    monkeypatch.setattr(session, "_SECONDS_BETWEEN_LOG_LINES", 0)
    write_notes(lab.raw, d=1, e=1, f=1, g=1)
    lab.note("a1").write_text(MARKUP)
    lab.note("a2").write_text("dull")
    result = lab.materialize(["raw_notes", "styled"], "a", "g")

    events = result.asset_materializations_for_node("notes__styled")
    assert sorted(event.partition for event in events) == list("abcdefg")
    assert len({event.tags["dagster/data_version"] for event in events}) == 7
    assert lab.shown("raw_notes")["a"].items() >= {"notes": 3, "files": 3}.items()
    shown = lab.shown("styled")
    assert (
        shown["a"].items() >= {"built": 1, "current": 0, "filtered": 1, "rejected": 1, "files": 2, "bytes": 14}.items()
    )
    assert shown["a"]["notes per second"] > 0
    (reject,) = shown["a"]["rejects"]
    assert reject["item"] == "a1" and MARKUP in reject["reason"]
    assert shown["a"]["why filtered"] == [{"reason": "dull", "notes": "1"}]

    pictured = [metadata for metadata in shown.values() if "preview" in metadata]
    assert len(pictured) == 5
    for metadata in pictured:
        assert (
            b64decode(metadata["preview"].split(",")[1].partition(")")[0]).decode()
            == f"NOTE {metadata['preview shows'].upper()}"
        )
    assert "preview" in events[-1].metadata, "an asset's overview shows its last event"

    checks = verdicts(result)
    assert [name for name, check in checks.items() if not check.passed] == ["few_rejects"]
    assert [row["partition"] for row in plain(checks["few_rejects"].metadata)["failures"]] == ["a"]
    assert plain(checks["upper_case"].metadata) == {"partitions": 7, "sampled": 7, "letters": 7}
    assert checks["upper_case"].target_materialization_data.run_id == result.run_id
    assert any("notes so far" in entry.user_message for entry in lab.instance.all_logs(result.run_id))


def test_only_the_partition_whose_raw_data_changed_gets_a_new_data_version(lab):
    def versions():
        events = lab.materialize(["raw_notes"], "a", "c").asset_materializations_for_node("notes__raw_notes")
        return {(event.partition, event.tags["dagster/data_version"]) for event in events}

    before = versions()
    lab.note("b0").write_text("another text")
    assert [partition for partition, _ in versions() - before] == ["b"]


def test_a_failing_partition_stays_in_view_until_it_passes(lab):
    lab.note("a1").write_text("bad")
    lab.materialize(["styled"], "a")
    check = verdicts(lab.materialize(["styled"], "b"))["few_rejects"]
    assert not check.passed and "1 of 2 partitions, such as a" in check.metadata["problem"].value
    lab.note("a1").write_text("mended")
    assert verdicts(lab.materialize(["styled"], "a"))["few_rejects"].passed


def test_a_check_that_sampled_nothing_does_not_pass(lab):
    lab.note("c0").write_text("dull")
    check = verdicts(lab.materialize(["styled"], "c"))["upper_case"]
    assert not check.passed and "nothing was checked" in check.metadata["problem"].value
    assert verdicts(lab.materialize(["styled"], "b"))["upper_case"].passed


def test_chosen_items_pass_through_every_step_and_only_a_whole_partition_counts(lab):
    chosen = {"items": ["a1", "c0"]}
    assert lab.materialize(["styled", "repeated"], "a", "c", styled=chosen, repeated=chosen).success
    assert sorted(path.stem for path in (lab.out / "repeated").iterdir()) == ["a1", "c0"]
    assert lab.statuses("styled") == lab.statuses("repeated") == {"a": None, "b": None, "c": "MATERIALIZED"}


def test_an_obstacle_fails_its_own_partition_until_the_launchpad_allows_it(lab):
    lab.configure(costly=True)
    lab.materialize(["styled", "repeated"], "b")
    lab.configure(repeat=2)
    result = lab.materialize(["styled", "repeated"], "a", "c")
    assert "repeat changed from 1 to 2, so 2 costly or adopted notes would be redone" in failure(result)
    assert "ops: {notes__repeated: {config: {replace: true}}}" in failure(result)
    assert lab.statuses("repeated") == {"a": "MATERIALIZED", "b": "FAILED", "c": "MATERIALIZED"}
    assert (lab.out / "repeated/b0.txt").read_text() == "note b0"

    assert lab.materialize(["repeated"], "b", repeated={"replace": True}).success
    assert lab.statuses("repeated")["b"] == "MATERIALIZED"
    assert (lab.out / "repeated/b0.txt").read_text() == "note b0" * 2


def test_the_launchpad_forces_chosen_items_and_adopts(lab):
    lab.note("a2").write_text("bad")
    build(lab.dataset)
    result = lab.materialize(["styled"], "a", styled={"force": True, "items": ["a1"]})
    assert lab.work_done() == ["styled a1 reversed", "styled a1 upper"]
    assert lab.shown("styled")["a"]["chosen items"] == "a1"
    assert not verdicts(result)["few_rejects"].passed, "the check is of the whole partition"

    lab.dataset.layout.ledger("styled", "b").unlink()
    assert "--adopt" in failure(lab.materialize(["styled"], "b"))
    lab.materialize(["styled"], "b", styled={"adopt": True})
    assert (lab.shown("styled")["b"]["adopted"], lab.work_done()) == (2, [])


def test_a_partition_is_never_shown_as_built_when_nothing_could_be(lab):
    assert "an earlier step has yet to build 2 notes" in failure(lab.materialize(["index"], "b"))
    lab.instance.add_dynamic_partitions("notes", ["typo"])
    assert "has no partition 'typo'" in failure(lab.materialize(["styled"], "typo"))
    assert lab.shown("index") == lab.shown("styled") == {}


def test_no_check_passes_over_partitions_that_were_never_built_and_no_empty_manifest_is_published(lab):
    assert "waiting for styled, repeated, index in 3 partitions" in failure(lab.materialize(["splits"]))
    assert not (lab.out / "manifest").exists()
    result = lab.materialize(["styled", "repeated", "index", "splits"], "a")
    failing = [check for check in result.get_asset_check_evaluations() if not check.passed]
    assert sorted(check.check_name for check in failing) == ["nothing_left_out", *["up_to_date"] * 4]
    assert "2 partitions not built yet (b, c)" in verdicts(result)["nothing_left_out"].metadata["problem"].value


@pytest.mark.parametrize("slip", [{"workers": 0}, {"backend": "slurm"}])
def test_a_slip_in_the_launchpad_is_refused_before_there_is_a_run(lab, slip):
    config = {"resources": {"robo_assets_compute": {"config": slip}}}
    with pytest.raises(dg.DagsterError, match=f"{next(iter(slip))} is "):
        lab.definitions.resolve_job_def("notes_splits").execute_in_process(config, instance=lab.instance)
    assert lab.instance.get_runs() == []


def test_partitions_finished_before_a_broken_disk_stay_shown(lab):
    lab.note("c0").write_text("full")
    assert "No space left on device" in failure(lab.materialize(["styled"], "a", "c"))
    assert lab.statuses("styled").items() >= {"a": "MATERIALIZED", "c": "FAILED"}.items()


def test_checks_run_alone_and_fail_on_damage(lab):
    lab.configure(test_groups=["nobody"])
    build(lab.dataset)
    (lab.out / "styled/c0/upper.txt").write_text("note c0")
    leaky = pa.table({"id": ["a0", "a1"], "split": ["train", "val"], "group": ["shared", "shared"]})
    pq.write_table(leaky, lab.out / "manifest/part-00000.parquet")
    result = lab.materialize(dg.AssetSelection.checks_for_assets(key("styled"), key("splits")))

    assert result.success and not result.get_asset_materialization_events() and lab.work_done() == []
    problems = {name: check.metadata["problem"].value for name, check in verdicts(result).items() if not check.passed}
    assert problems.keys() - {"up_to_date"} == {"upper_case", "no_empty_split", "no_leaked_group"}
    assert "such as c: c0: 'note c0' has small letters" in problems["upper_case"]
    assert "test_groups" in problems["no_empty_split"]
    assert "shared" in problems["no_leaked_group"]


def test_metadata_stays_small_and_captions_stay_text():
    caption = f"{MARKUP}\n\n```\r# heading " * 5
    metadata = picture_metadata(Picture(caption, "image/png", b"x"))
    assert metadata["preview shows"] == caption
    blocks = MarkdownIt().parse(metadata["preview"].value)
    assert [each.type for each in blocks] == ["paragraph_open", "inline", "paragraph_close", "code_block"]
    assert blocks[-1].content.startswith(MARKUP)
    assert "the limit is 200,000" in picture_metadata(Picture("", "image/png", bytes(160_000)))["preview"]
    assert len(table("rejects", ["item"], [(each,) for each in range(500)])["rejects (first 100)"].records) == 100
