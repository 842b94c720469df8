#!/usr/bin/env bash
# Usage: newest_lerobot_environment.sh FOLDER LEROBOT_VERSION
# From 0.5 on, LeRobot needs Python 3.12, so it cannot borrow torch from .venv.
set -euo pipefail
folder=$1
rm -rf "$folder"
# The packages of `make test-release`, so that the two share one download.
micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge python=3.13 pip pytorch-cpu
install() { "$folder/bin/pip" install --quiet --no-compile --no-warn-conflicts "$@"; }
install --no-deps "lerobot==$2" torchvision==0.25.0
install 'datasets==5.*' 'av==15.*' 'draccus==0.11.*' einops gymnasium jsonlines pillow safetensors termcolor \
    accelerate requests 'opencv-python-headless<4.15'
# It registers compiled operators for another release of torch. Reading needs none of them.
: > "$(echo "$folder"/lib/python3.13/site-packages)/torchvision/_meta_registrations.py"
