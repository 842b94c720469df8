robo-assets build laion

python -c 'from robo_assets.readers.laion import LAIONBase, LAIONIterableBaseDataset, LAIONTrain, LAIONValidation

train = LAIONTrain("splits", "out/laion", size=64, do_flip=True)
sample = train[0]
print(sample["jpg"].shape, sample["txt"])  # float32, size x size x RGB, in -1 to 1

stream = LAIONIterableBaseDataset("out/laion", size=64, split="train")
stream.set_epoch(0)
assert len(list(stream)) == len(train)
'
