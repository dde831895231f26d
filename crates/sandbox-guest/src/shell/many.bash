# shellcheck shell=bash disable=SC2154
# Listing all names takes bash a time that grows with their square. So where a session has many,
# those are looked up one by one, and removed in a subshell that then lists only the new ones.
__sandbox_dump_many() {
  (
    builtin printf '\0known\0'
    builtin declare -p -- "${__sandbox_variables[@]}"
    builtin printf '\0'
    [[ ${__sandbox_plain-} ]] || builtin declare -pF -- "${__sandbox_functions[@]}"
    builtin printf '\0'
    [[ ${__sandbox_plain-} ]] || builtin declare -pf -- "${__sandbox_functions[@]}"
    builtin unset -n -- "${__sandbox_variables[@]}"
    builtin unset -v -- "${__sandbox_variables[@]}" __sandbox_variables
    builtin unset -f -- "${__sandbox_functions[@]}"
    builtin unset -v __sandbox_functions
    __sandbox_dump "$1"
  )
} >&118 2>/dev/null
builtin readonly -f __sandbox_dump_many
