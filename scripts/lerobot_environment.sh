#!/usr/bin/env bash
# Usage: lerobot_environment.sh FOLDER LEROBOT_VERSION DATASETS_VERSION
# LeRobot's pins conflict with ours, so it gets a layer over .venv, which lends it torch.
set -euo pipefail
folder=$1
scripts/layer.sh "$folder" "datasets==$3" 'huggingface-hub==0.35.*' 'av==15.*' 'pandas<3' draccus==0.10.0 jsonlines
"$folder/bin/python" -m pip install --quiet --no-compile --no-deps "lerobot==$2" torchvision==0.25.0
# It registers compiled operators for another release of torch. Reading needs none of them.
: > "$(echo "$folder"/lib/python3*/site-packages)/torchvision/_meta_registrations.py"
