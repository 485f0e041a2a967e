#!/bin/sh
# packages.sh (check | install) GROUP...
# Finds what the groups lack. `install` installs it with apt-get, dnf, pacman or brew; otherwise it is named, and the status is 1.
set -eu
scripts=$(dirname "$0")

# Group; the package of Debian and Ubuntu, of Fedora, of Arch and of Homebrew, or - for none; a command that succeeds when it is there.
needs() {
  cat <<'TABLE'
build     g++                    gcc-c++                gcc             -                ${CXX:-g++} --version
build     pkg-config             pkgconf-pkg-config     pkgconf         pkgconf          pkg-config --version
build     libcli11-dev           cli11-devel            cli11           cli11            has_header CLI/CLI.hpp
build     libcpp-httplib-dev     cpp-httplib-devel      cpp-httplib     cpp-httplib      [ "$(httplib_source)" != package ]
build     libcsv-dev             libcsv-devel           -               libcsv           has_header csv.h
build     libcurl4-openssl-dev   libcurl-devel          curl            -                pkg-config --exists libcurl
build     libedit-dev            libedit-devel          libedit         -                pkg-config --exists libedit
build     libexif-dev            libexif-devel          libexif         libexif          pkg-config --exists libexif
build     libexpat1-dev          expat-devel            expat           expat            pkg-config --exists expat
build     libfmt-dev             fmt-devel              fmt             fmt              has_header fmt/format.h
build     libjpeg-dev            libjpeg-turbo-devel    libjpeg-turbo   jpeg-turbo       pkg-config --exists libjpeg
build     libjsoncons-dev        -                      -               -                [ "$(jsoncons_source)" != package ]
build     libmd4c-dev            md4c-devel             md4c            md4c             pkg-config --exists md4c
build     libminizip-dev         minizip-ng-compat-devel minizip         minizip          pkg-config --exists minizip
build     libpcre2-dev           pcre2-devel            pcre2           pcre2            pkg-config --exists libpcre2-8
build     libpng-dev             libpng-devel           libpng          libpng           pkg-config --exists libpng
build     libssl-dev             openssl-devel          openssl         openssl@3        pkg-config --exists libcrypto
build     libutf8proc-dev        utf8proc-devel         libutf8proc     utf8proc         pkg-config --exists libutf8proc
build     libwebp-dev            libwebp-devel          libwebp         webp             pkg-config --exists libwebp libwebpdemux
build     nlohmann-json3-dev     json-devel             nlohmann-json   nlohmann-json    has_header nlohmann/json.hpp
build     zlib1g-dev             zlib-devel             zlib            -                pkg-config --exists zlib
build     python3                python3                python          python           command -v python3
build     python3-venv           python3                python          python           [ "$(httplib_source)" != pinned ] || has_pip
build     python3-venv           python3                python          python           [ "$(jsoncons_source)" != pinned ] || has_pip
download  ca-certificates        ca-certificates        ca-certificates -                has_certificates
python    python3-venv           python3                python          python           has_python_for_tests
test      openssl                openssl                openssl         openssl@3        command -v openssl
test      libgtest-dev           gtest-devel            gtest           googletest       pkg-config --exists gtest_main
apps      libreoffice-calc-nogui libreoffice-calc       libreoffice-fresh -              command -v soffice
apps      tmux                   tmux                   tmux            tmux             command -v tmux
cluster   haproxy                haproxy                haproxy         haproxy          PATH=$PATH:/usr/sbin command -v haproxy
mpi       libopenmpi-dev         openmpi-devel          openmpi         open-mpi         pkg-config --exists ompi-c || pkg-config --exists mpich
mpi       openmpi-bin            openmpi                openmpi         open-mpi         command -v mpirun
browser   chromium               -                      chromium        -                command -v chromium
sanitizer clang-19               -                      -               -                command -v clang++-19
sanitizer libclang-rt-19-dev     -                      -               -                ls /usr/lib/llvm-19/lib/clang/19/lib/linux/libclang_rt.tsan*
sanitizer llvm-19                -                      -               -                test -e /usr/lib/llvm-19/bin/llvm-symbolizer
sanitizer libomp-19-dev          -                      -               -                test -e /usr/lib/llvm-19/lib/libomp.so
emulator  qemu-user              qemu-user              qemu-user       -                command -v qemu-x86_64
cross     g++-aarch64-linux-gnu  -                      -               -                command -v aarch64-linux-gnu-g++
benchmark libbenchmark-dev       google-benchmark-devel benchmark       google-benchmark pkg-config --exists benchmark
lint      clang-format-19        -                      -               -                command -v clang-format-19
lint      clang-tidy-22          -                      -               -                command -v clang-tidy-22
lint      git                    git                    git             git              command -v git
library   rustc                  rust                   rust            rust             command -v rustc
sources   dpkg-dev               -                      -               -                command -v dpkg-source
package   dpkg-dev               -                      -               -                command -v dpkg-shlibdeps
static    libzstd-dev            -                      -               -                pkg-config --exists libzstd
static    curl                   -                      -               -                command -v curl
zig       python3-venv           -                      -               -                has_pip
zig       cmake                  -                      -               -                command -v cmake
zig       curl                   -                      -               -                command -v curl
zig       gcc                    -                      -               -                command -v cc
zig       libc6-dev              -                      -               -                test -e /usr/include/stdio.h
zig       perl                   -                      -               -                perl -MFindBin -e 1
zig       dpkg-dev               -                      -               -                command -v dpkg-source
dist      zip                    -                      -               -                command -v zip
wine      wine                   -                      -               -                command -v wine
wine      wine64                 -                      -               -                test -e /usr/lib/wine/wine64
wine      wine64-preloader       -                      -               -                test -e /usr/lib/wine/wine64-preloader
wasm      npm                    -                      npm             node             command -v npm
TABLE
}

has_pip() { python3 -c 'import ensurepip'; }
has_python_for_tests() { has_pip && python3 -c 'import sys; assert sys.version_info >= (3, 10)'; } # Apple's is 3.9
has_certificates() {
  case $installer in '' | brew*) return ;; esac
  [ -e /etc/ssl/certs/ca-certificates.crt ] || [ -e /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem ]
}
# shellcheck disable=SC2086 # lists of words
has_header() { printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | ${CXX:-g++} ${CXXFLAGS:-} -E -x c++ -; }

# Whether installing the system's cpp-httplib would give one that is new enough.
offers_httplib() {
  case $installer in
    apt-get*) "$scripts/system_httplib.sh" "$(LC_ALL=C apt-cache policy libcpp-httplib-dev | sed -n 's/^ *Candidate: //p')" ;;
    '') false ;;
    *) ! has_header httplib.h ;;
  esac
}

# Where cpp-httplib will come from: it is `present`, or needs a `package`, or is `pinned` and fetched. See httplib.mk.
httplib_source() {
  case ${HTTPLIB:-} in
    pinned) echo pinned ;;
    system) if "$scripts/system_httplib.sh"; then echo present; else echo package; fi ;;
    '') if "$scripts/system_httplib.sh"; then echo present; elif offers_httplib; then echo package; else echo pinned; fi ;;
    *) echo present ;;
  esac
}

# The same for jsoncons, of which only apt's package is known. See jsoncons.mk.
jsoncons_source() {
  case ${JSONCONS:-} in
    pinned) echo pinned ;;
    '') if "$scripts/system_jsoncons.sh"; then echo present; elif offers_jsoncons; then echo package; else echo pinned; fi ;;
    *) echo present ;;
  esac
}

offers_jsoncons() {
  [ "$installer" = 'apt-get install' ] &&
    "$scripts/system_jsoncons.sh" "$(LC_ALL=C apt-cache policy libjsoncons-dev | sed -n 's/^ *Candidate: //p')"
}

# Sets `missing` to the packages to install, and `unknown` to Debian's names of those that this system has no package for.
find_missing() {
  missing=
  unknown=
  while read -r group debian fedora arch homebrew probe; do
    case " $groups " in *" $group "*) ;; *) continue ;; esac
    ! eval "$probe" </dev/null >/dev/null 2>&1 || continue
    case $installer in
      apt-get*) package=$debian ;;
      dnf*) package=$fedora ;;
      pacman*) package=$arch ;;
      brew*) package=$homebrew ;;
      *) package=- ;;
    esac
    if [ "$package" = - ]; then
      unknown="$unknown $debian"
    else
      case "$missing " in *" $package "*) ;; *) missing="$missing $package" ;; esac
    fi
  done <<ROWS
$(needs)
ROWS
}

as_root() {
  if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# shellcheck disable=SC2086 # a list of words
install_missing() {
  if [ "$installer" = 'apt-get install' ]; then
    # One unreachable repository fails the update, and the others may still have all that we need.
    as_root apt-get update -qq || true
    find_missing # only now are the versions of cpp-httplib and jsoncons known
  fi
  echo "Installing$missing" >&2
  case $installer in
    apt-get*) as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing ;;
    dnf*) as_root dnf install -y --setopt=install_weak_deps=False $missing ;;
    brew*) brew install $missing ;;
    # Refreshing the lists without upgrading everything can break Arch, so that is left to the user.
    pacman*) as_root pacman -S --needed --noconfirm $missing || {
      echo "error: pacman failed; if its lists are out of date, run as root: pacman -Syu --needed$missing" >&2
      exit 1
    } ;;
  esac
}

action=$1
shift
groups=$*
# A system may have another's package tool, so its name decides.
case " $(sed -n -E 's/^ID(_LIKE)?=//p' "${OS_RELEASE:-/etc/os-release}" 2>/dev/null | tr "\n\"'" '   ')" in
  *" debian "* | *" ubuntu "*) installer='apt-get install' ;;
  *" fedora "*) installer='dnf install' ;;
  *" arch "*) installer='pacman -S --needed' ;;
  *) installer= ;;
esac
who='as root, '
if [ "$(uname -s)" = Darwin ]; then
  command -v brew >/dev/null || { echo "error: the build takes its libraries from Homebrew; see https://brew.sh" >&2 && exit 1; }
  installer='brew install'
  who=
  # Apple's compiler does not look there.
  export CPLUS_INCLUDE_PATH="${CPLUS_INCLUDE_PATH:-$(brew --prefix)/include}"
fi

find_missing
if [ -n "$missing" ] && [ "$action" = install ] && { [ -z "$who" ] || [ "$(id -u)" -eq 0 ] || command -v sudo >/dev/null; }; then
  install_missing
  find_missing
fi
[ -z "$missing" ] || echo "error: packages are missing; ${who}run: $installer$missing" >&2
[ -z "$unknown" ] || echo "error: packages are missing; install this system's equivalents of Debian's$unknown" >&2
case "$installer$unknown" in pacman*libcsv*) echo "Arch's repositories have no libcsv; it is in the AUR" >&2 ;; esac
[ -z "$missing$unknown" ]
