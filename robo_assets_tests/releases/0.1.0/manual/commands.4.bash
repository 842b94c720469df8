robo-assets build droid --steps videos --workers 2
