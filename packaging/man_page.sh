#!/bin/sh
# man_page.sh PROGRAM DOC_FOLDER: prints the man page, made from the program's own --help-all.
set -eu
program=$1

# A flag stands before column 43 and its meaning from there on, on the next line if the flag is too long.
section() {
  "$program" "$@" --help-all | sed 's/\\/\\e/g' | awk -v seen="$seen" '
    BEGIN { while ((getline line < seen) > 0) known[line] = 1 }
    NR == 1 { summary = $0; next }
    NR == 2 { sub(/^Usage: /, ""); gsub(/-/, "\\-"); print ".SS " $0 "\n" summary; next }
    /^Commands/ { exit }
    /^  -/ {
      if ($0 !~ /[^ ]  +[^ ]/ && (getline more) > 0) $0 = $0 more
      if ($0 in known) { shared = 1; next }
      print > (seen ".more")
      sub(/^  /, ""); match($0, /  +/)
      flag = substr($0, 1, RSTART - 1); gsub(/-/, "\\-", flag)
      print ".TP\n.B " flag "\n\\&" substr($0, RSTART + RLENGTH)
    }
    END { if (shared) print ".PP\nIts \\-\\-help\\-all shows which of the flags above it takes too." }'
  [ ! -e "$seen.more" ] || { cat "$seen.more" >>"$seen" && rm "$seen.more"; }
}
seen=$(mktemp)
trap 'rm -f "$seen"' EXIT

cat <<PAGE
.TH INFERENCE-X 1 "" "$("$program" --version | sed -n 1p)"
.SH NAME
inference-x \- run open language models on ordinary CPUs
.SH SYNOPSIS
.B inference-x
[COMMAND] [FLAGS]
.SH COMMANDS
PAGE
section
for command in $("$program" --help-all | sed -n '/^Commands/,/^$/s/^  \([^ ]*\).*/\1/p'); do section "$command"; done
cat <<PAGE
.SH EXIT STATUS
0 when done, 1 for a failure, 2 for wrong usage, and 130 after Ctrl-C.
.SH SEE ALSO
The manual is in $2.
PAGE
