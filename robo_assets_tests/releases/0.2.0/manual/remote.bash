robo-assets convert "file://$PWD/raw/episodes" trial --to lerobot --limit 2 --set fps=10 --set raw_cache=cache
