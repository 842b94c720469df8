#!/usr/bin/env bash
# Unpacks Debian's Chromium, and the libraries that this machine lacks for it, into the given virtual environment.
# It needs no root and installs nothing outside that folder.
set -euo pipefail
venv=$(realpath "$1")
"$(dirname "$0")/unpack_debian.sh" "$venv/chromium" chromium

# Debian's own launcher has /usr/lib and /etc written into it.
cat >"$venv/bin/chromium" <<'LAUNCHER'
#!/bin/sh
lib="$(dirname "$0")/../chromium/usr/lib"
system="$lib/$(uname -m)-linux-gnu"
LD_LIBRARY_PATH="$system:$system/pulseaudio" exec "$lib/chromium/chromium" "$@"
LAUNCHER
chmod +x "$venv/bin/chromium"
