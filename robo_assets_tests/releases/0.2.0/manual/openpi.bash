robo-assets convert raw/episodes out/pushing --to lerobot_v21 --set fps=10     --set 'openpi={action_horizon=10, delta_mask=[true, true]}'
