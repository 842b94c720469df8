robo-assets plan navsim --set 'transfuser={use_ground_plane=true}'

python -c 'from robo_assets.readers.navsim import CacheOnlyDataset, TransfuserFeatureBuilder, TransfuserTargetBuilder

train = CacheOnlyDataset("out/navsim/cache", [TransfuserFeatureBuilder()], [TransfuserTargetBuilder()], split="train")
features, targets = train[0]
assert features["camera_feature"].shape == (3, 256, 1024)
from robo_assets.readers.navsim import (
    Dataset,
    EgoStatusFeatureBuilder,
    SceneFilter,
    SceneLoader,
    TrajectoryTargetBuilder,
)

scenes = SceneLoader(
    "raw/navsim/navsim_logs/trainval", "raw/navsim/sensor_blobs/trainval", SceneFilter(frame_interval=1)
)
features, targets = Dataset(scenes, [EgoStatusFeatureBuilder()], [TrajectoryTargetBuilder()])[0]
assert targets["trajectory"].shape == (8, 3)
'
