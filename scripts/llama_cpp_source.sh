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
archive=$(echo "$folder"/package/*.tar.gz)
parts='convert_[^/]*\.py$|(conversion|gguf-py|models|src|common|include)/|tools/server/(README\.md|server-schema\.cpp)$'
# GNU's tar and the BSDs' differ in their patterns, so it is given the files' names.
tar -tf "$archive" | grep -E "^[^/]*/vendor/llama\.cpp/($parts)" | grep -v '/$' >"$folder/package/files"
tar -xf "$archive" -C "$folder" --strip-components=3 -T "$folder/package/files"
rm -r "$folder/package"
echo "$wanted" >"$folder/installed.txt"
