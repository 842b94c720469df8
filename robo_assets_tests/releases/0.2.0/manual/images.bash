python -c 'import pyarrow.parquet as pq

index = pq.read_table("out/laion/index")
print(index.group_by(["outcome", "reason"]).aggregate([("id", "count")]).to_pylist())
from torch.utils.data import DataLoader

from robo_assets.readers.tactile import ParquetFileShuffleSampler, TactileParquetDataset

dataset = TactileParquetDataset("out/tactile", split="train", color_jitter={"hue": 0.05})
sampler = ParquetFileShuffleSampler(dataset, seed=0)
loader = DataLoader(dataset, batch_size=8, sampler=sampler)

sampler.set_epoch(0)
for step, images in enumerate(loader, 1):
    if step == 3:
        checkpoint = sampler.state_dict(consumed=step * 8)
        break

sampler.load_state_dict(checkpoint)
assert sum(len(images) for images in loader) == len(dataset) - 24
'
