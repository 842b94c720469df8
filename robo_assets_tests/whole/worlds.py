"""For each kind, what users can do to it: the raw data that comes and goes, and the settings that they change."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets_tests.engine.notes_kind import NotesDataset, write_notes
from robo_assets_tests.episodes.recordings import SOURCE, record

LOGS = ["2021.06.01.12.00.00_veh-35_00000_00090", "2021.06.02.12.00.00_veh-36_00100_00190"]


@dataclass
class World:
    units: list[str]
    """Patterns under `raw`. What one matches is removed, unplugged or damaged together."""
    changes: list[dict]
    """Each can be on or off, whatever the others are. The first only filters or splits."""
    renames: dict[str, str] = field(default_factory=dict)
    """A path under `raw` that may take another name, which is also how it shows in ids."""
    read: Callable | None = None
    """Opens a reader that suits the settings, and returns a function that reads some of its samples."""
    settings: dict = field(default_factory=dict)
    dataset_class: type | None = None
    write: Callable | None = None
    """With `dataset_class`: writes raw data in place of the demo's."""


def sampler(reader, key):
    places = range(0, len(reader), max(1, len(reader) // 8))
    return lambda: [np.asarray(key(reader[place])).tobytes() for place in places]


def read_droid(settings):
    from robo_assets.readers.droid import DroidWindows

    return sampler(DroidWindows(settings.out), lambda window: window["action"])


def read_navsim(settings):
    from robo_assets.readers.navsim import CacheOnlyDataset

    reader = CacheOnlyDataset(
        settings.out / "cache", [SimpleNamespace(get_unique_name=lambda: "transfuser_feature")], [], split="train"
    )
    return sampler(reader, lambda pair: pair[0]["lidar_feature"])


def read_laion(settings):
    from robo_assets.readers.laion import LAIONBase

    return sampler(LAIONBase(settings.out, size=settings.size, split="train", seed=0), lambda sample: sample["jpg"])


def read_tactile(settings):
    from robo_assets.readers.tactile import TactileParquetDataset

    return sampler(
        TactileParquetDataset(settings.out, image_size=settings.image_size, split="train"), lambda image: image
    )


WORLDS = {
    "notes": World(
        ["a/a0.txt", "a/a1.txt", "a/a[23].txt", "b"],
        [{"leave_out": ["a1", "b0"]}, {"ending": "!"}, {"repeat": 2}, {"styles": ["title"]}, {"split_seed": 1}],
        {"a/a4.txt": "a/renamed.txt"},
        settings={"costly": True, "val_share": 0.4},
        dataset_class=NotesDataset,
        write=lambda raw: write_notes(raw, a=12, b=2),
    ),
    "episodes": World(
        ["0", "2/wrist.mp4", "3/rows.npz", "1001"],
        [
            {"exclude": ["2", "1001"]},
            {"frame_step": 3},
            {"output": "lerobot_v21"},
            {"output": "rlds"},
            {"cameras": ["wrist"]},
            {"limits": {"seconds": {"max": 0.75}}},
            {"val_share": 0.4},
            {"openpi": {"action_horizon": 3}},
        ],
        {"4": "40"},
        settings={"source": SOURCE},
        dataset_class=EpisodesDataset,
        write=lambda raw: [record(raw, number) for number in (0, 1, 2, 3, 4, 1001)],
    ),
    "droid": World(
        ["*/chunk-001", "*/chunk-000/**/episode_000002.*", "videos/chunk-000/*wrist*/episode_000001.mp4"],
        [
            {"successful_only": True},
            {"frame_step": 12},
            {"group_by": "building", "val_groups": ["building 1"]},
            {"latents": False},
            {"seed": 1},
        ],
        read=read_droid,
        settings={"size": [16, 16], "frame_step": 6, "x264_preset": "ultrafast"},
    ),
    "rh20t": World(
        ["RH20T_cfg5", "RH20T_cfg3/*scene_0001*/cam_f*", "RH20T_cfg3/*scene_0001*/transformed/joint.npy"],
        [{"configurations": [3]}, {"width": 48}, {"split_by": "task", "val_groups": ["task_0002"]}],
        {"RH20T_cfg3/task_0001_user_0001_scene_0002_cfg_0003": "RH20T_cfg3/task_0001_user_0009_scene_0002_cfg_0003"},
        settings={"width": 32, "height": 32},
    ),
    "navsim": World(
        [f"navsim_logs/*/{LOGS[0]}.pkl", f"sensor_blobs/*/{LOGS[1]}"],
        [{"log_names": LOGS[1:]}, {"val_groups": LOGS[:1]}, {"transfuser": {"use_ground_plane": True}}],
        read=read_navsim,
    ),
    "laion": World(
        ["part-0/00000.parquet", "part-0/00001*"],
        [{"val_share": 0.5}, {"size": 32}, {"pack": "pixels"}],
        {"part-1": "part-9"},
        read_laion,
    ),
    "tactile": World(
        ["train-00000*"],
        [{"split_seed": 5}, {"pack": "none"}, {"image_size": 16}],
        {"train-00001-of-00002.parquet": "later.parquet"},
        read_tactile,
        {"image_size": 32},
    ),
}
