#!/bin/sh
# wasm_sources.sh FOLDER
# Puts Debian's sources of the C libraries in FOLDER, since nobody packages them for WebAssembly. It needs no root.
set -eu
folder=$1
[ ! -e "$folder/complete" ] || exit 0
if ! command -v apt-get >/dev/null; then
  echo "error: unpack the sources of PCRE2, utf8proc and libmd as pcre2, utf8proc and libmd in $folder," \
    "and create the file 'complete' there" >&2
  exit 1
fi

rm -rf "$folder"
mkdir -p "$folder/apt/lists/partial" "$folder/apt/sources"
cd "$folder"
# The system's own repositories, asked for their sources.
for list in /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources; do
  [ ! -f "$list" ] || sed 's/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$list" >"apt/sources/${list##*/}"
done
own_apt() {
  apt-get -qq -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$PWD/apt/sources" -o Dir::Cache="$PWD/apt" \
    -o Dir::State::Lists="$PWD/apt/lists" -o APT::Sandbox::User="$(id -un)" "$@"
}
own_apt update 2>/dev/null || true # other repositories may have no sources
own_apt source --tar-only pcre2 utf8proc libmd >/dev/null
for name in pcre2 utf8proc libmd; do
  mkdir "$name"
  tar -xf "$name"_*.orig.tar.?z -C "$name" --strip-components=1
done
rm -rf apt ./*.tar.*
touch complete
