import json
import shutil

import msgspec
import pytest
from pydantic import ValidationError

from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.droid.sample import episode_files
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.engine.errors import UsageError
from robo_assets.episodes.sources.lerobot.place import Place
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import droid, edit_info
from robo_assets_tests.support import build, outcomes


def listing(raw, **settings):
    dataset = droid(raw, **settings)
    items = {partition: dataset.items(partition) for partition in dataset.partitions()}
    return {
        partition: [msgspec.convert(item.source.ref.place, Place) for item in own] for partition, own in items.items()
    }


def append_line(raw, line):
    with open(raw / "meta/episodes.jsonl", "a") as file:
        file.write(line + "\n")


def test_episodes_that_were_not_downloaded_are_filtered(raw):
    for episode in (2, 5000):
        append_line(raw, json.dumps({"episode_index": episode, "tasks": [""], "length": 9}))
    (raw / "data/chunk-000/episode_000002.parquet.incomplete").write_text("")
    assert list(listing(raw)) == ["chunk-000", "chunk-001", "chunk-005"]
    assert outcomes(build(droid(raw)), "rows") == (4, 0, 2, 0)


@pytest.mark.parametrize(
    ("remove", "looked_for"),
    [
        (["meta"], "looked for meta/info.json"),
        (["meta/episodes.jsonl"], "looked for meta/episodes.jsonl"),
        (["data", "videos"], "looked for data/chunk-000/episode_000000.parquet"),
    ],
)
def test_a_folder_with_no_episodes_says_what_was_looked_for(raw, remove, looked_for):
    for name in remove:
        (raw / name).rename(raw.parent / name.replace("/", "-"))
    with pytest.raises(UsageError, match=looked_for):
        listing(raw)


def test_an_unknown_camera_is_answered_with_the_known_ones(raw):
    with pytest.raises(UsageError, match=r"unknown camera 'wrist'; the nearest is '.*wrist_left'"):
        listing(raw, cameras=["wrist"])
    with pytest.raises(UsageError, match="unknown camera"):
        listing(raw, cameras=["../../../elsewhere"])


def test_metadata_reads_the_same_as_windows_saves_it(raw):
    trees.edit_entry(raw, 0, tasks=["Öffne die Tür\u2028把门打开"])
    expected = listing(raw)
    assert expected["chunk-000"][0].task == "Öffne die Tür\u2028把门打开"
    for path in (raw / "meta").iterdir():
        path.write_bytes(b"\xef\xbb\xbf\r\n" + path.read_bytes().replace(b"\n", b"\r\n \r\n"))
    for clutter in ("data/.DS_Store", "data/chunk-000/._episode_000000.parquet"):
        (raw / clutter).write_text("")
    assert listing(raw) == expected
    assert not droid(raw).warnings()


@pytest.mark.parametrize(
    "line",
    ['{"episode_index": 5, "len', '{"episode_index": 5}', '{"episode_index": -1, "length": 1}', "[" * 2**21],
    ids=range(4),
)
def test_a_bad_line_is_named(raw, line):
    append_line(raw, line)
    with pytest.raises(UsageError, match=r"episodes\.jsonl, line 5"):
        listing(raw)


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
def test_a_listing_in_another_encoding_is_named_with_its_line(raw, encoding, line):
    path = raw / "meta/episodes.jsonl"
    path.write_text(path.read_text().replace('task 1"', 'tâche"'), encoding=encoding)
    with pytest.raises(UsageError, match=rf"episodes\.jsonl, line {line}: not UTF-8"):
        listing(raw)


@pytest.mark.parametrize("change", [{"fps": 0}, {"chunks_size": 0}, {"codebase_version": "v1.6"}, {"features": []}])
def test_a_bad_info_file_is_named(raw, change):
    edit_info(raw, **change)
    with pytest.raises(UsageError, match=rf"info\.json.*{next(iter(change))}"):
        listing(raw)


def test_an_episode_listed_twice_is_rejected_only_if_the_entries_differ(raw):
    append_line(raw, json.dumps({"episode_index": 0, "tasks": ["task 0"], "length": 20}))
    append_line(raw, json.dumps({"episode_index": 1, "tasks": ["something else"], "length": 10}))
    found = trees.reasons(build(droid(raw)))
    assert list(found) == ["1"]
    assert "twice" in found["1"]


def test_files_that_the_metadata_does_not_list_are_reported(raw):
    shutil.copy(episode_files(raw, 0)[0], episode_files(raw, 7)[0])
    (warning,) = droid(raw).warnings()
    assert "data/chunk-000/episode_000007.parquet" in warning


def test_a_template_that_leads_nowhere_builds_with_a_warning(raw):
    edit_info(raw, video_path="videos/chunk-{episode_index:03d}/{video_key}/episode_{episode_index:06d}.mp4")
    report = build(droid(raw))
    assert outcomes(report, "annotations") == (4, 0, 0, 0)
    (warning,) = report.warnings
    assert "video_path in meta/info.json" in warning


def test_a_template_that_leads_to_the_files_is_followed(raw):
    (raw / "tables/0").mkdir(parents=True)
    for episode in (0, 1, 99, 1000):
        episode_files(raw, episode)[0].rename(raw / f"tables/0/{episode}.parquet")
    edit_info(raw, data_path="./tables/0/{episode_index}.parquet")
    report = build(droid(raw))
    assert outcomes(report, "annotations") == (4, 0, 0, 0)
    assert not report.warnings


@pytest.mark.parametrize(
    "template",
    [
        "../outside/{episode_index}.parquet",
        "OUTSIDE/{episode_index}.parquet",
        "{episode_index.__class__}",
        "{episode_index:0999999999d}",
        "{0}",
        "{",
    ],
)
def test_no_template_leads_outside_raw(raw, template):
    outside = raw.parent / "outside"
    outside.mkdir()
    for episode in (0, 1, 99, 1000):
        shutil.copy(episode_files(raw, episode)[0], outside / f"{episode}.parquet")
    edit_info(raw, data_path=template.replace("OUTSIDE", str(outside)))
    assert listing(raw)["chunk-000"][0].table == "data/chunk-000/episode_000000.parquet"
    assert "data_path" in droid(raw).warnings()[0]


def test_only_droid_itself_is_recognised(raw):
    assert DroidDataset.recognise(raw.parent) is None
    assert DroidDataset.recognise(raw) == {}
    edit_info(raw, features=trees.CAMERAS | {"observation.state": {"dtype": "float32"}})
    assert DroidDataset.recognise(raw) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": (180, 320), "latents": True}, "multiples of 8"),
        ({"size": (181, 320)}, "multiples of 2"),
        ({"val_share": 0.2}, "need group_by"),
        ({"cameras": ["a", "a"]}, "listed twice"),
        ({"min_frames": 9, "max_frames": 8}, "below min_frames"),
    ],
)
def test_settings_that_cannot_work_are_refused(raw, settings, message):
    with pytest.raises(ValidationError, match=message):
        droid(raw, **settings)


def test_a_vae_folder_is_relative_to_the_settings_file_and_a_hub_id_is_left_alone(tmp_path):
    (tmp_path / "models/svd").mkdir(parents=True)
    cases = {"models/svd": str(tmp_path / "models/svd"), "./new": str(tmp_path / "new"), "owner/name": "owner/name"}
    for vae, expected in cases.items():
        table = {"kind": "droid", "raw": "raw", "out": "out", "vae": vae}
        assert DroidSettings.model_validate(table, context={"folder": tmp_path}).vae == expected
