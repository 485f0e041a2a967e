#!/bin/sh
# pinned_source.sh NAME PATH FOLDER
# Unpacks the folder PATH of the source package that NAME-source.txt pins as FOLDER, unless that is there.
# pip checks the hash, and knows the user's mirror and proxy.
set -eu

name=$1
path=$2
folder=$3
[ ! -e "$folder" ] || exit 0
pin=$(dirname "$0")/$name-source.txt

echo "Fetching $name into $folder" >&2
mkdir -p "$(dirname "$folder")"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

# pip reads the package's metadata, for which it would otherwise install CMake.
if ! python3 -m venv "$work/venv" || ! SKBUILD_WHEEL_CMAKE=false "$work/venv/bin/python" -m pip download --quiet \
  --disable-pip-version-check --no-deps --no-binary "$(sed -n 's/==.*//p' "$pin")" --requirement "$pin" --dest "$work/package"; then
  echo "error: cannot fetch $name; to build offline, run make $(echo "$name" | tr '[:lower:]' '[:upper:]')=FOLDER as in docs/install.md" >&2
  exit 1
fi
mkdir "$work/source"
archive=$(echo "$work"/package/*.tar.gz)
tar -xf "$archive" -C "$work/source" --no-same-owner --strip-components=1 "$(basename "$archive" .tar.gz)/$path"
# It appears whole or not at all, and another build may have got there first.
python3 -c 'import os, sys; os.rename(*sys.argv[1:])' "$work/source/$path" "$folder" 2>/dev/null || [ -e "$folder" ]
