robo-assets convert raw/episodes out/world --to ctrl_world --set fps=10 --set vae=stand-in --set val_share=0.25
ls out/world/annotation/train

python -c 'from robo_assets.readers.droid import DroidWindows

window = DroidWindows("out/world", "train")[0]
print(window["latent"].shape, window["action"].shape)
'
