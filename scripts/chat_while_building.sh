#!/bin/bash
# chat_while_building.sh LOG BUILD CHAT...
# Runs the command CHAT, and meanwhile the shell command BUILD on the CPU time that is left. Then it waits for the build.
set -u
log=$1
build_command=$2
shift 2

# In a process group of its own, the build does not get the Ctrl-C that stops an answer, and can be ended as a whole.
set -m
nice -n 19 sh -c "$build_command" </dev/null >"$log" 2>&1 &
build=$!
set +m
trap 'kill -- -$build 2>/dev/null' EXIT

echo "The server and the other commands are being built behind this chat, with their log in $log." >&2
trap : INT
"$@"
chat_status=$?
trap 'exit 130' INT

if kill -0 $build 2>/dev/null; then
  echo 'Finishing the build, which can take a few minutes. Ctrl-C stops it; to finish it later, run `make -j4`.' >&2
fi
if ! wait $build; then
  cat "$log" >&2
  exit 1
fi
exit $chat_status
