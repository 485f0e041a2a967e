#!/bin/sh
# archive.sh PROGRAM ARCHIVE CACHE HTTPLIB PAGE_LIBRARIES
# Packs a cross-built program with the manual and the licences of all that it contains. ARCHIVE ends in .zip or .tar.gz.
# CACHE is the folder with Zig and the sources, HTTPLIB that of cpp-httplib, and PAGE_LIBRARIES that of the page's.
set -eu
program=$1
archive=$(realpath "$2")
sources=$3/sources
zig=$(echo "$3"/zig/lib/*/site-packages/ziglang)
name=$(basename "${archive%.zip}" .tar.gz)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
licences=$work/$name/licences
mkdir -p "$licences"
cp -R "$program" README.md ARCHITECTURE.md CHANGELOG.md LICENSE docs "$work/$name"
cp packaging/licences.md "$licences/README.md"

libraries='cli11 curl expat fmtlib jsoncons libcsv libexif libjpeg-turbo libpng1.6 libwebp md4c nlohmann-json3 openssl pcre2 utf8proc zlib'
case $name in
  *-windows-*) libraries="$libraries node-iconv" && cp "$zig/lib/libc/mingw/COPYING" "$licences/mingw-w64.txt" ;;
  *-macos-*) libraries="$libraries node-iconv libedit ncurses" ;;
  *) libraries="$libraries libedit ncurses" && cp "$zig/lib/libc/glibc/LICENSES" "$licences/glibc.txt" ;;
esac
# Debian's file names every holder and licence in a source, but only refers to the common licences' texts.
for library in $libraries; do cp "$sources/$library/debian/copyright" "$licences/$library.txt"; done
for common in Apache-2.0 GPL-2 LGPL-2 LGPL-2.1; do cp "/usr/share/common-licenses/$common" "$licences/$common.txt"; done
cp "$4/LICENSE" "$licences/cpp-httplib.txt"
cp "$5"/licences/* "$licences"
cp "$zig/LICENSE" "$licences/zig.txt"
cp "$zig/lib/libc/musl/COPYRIGHT" "$licences/musl.txt"
for runtime in libcxx libcxxabi libunwind; do cp "$zig/lib/$runtime/LICENSE.TXT" "$licences/$runtime.txt"; done

rm -f "$archive"
cd "$work"
case $archive in
  *.zip) zip --quiet --recurse-paths "$archive" "$name" ;;
  *) tar --create --gzip --owner=0 --group=0 --sort=name --file "$archive" "$name" ;;
esac
