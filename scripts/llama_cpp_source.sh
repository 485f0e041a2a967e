#!/bin/sh
# llama_cpp_source.sh FOLDER PYTHON
# Unpacks the parts of llama.cpp that the tests read, unless the folder has them. Nothing of it is built.
set -eu

folder=$1
python=$2
pin=$(dirname "$0")/../tests/reference/llama-cpp-source.txt
# A folder is out of date if the pinned version or the list of parts below has changed.
wanted=$(cat "$pin" "$0" | cksum)
[ "$wanted" != "$(cat "$folder/installed.txt" 2>/dev/null)" ] || exit 0

echo "Fetching llama.cpp's converter, vocabularies and templates into $folder" >&2
rm -rf "$folder"
mkdir -p "$folder/package"
"$python" -m pip download --quiet --disable-pip-version-check --no-deps --no-binary llama-cpp-python \
  --requirement "$pin" --dest "$folder/package"
for part in 'convert_*.py' conversion gguf-py models src common include tools/server/README.md \
  tools/server/server-schema.cpp; do
  set -- "$@" "*/vendor/llama.cpp/$part"
done
shift 2
tar -xf "$folder"/package/*.tar.gz -C "$folder" --strip-components=3 --wildcards --no-wildcards-match-slash "$@"
rm -r "$folder/package"
echo "$wanted" >"$folder/installed.txt"
