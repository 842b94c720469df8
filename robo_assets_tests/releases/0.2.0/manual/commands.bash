robo-assets plan --kind tactile --raw raw/tactile --out /tmp/tactile-trial --set val_share=0.3

robo-assets init raw/droid raw/navsim --config mine.toml --out prepared

robo-assets plan droid --set 'size=[96, 160]'

robo-assets build droid --steps videos --workers 2

robo-assets status droid --json

robo-assets verify
robo-assets trace out/droid/stat.json
robo-assets prune
