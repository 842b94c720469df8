robo-assets plan navsim --set 'transfuser={use_ground_plane=true}'
