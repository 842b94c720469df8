robo-assets verify
robo-assets trace out/droid/stat.json
robo-assets prune
