// Each script passes the words up to the cursor to `citrine complete`, and falls back to file names.
const SCRIPTS = {
  bash: `_citrine() {
  local words candidate
  # Without -r, read removes the backslashes that an earlier completion inserted. The dot keeps an empty last word.
  read -a words <<< "\${COMP_LINE:0:COMP_POINT}."
  words[-1]=\${words[-1]%.}
  COMPREPLY=()
  while IFS= read -r candidate; do
    # Bash replaces only the part of a word after its last colon or equals sign.
    COMPREPLY+=("$(printf %q "\${candidate#"\${words[-1]%"\${words[-1]##*[:=]}"}"}")")
  done < <("$1" complete -- "\${words[@]:1}" 2>/dev/null)
}
complete -o default -F _citrine citrine`,
  zsh: `_citrine() {
  local -a candidates=(\${(f)"$(\${words[1]} complete -- "\${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
  compadd -a candidates || _files
}
compdef _citrine citrine`,
  fish: `function _citrine
  set -l words (commandline -opc)
  set -l prefix (commandline -ct | string unescape)
  $words[1] complete -- $words[2..] "$prefix" 2>/dev/null
end
complete -c citrine -a '(_citrine)'`,
};

export default async function printCompletionScript(shell: keyof typeof SCRIPTS): Promise<void> {
  console.log(SCRIPTS[shell]);
}
