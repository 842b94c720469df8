robo-assets build droid
robo-assets status droid

python -c 'from torch.utils.data import DataLoader

from robo_assets.readers.droid import DroidWindows

windows = DroidWindows("out/droid", "train", history=6, future=5, augment=True, seed=0)
windows.set_epoch(0)
batch = next(iter(DataLoader(windows, batch_size=2, shuffle=True)))
print(batch["latent"].shape, batch["action"].shape, batch["text"])
'
