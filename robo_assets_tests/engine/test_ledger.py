import os
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.maintenance.trace import trace
from robo_assets.engine.maintenance.verify import verify
from robo_assets.engine.state.layout import file_name
from robo_assets.engine.state.ledger import Ledger
from robo_assets_tests.support import published


def ledger_file(site):
    return site.dataset().layout.ledger("styled", "a")


def test_a_torn_last_line_costs_only_its_item(built):
    before = published(built.out)
    file = ledger_file(built)
    file.write_bytes(file.read_bytes()[:-20])
    assert built.build().steps["styled"].built == 1
    assert published(built.out) == before
    assert built.build().partitions_with_work() == []


def test_a_damaged_line_is_named_with_the_way_out(built):
    file = ledger_file(built)
    lines = file.read_bytes().split(b"\n")
    file.write_bytes(b"\n".join([*lines[:3], b"\0\0\0", *lines[3:]]))
    with pytest.raises(RunFailed, match=r"a\.jsonl, line 4 is damaged.*--adopt"):
        built.build()
    file.unlink()
    assert built.build(adopt=True).steps["styled"].adopted == 12


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b'"format":1', b'"format":2', "upgrade"), (b'"notes"', b'"droid"', "own `out`")]
)
def test_someone_elses_ledger_is_left_alone(built, old, new, message):
    file = ledger_file(built)
    file.write_bytes(file.read_bytes().replace(old, new))
    with pytest.raises(UsageError, match=message):
        built.build()


def test_a_ledger_cannot_make_us_touch_files_outside_out(built):
    (built.folder / "precious").write_text("keep")
    with open(ledger_file(built), "a") as file:
        print('{"type":"item","item":"x","outcome":"unbuilt","claims":["../precious"]}', file=file)
    with pytest.raises(RunFailed, match="stays inside"):
        built.build()
    assert (built.folder / "precious").exists()


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 6000), st.integers(0, 40), st.binary(max_size=12) | st.sampled_from([b"[" * 5000, b"null"]))
def test_a_mangled_ledger_is_read_or_refused(built, start, length, garbage):
    file = ledger_file(built)
    whole = file.read_bytes()
    file.write_bytes(whole[:start] + garbage + whole[start + length :])
    try:
        assert len(Ledger(built.dataset().layout, "styled", "a").entries) <= 13
    except (RunFailed, UsageError) as error:
        assert str(file) in str(error)
    finally:
        file.write_bytes(whole)


def test_a_ledger_stays_in_proportion_to_its_items(built):
    for moment in range(16):
        for file in built.raw.rglob("*.txt"):
            os.utime(file, (moment, moment))
        built.build()
        assert built.work_done() == []
    assert len(ledger_file(built).read_bytes().splitlines()) < 170


@given(st.lists(st.text(), unique=True))
def test_every_key_has_a_plain_file_name_of_its_own(keys):
    names = [file_name(key) for key in keys]
    assert len(set(names)) == len(keys)
    assert all(name and len(name) < 240 and name[0] != "." and not {"/", "@"} & set(name) for name in names)


def test_verify_finds_damage_of_equal_size_and_the_next_build_mends_it(built):
    before = published(built.out)
    assert verify(built.dataset().layout).damage == []
    for path in ("styled/a1/upper.txt", "train.txt"):
        (built.out / path).write_bytes(b"x" * len(before[path]))
    assert {each.path for each in verify(built.dataset().layout).damage} == {"styled/a1/upper.txt", "train.txt"}
    built.build()
    assert built.work_done() == ["styled a1 upper"]
    assert published(built.out) == before and verify(built.dataset().layout).damage == []


def test_trace_names_inputs_and_settings_without_the_raw_data(built):
    shutil.rmtree(built.raw)
    found = trace(built.dataset().layout, "repeated/b1.txt")
    assert (found.ledger.step, found.item, found.recipe.settings) == ("repeated", "b1", {"repeat": 1})
    assert [each.path for each in found.receipt.inputs] == ["b/b1.txt"]
    with pytest.raises(UsageError, match="no build in"):
        trace(built.dataset().layout, "repeated/b9.txt")


def test_trace_finds_a_name_that_json_escapes(built):
    (built.raw / "b" / 'b"3.txt').write_text("three")
    built.build()
    assert trace(built.dataset().layout, 'repeated/b"3.txt').item == 'b"3'
