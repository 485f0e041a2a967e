#!/bin/sh
# venv.sh FOLDER REQUIREMENTS...
# Makes a Python environment, unless the folder already holds a finished one for these requirements.
set -eu

folder=$1
shift
wanted=$(python3 --version && cat "$@")
[ "$wanted" != "$(cat "$folder/installed.txt" 2>/dev/null)" ] || exit 0

echo "Installing $* in $folder" >&2
python3 -m venv "$folder"
for file; do
  shift
  set -- "$@" --requirement "$file"
done
# pip itself takes minutes to unpack Torch.
"$folder/bin/python" -m pip install --quiet --disable-pip-version-check uv==0.13.15
"$folder/bin/uv" pip install --quiet --no-cache --system-certs --python "$folder/bin/python" "$@"
echo "$wanted" >"$folder/installed.txt"
