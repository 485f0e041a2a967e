#!/bin/sh
# sources.sh fetch FOLDER [NAME]   unpacks each library that sources.txt pins, or one, with Debian's patches, as FOLDER/NAME
# sources.sh pin                   moves the pins to the versions of Debian's stable release, and so to its security fixes
# A pin is the SHA-256 of a .dsc file, which holds the SHA-256 of each of the source's archives.
set -eu
pins=$(realpath "$(dirname "$0")/sources.txt")
mirror=${DEBIAN_MIRROR:-https://deb.debian.org/debian}
release=trixie

# A mirror drops a version when the next one comes. Debian's snapshots keep them all.
download() {
  curl --fail --silent --location --retry 3 --remote-name "$mirror/$1" ||
    curl --fail --silent --location --remote-name "https://snapshot.debian.org/archive/debian/$pinned_at/$1" || {
    echo "error: cannot fetch $1; check the network and DEBIAN_MIRROR, or run $0 pin" >&2
    exit 1
  }
}

fetch() {
  ! cmp -s "$pins" "$1/sources.txt" || return 0
  echo "Fetching the libraries' sources into $1" >&2
  pinned_at=$(sed -n 's/^# Pinned at //p' "$pins")
  rm -rf "$1"
  mkdir -p "$1/archives"
  cd "$1/archives"
  grep "^${2:-[^# ]*} " "$pins" | while read -r name hash path; do
    download "$path"
    description=${path##*/}
    echo "$hash  $description" | sha256sum --check --quiet
    sed -n 's/^ \([0-9a-f]\{64\}\) [0-9]* /\1  /p' "$description" >archives.sha256
    while read -r _ archive; do download "${path%/*}/$archive"; done <archives.sha256
    sha256sum --check --quiet archives.sha256
    dpkg-source -q --no-check --no-copy --extract "$description" "../$name"
  done
  cd ..
  rm -rf archives
  cp "$pins" .
}

pin() {
  index=$(mktemp)
  trap 'rm -f "$index"' EXIT
  curl --fail --silent --show-error --location "$mirror/dists/$release/main/source/Sources.xz" | xz --decompress >"$index"
  rows=$(grep -v '^#' "$pins" | while read -r name _; do
    awk -v name="$name" '
      /^Package:/ { is_wanted = $2 == name }
      is_wanted && length($1) == 64 && $3 ~ /\.dsc$/ { hash = $1; file = $3 }
      is_wanted && /^Directory:/ { print name, hash, $2 "/" file }' "$index" | sort -V -k3 | tail -n 1 | grep .
  done)
  printf '# Debian source packages: name, SHA-256, path. sources.sh writes this file.\n# Pinned at %s\n%s\n' \
    "$(date -u +%Y%m%dT%H%M%SZ)" "$rows" >"$pins"
}

"$@"
