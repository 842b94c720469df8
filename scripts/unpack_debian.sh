#!/usr/bin/env bash
# `unpack_debian.sh FOLDER PACKAGE` unpacks a Debian package, and those that this machine lacks for it. It needs no root.
set -euo pipefail
downloads="$1/apt"
mkdir -p "$downloads/lists/partial" "$downloads/archives/partial"

apt=(apt-get -qq -o "Dir::State::Lists=$downloads/lists" -o "Dir::Cache=$downloads" -o Debug::NoLocking=true)
"${apt[@]}" update
"${apt[@]}" install --download-only --reinstall --no-install-recommends "$2"
for package in "$downloads"/archives/*.deb; do
    dpkg-deb --extract "$package" "$1"
done
rm -r "$downloads"
