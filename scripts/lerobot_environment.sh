#!/usr/bin/env bash
# Usage: lerobot_environment.sh FOLDER LEROBOT_VERSION DATASETS_VERSION
# LeRobot's pins conflict with ours, so it gets a layer over .venv, which lends it torch.
set -euo pipefail
folder=$1
.venv/bin/python -m venv --clear "$folder"
packages=$("$folder/bin/python" -c 'import site; print(site.getsitepackages()[0])')
.venv/bin/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' > "$packages/base.pth"
install() { "$folder/bin/pip" install --quiet --no-compile --no-warn-conflicts "$@"; }
install --no-deps "lerobot==$2" torchvision==0.25.0
install "datasets==$3" 'huggingface-hub==0.35.*' 'av==15.*' 'pandas<3' draccus==0.10.0 jsonlines
# It registers compiled operators for another release of torch. Reading needs none of them.
: > "$packages/torchvision/_meta_registrations.py"
