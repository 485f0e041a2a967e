#!/bin/sh
# with_wine.sh PREFIX COMMAND...
# Runs the command while a Wine server is up, so that each program starts at once. PREFIX is Wine's folder.
# IX_BINARY is then a script that becomes IX_WINDOWS_PROGRAM.
# Wine needs its preloader: without it, Linux now and then puts the heap where Windows has a fixed page, and a start fails.
set -eu
prefix=$1
shift
mkdir -p "$prefix"
export IX_BINARY="$prefix/inference-x"
# It has Wine's settings in it, since some tests give the program an empty environment.
settings="export WINEPREFIX='$prefix' WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe=' LC_ALL=C.UTF-8"
cat >"$IX_BINARY" <<SCRIPT
#!/bin/sh
$settings
unset USERPROFILE
[ -z "\${HOME:-}" ] || export USERPROFILE="Z:\$HOME" WINEHOME="\$HOME"
exec /usr/lib/wine/wine64 '$IX_WINDOWS_PROGRAM' "\$@"
SCRIPT
chmod +x "$IX_BINARY"

eval "$settings"
/usr/lib/wine/wineserver64 --persistent
trap '/usr/lib/wine/wineserver64 --kill' EXIT
/usr/lib/wine/wine64 wineboot </dev/null >/dev/null 2>&1
# The registry's value would override the one that each test sets.
/usr/lib/wine/wine64 reg delete 'HKCU\Volatile Environment' /v USERPROFILE /f >/dev/null
"$@"
