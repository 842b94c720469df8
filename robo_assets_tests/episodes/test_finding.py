"""Every recording under `raw` is converted or named, and what the source holds out stays held out."""

import json
import os
import shutil
import zipfile

import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.episodes.sample import push, write_replay_buffer
from robo_assets.engine.errors import UsageError
from robo_assets.episodes.split_names import SplitNames
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.hdf5_files import write_aloha
from robo_assets_tests.episodes.recordings import manifest_of
from robo_assets_tests.episodes.rlds_files import plain_episode, write_rlds
from robo_assets_tests.support import build, configure


def aloha(folder, seed, **options):
    return write_aloha(folder / "episode_0.hdf5", seed=seed, cameras=["cam_high"], **options)


def convert(raw, out, **settings):
    return build(configure(EpisodesDataset, raw, out, **{"fps": 50} | settings))


def splits_of(raw, **settings):
    return {episode.id: episode.listed.ref.split for episode in open_episodes(raw, **settings)}


@pytest.fixture(scope="module")
def lerobot_sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lerobot")
    for number in range(3):
        write_aloha(folder / f"raw/episode_{number}.hdf5", seed=100 + number, cameras=["cam_high"])
    convert(folder / "raw", folder / "out", output="lerobot_v21")
    return folder / "out"


@pytest.fixture
def lerobot(lerobot_sample):
    return lambda to: shutil.copytree(lerobot_sample, to, ignore=shutil.ignore_patterns(".*"))


@pytest.mark.parametrize(
    "folders",
    [
        {"train/a": "train", "Validation/a": "val", "TEST/a": "test"},
        {"lab/a/b/c/d/valid/fold": "val", "other/Training": "train"},
        {"train": "train", "test_unseen": "test", "held-out": "val", "kitchen_eval": "val"},
        {"fold": "train", "fold_val": "val", "testset": "test", "val2": "val"},
        {"test_tube_rack": "train", "contest": "train", "toy_train": "train", "eval_act_so100": "train"},
        {"train/test_tube": "train", "val/train": "val", "test/val": "val"},
        {"train.zarr": "train", "val.zarr.zip": "val"},
    ],
)
def test_folders_name_splits_at_any_depth_and_tasks_are_not_taken_for_them(folders):
    names = SplitNames({}, [f"{folder}/chunk-000" for folder in folders])
    assert names.unknown([]) == []
    assert {folder: names.split_of(f"{folder}/0", "train") for folder in folders} == folders


@pytest.mark.parametrize("folders", [["train", "ood"], ["monday", "so100_test"], ["train", "train_val"]])
def test_a_folder_that_may_be_a_split_is_asked_about(folders):
    partitions = [f"{folder}/chunk-000" for folder in folders]
    assert SplitNames({}, partitions).unknown([]) == folders[1:]
    assert SplitNames({folders[1]: "test"}, partitions).split_of(f"{folders[1]}/0", "train") == "test"


def test_hdf5_under_the_usual_folders_is_held_out(tmp_path):
    for seed, folder in enumerate(["train", "Validation", "test"]):
        aloha(tmp_path / "raw" / folder / "task", seed)
    assert convert(tmp_path / "raw", tmp_path / "out").splits.sizes == {"train": 1, "val": 1, "test": 1}
    assert manifest_of(tmp_path / "out").split["Validation/task/episode_0"] == "val"


def test_lerobots_names_are_read_and_an_unknown_one_is_asked_about(tmp_path, lerobot):
    info = lerobot(raw := tmp_path / "raw") / "meta/info.json"

    def declare(**splits):
        info.write_text(json.dumps(json.loads(info.read_text()) | {"splits": splits}))

    declare(train="0:3", valid="1:2", Eval="2:")
    assert splits_of(raw) == {"0": "train", "1": "val", "2": "val"}
    declare(train="0:2", ood=[2])
    with pytest.raises(UsageError, match=r"whether ood is train, val or test.*`split_names`"):
        convert(raw, tmp_path / "out")
    assert splits_of(raw, split_names={"ood": "test"})["2"] == "test"
    declare(val="20%")
    with pytest.raises(UsageError, match=r"info\.json: the split 'val' is '20%'"):
        splits_of(raw)


def test_rlds_names_are_read(tmp_path):
    names = ["train", "test_unseen", "VAL_seen"]
    write_rlds(tmp_path, {name: [plain_episode(seed)] for seed, name in enumerate(names)})
    assert sorted(splits_of(tmp_path).values()) == ["test", "train", "val"]


def test_every_recording_is_converted_or_rejected_by_name(tmp_path, lerobot):
    raw = tmp_path / "raw"
    aloha(raw / "a/b/c/d/e/f", 0)
    (lerobot(raw / "no_info") / "meta/info.json").unlink()
    for path in lerobot(raw / "aborted").glob("meta/*.jsonl"):
        path.unlink()
    (lerobot(raw / "garbled") / "meta/info.json").write_text("{")
    (raw / "unplugged").symlink_to(tmp_path / "nowhere")
    aloha(raw / os.fsdecode(b"caf\xe9"), 1)
    (raw / "drive.mcap").write_bytes(b"")
    os.utime(raw / "drive.mcap", (0, 0))
    (raw / "notes").mkdir()
    (raw / "notes/take.npz").write_bytes(b"")
    for name in ("friday.zip", "a.zip", "known.zip"):
        with zipfile.ZipFile(raw / name, "w") as archive:
            archive.writestr("episode_0.hdf5", b"")
    report = convert(raw, tmp_path / "out", exclude=["known.zip"])
    reasons = {reject.item: reject.reason for reject in report.rejects}
    assert report.splits.sizes == {"train": 1}
    causes = {"no_info": "no meta/info.json", "aborted": "aborted", "garbled": "info.json", "unplugged": "mounted"}
    causes |= {"caf\\xe9": "not UTF-8", "drive": "does not begin as an MCAP file", "friday.zip": "Unpack it"}
    assert reasons.keys() == causes.keys()
    assert all(cause in reasons[item] for item, cause in causes.items()), reasons
    assert any("notes/take.npz" in warning for warning in report.warnings)


def test_a_dataset_inside_another_is_converted_or_rejected(tmp_path, lerobot):
    lerobot(raw := tmp_path / "raw")
    lerobot(raw / "retakes/tuesday")
    write_replay_buffer(raw / "old.zarr", [push(0)])
    report = convert(raw, tmp_path / "out")
    assert report.splits.sizes == {"train": 6}
    assert [(reject.item, "does not fit" in reject.reason) for reject in report.rejects] == [("old.zarr/0", True)]


def test_a_day_that_does_not_fit_costs_only_itself_until_a_setting_settles_it(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    aloha(raw / "mon", 0)
    convert(raw, out)
    aloha(raw / "a_day", 1, size=(32, 32))
    aloha(raw / "wed", 2)
    report = convert(raw, out)
    assert list(manifest_of(out).index) == ["mon/episode_0", "wed/episode_0"]
    assert "[48, 64] in mon but [32, 32] in a_day" in report.rejects[0].reason
    assert convert(raw, out, size=[32, 32]).splits.sizes == {"train": 3}
    with pytest.raises(UsageError, match="cannot be merged"):
        convert(raw, tmp_path / "fresh")


def test_episodes_whose_raw_files_are_gone_are_never_packed_with_ones_of_another_size(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    aloha(raw / "mon", 0)
    convert(raw, out)
    shutil.rmtree(raw / "mon")
    aloha(raw / "tue", 1, size=(32, 32))
    report = convert(raw, out)
    assert list(manifest_of(out).index) == ["tue/episode_0"] and report.steps["videos"].held == 1
    assert "[48, 64] in what was built" in next(iter(report.splits.left_out))
