robo-assets convert raw/episodes out/pushing --to rlds --set fps=10 --set val_share=0.25     --set instruction="Push the block onto the target."
ls out/pushing/pushing/1.0.0
