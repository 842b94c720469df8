#!/usr/bin/env bash
# Usage: layer.sh FOLDER PIP_ARGUMENT...
# Makes an environment that sees all of .venv, pip included, and installs into it what .venv lacks or has in another version.
set -euo pipefail
folder=$1
shift
.venv/bin/python -m venv --clear --without-pip "$folder"
packages=$("$folder/bin/python" -c 'import site; print(site.getsitepackages()[0])')
.venv/bin/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' > "$packages/base.pth"
"$folder/bin/python" -m pip install --quiet --no-compile --no-warn-conflicts "$@"
