#!/bin/sh
# tidy.sh ZIG SOURCE FLAG...
# Runs clang-tidy on a source of another system, with the headers and macros that Zig gives its own Clang.
set -eu
zig=$1
source=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "clang-tidy $source"
"$zig" c++ -O1 -g0 "$@" -MJ "$work/entry" -c "$source" -o "$work/object"
# clang-tidy's reader of commands trips over Zig's list of the processor's features.
{ echo '[' && sed 's/,$//; s/"-Xclang", "[^"]*", //g' "$work/entry" && echo ']'; } >"$work/compile_commands.json"
clang-tidy-22 --quiet --experimental-custom-checks -p "$work" "$source"
