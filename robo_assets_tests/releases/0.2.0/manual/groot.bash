robo-assets convert raw/episodes out/pushing --to lerobot_v21 --set fps=10 --set codec=h264     --set 'groot={state={disc=[0, 2], block=[2, 4]}, action={disc=[0, 2]}}'
cat out/pushing/meta/modality.json
