robo-assets build tactile

python -c 'from robo_assets.readers.tactile import ColorJitterConfig, TactileParquetDataset

frames = TactileParquetDataset(
    "out/tactile", split="train", color_jitter=ColorJitterConfig(), return_meta=True, meta_columns=["obj_name"]
)
image, meta = frames[0]
print(image.shape, meta["obj_name"])  # float32, 3 x 128 x 128, in 0 to 1
'
