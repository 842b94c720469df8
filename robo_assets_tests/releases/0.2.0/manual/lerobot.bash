robo-assets convert raw/episodes out/pushing --to lerobot --set fps=10 --set val_share=0.25
