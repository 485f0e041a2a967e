# Completion for bash, and for zsh after `bashcompinit`. The words come from the program's own --help-all.
_inference_x() {
  local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} program=${COMP_WORDS[0]/#\~/$HOME}
  local commands command=() name words
  commands=$("$program" --help-all | sed -n '/^Commands/,/^$/s/^  \([^ ]*\).*/\1/p')
  for name in $commands; do
    [[ " ${COMP_WORDS[*]:1:COMP_CWORD-1} " != *" $name "* ]] || command=("$name")
  done
  if [[ $word == -* ]]; then
    words=$("$program" "${command[@]}" --help-all 2>/dev/null | sed -n 's/^  \(-[^ ,]*\(, -[^ ,]*\)*\).*/\1/p' | tr -s ', ' '\n')
  elif ((COMP_CWORD == 1)); then
    words=$commands
  elif [[ $previous == -ct[kv] || $previous == --cache-type-[kv] ]]; then
    words=$(printf '%s\n' f16 q8_0 turbo4 turbo3)
  fi
  # With no match, the shell offers files.
  COMPREPLY=()
  for name in $words; do [[ $name != "$word"* ]] || COMPREPLY+=("$name"); done
}
complete -o default -F _inference_x inference-x
